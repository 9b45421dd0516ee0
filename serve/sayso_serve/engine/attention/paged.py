"""Paged attention: Triton kernels that read the KV cache in place, with no mask and no gathered keys."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sayso_serve.engine.attention.context import AttentionContext
from sayso_serve.engine.batch import TokenSpan
from sayso_serve.engine.kernels import attention as kernels
from sayso_serve.engine.kernels.attention import TILE_FIELD_COUNT, TileShape
from sayso_serve.engine.kv_cache.storage import KVCache
from sayso_serve.engine.transfer import copy_to_device

#: A padded pass holds at most this many sequences, and this many positions of context in total.
MAX_PADDED_SPANS, MAX_PADDED_CONTEXT = 512, 2**22
_STATIC_BUFFER_SIZE = MAX_PADDED_CONTEXT + 2**17
#: Triton compiles a kernel again for a pointer that is not aligned to 16 bytes.
_ALIGNMENT = 4


class _LayerType(NamedTuple):
    group_size: int
    head_size: int
    dtype: torch.dtype
    device: torch.device


class _Metadata(NamedTuple):
    """On the device. The others are views of `array`, which ends with every span's slots."""

    array: Tensor
    slot_indices: Tensor  # for each token, the index of its slot in `array`
    tile_groups: list[tuple[Tensor, TileShape]]


class PagedAttentionContext(AttentionContext):
    """It is reused from pass to pass. A pass's metadata is one array, and one copy to the device.

    For a CUDA graph, a pass is padded. Its metadata then has addresses and sizes that depend on `padded_size`
    alone.
    """

    def __init__(self, kv_cache: KVCache) -> None:
        super().__init__(kv_cache)
        self._metadata: dict[_LayerType, _Metadata] = {}
        self._static_buffers: dict[_LayerType, Tensor] = {}

    @staticmethod
    def can_pad(spans: list[TokenSpan]) -> bool:
        return len(spans) <= MAX_PADDED_SPANS and sum(span.end for span in spans) <= MAX_PADDED_CONTEXT

    def prepare_pass(
        self, spans: list[TokenSpan], step_count: int = 1, padded_size: int | None = None
    ) -> None:
        """With several steps, each runs one token of every span."""
        self._layer_index, self._padded_size = 0, padded_size
        self._starts = np.array([span.start for span in spans], np.int32)
        ends = np.array([span.end for span in spans], np.int32)
        self._token_counts = ends - self._starts - (step_count - 1)
        self._slot_offsets, self._slots = ends.cumsum() - ends, [span.slots for span in spans]
        self._metadata = {layer_type: self._build_metadata(layer_type) for layer_type in self._metadata}

    def advance_step(self) -> None:
        self._layer_index = 0
        for metadata in self._metadata.values():
            metadata.array[:1].add_(1)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, sliding_window: int | None
    ) -> Tensor:
        keys, values = self._get_next_layer(key, value)
        head_size = max(key.shape[2], value.shape[2])
        layer_type = _LayerType(query.shape[1] // key.shape[1], head_size, query.dtype, query.device)
        if layer_type not in self._metadata:
            self._metadata[layer_type] = self._build_metadata(layer_type)
        array, slot_indices, tile_groups = self._metadata[layer_type]
        with torch.accelerator.device_index(query.device.index):  # Triton launches on the current device
            kernels.write_cache(key, value, keys, values, array, slot_indices)
            return kernels.compute_attention(query, keys, values, array, tile_groups, scale, sliding_window)

    def _build_metadata(self, layer_type: _LayerType) -> _Metadata:
        group_size, head_size, dtype, device = layer_type
        shapes = kernels.select_tile_shapes(group_size, head_size, dtype, _get_shared_memory_bytes(device))
        decode_size, prefill_size = (shape.row_count // group_size for shape in shapes)
        is_decode = self._token_counts <= decode_size
        tile_lists = [self._build_tiles(is_decode, decode_size), self._build_tiles(~is_decode, prefill_size)]
        token_count, tile_counts = int(self._token_counts.sum()), list(map(len, tile_lists))
        if size := self._padded_size:
            prefill_span_count = min(size // (decode_size + 1), MAX_PADDED_SPANS)
            tile_counts = [min(size, MAX_PADDED_SPANS), size // prefill_size + prefill_span_count]

        tiles_start = _ALIGNMENT + -(-(size or token_count) // _ALIGNMENT) * _ALIGNMENT
        bounds = (tiles_start + TILE_FIELD_COUNT * np.cumsum([0, *tile_counts])).tolist()
        header = np.zeros(slots_start := bounds[-1], np.int32)
        first_tokens = self._token_counts.cumsum() - self._token_counts
        shifts = np.repeat(slots_start + self._slot_offsets + self._starts - first_tokens, self._token_counts)
        header[_ALIGNMENT : _ALIGNMENT + token_count] = np.arange(token_count) + shifts
        for start, tiles in zip(bounds, tile_lists, strict=False):
            tiles[:, -1] += slots_start
            header[start : start + tiles.size] = tiles.ravel()

        host_array = np.concatenate([header, *self._slots], dtype=np.int32)
        if size and layer_type not in self._static_buffers:
            self._static_buffers[layer_type] = torch.empty(
                _STATIC_BUFFER_SIZE, dtype=torch.int32, device=device
            )
        destination = self._static_buffers[layer_type][: len(host_array)] if size else None
        array = copy_to_device(host_array, device, destination)
        groups = zip(bounds, bounds[1:], shapes, strict=False)
        return _Metadata(
            array,
            array[_ALIGNMENT:],
            [(array[start:end], shape) for start, end, shape in groups if end > start],
        )

    def _build_tiles(self, is_selected: NDArray[np.bool_], tile_size: int) -> NDArray[np.int64]:
        """(tiles, TILE_FIELD_COUNT). The longest contexts come first, which balances the multiprocessors."""
        counts = self._token_counts
        tile_counts = -(-counts // tile_size) * is_selected
        spans = np.repeat(np.arange(len(counts)), tile_counts)
        offsets = (np.arange(len(spans)) - (tile_counts.cumsum() - tile_counts)[spans]) * tile_size
        positions = self._starts[spans] + offsets
        first_tokens = (counts.cumsum() - counts)[spans] + offsets
        tiles = [
            first_tokens,
            np.minimum(tile_size, counts[spans] - offsets),
            positions,
            self._slot_offsets[spans],
        ]
        ordered: NDArray[np.int64] = np.stack(tiles, 1)[np.argsort(-positions)]
        return ordered


def _get_shared_memory_bytes(device: torch.device) -> int:
    if device.type != "cuda":  # Triton's interpreter
        return 2**17
    return int(torch.cuda.get_device_properties(device).shared_memory_per_block_optin)
