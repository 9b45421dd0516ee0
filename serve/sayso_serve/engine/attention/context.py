"""One pass's attention, plugged into stock models through transformers' `AttentionInterface`."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from sayso_serve.engine.kv_cache.storage import KVCache

ATTENTION_NAME = "sayso_paged"
#: Arguments that do not change attention's output.
_IGNORED_ARGUMENTS = {"dropout", "is_causal", "position_ids", "use_cache", "return_dict"}


class AttentionContext(ABC):
    """Each layer calls `attend` in turn, which writes its keys and values to the cache, and reads it."""

    def __init__(self, kv_cache: KVCache) -> None:
        self._kv_cache, self._layer_index = kv_cache, 0

    @abstractmethod
    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, sliding_window: int | None
    ) -> Tensor:
        """Each tensor is (tokens, heads, head size)."""

    def _get_next_layer(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        self._layer_index += 1
        return self._kv_cache.get_layer(self._layer_index - 1, key, value)


def _attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    attention_context: AttentionContext,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    given = {name for name, option in options.items() if option is not None and option is not False}
    if unsupported := given - _IGNORED_ARGUMENTS:
        raise NotImplementedError(f"paged attention does not support {', '.join(sorted(unsupported))}")
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    scale = scaling or query.shape[-1] ** -0.5
    return attention_context.attend(query, key, value, scale, sliding_window)[None], None


AttentionInterface.register(ATTENTION_NAME, _attention_forward)
