"""Many explanations at once, for a client or for an in-process run."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, Protocol

from sayso.errors import Refused, SaysoError, Unavailable
from sayso.result import Result
from sayso.schema import Messages
from sayso.views.progress import show_progress

DEFAULT_CONCURRENCY = 4
#: After this many calls in a row find the service away, the remaining items are not tried.
MAX_CONSECUTIVE_OUTAGES = 5


class PendingJob(Protocol):
    def wait(self, *, progress: bool = True) -> Result: ...

    def cancel(self) -> object: ...


class Explainer(ABC):
    @abstractmethod
    def submit(self, messages: Messages | None = None, **fields: Any) -> PendingJob: ...

    def explain_many(
        self,
        prompts: Iterable[Messages],
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        progress: bool = True,
        **fields: Any,
    ) -> list[Result | SaysoError]:
        """Explain several prompts. An interrupt cancels the running jobs.

        Args:
            prompts: Each is a string, a log, or a request whose own fields override `fields`.
            concurrency: The number of jobs at a time.
            progress: Whether to show a progress bar in a terminal or a notebook.
            **fields: Those of `sayso.Request`.

        Returns:
            For each prompt, in order, its result or its error.

        Example:
            results = client.explain_many(table["prompt"], players="sentences")
        """
        if isinstance(prompts, str | Mapping) or hasattr(prompts, "columns"):
            raise Refused("give a list of prompts, or one column of a table", field="prompts")
        requests = [fields | (dict(p) if isinstance(p, Mapping) else {"messages": p}) for p in prompts]
        running: dict[int, PendingJob] = {}
        interrupted = Event()

        def run_job(index: int) -> Result:
            request = requests[index]
            job = running[index] = self.submit(request.pop("messages", None), **request)
            if interrupted.is_set():
                job.cancel()
            return job.wait(progress=False)

        outcomes: dict[int, Result | SaysoError] = {}
        try:
            with show_progress(progress, "Prompts") as update_progress:
                update_progress(0, len(requests))
                for index, outcome in run_concurrently(run_job, range(len(requests)), concurrency):
                    running.pop(index, None)
                    outcomes[index] = outcome
                    update_progress(len(outcomes), len(requests))
        except BaseException:
            interrupted.set()
            for job in list(running.values()):
                with suppress(SaysoError):
                    job.cancel()
            raise
        if failed := sorted(i for i, outcome in outcomes.items() if isinstance(outcome, SaysoError)):
            message = "%d of %d prompts have an error in place of a result. The first, at index %d: %r"
            logging.getLogger("sayso").warning(
                message, len(failed), len(requests), failed[0], outcomes[failed[0]]
            )
        return [outcomes[index] for index in range(len(requests))]


def run_concurrently[T](
    run_job: Callable[[T], Result], items: Sequence[T], concurrency: int
) -> Iterator[tuple[T, Result | SaysoError]]:
    """Each item with its result or its error, as they finish. No more start once the caller stops reading."""
    if concurrency < 1:
        raise Refused("it must be at least 1", field="concurrency")
    finished: SimpleQueue[tuple[T, Result | BaseException]] = SimpleQueue()

    def run_item(item: T) -> None:
        try:
            finished.put((item, run_job(item)))
        except BaseException as error:
            finished.put((item, error))

    started_count = outage_count = 0
    for done in range(len(items)):
        while started_count < min(done + concurrency, len(items)):
            if outage_count >= MAX_CONSECUTIVE_OUTAGES:
                finished.put(
                    (items[started_count], Unavailable("not tried, as the calls before it got no answer"))
                )
            else:
                # Unlike an executor's threads, a daemon does not hold up an interrupted program's exit.
                Thread(target=run_item, args=(items[started_count],), name="sayso-many", daemon=True).start()
            started_count += 1
        item, outcome = finished.get()
        if not isinstance(outcome, Result | SaysoError):
            raise outcome
        outage_count = outage_count + 1 if isinstance(outcome, Unavailable) else 0
        yield item, outcome
