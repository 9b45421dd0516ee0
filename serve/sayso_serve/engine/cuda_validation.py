"""Turns on the fast paths for CUDA, each once it has matched the plain computation on the real device."""

import os
from functools import partial

import numpy as np
import torch

from sayso_serve.engine.attention import AttentionContext, TorchAttentionContext
from sayso_serve.engine.batch import PassBudget, TokenSpan
from sayso_serve.engine.fast_paths import FastPaths
from sayso_serve.engine.kv_cache.storage import KVCache
from sayso_serve.engine.model_adapter import ModelAdapter
from sayso_serve.engine.model_runner import ModelRunner
from sayso_serve.engine.module_validation import ModuleOptimizer
from sayso_serve.engine.packed_runner import PackedRunner
from sayso_serve.engine.probes import check_no_leak, check_scores, create_token_ids, run_to_completion
from sayso_serve.engine.sampler import Sampler
from sayso_serve.engine.tasks import DecodeTask, ModelInput, ScoreTask

_PROBE_SIZE = 8
_PROBE_BUDGET = PassBudget(token_count=_PROBE_SIZE, logits_count=_PROBE_SIZE, batch_size=1)


def supports_triton(device: torch.device) -> bool:
    """Triton's interpreter runs the same kernels on the CPU, slowly."""
    return device.type == "cuda" or (device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1")


class CudaValidator:
    """Its methods import Triton, so that a missing or broken installation only turns these paths off."""

    def __init__(self, adapter: ModelAdapter, sampler: Sampler, fast_paths: FastPaths) -> None:
        self._adapter, self._sampler, self._fast_paths = adapter, sampler, fast_paths

    def select_runner_class(self, optimizer: ModuleOptimizer) -> type[ModelRunner]:
        check = self._fast_paths.check_path
        runner_class = check("paged_attention", self._check_paged_attention, requires="packed_batches")
        check_kernels = partial(optimizer.use_triton_kernels, self._check_scores)
        check("fused_kernels", check_kernels, requires="paged_attention")
        check("async_scheduling", self._check_async_scheduling, requires="paged_attention")
        return runner_class or ModelRunner

    def capture_graphs(self, runner: ModelRunner, max_token_count: int) -> None:
        def check_and_capture() -> None:
            from sayso_serve.engine.cuda_graphs import list_graph_sizes
            from sayso_serve.engine.paged_runner import PagedModelRunner

            assert isinstance(runner, PagedModelRunner)
            self._check_graphs()
            runner.capture_graphs(list_graph_sizes(max_token_count))

        self._fast_paths.check_path("cuda_graphs", check_and_capture, requires="paged_attention")

    def _create_runner(self, has_graph: bool = False, is_async: bool = False) -> PackedRunner:
        from sayso_serve.engine.paged_runner import PagedModelRunner

        runner = PackedRunner(self._adapter, self._sampler, 64, True, PagedModelRunner, is_async)
        assert isinstance(runner.model_runner, PagedModelRunner)
        if has_graph:
            runner.model_runner.capture_graphs([_PROBE_SIZE])
        return runner

    def _check_scores(self) -> None:
        check_scores(self._adapter, self._create_runner(), _PROBE_BUDGET)

    def _check_paged_attention(self) -> type[ModelRunner]:
        runner, config = self._create_runner(), self._adapter.config
        check_scores(self._adapter, runner, _PROBE_BUDGET)
        layers = runner.model_runner.kv_cache.layers
        for keys, values in {(k.shape, v.shape, k.device): (k, v) for k, v in layers}.values():
            for sliding_window in {None, 37 if getattr(config, "sliding_window", None) else None}:
                check_attention_kernel(keys, values, config.num_attention_heads, sliding_window)
        return type(runner.model_runner)

    def _check_graphs(self) -> None:
        check_scores(self._adapter, self._create_runner(has_graph=True), _PROBE_BUDGET)
        # A pass that needs no padding has the eager pass's shapes, so a much smaller error would show.
        first, *answer = create_token_ids(self._adapter, _PROBE_SIZE + 1)
        tasks = [ScoreTask(ModelInput([first]), answer) for _ in range(2)]
        for has_graph, task in enumerate(tasks):
            run_to_completion(self._create_runner(bool(has_graph)), [task], _PROBE_BUDGET)
        check_no_leak(self._adapter, *(torch.tensor(task.logprobs) for task in tasks))

    def _check_async_scheduling(self) -> None:
        """Both runs have passes of equal shapes, so their greedy tokens must be equal."""
        answers = []
        for is_async in (False, True):
            tasks = [DecodeTask(ModelInput([token]), 4) for token in create_token_ids(self._adapter, 5)]
            run_to_completion(self._create_runner(is_async=is_async), tasks, _PROBE_BUDGET)
            answers.append([task.answer for task in tasks])
        if answers[0] != answers[1]:
            raise NotImplementedError(f"it decoded {answers[1]}, and single steps decoded {answers[0]}")


def check_attention_kernel(
    keys: torch.Tensor, values: torch.Tensor, head_count: int, sliding_window: int | None
) -> float:
    """Compares it with torch's attention, on random states of the shapes in one layer's cache.

    Returns the largest error. It reaches several key blocks, and is more sensitive than a model's output.
    """
    from sayso_serve.engine.attention.paged import PagedAttentionContext

    slots, generator = 1 + np.random.default_rng(0).permutation(160), torch.Generator().manual_seed(0)
    spans = [
        TokenSpan(slots[:140], 0),
        TokenSpan(np.r_[slots[:70], slots[140:159]], 70),
        TokenSpan(np.r_[slots[:135], slots[159:]], 135),
    ]
    query, key, value = (
        torch.randn(len(slots), *shape, generator=generator).to(keys)
        for shape in ((head_count, keys.shape[2]), keys.shape[1:], values.shape[1:])
    )
    paged = PagedAttentionContext(KVCache(len(slots)))
    paged.prepare_pass(spans)
    contexts: list[AttentionContext] = [paged, TorchAttentionContext(KVCache(len(slots)), spans, keys.device)]
    actual, expected = (
        context.attend(query, key, value, keys.shape[2] ** -0.5, sliding_window).float()
        for context in contexts
    )
    error, tolerance = float((actual - expected).abs().max()), max(1e-4, 8 * torch.finfo(keys.dtype).eps)
    if not error < tolerance:
        raise NotImplementedError(f"the kernel's largest error {error:.2g} exceeds tolerance {tolerance:.2g}")
    return error
