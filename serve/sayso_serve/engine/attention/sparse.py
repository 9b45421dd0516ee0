"""Cascade attention for decoding on the CPU, where gathering keys into blocks would take most of the time.

The prefix that all sequences share is one dense product. Each sequence's private keys are read in place in
the KV cache, through a sparse matrix.
"""

import warnings

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from sayso_serve.engine.attention.interface import AttentionBackend, AttentionMetadata

#: A smaller batch is faster as one dense block.
MIN_BATCH_SIZE = 4

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


class SparseAttention(AttentionBackend):
    @classmethod
    def supports(cls, metadata: AttentionMetadata) -> bool:
        is_decode_batch = len(metadata.spans[0]) == 1 and len(metadata.spans) >= MIN_BATCH_SIZE
        is_cpu_float32 = metadata.device.type == "cpu" and metadata.dtype == torch.float32
        return is_decode_batch and is_cpu_float32 and metadata.sliding_window is None

    def __init__(self, metadata: AttentionMetadata) -> None:
        spans, heads, group_size = metadata.spans, metadata.kv_head_count, metadata.group_size
        min_context_length = min(span.start for span in spans)
        contexts = np.array([span.slots[:min_context_length] for span in spans])
        shared_length = int((contexts == contexts[0]).all(0).sum())  # branches of a trie never rejoin
        self._shared_slots = torch.from_numpy(contexts[0, :shared_length])

        # CSR pattern: one row for each KV head, token and query head; one column for each slot and KV head.
        private_slots = [np.sort(span.slots[shared_length:]) for span in spans]
        first_head_columns = (
            np.concatenate([slots for slots in private_slots for _ in range(group_size)]) * heads
        )
        self._columns = torch.from_numpy((first_head_columns + np.arange(heads)[:, None]).ravel())
        row_lengths = np.tile(np.repeat(list(map(len, private_slots)), group_size), heads)
        self._row_offsets = torch.from_numpy(np.r_[0, row_lengths.cumsum()])
        self._pattern = torch.sparse_csr_tensor(
            self._row_offsets,
            self._columns,
            torch.zeros(len(self._columns)),
            (len(row_lengths), metadata.slot_count * heads),
            check_invariants=False,
        )

        # Softmax needs a dense matrix. Each row has the shared scores, then the private ones, then padding.
        private_index = np.arange(shared_length + row_lengths.max()) - shared_length
        self._scores = torch.full((heads, len(spans) * group_size, len(private_index)), -torch.inf)
        is_private = (private_index >= 0) & (private_index < row_lengths[:, None])
        self._private_indices = torch.from_numpy(np.flatnonzero(is_private))

    def forward(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        shared_length = len(self._shared_slots)
        queries = query.transpose(0, 1).flatten(1, 2) * scale  # (heads, tokens * group size, head size)
        private = torch.sparse.sampled_addmm(
            self._pattern, queries.flatten(0, 1), keys.flatten(0, 1).T, beta=0
        )
        self._scores.view(-1).scatter_(0, self._private_indices, private.values())
        self._scores[..., :shared_length] = queries @ keys.index_select(0, self._shared_slots).permute(
            1, 2, 0
        )
        weights = self._scores.softmax(-1)
        output = embedding_bag(
            self._columns,
            values.flatten(0, 1),
            self._row_offsets[:-1],
            mode="sum",
            per_sample_weights=weights.view(-1).index_select(0, self._private_indices),
        ).view(*queries.shape[:2], -1)
        shared_values = values.index_select(0, self._shared_slots).transpose(0, 1)
        output.baddbmm_(weights[..., :shared_length], shared_values)
        return output.view(len(queries), len(query), -1, values.shape[-1]).transpose(0, 1)
