"""Merged QKV and gate-up projections and, on x86 in float32, oneDNN's prepacked weights.

torch's default there, MKL, repacks the weights on every call and takes a slow code path on AMD processors.
Merging copies the weights, so it is applied only to a model that the engine owns.
"""

import platform
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

from sayso_serve.engine.model_adapter import ModelAdapter

#: Sibling layers with these names usually get the same input, and one wide GEMM is faster than several.
_MERGED_NAMES = [("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")]


class MergedLinear:
    """The layers' weights as one matrix."""

    def __init__(self, layers: list[Any], prepack: bool) -> None:
        weights = [layer.weight.T if isinstance(layer, Conv1D) else layer.weight for layer in layers]
        self.output_sizes = [len(weight) for weight in weights]
        weight = torch.cat(weights).contiguous()
        self.weight: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, 256) if prepack else weight
        self._bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
        self._is_prepacked, self._thread_state = prepack, threading.local()

    def forward(self, inputs: Tensor) -> Tensor:
        if not self._is_prepacked:
            return linear(inputs, self.weight, self._bias)
        output: Tensor = torch.ops.mkldnn._linear_pointwise.default(
            inputs, self.weight, self._bias, "none", [], ""
        )
        return output

    def forward_shard(self, index: int, inputs: Tensor) -> Tensor:
        """One layer's output. The others are memoized until their layers are called on the same input."""
        if len(self.output_sizes) == 1:
            return self.forward(inputs)
        state = self._thread_state
        if getattr(state, "inputs", None) is not inputs or index not in state.outputs:
            state.outputs = dict(enumerate(self.forward(inputs).split_with_sizes(self.output_sizes, -1)))
        output: Tensor = state.outputs.pop(index)
        state.inputs = inputs if state.outputs else None
        return output


class LinearShard(nn.Module):
    """Replaces one merged layer. If the model reads or modifies `weight`, it falls back to a plain GEMM."""

    def __init__(self, merged: MergedLinear, index: int, original: Any) -> None:
        super().__init__()
        self.merged, self._index, self.bias = merged, index, original.bias
        self.in_features, self.out_features = merged.weight.shape[1], merged.output_sizes[index]

    @cached_property
    def weight(self) -> Tensor:
        weight: Tensor = self.merged.weight.to_dense().split(self.merged.output_sizes)[self._index]
        return weight

    def forward(self, inputs: Tensor) -> Tensor:
        if "weight" in vars(self):
            return linear(inputs, self.weight, self.bias)
        return self.merged.forward_shard(self._index, inputs)


def has_default_forward(module: nn.Module) -> bool:
    """accelerate overrides a module's `forward` where the model spans several GPUs."""
    return "forward" not in vars(module)


def merge_linear_layers(adapter: ModelAdapter) -> None:
    is_x86 = adapter.device.type == "cpu" and platform.machine() in ("x86_64", "AMD64")
    prepack = is_x86 and adapter.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    for parent in [module for module in adapter.model.modules() if [*module.children()]]:
        layers = {
            name: child
            for name, child in parent.named_children()
            if type(child) in (nn.Linear, Conv1D) and has_default_forward(child)
        }
        for names in _MERGED_NAMES + [(name,) for name in layers if prepack]:
            if set(names) <= layers.keys() and _can_merge([layers[name] for name in names]):
                merged = MergedLinear([layers[name] for name in names], prepack)
                for index, name in enumerate(names):
                    setattr(parent, name, LinearShard(merged, index, layers.pop(name)))
    adapter.logits_selector.register_hooks()


def unmerge_linear_layers(adapter: ModelAdapter) -> None:
    """Each merged layer becomes a plain GEMM."""
    for module in adapter.model.modules():
        if isinstance(module, LinearShard):
            module.weight = module.weight


def _can_merge(layers: list[Any]) -> bool:
    return len({(layer.bias is None, layer.weight.shape[1], layer.weight.dtype) for layer in layers}) == 1


def upcast_head(adapter: ModelAdapter) -> Callable[[], None]:
    """Logits in float32, as bfloat16 rounds a logit of 20 to a multiple of 0.125. Returns an undo."""
    head = adapter.model.get_output_embeddings()
    if (
        type(head) is not nn.Linear
        or type(head.weight) is not nn.Parameter
        or head.weight.dtype == torch.float32
    ):
        return lambda: None
    weight, bias = head.weight, None if head.bias is None else head.bias.float()
    if weight.is_cuda:  # which accumulates in float32 anyway, so the weights need no copy

        def forward(states: Tensor) -> Tensor:
            logits: Tensor = torch.mm(states.flatten(0, -2), weight.T, out_dtype=torch.float32)
            return (logits if bias is None else logits + bias).view(*states.shape[:-1], -1)

    else:
        weight = nn.Parameter(weight.float(), requires_grad=False)

        def forward(states: Tensor) -> Tensor:
            return linear(states.float(), weight, bias)

    # accelerate's wrapper, which moves the input to the head's GPU, calls `_old_forward`.
    name = "forward" if has_default_forward(head) else "_old_forward"
    restore = partial(setattr, head, name, getattr(head, name))
    setattr(head, name, forward)
    return restore
