"""Opening a store: a new one, an older one and a wrong one."""

import asyncio
import datetime
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from sayso import Refused, Request, Result, coordinator
from sayso.backend import Model
from sayso_serve.auxiliary_models import AuxiliaryModelSet
from sayso_serve.http.intake import build_idempotency_key
from sayso_serve.store import Queue, Store, StoreRecorder, read_coalitions, read_request
from sayso_serve.store.database import prepare_store
from sayso_serve.store.tables import metadata
from tests.support import create_test_backend, explain


def test_migrations_give_the_declared_tables(store):
    with store.database.connect() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


def test_two_nodes_can_migrate_at_once(server):
    code = (
        f"from sayso_serve.store.database import prepare_store; prepare_store({server.create_database()!r})"
    )
    nodes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [node.wait() for node in nodes] == [0, 0]


def test_sqlite_file_is_private(tmp_path):
    prepare_store(f"sqlite:///{tmp_path}/sayso.db")
    assert (tmp_path / "sayso.db").stat().st_mode & 0o077 == 0


def test_store_of_a_later_version_is_refused(store, empty):
    with store.database.begin_transaction() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = 'later'")
    with pytest.raises(Refused, match="newer sayso"):
        prepare_store(empty)


@pytest.mark.parametrize(
    "url", ["mysql://u:secret@localhost/db", "u:secret@localhost", "postgresql://u:secret@/db?host=/no/such"]
)
def test_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(Refused, match=r"^store: ") as refusal:
        prepare_store(url)
    assert "secret" not in str(refusal.value)


def open_dump(name, directory):
    with closing(sqlite3.connect(directory / "old.db")) as db:
        db.executescript(Path(__file__).with_name(name).read_text())
        db.execute("UPDATE jobs SET lease = 0")  # whatever this machine's clock says
        db.commit()
    return Store(prepare_store(f"sqlite:///{directory}/old.db"))


def run_next_job(store):
    async def run(queue):
        claim, model = (
            queue.claim({"mock": "key"}, 10),
            await Model.from_backend(create_test_backend(kind="mock"), AuxiliaryModelSet({})),
        )
        return await coordinator.run_explanation(
            read_request(store, claim.job), model, StoreRecorder(store, queue, claim)
        )

    return asyncio.run(run(Queue(store.database, 600)))


@pytest.fixture
def upgraded(tmp_path):
    return open_dump("revision_1.sql", tmp_path)


def test_store_of_the_first_revision_opens_whole(upgraded):
    waiting, cancelled, cut_off, done = jobs = upgraded.list_jobs("", None, 10).jobs
    assert [(job.preview, job.state) for job in jobs] == [
        ("still waiting", "queued"),
        ("never mind", "cancelled"),
        ("cut off early", "running"),
        ("Où est la gare?", "done"),
    ]
    mock = create_test_backend(kind="mock")
    result = Result.model_validate_json(upgraded.get_document(done.id, "result"))
    assert result.values == pytest.approx(explain(mock, done.preview).values)
    assert sum(map(len, read_coalitions(upgraded, done.id))) == 16

    for job, evaluations in ((cut_off, 8), (waiting, 4)):
        resumed = run_next_job(upgraded)
        assert (resumed.values, resumed.usage.evaluations) == (explain(mock, job.preview).values, evaluations)
    assert sorted(upgraded.delete_expired_jobs(1e12)) == sorted([done.id, cancelled.id])


def test_jobs_from_before_the_keys_are_seen_by_no_key_until_they_are_given_to_one(upgraded):
    assert upgraded.list_jobs("ann", None, 10).jobs == []
    upgraded.assign_keyless_jobs("ann")
    assert [len(upgraded.list_jobs(owner, None, 10).jobs) for owner in ("ann", "bob", "")] == [4, 0, 0]


@pytest.mark.parametrize("name", ["revision_1.sql", "revision_2.sql"])
def test_stored_request_gets_explicit_settings_and_is_reanalysed_from_its_stored_outcomes(tmp_path, name):
    store = open_dump(name, tmp_path)
    *others, done = store.list_jobs("", None, 10).jobs
    for job in others:
        store.cancel(job.id, "")
    request = read_request(store, done.id)
    assert (request.value.name, request.max_new_tokens, request.empty_turns) == ("tfidf_cosine", 64, "keep")
    assert (request.explain_final_message, request.verbatim) == (False, True)
    assert abs(request.template_date - done.created.date()) <= datetime.timedelta(days=1)
    store.create_job(request, 16, "", parent_job=done.id)
    stored, again = Result.model_validate_json(store.get_document(done.id, "result")), run_next_job(store)
    assert (again.values, again.answer, again.usage.evaluations) == (
        pytest.approx(stored.values),
        stored.answer,
        0,
    )


def test_unfinished_job_of_format_2_keeps_its_meaning(tmp_path):
    """Its log ends with the assistant's message, and its turns can be emptied."""
    store = open_dump("revision_2.sql", tmp_path)
    queued, _, done = store.list_jobs("", None, 10).jobs
    stored = Result.model_validate_json(store.get_document(done.id, "result"))
    for evaluations in (8, 16):
        resumed = run_next_job(store)
        assert (resumed.values, resumed.usage.evaluations) == (pytest.approx(stored.values), evaluations)
    request = read_request(store, queued.id)
    resubmitted = Request(messages=request.messages, roles=request.roles, model="mock")
    assert store.find_existing_job(build_idempotency_key("", "queued", resubmitted)).id == queued.id
    assert (
        explain(create_test_backend(kind="mock"), request.messages, roles=request.roles).answer
        == "Lima"
        != stored.answer
    )
