"""Ties jobs to their models, and writes into each request the settings whose defaults have changed."""

import datetime
import json

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_SETTINGS = {
    "value": {"name": "tfidf_cosine"},
    "max_new_tokens": 64,
    "explain_final_message": False,
    "empty_turns": "keep",
    "verbatim": True,
}


def upgrade() -> None:
    op.add_column("jobs", sa.Column("model_key", sa.String(64)))
    op.add_column("jobs", sa.Column("postponed", sa.Double))
    op.add_column("jobs", sa.Column("error_code", sa.Text))
    op.add_column("jobs", sa.Column("error_field", sa.Text))
    op.create_table(
        "served_models",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("model_key", sa.String(64), primary_key=True),
        sa.Column("lease", sa.Double, nullable=False),
    )
    op.execute("UPDATE jobs SET lease = NULL WHERE state = 'queued'")  # it now postpones such a job
    db = op.get_bind()
    read = sa.text("SELECT content FROM documents WHERE job = :job AND name = 'request'")
    write = sa.text("UPDATE documents SET content = :content WHERE job = :job AND name = 'request'")
    for job, created in db.execute(sa.text("SELECT id, created FROM jobs")).all():
        request = json.loads(db.execute(read, {"job": job}).scalar_one())
        request = _SETTINGS | {"template_date": datetime.date.fromtimestamp(created).isoformat()} | request
        db.execute(write, {"job": job, "content": json.dumps(request, ensure_ascii=False)})
