"""FlashAttention's online softmax (arXiv 2307.08691), over a KV cache whose pages hold one token.

Libraries' paged kernels need pages of 16 tokens or more, and coalitions diverge at any token.

The kernels read one int32 array, `metadata`. Its first element is the step of a multi-step decoding pass,
which is added to every position. `attention.paged` builds the rest.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from sayso_serve.engine.kernels import LAUNCH_OPTIONS

#: A tile is consecutive tokens of one sequence: the first one's index in the pass, their count, the first
#: one's position, and the index in `metadata` at which the sequence's slots begin.
TILE_FIELD_COUNT = 4


class TileShape(NamedTuple):
    row_count: int  # tokens times the query heads of one KV head
    key_count: int  # for each iteration
    num_warps: int
    num_stages: int


def select_tile_shapes(
    group_size: int, head_size: int, dtype: torch.dtype, shared_memory_bytes: int
) -> tuple[TileShape, TileShape]:
    """For decode, which is memory-bound, and for prefill. Autotuning would make rounding vary."""
    head_bytes = triton.next_power_of_2(head_size) * dtype.itemsize
    # float32 has no tensor cores at full precision, and large tiles would spill registers.
    row_count, key_count = (32, 32) if dtype == torch.float32 else (128 if head_bytes <= 256 else 64, 64)
    num_stages = 3
    while head_bytes * (row_count + 2 * num_stages * key_count) > 0.9 * shared_memory_bytes:
        if key_count > 32 or num_stages == 1:
            row_count, key_count = (row_count, key_count // 2) if key_count > 16 else (row_count // 2, 16)
        else:
            num_stages -= 1
    min_row_count = max(16, triton.next_power_of_2(group_size))
    row_count = max(row_count, min_row_count)
    return (
        TileShape(min_row_count, key_count, 4, num_stages),
        TileShape(row_count, key_count, 8 if row_count * head_bytes >= 2**15 else 4, num_stages),
    )


@triton.jit  # type: ignore[untyped-decorator]
def _load_heads(pointers: tl.tensor, SIZE: tl.constexpr, PADDED_SIZE: tl.constexpr) -> tl.tensor:
    """(rows, PADDED_SIZE), from each row's pointer."""
    columns = tl.arange(0, PADDED_SIZE)[None, :]
    if SIZE == PADDED_SIZE:
        heads = tl.load(pointers[:, None] + columns)
    else:
        heads = tl.load(pointers[:, None] + columns, mask=columns < SIZE, other=0.0)
    return heads


@triton.jit  # type: ignore[untyped-decorator]
def paged_attention_kernel(
    query: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    output: tl.tensor,
    metadata: tl.tensor,
    tiles: tl.tensor,
    log2_scale: tl.tensor,
    sliding_window: tl.tensor,
    QUERY_TOKEN_STRIDE: tl.constexpr,
    KV_HEAD_COUNT: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    KEY_SIZE: tl.constexpr,
    PADDED_KEY_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    PADDED_VALUE_SIZE: tl.constexpr,
    ROW_COUNT: tl.constexpr,
    KEY_COUNT: tl.constexpr,
    HAS_WINDOW: tl.constexpr,
) -> None:
    """One program computes one tile for one KV head. Its rows are the tile's tokens by that head's group."""
    tile, kv_head = tiles + 4 * tl.program_id(0), tl.program_id(1)
    token_count = tl.load(tile + 1)
    if token_count == 0:  # padding of a CUDA graph's grid
        return
    first_position, slots = tl.load(tile + 2) + tl.load(metadata), metadata + tl.load(tile + 3)
    end = first_position + token_count
    rows = tl.arange(0, ROW_COUNT)
    offsets = tl.minimum(rows // GROUP_SIZE, token_count - 1)  # spare rows repeat the last token
    tokens, heads = (tl.load(tile) + offsets).to(tl.int64), kv_head * GROUP_SIZE + rows % GROUP_SIZE
    queries = _load_heads(query + tokens * QUERY_TOKEN_STRIDE + heads * KEY_SIZE, KEY_SIZE, PADDED_KEY_SIZE)

    row_max = tl.full([ROW_COUNT], -1e30, tl.float32)
    row_sum = tl.zeros([ROW_COUNT], tl.float32)
    accumulator = tl.zeros([ROW_COUNT, PADDED_VALUE_SIZE], tl.float32)
    # Every row sees all keys from 0 to `boundary`, which therefore need no mask.
    if HAS_WINDOW:
        boundary = tl.maximum(first_position + 1 - sliding_window, 0)
    else:
        boundary = (first_position + 1) // KEY_COUNT * KEY_COUNT
    for is_masked in tl.static_range(1 if HAS_WINDOW else 0, 2):
        for start in range(boundary if is_masked else 0, end if is_masked else boundary, KEY_COUNT):
            key_positions = start + tl.arange(0, KEY_COUNT)
            if is_masked:
                key_slots = tl.load(slots + key_positions, mask=key_positions < end, other=0)
            else:
                key_slots = tl.load(slots + key_positions)
            cells = key_slots.to(tl.int64) * KV_HEAD_COUNT + kv_head
            key_block = _load_heads(keys + cells * KEY_SIZE, KEY_SIZE, PADDED_KEY_SIZE)
            scores = tl.dot(queries, tl.trans(key_block), input_precision="ieee") * log2_scale
            if is_masked:
                distances = (first_position + offsets)[:, None] - key_positions[None, :]
                is_visible = distances >= 0
                if HAS_WINDOW:
                    is_visible &= distances < sliding_window
                scores = tl.where(is_visible, scores, float("-inf"))
            new_max = tl.maximum(row_max, tl.max(scores, 1))
            weights, rescale = tl.exp2(scores - new_max[:, None]), tl.exp2(row_max - new_max)
            row_max, row_sum = new_max, row_sum * rescale + tl.sum(weights, 1)
            value_block = _load_heads(values + cells * VALUE_SIZE, VALUE_SIZE, PADDED_VALUE_SIZE)
            accumulator = tl.dot(
                weights.to(value_block.dtype),
                value_block,
                accumulator * rescale[:, None],
                input_precision="ieee",
            )

    columns = tl.arange(0, PADDED_VALUE_SIZE)[None, :]
    tl.store(
        output + ((tokens * KV_HEAD_COUNT * GROUP_SIZE + heads) * VALUE_SIZE)[:, None] + columns,
        (accumulator / row_sum[:, None]).to(output.dtype.element_ty),
        mask=(rows < token_count * GROUP_SIZE)[:, None] & (columns < VALUE_SIZE),
    )


@triton.jit  # type: ignore[untyped-decorator]
def _copy_row(
    source: tl.tensor, destination: tl.tensor, WIDTH: tl.constexpr, PADDED_WIDTH: tl.constexpr
) -> None:
    columns = tl.arange(0, PADDED_WIDTH)
    tl.store(destination + columns, tl.load(source + columns, mask=columns < WIDTH), mask=columns < WIDTH)


@triton.jit  # type: ignore[untyped-decorator]
def write_cache_kernel(
    key: tl.tensor,
    value: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    metadata: tl.tensor,
    slot_indices: tl.tensor,
    KEY_TOKEN_STRIDE: tl.constexpr,
    VALUE_TOKEN_STRIDE: tl.constexpr,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
) -> None:
    """One program for each token. `slot_indices` point into `metadata`, and are 0 for padding."""
    token = tl.program_id(0).to(tl.int64)
    slot_index = tl.load(slot_indices + token)
    if slot_index != 0:
        slot = tl.load(metadata + slot_index + tl.load(metadata)).to(tl.int64)
        _copy_row(key + token * KEY_TOKEN_STRIDE, keys + slot * KEY_WIDTH, KEY_WIDTH, PADDED_WIDTH)
        _copy_row(value + token * VALUE_TOKEN_STRIDE, values + slot * VALUE_WIDTH, VALUE_WIDTH, PADDED_WIDTH)


def write_cache(
    key: Tensor, value: Tensor, keys: Tensor, values: Tensor, metadata: Tensor, slot_indices: Tensor
) -> None:
    key, value = _ensure_contiguous_heads(key), _ensure_contiguous_heads(value)
    widths = keys.stride(0), values.stride(0)
    write_cache_kernel[(len(key),)](
        *(key, value, keys, values, metadata, slot_indices),
        *(key.stride(0), value.stride(0), *widths, triton.next_power_of_2(max(widths))),
        **LAUNCH_OPTIONS,
    )


def compute_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    metadata: Tensor,
    tile_groups: list[tuple[Tensor, TileShape]],
    scale: float,
    sliding_window: int | None,
) -> Tensor:
    """`query` and the output are (tokens, heads, head size). A token that is in no tile gets zeros."""
    query = _ensure_contiguous_heads(query)
    (_, kv_head_count, key_size), value_size = keys.shape, values.shape[2]
    output = query.new_zeros(*query.shape[:2], value_size)
    for tiles, shape in tile_groups:
        paged_attention_kernel[(len(tiles) // TILE_FIELD_COUNT, kv_head_count)](
            *(query, keys, values, output, metadata, tiles, scale * math.log2(math.e), sliding_window or 0),
            QUERY_TOKEN_STRIDE=query.stride(0),
            KV_HEAD_COUNT=kv_head_count,
            GROUP_SIZE=query.shape[1] // kv_head_count,
            KEY_SIZE=key_size,
            PADDED_KEY_SIZE=pad_head_size(key_size),
            VALUE_SIZE=value_size,
            PADDED_VALUE_SIZE=pad_head_size(value_size),
            ROW_COUNT=shape.row_count,
            KEY_COUNT=shape.key_count,
            HAS_WINDOW=bool(sliding_window),
            num_warps=shape.num_warps,
            num_stages=shape.num_stages,
            **LAUNCH_OPTIONS,
        )
    return output


def pad_head_size(size: int) -> int:
    return int(max(16, triton.next_power_of_2(size)))


def _ensure_contiguous_heads(states: Tensor) -> Tensor:
    """A slice of a merged projection's output already has them, and needs no copy."""
    return states if states.stride()[1:] == (states.shape[2], 1) else states.contiguous()
