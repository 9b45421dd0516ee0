"""Fair queuing: round-robin between API keys, and between the jobs of one key."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple


class Caller(NamedTuple):
    owner: str = ""  # the name of a key. Two owners share no cache entry
    job: str = ""


#: For whom a backend is working. A replica sets it for each call.
current_caller: ContextVar[Caller] = ContextVar("caller", default=Caller())  # noqa: B039 (it is immutable)


class FairQueue[T]:
    """A job's items leave in the order that they came, up to `quantum` of them at a time."""

    def __init__(self, quantum: int = 1) -> None:
        self._quantum, self._popped_count = quantum, 0
        self._owners: OrderedDict[str, OrderedDict[str, deque[T]]] = OrderedDict()  # none is empty

    def __bool__(self) -> bool:
        return bool(self._owners)

    def __iter__(self) -> Iterator[T]:
        return (item for jobs in self._owners.values() for queue in jobs.values() for item in queue)

    def count_by_caller(self) -> dict[Caller, int]:
        owners = self._owners.items()
        return {Caller(owner, job): len(queue) for owner, jobs in owners for job, queue in jobs.items()}

    def append(self, item: T, caller: Caller) -> None:
        self._owners.setdefault(caller.owner, OrderedDict()).setdefault(caller.job, deque()).append(item)

    def peek(self) -> T:
        return next(iter(self))

    def pop(self) -> T:
        owner, jobs = next(iter(self._owners.items()))
        job, queue = next(iter(jobs.items()))
        item = queue.popleft()
        self._popped_count += 1
        if self._popped_count >= self._quantum or not queue:
            self._popped_count = 0
            jobs.move_to_end(job) if queue else jobs.pop(job)
            self._owners.move_to_end(owner) if jobs else self._owners.pop(owner)
        return item

    def discard(self, should_discard: Callable[[T], bool]) -> None:
        owners, self._owners = self._owners, OrderedDict()
        for owner, jobs in owners.items():
            for job, queue in jobs.items():
                for item in queue:
                    if not should_discard(item):
                        self.append(item, Caller(owner, job))


class FairSemaphore:
    """A semaphore that wakes its waiters fairly."""

    def __init__(self, permit_count: int) -> None:
        self._free_permits = permit_count
        self._waiting: FairQueue[asyncio.Future[None]] = FairQueue()

    async def __aenter__(self) -> None:
        if self._free_permits:
            self._free_permits -= 1
            return
        self._waiting.append(waiter := asyncio.get_running_loop().create_future(), current_caller.get())
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():  # it was given a permit in the same iteration
                self._release_permit()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._release_permit()

    def _release_permit(self) -> None:
        while self._waiting:
            if not (waiter := self._waiting.pop()).cancelled():
                return waiter.set_result(None)
        self._free_permits += 1
        return None
