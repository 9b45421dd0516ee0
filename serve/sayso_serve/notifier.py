"""Wakes the tasks of one process when a job has been queued or has ended."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class JobNotifier:
    def __init__(self) -> None:
        self._subscribers: dict[str | None, set[asyncio.Event]] = defaultdict(set)

    @contextmanager
    def subscribe(self, job_id: str | None = None) -> Iterator[asyncio.Event]:
        """For one job, or for all. Enter this before reading the store, so that no notification is lost."""
        self._subscribers[job_id].add(event := asyncio.Event())
        try:
            yield event
        finally:
            self._subscribers[job_id].discard(event)
            if not self._subscribers[job_id]:
                del self._subscribers[job_id]

    def notify(self, job_id: str) -> None:
        for event in (*self._subscribers.get(job_id, ()), *self._subscribers.get(None, ())):
            event.set()


async def wait_for_event(event: asyncio.Event, timeout: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout)
