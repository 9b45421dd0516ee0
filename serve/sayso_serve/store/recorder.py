"""Records a job's progress in the store, and reads its documents and coalitions."""

import asyncio
from collections.abc import Iterator
from typing import Any

from sayso.backend import Outcome
from sayso.coordinator import JobRecorder, ScoredCoalition, Setup
from sayso.estimators import Estimate, Masks
from sayso.estimators.sampling import pack_mask, unpack_mask
from sayso.schema import Coalition, Request, RunningEstimate, Usage
from sayso.schema.request import STORED
from sayso_serve.store.queue import Claim, Document, Queue, StoredCoalition
from sayso_serve.store.store import Store, build_not_found_error

_TOKENS = ("tokens_computed", "tokens_reused")


class StoreRecorder(JobRecorder):
    """Each write raises `Superseded` once the claim has ended. Creating one reads the store, and blocks."""

    def __init__(self, store: Store, queue: Queue, claim: Claim) -> None:
        super().__init__()
        self._queue, self._claim = queue, claim
        self._write_lock = asyncio.Lock()
        self.has_progressed = False
        self.usage = Usage.model_validate_json(store.get_usage(claim.job))
        self._counted = self.usage.model_copy()
        self.setup = read_setup(store, claim.job)
        rows = store.list_coalitions(claim.job) if self.setup else []
        self._scored = {row.mask for row in rows if row.value is not None}
        if self.setup:
            self.stored_outcomes = [_unpack_row(row, len(self.setup.players)) for row in rows]

    async def save_setup(self, setup: Setup, total: int) -> None:
        await self._write(document=("setup", setup.model_dump_json()), total=total)

    async def save_rows(self, rows: list[ScoredCoalition]) -> None:
        # A resumed job scores its stored outcomes again, which is no progress.
        new = [
            StoredCoalition(packed, outcome.model_dump_json(exclude_defaults=True), value)
            for mask, outcome, value in rows
            if (packed := pack_mask(mask)) not in self._scored
        ]
        if not new:
            return
        self.has_progressed = True
        self._scored.update(row.mask for row in new)
        before, self._counted = self._counted, self.usage.model_copy()
        tokens = {name: getattr(self.usage, name) - getattr(before, name) for name in _TOKENS}
        await self._write(
            rows=new,
            counts={"coalitions": len(new), **tokens},
            usage=self.usage.model_dump_json(),
            done=len(self._scored),
            stalls=0,
            postponed=None,
        )

    async def save_estimate(self, estimate: Estimate) -> None:
        running = RunningEstimate(
            values=estimate.values.tolist(), low=estimate.low.tolist(), high=estimate.high.tolist()
        )
        await self._write(estimate=running.model_dump_json())

    async def _write(self, **changes: Any) -> None:
        async with self._write_lock:
            await asyncio.to_thread(self._queue.write, self._claim, **changes)


def read_document(store: Store, job: str, name: Document) -> str:
    """One that the job is known to have had."""
    if (content := store.get_document(job, name)) is None:
        raise build_not_found_error(job)
    return content


def read_request(store: Store, job: str) -> Request:
    return Request.model_validate_json(read_document(store, job, "request"), context=STORED)


def read_setup(store: Store, job: str) -> Setup | None:
    setup = store.get_document(job, "setup")
    return Setup.model_validate_json(setup) if setup else None


def read_coalitions(store: Store, job: str) -> Iterator[list[Coalition]]:
    """The scored coalitions, a page at a time."""
    setup, after = read_setup(store, job), b""
    while setup and (rows := store.list_coalitions(job, after, limit=500)):
        scored = [(*_unpack_row(row, len(setup.players)), row.value) for row in rows if row.value is not None]
        yield [Coalition(mask=m.astype(int).tolist(), value=value, answer=o.answer) for m, o, value in scored]
        after = rows[-1].mask
    store.check_exists(job)  # a job that was deleted meanwhile must not look complete


def _unpack_row(row: StoredCoalition, players: int) -> tuple[Masks, Outcome]:
    return unpack_mask(row.mask, players), Outcome.model_validate_json(row.outcome)
