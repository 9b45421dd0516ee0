"""The tables as they are now. A change here needs a migration in `migrations/versions`."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
)

metadata = MetaData()

#: What changes while a job runs. Documents are JSON, and times are seconds since the epoch.
jobs = Table(
    "jobs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", String(32), nullable=False, unique=True),
    Column("model", Text, nullable=False),
    Column("state", String(16), nullable=False, index=True),
    Column("created", Double, nullable=False),
    Column("done", Integer, nullable=False),
    Column("total", Integer, nullable=False),
    Column("attempt", Integer, nullable=False),  # only the latest may write
    Column("stalls", Integer, nullable=False),  # attempts begun since it last got further
    Column("lease", Double),  # when that attempt counts as dead, or a postponed job is due
    Column("error", Text),
    Column("usage", Text),
    Column("estimate", Text),
    Column("owner", Text, nullable=False, server_default=""),  # the name of its key
    Column("preview", Text, nullable=False, server_default=""),
    Column("finished", Double, index=True),
    Column("idempotency", String(64), index=True, unique=True),  # a digest of its owner and the key
    Column("digest", String(64)),  # of what was submitted under that key
    Column("model_key", String(64)),  # a digest of the accepting model's configuration; null before format 3
    Column("postponed", Double),  # since when it has been waiting out an outage
    Column("error_code", Text),
    Column("error_field", Text),
    Index("ix_jobs_owner_number", "owner", "number"),
    Index("ix_jobs_owner_state", "owner", "state"),
)
unfinished = jobs.c.state.in_(("queued", "running"))

#: A job's large documents, kept apart so that progress does not rewrite its audio.
documents = Table(
    "documents",
    metadata,
    Column("job", ForeignKey("jobs.id"), primary_key=True),
    Column("name", String(16), primary_key=True),  # request, setup or result
    Column("content", Text, nullable=False),
)

coalitions = Table(
    "coalitions",
    metadata,
    Column("job", ForeignKey("jobs.id"), primary_key=True),
    Column("mask", LargeBinary, primary_key=True),  # a bit for each player, the first one highest
    Column("outcome", Text, nullable=False),
    Column("value", Double),  # null while it is only inherited from a reanalysed job
)

#: Each model's latest description, so that one that is scaled to zero need not be woken.
descriptions = Table(
    "descriptions",
    metadata,
    Column("settings", String(64), primary_key=True),  # a digest of its configuration
    Column("content", Text, nullable=False),
)

#: The models that some service on this store is running. Several services can share one store.
served_models = Table(
    "served_models",
    metadata,
    Column("model", Text, primary_key=True),
    Column("model_key", String(64), primary_key=True),
    Column("lease", Double, nullable=False),
)

#: Totals for the metrics. Here they outlive every process, and every job.
counters = Table(
    "counters",
    metadata,
    Column("model", Text, primary_key=True),
    Column("name", String(32), primary_key=True),
    Column("value", BigInteger, nullable=False),
)
