"""A job's changes, for its stream of server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from sayso.errors import NotFound
from sayso.schema import Job
from sayso_serve.notifier import JobNotifier, wait_for_event
from sayso_serve.store import Store, StoreDown

#: The polling interval starts shorter, as another ingress may be the one that sees a short job end.
FIRST_POLL_SECONDS, POLL_SECONDS = 0.25, 1.0
#: An unchanged job is sent again after this many polls, which lets a client check its own timeout.
HEARTBEAT_POLLS = 2


async def watch_job(store: Store, job_id: str, owner: str, notifier: JobNotifier) -> AsyncIterator[Job]:
    last_sent, idle_poll_count, interval = None, 0, FIRST_POLL_SECONDS
    with suppress(NotFound, StoreDown):  # a client gets the error when it reconnects
        while True:
            with notifier.subscribe(job_id) as changed:
                job = await asyncio.to_thread(store.get_job, job_id, owner)
                if job != last_sent or (idle_poll_count := idle_poll_count + 1) == HEARTBEAT_POLLS:
                    yield job
                    last_sent, idle_poll_count = job, 0
                if job.ended:
                    return
                await wait_for_event(changed, interval)
            interval = min(2 * interval, POLL_SECONDS)
