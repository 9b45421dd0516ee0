"""Fused RoPE and SwiGLU. torch needs several passes over memory for each, with strided access."""

import triton
import triton.language as tl
from torch import Tensor

from sayso_serve.engine.kernels import LAUNCH_OPTIONS

_SWIGLU_BLOCK_SIZE = 2048


@triton.jit  # type: ignore[untyped-decorator]
def rope_kernel(
    heads: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    TOKEN_STRIDE: tl.constexpr,
    HEAD_COUNT: tl.constexpr,
    PADDED_HEAD_COUNT: tl.constexpr,
    HALF_SIZE: tl.constexpr,
    PADDED_HALF_SIZE: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    rows, columns = tl.arange(0, PADDED_HEAD_COUNT)[:, None], tl.arange(0, PADDED_HALF_SIZE)[None, :]
    angles = token * 2 * HALF_SIZE + columns
    cosines = tl.load(cos + angles, mask=columns < HALF_SIZE).to(tl.float32)
    sines = tl.load(sin + angles, mask=columns < HALF_SIZE).to(tl.float32)
    pointers = heads + token * TOKEN_STRIDE + rows * 2 * HALF_SIZE + columns
    mask = (rows < HEAD_COUNT) & (columns < HALF_SIZE)
    first, second = tl.load(pointers, mask=mask), tl.load(pointers + HALF_SIZE, mask=mask)
    tl.store(pointers, (first * cosines - second * sines).to(first.dtype), mask=mask)
    tl.store(pointers + HALF_SIZE, (second * cosines + first * sines).to(first.dtype), mask=mask)


@triton.jit  # type: ignore[untyped-decorator]
def swiglu_kernel(
    gate_up: tl.tensor, output: tl.tensor, WIDTH: tl.constexpr, BLOCK_SIZE: tl.constexpr
) -> None:
    token, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    pointers, mask = gate_up + token * 2 * WIDTH + columns, columns < WIDTH
    gate, up = tl.load(pointers, mask=mask).to(tl.float32), tl.load(pointers + WIDTH, mask=mask)
    tl.store(output + token * WIDTH + columns, (gate * tl.sigmoid(gate) * up).to(up.dtype), mask=mask)


def apply_rope(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """In place. `heads` is (tokens, heads, head size), and `cos` and `sin` are (tokens, 1, head size)."""
    token_count, head_count, head_size = heads.shape
    rope_kernel[(token_count,)](
        *(heads, cos.contiguous(), sin.contiguous(), heads.stride(0)),
        *(head_count, triton.next_power_of_2(head_count)),
        *(head_size // 2, triton.next_power_of_2(head_size // 2)),
        **LAUNCH_OPTIONS,
    )
    return heads


def apply_swiglu(gate_up: Tensor) -> Tensor:
    """silu(gate) * up, from the merged projection's output."""
    width = gate_up.shape[-1] // 2
    output = gate_up.new_empty(*gate_up.shape[:-1], width)
    grid = (output.numel() // width, triton.cdiv(width, _SWIGLU_BLOCK_SIZE))
    swiglu_kernel[grid](gate_up.contiguous(), output, width, _SWIGLU_BLOCK_SIZE, **LAUNCH_OPTIONS)
    return output
