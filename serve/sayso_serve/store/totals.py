"""The numbers behind the metrics."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from sayso_serve.store.database import Database, upsert
from sayso_serve.store.tables import counters, jobs, unfinished


class Backlog(NamedTuple):
    jobs: int
    coalitions: int  # still to do
    oldest: float  # when it was submitted


def increment_counters(db: Connection, model: str, counts: Mapping[str, int]) -> None:
    # In one order, so that two transactions cannot wait for each other's rows.
    rows = [{"model": model, "name": name, "value": n} for name, n in sorted(counts.items()) if n]
    upsert(db, counters, rows, add=True)


def read_counters(database: Database) -> dict[tuple[str, str], int]:
    """By model and name."""
    with database.connect() as db:
        return {(model, name): value for model, name, value in db.execute(select(counters))}


def read_backlog(database: Database) -> dict[tuple[str, str], Backlog]:
    """By model and state."""
    by = jobs.c["model", "state"]
    query = select(*by, func.count(), func.sum(jobs.c.total - jobs.c.done), func.min(jobs.c.created))
    with database.connect() as db:
        rows = db.execute(query.where(unfinished).group_by(*by))
        return {(model, state): Backlog(*numbers) for model, state, *numbers in rows}
