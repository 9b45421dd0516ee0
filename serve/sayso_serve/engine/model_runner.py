"""Runs one packed forward pass: the scheduled tokens of all sequences in one row, with no padding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from sayso_serve.engine.attention import ATTENTION_NAME, AttentionContext, TorchAttentionContext
from sayso_serve.engine.batch import ScheduledSpan, SchedulerOutput
from sayso_serve.engine.kv_cache.storage import KVCache
from sayso_serve.engine.model_adapter import ModelAdapter, PromptSlice


class ModelOutput(NamedTuple):
    spans: list[ScheduledSpan]
    logits: Tensor  # (the spans' `logits_count` in total, vocabulary), on the device


class PassInputs(NamedTuple):
    arguments: dict[str, Any]  # the model's
    logits_indices: Tensor
    slices: list[PromptSlice]


class ModelRunner:
    def __init__(self, adapter: ModelAdapter, slot_count: int) -> None:
        self._adapter = adapter
        self.kv_cache = KVCache(slot_count)

    def execute_model(self, batch: SchedulerOutput) -> list[ModelOutput]:
        """One output for each microbatch. This class runs the whole batch as one."""
        spans = batch.spans
        context = TorchAttentionContext(self.kv_cache, [span for _, span in spans], self._adapter.device)
        forward = self._prepare_forward(spans, context)
        with self._adapter.use_attention(ATTENTION_NAME):
            return [forward()]

    def decode_steps(self, batch: SchedulerOutput) -> Tensor:
        """Multi-step decoding: (sequences, steps) token ids, as `select_greedy_tokens` gives them."""
        raise NotImplementedError

    def set_thread_count(self, thread_count: int) -> None:
        """For a runner that has threads of its own."""

    def close(self) -> None:
        """Stop those threads."""

    def _prepare_forward(
        self, spans: list[ScheduledSpan], context: AttentionContext
    ) -> Callable[[], ModelOutput]:
        inputs = self._build_inputs(spans, context, padded_size=None)
        return lambda: ModelOutput(spans, self._compute_logits(inputs))

    def _compute_logits(self, inputs: PassInputs) -> Tensor:
        return self._adapter.compute_logits(inputs.logits_indices, inputs.slices, **inputs.arguments)

    def _build_inputs(
        self, spans: list[ScheduledSpan], context: AttentionContext, padded_size: int | None
    ) -> PassInputs:
        token_ids: list[int] = []
        logits_indices: list[int] = []
        slices = []
        for scheduled in spans:
            start, offset = scheduled.span.start, len(token_ids)
            token_ids += scheduled.get_token_ids()  # of a multi-step span, only the first is known
            end = start + len(token_ids) - offset
            slices.append(PromptSlice(scheduled.sequence.task.prompt, start, end, offset))
            first_logits = max(0, scheduled.sequence.task.first_logits_position - start)
            logits_indices += range(offset + first_logits, len(token_ids))
        starts, ends, offsets = np.array([each[1:] for each in slices]).T
        table = np.zeros((2, padded_size or len(token_ids)), np.int64)
        table[0, : len(token_ids)] = token_ids
        table[1, : len(token_ids)] = np.arange(len(token_ids)) + np.repeat(starts - offsets, ends - starts)
        on_device = self._adapter.to_tensor(
            np.concatenate([table.ravel(), np.array(logits_indices, np.int64)])
        )
        ids, positions = on_device[: table.size].view(2, 1, -1)
        arguments = self._adapter.build_inputs(ids, slices)
        arguments |= {"position_ids": positions, "attention_context": context}
        return PassInputs(arguments, on_device[table.size :], slices)
