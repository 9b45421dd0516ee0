"""Attention from torch's own operators, on any device."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from sayso_serve.engine.attention.block import BlockAttention
from sayso_serve.engine.attention.context import AttentionContext
from sayso_serve.engine.attention.interface import AttentionBackend, AttentionMetadata
from sayso_serve.engine.attention.sparse import SparseAttention
from sayso_serve.engine.batch import TokenSpan
from sayso_serve.engine.kv_cache.storage import KVCache

#: The first that supports a group of spans runs it.
BACKENDS: list[type[AttentionBackend]] = [SparseAttention, BlockAttention]


class TorchAttentionContext(AttentionContext):
    def __init__(self, kv_cache: KVCache, spans: list[TokenSpan], device: torch.device) -> None:
        super().__init__(kv_cache)
        self._spans = spans
        slot_mapping = np.concatenate([span.slots[span.start :] for span in spans])
        self._slot_mapping = torch.from_numpy(slot_mapping).to(device)
        self._max_context_length = max(span.end for span in spans)
        # Layers can differ in their heads, their sliding window and, on several GPUs, their device.
        self._backends: dict[tuple[object, ...], list[tuple[int, AttentionBackend]]] = {}

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, sliding_window: int | None
    ) -> Tensor:
        keys, values = self._write_kv_cache(key, value)
        query = query.view(*key.shape[:2], -1, query.shape[2])
        if not sliding_window or sliding_window >= self._max_context_length:
            sliding_window = None
        if (layer_type := (query.shape, sliding_window, query.device)) not in self._backends:
            self._backends[layer_type] = list(self._create_backends(query, sliding_window))
        token_counts, backends = zip(*self._backends[layer_type], strict=True)
        queries = query.split_with_sizes(token_counts) if len(backends) > 1 else [query]
        outputs = [
            backend.forward(part, keys, values, scale)
            for backend, part in zip(backends, queries, strict=True)
        ]
        return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).flatten(1, 2)

    def _write_kv_cache(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self._get_next_layer(key, value)
        self._slot_mapping = self._slot_mapping.to(keys.device)
        keys.index_copy_(0, self._slot_mapping, key)
        values.index_copy_(0, self._slot_mapping, value)
        return keys, values

    def _create_backends(
        self, query: Tensor, sliding_window: int | None
    ) -> Iterator[tuple[int, AttentionBackend]]:
        """Decode tokens have long private contexts, and prefill tokens share theirs: they run separately."""
        _, kv_head_count, group_size, _ = query.shape
        for _, group in groupby(self._spans, key=lambda span: len(span) == 1):
            metadata = AttentionMetadata(
                list(group),
                sliding_window,
                kv_head_count,
                group_size,
                self._kv_cache.slot_count,
                query.dtype,
                query.device,
            )
            backend_class = next(backend for backend in BACKENDS if backend.supports(metadata))
            yield sum(map(len, metadata.spans)), backend_class(metadata)
