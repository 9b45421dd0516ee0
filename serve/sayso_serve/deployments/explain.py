"""Runs claimed jobs: the coordinator, between the store and the model replicas."""

import asyncio
import time
from contextlib import suppress

from sayso import coordinator
from sayso.errors import JobFailed, NotFound, SaysoError, Unreachable
from sayso_serve.config import Config
from sayso_serve.deployments import enlarge_default_executor
from sayso_serve.deployments.models import Handles, ModelRegistry
from sayso_serve.fairness import Caller
from sayso_serve.logs import log, report_internal_error, start_logging
from sayso_serve.store import Claim, Queue, Store, StoreDown, StoreRecorder, Superseded, read_request

#: How often a job renews its lease, which is also how it learns that it was cancelled.
HEARTBEAT_SECONDS = 2
#: A job is failed once this many attempts in a row have been interrupted without getting further.
MAX_STALLS = 4
#: How long a job waits, in an outage of the store or of its model's server, before its next attempt.
RETRY_SECONDS = 5


class Explain:
    async def __init__(  # type: ignore[misc]  # Serve awaits it, on the replica's event loop
        self, config: Config, models: Handles, auxiliary_models: Handles
    ) -> None:
        start_logging()
        enlarge_default_executor()
        self._config, self._store = config, Store(config.store)
        self._queue = Queue(self._store.database, config.lease_seconds)
        self._models = ModelRegistry(config, self._store, models, auxiliary_models)
        self._heartbeat = min(HEARTBEAT_SECONDS, config.lease_seconds / 5)

    async def run(self, claim: Claim) -> None:
        log.info("job %s started, attempt %d", claim.job, claim.attempt)
        work = asyncio.create_task(self._run_attempt(claim))
        try:
            while not (await asyncio.wait([work], timeout=self._heartbeat))[0]:
                # The attempt finds out for itself if the store stays away.
                with suppress(StoreDown):
                    await asyncio.to_thread(self._queue.write, claim)
            work.result()
        except Superseded, NotFound:
            log.info("job %s is no longer this attempt's", claim.job)
        except StoreDown as error:
            log.warning("job %s will resume from its saved chunks: %s", claim.job, error)
            with suppress(Superseded, StoreDown):
                await asyncio.to_thread(self._queue.postpone, claim, error, RETRY_SECONDS)
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)  # or asyncio would log what it ends with

    async def _run_attempt(self, claim: Claim) -> None:
        try:
            await self._explain(claim)
        except Superseded, NotFound, StoreDown:
            raise
        except Exception as fault:
            error = (
                fault if isinstance(fault, SaysoError) else report_internal_error(fault, f"job {claim.job}")
            )
            log.warning("job %s failed (%s)", claim.job, type(fault).__name__)
            await asyncio.to_thread(self._queue.fail, claim, error)

    async def _explain(self, claim: Claim) -> None:
        async def on_retry() -> None:
            log.warning("job %s lost a replica, and repeats a call", claim.job)
            await asyncio.to_thread(self._queue.write, claim, counts={"call_retries": 1})

        if claim.stalls > MAX_STALLS:
            raise JobFailed(
                f"the job was interrupted {MAX_STALLS} times in a row without progress; check the explain "
                "replicas' memory",
                code="interrupted",
            )
        recorder = await asyncio.to_thread(StoreRecorder, self._store, self._queue, claim)
        request = await asyncio.to_thread(read_request, self._store, claim.job)
        model = await self._models.get(claim.model, Caller(claim.owner, claim.job), request, on_retry)
        try:
            result = await coordinator.run_explanation(request, model, recorder, self._config.limits.check)
        except Unreachable as error:
            # A server that this job has never reached may have a wrong address, and never come.
            was_reached = recorder.stored_outcomes or recorder.has_progressed or model.description.outage
            waited = 0 if recorder.has_progressed else time.time() - (claim.postponed or time.time())
            if not was_reached or waited >= self._config.outage_seconds:
                raise
            log.warning("job %s waits for its model's server", claim.job)
            claim = claim._replace(postponed=None, stalls=1) if recorder.has_progressed else claim
            await asyncio.to_thread(self._queue.postpone, claim, error, RETRY_SECONDS)
            return
        log.info("job %s has its result, from %d coalitions", claim.job, count := result.usage.coalitions)
        await asyncio.to_thread(lambda: self._queue.finish(claim, result.model_dump_json(), count))
