"""Jobs on a model in this process, each with an empty prefix cache."""

import asyncio
import time
import uuid

from sayso import Request, coordinator
from sayso.backend import Model
from sayso.coordinator import JobRecorder
from sayso.schema import Coalition
from sayso_serve import backends
from sayso_serve.auxiliary_models import AuxiliaryModel, AuxiliaryModelSet
from sayso_serve.config import Config
from sayso_serve.fairness import Caller, current_caller


class _Coalitions(JobRecorder):
    def __init__(self):
        super().__init__()
        self.rows = []

    async def save_rows(self, rows):
        self.rows += [
            Coalition(mask=row.mask.tolist(), value=row.value, answer=row.outcome.answer) for row in rows
        ]


class InProcessModel:
    """`model` is a checkpoint's name. With `backend`, it is not loaded."""

    def __init__(self, model, accelerated=False, auxiliary_models=None, backend=None, **settings):
        config = Config(
            models={"m": {"kind": "transformers", "model": model, **settings}}, **auxiliary_models or {}
        )
        others = AuxiliaryModelSet(
            {role: AuxiliaryModel(role, each, False) for role, each in config.get_auxiliary_models().items()}
        )
        self._runner = asyncio.Runner()
        self.model = self._runner.run(
            Model.from_backend(backend or backends.create_backend(config.models["m"], accelerated), others)
        )
        self.time_job({"messages": "Warm up", "max_new_tokens": 2, "value": "tfidf_cosine"})

    def time_job(self, fields):
        """As `harness.time_job`."""
        seconds, ((result, coalitions),) = self.time_jobs([fields])
        return seconds, result, coalitions

    def time_jobs(self, requests):
        """All at once, under a key of their own."""

        async def run_job(fields, owner):
            current_caller.set(Caller(owner, uuid.uuid4().hex))
            recorder = _Coalitions()
            return await coordinator.run_explanation(Request(**fields), self.model, recorder), recorder.rows

        async def run_jobs(owner):
            return await asyncio.gather(*(run_job(fields, owner) for fields in requests))

        started = time.perf_counter()
        outputs = self._runner.run(run_jobs(uuid.uuid4().hex))
        return time.perf_counter() - started, outputs

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._runner.run(self.model.backend.close())
        self._runner.close()
