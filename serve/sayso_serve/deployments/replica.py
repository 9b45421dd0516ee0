"""The replicas that hold a model or an auxiliary model."""

import asyncio
import gc
import os
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

import ray
from ray import serve

from sayso.backend import DeviceBroken, Evaluation, Query
from sayso.errors import SaysoError
from sayso.estimators import Masks
from sayso.players import Game
from sayso_serve import backends
from sayso_serve.auxiliary_models import AuxiliaryModel
from sayso_serve.config import AuxiliaryModelConfig, DeploymentConfig, ModelConfig
from sayso_serve.deployments.startup_errors import record_startup_error
from sayso_serve.fairness import Caller, current_caller
from sayso_serve.logs import log, report_internal_error, start_logging

#: How long a replica keeps a job's conversation after fetching it. A job that goes on fetches it again.
GAME_TTL_SECONDS = 3
#: The time for an isolated call's start notice to leave the process, before the call can crash it.
NOTICE_SECONDS = 0.2


class Replica:
    """An error is returned, not raised: Ray would wrap it in a traceback and log its text."""

    def __init__(self, config: DeploymentConfig) -> None:
        start_logging()
        node_id = ray.get_runtime_context().get_node_id()
        (node,) = (node for node in ray.nodes() if node["NodeID"] == node_id)
        self._cores = config.cpus or max(1, int(node["Resources"].get("CPU", 1)))
        os.environ["OMP_NUM_THREADS"] = str(self._cores)  # torch is not imported yet
        self._accelerated = bool(ray.get_gpu_ids())  # one without a GPU of its own still sees every GPU
        self._admission_lock = asyncio.Lock()
        self._calls: set[asyncio.Task[Any]] = set()

    async def call(self, job_caller: Caller, *args: Any, colocated_count: int = 1) -> Any:
        async with self._admission_lock:
            self._calls.add(work := asyncio.create_task(self._run_call(job_caller, args, colocated_count)))
        work.add_done_callback(self._calls.discard)
        return await work

    async def call_in_isolation(
        self, job_caller: Caller, *args: Any, colocated_count: int = 1
    ) -> AsyncIterator[Any]:
        """Runs with no concurrent call.

        It yields at its start, so a later crash is known to be this call's.
        """
        async with self._admission_lock:
            if self._calls:
                await asyncio.wait(self._calls)
            yield None
            await asyncio.sleep(NOTICE_SECONDS)
            yield await self._run_call(job_caller, args, colocated_count)

    async def _run_call(self, job_caller: Caller, args: tuple[Any, ...], colocated_count: int) -> Any:
        current_caller.set(job_caller)
        try:
            return await self._handle_call(colocated_count, *args)
        except SaysoError as error:
            return error
        except Exception as error:
            return report_internal_error(
                error, f"job {job_caller.job}" if job_caller.job else "checking a request"
            )

    async def _handle_call(self, colocated_count: int, *args: Any) -> Any:
        raise NotImplementedError


class ModelReplica(Replica):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        # A full collection walks all that torch and transformers have imported, and stalls a pass meanwhile.
        gc.disable()
        with record_startup_error():
            self._backend = backends.create_backend(config, self._accelerated)
        gc.collect()
        gc.freeze()
        gc.enable()
        self._shares_cores = config.cpus is None
        self._name = serve.get_replica_context().replica_id.unique_id
        self._games: dict[str, Game] = {}

    async def _handle_call(self, colocated_count: int, *args: Any) -> Any:
        """The first of `args` names a method of the backend."""
        if self._shares_cores:
            self._backend.set_core_count(max(1, self._cores // colocated_count))
        method = self._evaluate if args[0] == "evaluate" else getattr(self._backend, args[0])
        try:
            return await method(*args[1:])
        except DeviceBroken:
            # As with any death of a replica, Serve replaces it and its calls are repeated.
            log.error("the device is broken, so this replica stops")
            os._exit(1)

    async def check_health(self) -> None:
        """Serve calls this, and replaces the replica if it raises."""
        self._backend.check_health()

    async def _evaluate(self, game_id: str, stored: list[Any], masks: Masks, query: Query) -> Evaluation:
        """`stored` holds the game's object reference. Inside a list, Ray does not fetch it with each call."""
        if not (game := self._games.get(game_id)):
            game = self._games[game_id] = await stored[0]
            asyncio.get_running_loop().call_later(GAME_TTL_SECONDS, self._games.pop, game_id, None)
        return replace(await self._backend.evaluate(game, masks, query), replica=self._name)


class AuxiliaryReplica(Replica):
    def __init__(self, role: str, config: AuxiliaryModelConfig) -> None:
        super().__init__(config)
        if config.cpus is None:
            os.environ["OMP_NUM_THREADS"] = str(max(1, self._cores // config.replicas.max))
        self._auxiliary_model = AuxiliaryModel(role, config, self._accelerated)

    async def _handle_call(self, colocated_count: int, *args: Any) -> Any:
        return await self._auxiliary_model(*args)
