"""Jobs as their workers see them: which runs next, and who may write to it. Each method blocks."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, and_, bindparam, exists, or_, select, update

from sayso.errors import JobFailed, SaysoError
from sayso_serve.store.database import Database, upsert
from sayso_serve.store.tables import coalitions, documents, jobs, served_models, unfinished
from sayso_serve.store.totals import increment_counters

Document = Literal["request", "setup", "result"]

#: Jobs of up to this many coalitions have their own concurrency limit, which long jobs cannot exhaust.
MAX_SHORT_JOB_SIZE = 256
#: Jobs that have been interrupted this often without getting further run one at a time. So one that
#: kills its process does not take the others' attempts with it.
ISOLATION_STALL_COUNT = 2

NO_ERROR = {"error": None, "error_code": None, "error_field": None}

_is_running, _is_this = jobs.c.state == "running", jobs.c.id == bindparam("job")
_is_free = and_(unfinished, or_(jobs.c.lease.is_(None), jobs.c.lease < bindparam("now")))
_RUNNING = select(*jobs.c["owner", "model", "total", "stalls"]).where(_is_running, ~_is_free)
_OLDEST = select(jobs.c.id).where(_is_free).order_by(jobs.c.number).limit(1)
_CLAIM = (
    update(jobs)
    .where(_is_this, _is_free)
    .values(state="running", attempt=jobs.c.attempt + 1, stalls=jobs.c.stalls + 1, **NO_ERROR)
    .returning(*jobs.c["owner", "model", "attempt", "stalls", "postponed"])
)
_WRITE = update(jobs).where(_is_this, _is_running, jobs.c.attempt == bindparam("held"))


class Claim(NamedTuple):
    """The right to run a job. A later claim, a cancellation or a deletion ends it."""

    job: str
    owner: str
    model: str
    attempt: int
    stalls: int  # attempts since the job last got further, this one included
    postponed: float | None = None  # since when it has been waiting out an outage


class StoredCoalition(NamedTuple):
    mask: bytes
    outcome: str
    value: float | None


class Superseded(Exception):
    """The claim has ended, and nothing was written."""


class Queue:
    def __init__(self, database: Database, lease_seconds: float) -> None:
        self._database, self._lease = database, lease_seconds

    def claim(self, models: Mapping[str, str], max_running: int) -> Claim | None:
        """Take the oldest job of these models that is unclaimed, and whose owner is below its limit.

        `models` has each one's key. Each owner may run `max_running` short jobs on each model, and as many
        long ones.
        """
        is_served = or_(*(_is_for_model(name, key) for name, key in models.items()))
        while True:
            now = {"now": time.time()}
            with self._database.connect() as db:
                choices = _OLDEST.where(
                    is_served, *_build_capacity_conditions(db.execute(_RUNNING, now).all(), max_running)
                )
                if (job := db.scalar(choices, now)) is None:
                    return None
            with self._database.begin_transaction() as db:
                # Another dispatcher can have been quicker.
                if row := db.execute(_CLAIM, {"job": job, "lease": time.time() + self._lease, **now}).first():
                    increment_counters(db, row.model, {"job_retries": int(row.attempt > 1)})
                    return Claim(job, *row)

    def write(
        self,
        claim: Claim,
        document: tuple[Document, str] | None = None,
        rows: Collection[StoredCoalition] = (),
        counts: Mapping[str, int] | None = None,
        **fields: Any,
    ) -> None:
        """Renew the lease, and set columns of the job, one of its documents and some of its coalitions."""
        with self._database.begin_transaction() as db:
            fields = {"job": claim.job, "held": claim.attempt, "lease": time.time() + self._lease} | fields
            if not db.execute(_WRITE, fields).rowcount:
                raise Superseded
            if document:
                upsert(db, documents, [{"job": claim.job, "name": document[0], "content": document[1]}])
            upsert(db, coalitions, [{"job": claim.job, **row._asdict()} for row in rows])
            increment_counters(db, claim.model, counts or {})

    def release(self, claim: Claim) -> None:
        """Put the job back, without waiting for its lease to run out."""
        self.write(claim, state="queued", lease=None)

    def postpone(self, claim: Claim, cause: SaysoError, seconds: float) -> None:
        """Put the job back until later. An outage is no fault of the job's, so this attempt is no stall."""
        now = time.time()
        self.write(
            claim,
            state="queued",
            lease=now + seconds,
            stalls=claim.stalls - 1,
            postponed=claim.postponed or now,
            **_dump_error(cause),
        )

    def announce(self, models: Mapping[str, str]) -> None:
        """Say for one lease that these models, by their keys, are being served."""
        lease = time.time() + self._lease
        with self._database.begin_transaction() as db:
            upsert(
                db,
                served_models,
                [{"model": name, "model_key": key, "lease": lease} for name, key in sorted(models.items())],
            )

    def fail_orphans(self) -> list[str]:
        """Fail the unclaimed jobs whose model no service has announced. Gives their ids."""
        now = time.time()
        is_served = exists().where(
            served_models.c.lease >= now, _is_for_model(served_models.c.model, served_models.c.model_key)
        )
        cause = JobFailed(
            "the model that accepted this job has been removed from the configuration, or has "
            "changed. Reanalyze the job, or submit it again",
            field="model",
            code="model_changed",
        )
        failing = update(jobs).where(_is_free, jobs.c.created < now - self._lease, ~is_served)
        with self._database.begin_transaction() as db:
            rows = db.execute(
                failing.values(state="failed", finished=now, **_dump_error(cause)).returning(
                    jobs.c.id, jobs.c.model
                ),
                {"now": now},
            ).all()
            for model, job_count in sorted(Counter(row.model for row in rows).items()):
                increment_counters(db, model, {"failed": job_count})
        return [row.id for row in rows]

    def finish(self, claim: Claim, result: str, coalitions: int) -> None:
        self._end_job(claim, "done", document=("result", result), done=coalitions, total=coalitions)

    def fail(self, claim: Claim, error: SaysoError) -> None:
        self._end_job(claim, "failed", **_dump_error(error))

    def _end_job(self, claim: Claim, state: str, **changes: Any) -> None:
        self.write(claim, counts={state: 1}, state=state, finished=time.time(), estimate=None, **changes)


def _dump_error(error: SaysoError) -> dict[str, Any]:
    """An error can quote a prompt or a server, and a NUL or a lone surrogate cannot be stored."""
    columns = {"error": str(error), "error_code": error.code, "error_field": error.field}
    return {
        name: text and text.replace("\0", "\\0").encode(errors="replace").decode()
        for name, text in columns.items()
    }


def _is_for_model(name: Any, key: Any) -> ColumnElement[bool]:
    return and_(jobs.c.model == name, or_(jobs.c.model_key.is_(None), jobs.c.model_key == key))


def _build_capacity_conditions(running: Sequence[Any], max_running: int) -> list[ColumnElement[bool]]:
    running_counts = Counter((job.owner, job.model, job.total <= MAX_SHORT_JOB_SIZE) for job in running)
    conditions = [
        ~and_(jobs.c.owner == owner, jobs.c.model == model, (jobs.c.total <= MAX_SHORT_JOB_SIZE) == short)
        for (owner, model, short), job_count in running_counts.items()
        if job_count >= max_running
    ]
    return conditions + [jobs.c.stalls < ISOLATION_STALL_COUNT] * any(
        job.stalls > ISOLATION_STALL_COUNT for job in running
    )
