"""Owners, previews, idempotency and retention for jobs; the models' descriptions and counters."""

import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("owner", sa.Text, nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("preview", sa.Text, nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("finished", sa.Double))
    op.add_column("jobs", sa.Column("idempotency", sa.String(64)))
    op.add_column("jobs", sa.Column("digest", sa.String(64)))
    op.create_index("ix_jobs_finished", "jobs", ["finished"])
    op.create_index("ix_jobs_idempotency", "jobs", ["idempotency"], unique=True)
    op.create_index("ix_jobs_owner_number", "jobs", ["owner", "number"])
    op.create_index("ix_jobs_owner_state", "jobs", ["owner", "state"])
    op.create_table(
        "descriptions",
        sa.Column("settings", sa.String(64), primary_key=True),
        sa.Column("content", sa.Text, nullable=False),
    )
    op.create_table(
        "counters",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("name", sa.String(32), primary_key=True),
        sa.Column("value", sa.BigInteger, nullable=False),
    )
    # A job's last lease is within seconds of its end.
    op.execute("UPDATE jobs SET finished = COALESCE(lease, created) WHERE state NOT IN ('queued', 'running')")
    db = op.get_bind()
    read = sa.text("SELECT content FROM documents WHERE job = :job AND name = 'request'")
    for job in db.scalars(sa.text("SELECT job FROM documents WHERE name = 'request'")).all():
        shown = _build_preview(json.loads(db.execute(read, {"job": job}).scalar_one())["messages"])
        db.execute(sa.text("UPDATE jobs SET preview = :shown WHERE id = :job"), {"shown": shown, "job": job})


def _build_preview(messages: list[dict[str, Any]]) -> str:
    """As format 2 defines it. A migration imports no live code, which may change."""
    parts = ([each for each in messages if each["role"] == "user"] or messages)[-1]["content"]
    text = "".join(part.get("text", f" [audio] {part.get('transcript') or ''} ") for part in parts)
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text.strip()[:8000]).split())
    return line if len(line) <= 80 else line[:79] + "…"
