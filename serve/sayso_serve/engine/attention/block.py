"""Blocked tree attention through `scaled_dot_product_attention`, for any device.

Adjacent tokens have nearly the same context. So the queries are cut into blocks, each block gathers the union
of its tokens' keys once, and a mask selects each token's own. Blocks of similar size run as one batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from sayso_serve.engine.attention.interface import AttentionBackend, AttentionMetadata
from sayso_serve.engine.batch import TokenSpan
from sayso_serve.engine.kv_cache.prefix_cache import ROOT_SLOT, Slots

#: Gathering one key costs about as much as attending to it from this many queries.
GATHER_COST = 6
#: A block's fixed cost, in keys.
BLOCK_COST = 64
#: A batch ends where its next block would be padded to more than this multiple of its keys.
MAX_PADDING_RATIO = 1.3


@dataclass(frozen=True)
class _BlockBatch:
    query_indices: NDArray[np.int64]  # (blocks, block size). A short block repeats its last index
    key_slots: Slots  # (blocks, keys)
    mask: NDArray[np.bool_]  # (blocks, block size, keys): true where the query attends to the key


class BlockAttention(AttentionBackend):
    """The query heads of one KV head become extra rows of a block, so that no key is repeated."""

    def __init__(self, metadata: AttentionMetadata) -> None:
        def to_device(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(metadata.device)

        window = metadata.sliding_window or max(span.end for span in metadata.spans)
        block_size = _choose_block_size([span.trim_to_window(window) for span in metadata.spans])
        blocks = [
            _build_block(spans, index * block_size, window)
            for index, spans in enumerate(_split_into_blocks(metadata.spans, block_size))
        ]
        self._batches, query_order = [], []
        for batch in map(_stack_blocks, _group_by_size(blocks)):
            bias = torch.where(to_device(batch.mask), 0, -torch.inf).to(metadata.dtype)
            bias = bias.repeat_interleave(metadata.group_size, 1)[:, None]
            query_order.append(batch.query_indices.ravel())
            self._batches.append((to_device(query_order[-1]), to_device(batch.key_slots.ravel()), bias))
        #: Each token's row in the concatenated outputs. A single block has them in order.
        self._output_rows = None
        if len(blocks) > 1:
            self._output_rows = to_device(np.unique(np.concatenate(query_order), return_index=True)[1])

    def forward(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        (_, heads, group_size, head_size), value_size = query.shape, values.shape[2]
        outputs = []
        for query_indices, key_slots, bias in self._batches:
            blocks = bias.shape[0]
            batch_queries = query if self._output_rows is None else query.index_select(0, query_indices)
            output = scaled_dot_product_attention(
                # (blocks, heads, block size * group size, head size), then (blocks, heads, keys, head size)
                batch_queries.view(blocks, -1, heads, group_size, head_size).transpose(1, 2).flatten(2, 3),
                keys.index_select(0, key_slots).view(blocks, -1, heads, head_size).transpose(1, 2),
                values.index_select(0, key_slots).view(blocks, -1, heads, value_size).transpose(1, 2),
                bias,
                scale=scale,
            )
            outputs.append(
                output.view(blocks, heads, -1, group_size, value_size).transpose(1, 2).flatten(0, 1)
            )
        output = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        return output if self._output_rows is None else output.index_select(0, self._output_rows)


def _choose_block_size(spans: list[TokenSpan]) -> int:
    """A larger block gathers fewer keys per query, and attends to more keys that its mask then hides."""
    token_count = sum(map(len, spans))
    mean_context = sum(len(span) * (span.start + 1 + span.end) / 2 for span in spans) / token_count
    key_count = len(np.unique(np.concatenate([span.slots for span in spans])))
    new_keys_per_query = max((key_count - mean_context) / token_count, 1)
    sizes = np.arange(1, token_count + 1)
    costs = (mean_context + BLOCK_COST + (sizes - 1) * new_keys_per_query) * (1 + GATHER_COST / sizes)
    return int(sizes[costs.argmin()])


def _split_into_blocks(spans: list[TokenSpan], block_size: int) -> Iterator[list[TokenSpan]]:
    block, remaining_count = [], block_size
    for span in spans:
        start = span.start
        while start < span.end:
            end = min(start + remaining_count, span.end)
            block.append(TokenSpan(span.slots[:end], start))
            remaining_count -= end - start
            start = end
            if not remaining_count:
                yield block
                block, remaining_count = [], block_size
    if block:
        yield block


def _build_block(spans: list[TokenSpan], first_query_index: int, window: int) -> _BlockBatch:
    spans = [span.trim_to_window(window) for span in spans]
    key_slots, columns = np.unique(np.concatenate([span.slots for span in spans]), return_inverse=True)
    mask = np.zeros((sum(map(len, spans)), len(key_slots)), bool)
    row = column = 0
    for span in spans:
        distance = np.arange(span.start, span.end)[:, None] - np.arange(span.end)
        mask[row : row + len(span), columns[column : column + span.end]] = (distance >= 0) & (
            distance < window
        )
        row, column = row + len(span), column + span.end
    return _BlockBatch(
        np.arange(first_query_index, first_query_index + row)[None], key_slots[None], mask[None]
    )


def _group_by_size(blocks: list[_BlockBatch]) -> Iterator[list[_BlockBatch]]:
    group: list[_BlockBatch] = []
    for block in sorted(blocks, key=lambda block: -block.key_slots.size):
        if group and group[0].key_slots.size > MAX_PADDING_RATIO * block.key_slots.size:
            yield group
            group = []
        group.append(block)
    yield group


def _stack_blocks(blocks: list[_BlockBatch]) -> _BlockBatch:
    block_size = max(block.query_indices.size for block in blocks)
    key_count = max(block.key_slots.size for block in blocks)
    query_indices = np.empty((len(blocks), block_size), np.int64)
    key_slots = np.full((len(blocks), key_count), ROOT_SLOT, np.int64)
    mask = np.zeros((len(blocks), block_size, key_count), bool)
    for index, block in enumerate(blocks):
        rows = np.minimum(np.arange(block_size), block.query_indices.size - 1)
        query_indices[index] = block.query_indices[0, rows]
        key_slots[index, : block.key_slots.size] = block.key_slots[0]
        mask[index, :, : block.key_slots.size] = block.mask[0, rows]
    return _BlockBatch(query_indices, key_slots, mask)
