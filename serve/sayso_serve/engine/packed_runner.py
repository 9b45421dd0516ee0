"""The fast path: schedule, run the model, sample, update."""

from collections.abc import Callable
from typing import NamedTuple

from sayso_serve.engine.batch import PassBudget, SchedulerOutput
from sayso_serve.engine.model_adapter import ModelAdapter
from sayso_serve.engine.model_runner import ModelRunner
from sayso_serve.engine.sampler import Sampler
from sayso_serve.engine.scheduler import Scheduler
from sayso_serve.engine.tasks import Task

#: Decoding steps between two copies to the host.
MAX_STEP_COUNT = 8


class _PendingPass(NamedTuple):
    batch: SchedulerOutput
    callbacks: list[Callable[[], None]]  # each waits for the device, and updates its tasks


class PackedRunner:
    """With `is_async`, the host prepares a pass while the device runs the last one.

    A decoding pass needs the last one's samples, so those stay on the device for several steps.
    """

    def __init__(
        self,
        adapter: ModelAdapter,
        sampler: Sampler,
        slot_count: int,
        enable_prefix_caching: bool = True,
        runner_class: type[ModelRunner] = ModelRunner,
        is_async: bool = False,
    ) -> None:
        step_count = MAX_STEP_COUNT if is_async and not sampler.has_processors else 1
        self.scheduler = Scheduler(slot_count, enable_prefix_caching, adapter.get_lora_id, step_count)
        self.model_runner = runner_class(adapter, slot_count)
        self._sampler, self._is_async = sampler, is_async
        self._pending: _PendingPass | None = None

    @property
    def has_work(self) -> bool:
        return self.scheduler.has_work

    def add_task(self, task: Task) -> None:
        self.scheduler.add_task(task)

    def step(self, budget: PassBudget) -> list[Task]:
        """Start one forward pass, and return the tasks that have finished.

        If the pass runs out of memory, it can be retried.
        """
        batch = self.scheduler.schedule(budget)
        try:
            completed = _PendingPass(batch, self._launch_pass(batch)) if batch.spans else None
        except Exception:
            self.scheduler.roll_back(batch)
            raise
        if self._is_async:
            completed, self._pending = self._pending, completed
        if not completed:
            return []
        try:
            for update_tasks in completed.callbacks:
                update_tasks()
        except Exception as error:
            raise SamplingError(type(error).__name__) from error
        return self.scheduler.update_from_output(completed.batch.spans)

    def abort_running_tasks(self) -> list[Task]:
        self._pending = None
        return self.scheduler.abort_running_tasks()

    def _launch_pass(self, batch: SchedulerOutput) -> list[Callable[[], None]]:
        if batch.step_count > 1:
            return [self._sampler.start_appending(batch.spans, self.model_runner.decode_steps(batch))]
        return [self._sampler.start_sampling(*output) for output in self.model_runner.execute_model(batch)]


class SamplingError(Exception):
    """Some tasks of the pass may have been updated, so it cannot be retried, whatever the cause."""
