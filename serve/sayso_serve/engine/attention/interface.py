"""What a backend of `TorchAttentionContext` implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from sayso_serve.engine.batch import TokenSpan


@dataclass(frozen=True)
class AttentionMetadata:
    """Consecutive spans of one pass, which are all of one token (decode) or all longer (prefill)."""

    spans: list[TokenSpan]
    sliding_window: int | None  # None if it is at least the pass's longest context
    kv_head_count: int
    group_size: int  # query heads for each KV head, as in grouped-query attention
    slot_count: int
    dtype: torch.dtype
    device: torch.device


class AttentionBackend(ABC):
    """One instance serves all layers of a pass that have equal metadata, so indices are prepared once."""

    @classmethod
    def supports(cls, metadata: AttentionMetadata) -> bool:
        return True

    @abstractmethod
    def __init__(self, metadata: AttentionMetadata) -> None:
        """Prepare indices and masks."""

    @abstractmethod
    def forward(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """Causal attention of each span's tokens over its `slots`.

        `query` and the output are (tokens, KV heads, group size, head size). `keys` and `values` are one
        layer's whole cache, (slots, KV heads, head size), which already holds this pass's tokens.
        """
