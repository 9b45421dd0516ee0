"""Hands queued jobs to the explain deployment, and deletes those past their retention."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from sayso_serve.config import Config
from sayso_serve.logs import log, report_internal_error
from sayso_serve.notifier import JobNotifier, wait_for_event
from sayso_serve.store import Claim, Queue, Store, StoreDown, Superseded

#: How often to look for jobs whose lease has run out, or that another ingress had no capacity for.
POLL_SECONDS = 1
SWEEP_SECONDS = 60


class Dispatcher:
    def __init__(
        self, config: Config, store: Store, notifier: JobNotifier, run: Callable[[Claim], Awaitable[None]]
    ):
        self._config, self._store, self._notifier, self._run = config, store, notifier, run
        self._queue = Queue(store.database, config.lease_seconds)
        self._models = {name: model.compute_key() for name, model in config.models.items()}
        self._running_tasks: set[asyncio.Task[None]] = set()

    async def dispatch_jobs(self) -> None:
        models, max_running = self._models, self._config.limits.running_jobs
        while True:
            with self._notifier.subscribe() as changed:
                with _log_errors("handing out jobs"):
                    while claim := await asyncio.to_thread(self._queue.claim, models, max_running):
                        self._running_tasks.add(task := asyncio.create_task(self._run_claim(claim)))
                        task.add_done_callback(self._running_tasks.discard)
                await wait_for_event(changed, POLL_SECONDS)

    async def watch_models(self) -> None:
        """Announce this service's models, and fail the jobs whose model no service announces."""
        lease, reachable_since = self._config.lease_seconds, math.inf
        while True:
            with _log_errors("announcing the models"):
                # Other services could not announce theirs either while the store was away.
                since, reachable_since = min(reachable_since, time.monotonic()), math.inf
                started = time.monotonic()
                await asyncio.to_thread(self._queue.announce, self._models)
                reachable_since = since if time.monotonic() - started < lease / 4 else math.inf
                if time.monotonic() - reachable_since > lease:
                    for job in await asyncio.to_thread(self._queue.fail_orphans):
                        log.warning("job %s failed, as its model is no longer served", job)
                        self._notifier.notify(job)
            await asyncio.sleep(lease / 4)

    async def delete_expired_jobs(self) -> None:
        while days := self._config.retention_days:
            retention_seconds = days * 86_400
            with _log_errors("deleting old jobs"):
                while expired_jobs := await asyncio.to_thread(
                    self._store.delete_expired_jobs, time.time() - retention_seconds
                ):
                    log.info("past their retention, and deleted: jobs %s", " ".join(expired_jobs))
            await asyncio.sleep(min(SWEEP_SECONDS, max(POLL_SECONDS, retention_seconds)))

    async def _run_claim(self, claim: Claim) -> None:
        """An open call keeps its replica alive, and is what the autoscaler counts."""
        try:
            await self._run(claim)
        except Exception as error:
            log.warning("job %s lost its explain replica (%s)", claim.job, type(error).__name__)
            with suppress(Superseded, StoreDown):
                await asyncio.to_thread(self._queue.release, claim)
        self._notifier.notify(claim.job)


@contextmanager
def _log_errors(task: str) -> Iterator[None]:
    try:
        yield
    except StoreDown as error:
        log.warning("%s: %s", task, error)
    except Exception as error:
        report_internal_error(error, task)
