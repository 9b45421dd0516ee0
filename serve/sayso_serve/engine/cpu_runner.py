"""The CPU's model runner: a large pass runs as two concurrent microbatches, each on half of the cores.

With intra-op parallelism, threads synchronize hundreds of times per pass, and each barrier waits for the
interpreter and for any preempted thread. Two microbatches synchronize once per layer.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import torch
from torch import Tensor

from sayso_serve.engine.attention import ATTENTION_NAME, TorchAttentionContext
from sayso_serve.engine.batch import ScheduledSpan, SchedulerOutput, TokenSpan, count_tokens
from sayso_serve.engine.kv_cache.storage import KVCache
from sayso_serve.engine.model_adapter import ModelAdapter
from sayso_serve.engine.model_runner import ModelOutput, ModelRunner

#: Each microbatch reads all the weights, which a smaller pass does not amortize.
MIN_MICROBATCH_TOKENS = 96
_MAX_LAYER_COUNT = 1024


def create_thread_pool(name: str, thread_count: int, cores_per_thread: int) -> ThreadPoolExecutor:
    """Threads on which torch uses only `cores_per_thread` cores."""
    pool, barrier = ThreadPoolExecutor(thread_count, name), threading.Barrier(thread_count)
    default_core_count = torch.get_num_threads()

    def limit_cores(_: int) -> None:
        torch.get_num_threads()  # a thread's lazy initialization would undo the setting
        torch.set_num_threads(cores_per_thread)
        barrier.wait()

    list(pool.map(limit_cores, range(thread_count)))
    torch.set_num_threads(default_core_count)  # which is also what new threads start with
    return pool


class _PipelinedContext(TorchAttentionContext):
    """The second microbatch can attend to keys that the first writes, so it enters each layer second."""

    def __init__(self, kv_cache: KVCache, spans: list[ScheduledSpan], previous: _PipelinedContext | None):
        super().__init__(kv_cache, [span for _, span in spans], torch.device("cpu"))
        self._previous = previous
        self.written_layers = threading.Semaphore(0)

    def _write_kv_cache(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if self._previous:
            self._previous.written_layers.acquire()
        layer_cache = super()._write_kv_cache(key, value)
        self.written_layers.release()
        return layer_cache


class CpuModelRunner(ModelRunner):
    def __init__(self, adapter: ModelAdapter, slot_count: int) -> None:
        super().__init__(adapter, slot_count)
        self.pool: ThreadPoolExecutor | None = None
        self.set_thread_count(torch.get_num_threads())

    def execute_model(self, batch: SchedulerOutput) -> list[ModelOutput]:
        if not self.pool or count_tokens(batch.spans) < MIN_MICROBATCH_TOKENS:
            return super().execute_model(batch)
        microbatches, context = [], None
        for prefill, decode in zip(_split_in_half(batch.prefill), _split_in_half(batch.decode), strict=True):
            context = _PipelinedContext(self.kv_cache, prefill + decode, context)
            microbatches.append((self._prepare_forward(prefill + decode, context), context))
        with self._adapter.use_attention(ATTENTION_NAME):
            futures = [self.pool.submit(_run_microbatch, *microbatch) for microbatch in microbatches]
            wait(futures)
        return [future.result() for future in futures]

    def set_thread_count(self, thread_count: int) -> None:
        self.close()
        self.pool = None if thread_count % 2 else create_thread_pool("sayso-microbatch", 2, thread_count // 2)

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown()


@torch.inference_mode()
def _run_microbatch(forward: Callable[[], ModelOutput], context: _PipelinedContext) -> ModelOutput:
    try:
        return forward()
    finally:
        context.written_layers.release(_MAX_LAYER_COUNT)  # after an error, the other one must not deadlock


def _split_in_half(spans: list[ScheduledSpan]) -> tuple[list[ScheduledSpan], list[ScheduledSpan]]:
    first, second, remaining_count = [], [], count_tokens(spans) // 2
    for sequence, span in spans:
        boundary = span.start + min(remaining_count, len(span))
        remaining_count -= boundary - span.start
        if boundary > span.start:
            first.append(ScheduledSpan(sequence, TokenSpan(span.slots[:boundary], span.start)))
        if boundary < span.end:
            second.append(ScheduledSpan(sequence, TokenSpan(span.slots, boundary)))
    return first, second
