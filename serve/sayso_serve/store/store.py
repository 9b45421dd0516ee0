"""Jobs as their owners see them. Each method blocks."""

import re
import time
import uuid
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, delete, func, insert, literal, select, update
from sqlalchemy.exc import IntegrityError

from sayso.coordinator import Setup
from sayso.errors import Busy, NotFound, Refused
from sayso.schema import Job, JobPage, Request, RunningEstimate
from sayso_serve.keys import ANONYMOUS_OWNER
from sayso_serve.store.database import Database, upsert
from sayso_serve.store.preview import build_preview
from sayso_serve.store.queue import NO_ERROR, Document, StoredCoalition
from sayso_serve.store.tables import coalitions, descriptions, documents, jobs, unfinished
from sayso_serve.store.totals import increment_counters

_OWNED = select(jobs).where(jobs.c.id == bindparam("job"), jobs.c.owner == bindparam("owner"))


class IdempotencyKey(NamedTuple):
    """Makes a submission idempotent. Both are digests."""

    idempotency: str  # of the owner and the key
    digest: str  # of what was submitted
    format_2_digest: str | None = None  # what a store of format 2 holds for the same submission


class Store:
    def __init__(self, url: str) -> None:
        self.database = Database(url)

    def create_job(
        self,
        request: Request,
        total: int,
        owner: str,
        idempotency_key: IdempotencyKey | None = None,
        parent_job: str | None = None,
        model_key: str | None = None,
        setup: Setup | None = None,
    ) -> Job:
        """Queue a job. It starts with the setup and the outcomes of `parent_job`, or else with `setup`."""
        job, content = uuid.uuid4().hex, request.model_dump_json()
        fields = {
            "model": request.model,
            "model_key": model_key,
            "owner": owner,
            "preview": build_preview([message.model_dump() for message in request.messages]),
            "created": time.time(),
            "total": total,
            **(
                {"idempotency": idempotency_key.idempotency, "digest": idempotency_key.digest}
                if idempotency_key
                else {}
            ),
        }
        try:
            with self.database.begin_transaction() as db:
                db.execute(insert(jobs), dict(id=job, state="queued", done=0, attempt=0, stalls=0, **fields))
                db.execute(insert(documents), {"job": job, "name": "request", "content": content})
                if parent_job:
                    _copy_outcomes(db, job, parent_job)
                elif setup:
                    db.execute(
                        insert(documents), {"job": job, "name": "setup", "content": setup.model_dump_json()}
                    )
                return _read_job(db, job, owner)
        except IntegrityError:
            if existing := self.find_existing_job(idempotency_key):  # the same submission, at the same moment
                return existing
            raise

    def find_existing_job(self, idempotency_key: IdempotencyKey | None) -> Job | None:
        """The job that this submission has already made."""
        if idempotency_key is None:
            return None
        with self.database.connect() as db:
            row = db.execute(select(jobs).where(jobs.c.idempotency == idempotency_key.idempotency)).first()
        if row and row.digest not in (idempotency_key.digest, idempotency_key.format_2_digest):
            raise Refused("it has been used for another request", field="Idempotency-Key")
        return _build_job(row) if row else None

    def check_queue_limit(self, owner: str, limit: int) -> None:
        if self._fetch_scalar(select(func.count()).where(jobs.c.owner == owner, unfinished)) >= limit:
            raise Busy(
                f"{limit} of your jobs are unfinished, which is the limit; try again later", field="queue"
            )

    def get_job(self, job: str, owner: str) -> Job:
        """Another owner's job is not found."""
        with self.database.connect() as db:
            return _read_job(db, job, owner)

    def check_exists(self, job: str) -> None:
        if not self._fetch_scalar(select(jobs.c.id).where(jobs.c.id == job)):
            raise build_not_found_error(job)

    def list_jobs(self, owner: str, after: int | None, limit: int) -> JobPage:
        query = select(jobs).where(jobs.c.owner == owner).order_by(jobs.c.number.desc()).limit(limit + 1)
        with self.database.connect() as db:
            rows = db.execute(query if after is None else query.where(jobs.c.number < after)).all()
        last = str(rows[limit - 1].number) if len(rows) > limit else None
        return JobPage(jobs=list(map(_build_job, rows[:limit])), next=last)

    def get_document(self, job: str, name: Document) -> str | None:
        content: str | None = self._fetch_scalar(
            select(documents.c.content).where(documents.c.job == job, documents.c.name == name)
        )
        return content

    def get_usage(self, job: str) -> str:
        return self._fetch_scalar(select(jobs.c.usage).where(jobs.c.id == job)) or "{}"

    def list_coalitions(
        self, job: str, after: bytes = b"", limit: int | None = None
    ) -> list[StoredCoalition]:
        query = select(*coalitions.c["mask", "outcome", "value"]).where(
            coalitions.c.job == job, coalitions.c.mask > after
        )
        with self.database.connect() as db:
            return [
                StoredCoalition(*row) for row in db.execute(query.order_by(coalitions.c.mask).limit(limit))
            ]

    def cancel(self, job: str, owner: str) -> Job:
        with self.database.begin_transaction() as db:
            _cancel_job(db, job, owner)
            return _read_job(db, job, owner)

    def delete(self, job: str, owner: str) -> None:
        def cancel_and_delete(db: Connection) -> None:
            _cancel_job(db, job, owner)
            _delete_jobs(db, [job])

        self.database.run_deletion(cancel_and_delete)

    def delete_expired_jobs(self, before: float) -> list[str]:
        """Delete some of the jobs that ended before this time, few enough to hold up no other write."""
        with self.database.connect() as db:
            expired = list(db.scalars(select(jobs.c.id).where(jobs.c.finished < before).limit(20)))
        if expired:
            self.database.run_deletion(lambda db: _delete_jobs(db, expired))
        return expired

    def assign_keyless_jobs(self, owner: str) -> None:
        with self.database.begin_transaction() as db:
            db.execute(
                update(jobs).where(jobs.c.owner == ANONYMOUS_OWNER).values(owner=owner, idempotency=None)
            )

    def ping(self) -> None:
        self._fetch_scalar(select(literal(1)))
        self.database.check_space()

    def get_description(self, settings: str) -> str | None:
        content: str | None = self._fetch_scalar(
            select(descriptions.c.content).where(descriptions.c.settings == settings)
        )
        return content

    def save_description(self, settings: str, content: str) -> None:
        with self.database.begin_transaction() as db:
            upsert(db, descriptions, [{"settings": settings, "content": content}])

    def _fetch_scalar(self, query: Select[Any]) -> Any:
        with self.database.connect() as db:
            return db.scalar(query)


def build_not_found_error(job: str) -> NotFound:
    return NotFound(f"there is no job {job[:64]!r}", field="id")


def _cancel_job(db: Connection, job: str, owner: str) -> None:
    model = _read_job(db, job, owner).model
    end = update(jobs).where(jobs.c.id == job, unfinished)
    if db.execute(end.values(state="cancelled", finished=time.time(), **NO_ERROR)).rowcount:
        increment_counters(db, model, {"cancelled": 1})


def _delete_jobs(db: Connection, ended: list[str]) -> None:
    for column in (coalitions.c.job, documents.c.job, jobs.c.id):
        db.execute(delete(column.table).where(column.in_(ended)))


def _copy_outcomes(db: Connection, job: str, parent: str) -> None:
    setup = select(literal(job), documents.c.name, documents.c.content)
    setup = setup.where(documents.c.job == parent, documents.c.name == "setup")
    db.execute(insert(documents).from_select(["job", "name", "content"], setup))
    rows = select(literal(job), coalitions.c.mask, coalitions.c.outcome).where(coalitions.c.job == parent)
    db.execute(insert(coalitions).from_select(["job", "mask", "outcome"], rows))


def _read_job(db: Connection, job: str, owner: str) -> Job:
    # PostgreSQL would refuse a NUL even in a comparison.
    if not (
        row := re.fullmatch("[0-9a-f]{32}", job) and db.execute(_OWNED, {"job": job, "owner": owner}).first()
    ):
        raise build_not_found_error(job)
    return _build_job(row)


def _build_job(row: Any) -> Job:
    running = row.estimate and row.state == "running"
    estimate = RunningEstimate.model_validate_json(row.estimate) if running else None
    return Job.model_validate({**row._mapping, "estimate": estimate})
