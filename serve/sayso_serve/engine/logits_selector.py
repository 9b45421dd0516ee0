"""Computes the LM head and the last MLP only at the positions whose logits are needed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle


class LogitsSelector:
    """Hooks select the head's input rows.

    Calling the head directly would skip a model's logit scale or cap.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._thread_state = threading.local()
        self._hooks: list[RemovableHandle] = []
        self.register_hooks()

    def register_hooks(self) -> None:
        """Call again after replacing the model's layers."""
        for hook in self._hooks:
            hook.remove()
        self._hooks = [self._model.get_output_embeddings().register_forward_pre_hook(self._select_rows)]
        layers = getattr(self._model.get_decoder(), "layers", None) or [None]
        mlp = getattr(layers[-1], "mlp", None)
        if hasattr(mlp, "down_proj") and mlp:  # a dense MLP, which is position-wise
            self._hooks.append(mlp.register_forward_pre_hook(self._select_rows))
            self._hooks.append(mlp.register_forward_hook(self._scatter_rows))

    def compute_logits(self, logits_indices: Tensor, inputs: dict[str, Any]) -> Tensor:
        self._thread_state.indices = logits_indices
        try:
            logits: Tensor = self._model(**inputs, use_cache="cache" in inputs).logits[0]
        finally:
            del self._thread_state.indices
        return logits

    @contextmanager
    def suspend_selection(self) -> Iterator[None]:
        indices = vars(self._thread_state).pop("indices")
        try:
            yield
        finally:
            self._thread_state.indices = indices

    def _select_rows(self, _: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if not hasattr(self._thread_state, "indices"):
            return args
        self._thread_state.shape = args[0].shape[:2]
        return args[0].flatten(0, 1)[self._thread_state.indices.to(args[0].device)][None], *args[1:]

    def _scatter_rows(self, _: nn.Module, __: Any, output: Tensor) -> Tensor:
        if not hasattr(self._thread_state, "indices"):
            return output
        scattered = output.new_zeros(*self._thread_state.shape, output.shape[-1])
        scattered.flatten(0, 1)[self._thread_state.indices.to(scattered.device)] = output[0]
        return scattered
