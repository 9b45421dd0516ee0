"""The engine loop: one thread takes tasks from any caller, and steps the packed and the padded runner."""

import threading
from collections.abc import Collection, Iterable
from concurrent.futures import InvalidStateError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any

import torch

from sayso.backend import DeviceBroken
from sayso.errors import Refused
from sayso_serve.engine import memory
from sayso_serve.engine.batch import PassBudget
from sayso_serve.engine.cpu_runner import CpuModelRunner
from sayso_serve.engine.cuda_validation import CudaValidator, supports_triton
from sayso_serve.engine.fast_paths import FastPaths
from sayso_serve.engine.model_adapter import EncoderDecoderAdapter, ModelAdapter
from sayso_serve.engine.model_copy import copy_without_weights
from sayso_serve.engine.model_runner import ModelRunner
from sayso_serve.engine.module_validation import ModuleOptimizer
from sayso_serve.engine.packed_runner import PackedRunner
from sayso_serve.engine.padded_runner import PaddedRunner
from sayso_serve.engine.probes import run_to_completion
from sayso_serve.engine.sampler import Sampler
from sayso_serve.engine.tasks import EmbedTask, ModelInput, ScoreTask, Task
from sayso_serve.engine.validation import detect_capabilities

_MAX_SLOT_COUNT = 2**20  # for a tiny model, a larger index would outweigh the cache


class Engine:
    """Tasks that are waiting at the same time share forward passes.

    Args:
        model: A transformers model that generates text.
        owns_model: Whether the engine may modify `model` and merge its weights, which is faster. Otherwise
            `model` is left unchanged.
        enable_prefix_caching: With False, every sequence is computed in full.
        cache_bytes: The size of the KV cache. By default it follows from the free memory.
        memory_fraction: The share of the device's memory that this engine may use.
        disabled_fast_paths: The names of optimizations to leave off.
    """

    def __init__(
        self,
        model: Any,
        *,
        owns_model: bool = False,
        enable_prefix_caching: bool = True,
        cache_bytes: int | None = None,
        memory_fraction: float = 1,
        disabled_fast_paths: Collection[str] = (),
    ) -> None:
        adapter_class = EncoderDecoderAdapter if model.config.is_encoder_decoder else ModelAdapter
        self.adapter = adapter = adapter_class(model if owns_model else copy_without_weights(model))
        self.fast_paths = fast_paths = FastPaths(type(model).__name__, disabled_fast_paths)
        self._vocabulary_size = adapter.model.get_input_embeddings().num_embeddings
        runner_class = CpuModelRunner if adapter.device.type == "cpu" else ModelRunner
        cuda_validator = None
        with adapter.use_device():
            optimizer = ModuleOptimizer(adapter, fast_paths)
            optimizer.replace_modules(owns_model)
            self.sampler = sampler = Sampler(adapter)
            self.capabilities = detect_capabilities(adapter, sampler, fast_paths)
            if supports_triton(adapter.device):
                cuda_validator = CudaValidator(adapter, sampler, fast_paths)
                runner_class = cuda_validator.select_runner_class(optimizer)
        without_prefix = replace(self.capabilities, supports_shared_prefix=False)
        if not enable_prefix_caching:
            self.capabilities = without_prefix

        bytes_per_slot = self.capabilities.bytes_per_slot
        cache_bytes = cache_bytes or memory.compute_default_cache_bytes(adapter, memory_fraction)
        slot_count = min(cache_bytes // bytes_per_slot, _MAX_SLOT_COUNT)
        memory.check_cache_fits(adapter, memory_fraction, slot_count * bytes_per_slot)
        self.budget = memory.compute_pass_budget(adapter, memory_fraction)
        self.max_packed_length = min(self.capabilities.max_packed_length, slot_count)

        self._submissions: SimpleQueue[list[Task] | None] = SimpleQueue()
        is_async = fast_paths.is_on("async_scheduling")
        self.packed = PackedRunner(
            adapter, sampler, slot_count, enable_prefix_caching, runner_class, is_async
        )
        self.padded = PaddedRunner(
            adapter, sampler, slot_count, self.capabilities, lambda: not self._submissions.empty()
        )
        self._create_isolated_runner = partial(PaddedRunner, adapter, sampler, slot_count, without_prefix)
        with adapter.use_device():
            if self.max_packed_length:
                self._allocate_cache(slot_count * bytes_per_slot)
            if cuda_validator:
                cuda_validator.capture_graphs(self.packed.model_runner, self.budget.token_count)

        self._device_fault: DeviceBroken | None = None
        #: torch's intra-op threads. A change takes effect at the next submission.
        self.thread_count = torch.get_num_threads()
        run_loop = adapter.use_device()(self._run_loop)
        self._thread = threading.Thread(target=run_loop, name="sayso-engine", daemon=True)
        self._thread.start()

    def submit(self, tasks: Iterable[Task]) -> None:
        """Queue tasks.

        Each one's `future` resolves when its output is complete. Cancel it to drop the task.
        """
        valid_tasks = []
        for task in tasks:
            # On CUDA an index out of range is a device-side assertion, which breaks the process permanently.
            if (token := task.find_invalid_token(self._vocabulary_size)) is None:
                valid_tasks.append(task)
            else:
                cause = f"token id {token} is outside the model's vocabulary of {self._vocabulary_size}"
                _resolve_tasks(
                    [task], Refused(f"{cause}; its tokenizer does not match its weights", field="messages")
                )
        self._submissions.put(sorted(valid_tasks, key=lambda task: task.tokens))

    def check_health(self) -> None:
        if self._device_fault or not self._thread.is_alive():
            raise self._device_fault or DeviceBroken("model: its engine has stopped")

    def close(self) -> None:
        """Stop after the current pass."""
        self._submissions.put(None)
        self._thread.join()
        self.packed.model_runner.close()

    def _allocate_cache(self, size: int) -> None:
        """The first pass allocates it. At load, a failure stops the replica, and not each of its jobs."""
        try:
            run_to_completion(self.packed, [ScoreTask(ModelInput([0]), [0])], self.budget)
        except Exception as error:
            if not memory.is_out_of_memory(error):
                raise
            raise Refused(
                f"{size / 2**20:,.0f} MiB could not be allocated; lower it", field="cache_size"
            ) from None

    def _run_loop(self) -> None:
        budget = self.budget
        while True:
            runners = [runner for runner in (self.packed, self.padded) if runner.has_work]
            if runners and self._submissions.empty():
                for runner in runners:
                    budget = self._step_runner(runner, budget)
            elif (tasks := self._submissions.get()) is None:
                return
            else:
                budget = budget if runners else self.budget  # an idle engine forgets an out-of-memory error
                if self.thread_count != torch.get_num_threads():
                    torch.set_num_threads(self.thread_count)
                    self.packed.model_runner.set_thread_count(self.thread_count)
                for task in tasks:
                    can_pack = task.max_length <= self.max_packed_length and not isinstance(task, EmbedTask)
                    (self.packed if can_pack else self.padded).add_task(task)

    def _step_runner(self, runner: PackedRunner | PaddedRunner, budget: PassBudget) -> PassBudget:
        """Run one pass, and return the budget for the next."""
        try:
            _resolve_tasks(runner.step(budget), None)
        except Exception as error:
            if memory.is_out_of_memory(error) and budget.halve() != budget:
                return budget.halve()
            self._isolate_failure(runner.abort_running_tasks(), budget)
        return budget

    def _isolate_failure(self, tasks: list[Task], budget: PassBudget) -> None:
        """Retry a failed pass's tasks separately from all others, bisecting down to the task that raises."""
        if fault := self._find_device_fault():
            _resolve_tasks(tasks, fault)
            return
        runner = self._create_isolated_runner()
        for task in tasks:
            task.reset_output()
            runner.add_task(task)
        while runner.has_work:
            try:
                _resolve_tasks(runner.step(budget), None)
            except Exception as error:
                if len(failed := runner.abort_running_tasks()) > 1:
                    self._isolate_failure(failed[: len(failed) // 2], budget)
                    self._isolate_failure(failed[len(failed) // 2 :], budget)
                else:
                    _resolve_tasks(failed or list(runner.waiting), self._find_device_fault() or error)
                    runner.waiting.discard(lambda task: task.future.done())

    def _find_device_fault(self) -> DeviceBroken | None:
        try:
            self.adapter.to_tensor([1]).item()
        except RuntimeError as error:
            if not memory.is_out_of_memory(error):
                self._device_fault = DeviceBroken("model: its device has failed, and needs a new process")
        return self._device_fault


def _resolve_tasks(tasks: list[Task], error: Exception | None) -> None:
    for task in tasks:
        with suppress(InvalidStateError):  # cancelled meanwhile
            if error:
                task.future.set_exception(error)
            else:
                task.future.set_result(None)
