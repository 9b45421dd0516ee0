"""Fused RMSNorm, GELU, SwiGLU and attention with RoPE. A small pass is bound by operator dispatch overhead.

Modules are matched by class, as a short probe could miss how a similar module behaves on long inputs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, rms_norm

from sayso_serve.engine.attention import AttentionContext
from sayso_serve.engine.merged_linear import LinearShard, has_default_forward

_ARCHITECTURES = ("Llama", "Mistral", "Mixtral", "Qwen2", "Qwen3", "Qwen3Moe", "Granite")


type Rope = Callable[[Tensor, Tensor, Tensor], Tensor]


def fuse_modules(model: nn.Module, use_triton: bool = False) -> list[nn.Module]:
    """Returns the modules whose `forward` it has overridden. Deleting that attribute restores one.

    Attention and the MLP are fused only where `merge_linear_layers` has merged their projections.
    """
    rope: Rope = _apply_rope
    if use_triton:
        from sayso_serve.engine.kernels.elementwise import apply_rope, apply_swiglu

        rope = apply_rope
    fused = []
    for module in model.modules():
        class_name = type(module).__name__
        if not (type(module).__module__.startswith("transformers.") and has_default_forward(module)):
            continue
        if class_name == "NewGELUActivation":
            module.forward = partial(gelu, approximate="tanh")
        elif class_name.removesuffix("RMSNorm") in _ARCHITECTURES:
            module.forward = _create_rms_norm(module.weight, module.variance_epsilon)
        elif class_name.removesuffix("Attention") in _ARCHITECTURES and _is_merged(module.q_proj, 3):
            module.forward = _FusedAttention(module, rope)
        elif use_triton and class_name.removesuffix("MLP") in _ARCHITECTURES and _is_merged_swiglu(module):
            module.forward = partial(_run_mlp, module, apply_swiglu)
        else:
            continue
        fused.append(module)
    return fused


def _create_rms_norm(weight: Any, epsilon: Any) -> Callable[[Tensor], Tensor]:
    return partial(rms_norm, normalized_shape=weight.shape, weight=weight, eps=epsilon)


def _is_merged(layer: object, shard_count: int) -> bool:
    return isinstance(layer, LinearShard) and len(layer.merged.output_sizes) == shard_count


def _is_merged_swiglu(mlp: Any) -> bool:
    return _is_merged(mlp.gate_proj, 2) and type(mlp.act_fn).__name__ in ("SiLU", "SiLUActivation")


def _run_mlp(mlp: Any, swiglu: Callable[[Tensor], Tensor], states: Tensor) -> Any:
    return mlp.down_proj(swiglu(mlp.gate_proj.merged.forward(states)))


class _FusedAttention:
    """On the packed path, applies RoPE to queries and keys together, and keeps the token-major layout."""

    def __init__(self, module: Any, rope: Rope) -> None:
        self._rope = rope
        self._original_forward, self._qkv_proj, self._o_proj = (
            module.forward,
            module.q_proj.merged,
            module.o_proj,
        )
        self._head_size, self._scale = module.head_dim, module.scaling
        self._head_counts = [
            size // self._head_size for size in self._qkv_proj.output_sizes[:2]
        ]  # query, key
        self._qk_norms = [module.q_norm, module.k_norm] if hasattr(module, "q_norm") else []
        self._window_owner = module if hasattr(module, "sliding_window") else module.config

    def __call__(self, *args: Any, attention_context: AttentionContext | None = None, **inputs: Any) -> Any:
        if attention_context is None:
            return self._original_forward(*args, **inputs)
        states, (cos, sin) = inputs["hidden_states"], inputs["position_embeddings"]
        token_count, head_counts = states.shape[1], self._head_counts
        qkv = self._qkv_proj.forward(states).view(token_count, -1, self._head_size)
        qk, value = qkv.split_with_sizes([sum(head_counts), head_counts[1]], 1)
        if self._qk_norms:
            parts = zip(self._qk_norms, qk.split_with_sizes(head_counts, 1), strict=True)
            qk = torch.cat([norm(part) for norm, part in parts], 1)
        qk = self._rope(qk, cos.view(token_count, 1, -1), sin[0, :, None])
        query, key = qk.split_with_sizes(head_counts, 1)
        sliding_window = getattr(self._window_owner, "sliding_window", None)
        output = attention_context.attend(query, key, value, self._scale, sliding_window)
        return self._o_proj(output.reshape(1, token_count, -1)), None


def _apply_rope(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    rotated = heads * cos
    (first, second), (new_first, new_second), (sin, _) = (each.chunk(2, -1) for each in (heads, rotated, sin))
    new_first.addcmul_(second, sin, value=-1)
    new_second.addcmul_(first, sin)
    return rotated
