"""Lets the engine run a caller's model and leave it unchanged."""

from copy import deepcopy
from typing import Any

from torch import nn


def copy_without_weights(model: Any) -> Any:
    """A copy with its own modules, configs and hook registries, whose tensors share `model`'s memory."""
    shared: dict[int, Any] = {}
    for module in model.modules():
        # A hook can be a method of any object, which must see the calls and may not be copyable.
        for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values()):
            shared[id(hook)] = hook
    if getattr(model.config, "rescale_every", 0):  # RWKV's forward pass rescales its weights in place
        return deepcopy(model, shared)
    shared |= {id(buffer): buffer for buffer in model.buffers()}
    for parameter in model.parameters():
        # A new `Parameter` has its own `requires_grad`, which the engine and PEFT both set.
        is_plain = type(parameter) is nn.Parameter
        shared[id(parameter)] = nn.Parameter(parameter.data, requires_grad=False) if is_plain else parameter
    return deepcopy(model, shared)
