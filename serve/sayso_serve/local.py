"""Explanations in this process, without Ray or a store."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import CancelledError, Future
from threading import Lock, Thread
from typing import Any, Self

from sayso import coordinator, values
from sayso.backend import Model
from sayso.coordinator import JobRecorder, ScoredCoalition, Setup
from sayso.errors import JobFailed, Refused
from sayso.explainer import Explainer
from sayso.result import Result
from sayso.schema import Messages, ModelInfo, Plan, PlanRequest, Refinement, Request, parse
from sayso.schema.response import check_refinable
from sayso.views.progress import show_progress
from sayso_serve import backends
from sayso_serve.auxiliary_models import AuxiliaryModel, AuxiliaryModelSet
from sayso_serve.config import Config


class _ProgressRecorder(JobRecorder):
    def __init__(self, setup: Setup | None) -> None:
        super().__init__()
        self.setup = setup
        self.update_progress: Callable[[int, int], None] = lambda done, total: None
        self._total = 0

    async def save_setup(self, setup: Setup, total: int) -> None:
        self.setup, self._total = setup, total
        await self.save_rows([])

    async def save_rows(self, rows: list[ScoredCoalition]) -> None:
        self.update_progress(self.usage.coalitions, self._total)


class LocalJob:
    def __init__(
        self,
        request: Request,
        future: Future[Result],
        recorder: _ProgressRecorder,
        start_job: Callable[[Request, Setup], LocalJob],
    ) -> None:
        self._request, self._future, self._recorder, self._start_job = request, future, recorder, start_job

    def wait(self, *, progress: bool = True) -> Result:
        with show_progress(progress) as self._recorder.update_progress:
            try:
                return self._future.result()
            except CancelledError:
                raise JobFailed("the job was cancelled") from None

    def cancel(self) -> None:
        self._future.cancel()

    def refine_players(
        self, player_indices: Iterable[int], into: str | None = None, **changes: Any
    ) -> LocalJob:
        """Start a job that explains the same answer with some players split more finely, and the rest pinned.

        Args:
            player_indices: Indices in the `players` of this job, which must be done.
            into: "paragraphs", "lines", "sentences" or "words". By default the next finer kind.
            **changes: As for `sayso.JobHandle.refine_players`.

        Example:
            by_word = job.refine_players(job.wait().ranking()[:2], into="words").wait()
        """
        refinement = parse(Refinement, {"player_indices": player_indices, "into": into, **changes})
        check_refinable(self._get_state())
        assert self._recorder.setup  # a job saves it before its first coalition
        return self._start_job(
            *coordinator.prepare_refinement(self._request, self._recorder.setup, refinement)
        )

    def _get_state(self) -> str:
        if not self._future.done():
            return "running"
        if self._future.cancelled():
            return "cancelled"
        return "failed" if self._future.exception() else "done"


class Local(Explainer):
    """Explains and plans in this process, as `sayso.Client` does on a service.

    Args:
        config: The models. Each is loaded when a request first names it.

    Example:
        with Local(Config(models={"mock": {"kind": "mock"}})) as local:
            result = local.explain("Name a red fruit")
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        auxiliary_models = config.get_auxiliary_models().items()
        self._auxiliary_models = AuxiliaryModelSet(
            {
                role: AuxiliaryModel(role, auxiliary_model, auxiliary_model.gpus != 0)
                for role, auxiliary_model in auxiliary_models
            }
        )
        self._models: dict[str, Model] = {}
        self._load_lock = Lock()
        # Backends keep connections and locks, so they live on one loop from job to job.
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, name="sayso-local", daemon=True)
        self._thread.start()

    def explain(self, messages: Messages | None = None, *, progress: bool = True, **fields: Any) -> Result:
        """Run a job, and return its result.

        Args:
            messages: A prompt, a log, or a whole request body.
            progress: Whether to show a progress bar in a terminal or a notebook.
            **fields: Those of `sayso.Request`.

        Example:
            result = local.explain(log, players="sentences")
        """
        job = self.submit(messages, **fields)
        try:
            return job.wait(progress=progress)
        finally:
            job.cancel()  # on an interrupt

    def submit(self, messages: Messages | None = None, **fields: Any) -> LocalJob:
        return self._start_job(parse(Request, {"messages": messages, **fields}))

    def plan(self, messages: Messages | None = None, **fields: Any) -> Plan:
        """Get a request's players, prompt and cost, without running it.

        Args:
            messages: A prompt, a log, or a whole request body.
            **fields: Those of `sayso.Request`, and `coalition`, the mask whose prompt to show.

        Example:
            print(local.plan("Name a red fruit").coalitions)
        """
        request = parse(PlanRequest, {"messages": messages, **fields})
        return self._run_on_loop(coordinator.plan_request(request, self._get_model_for_request(request)))

    def describe_model(self, model: str | None = None) -> ModelInfo:
        name = self._config.resolve_model(model)
        return backends.build_model_info(name, self._config.models[name], self._get_model(name).description)

    def close(self) -> None:
        self._run_on_loop(_cancel_other_tasks())
        for model in self._models.values():
            self._run_on_loop(model.backend.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_job(self, request: Request, setup: Setup | None = None) -> LocalJob:
        if self._loop.is_closed():
            raise Refused("this Local is closed; start jobs within its `with` block")
        recorder = _ProgressRecorder(setup)
        work = coordinator.run_explanation(request, self._get_model_for_request(request), recorder)
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        return LocalJob(request, future, recorder, self._start_job)

    def _get_model_for_request(self, request: Request) -> Model:
        values.check_choice(request.value)  # a typing error should not cost a model's loading
        return self._get_model(request.model)

    def _get_model(self, name: str | None) -> Model:
        name = self._config.resolve_model(name)
        with self._load_lock:
            if (model := self._models.get(name)) and model.description.outage:
                self._models[name] = self._run_on_loop(
                    Model.from_backend(model.backend, self._auxiliary_models, model.configured_value)
                )
            elif not model:
                config = self._config.models[name]
                backend = backends.create_backend(config, config.gpus != 0)
                self._models[name] = self._run_on_loop(
                    Model.from_backend(backend, self._auxiliary_models, config.value)
                )
        return self._models[name]

    def _run_on_loop[T](self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # on an interrupt


async def _cancel_other_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
