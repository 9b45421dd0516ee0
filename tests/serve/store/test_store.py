"""Jobs as their owners see them, in SQLite and in PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso import JobFailed, NotFound, Refused, Request
from sayso.errors import Busy
from sayso_serve.store import IdempotencyKey, Queue, Store, StoreDown, read_request
from sayso_serve.store.database import prepare_store
from sayso_serve.store.queue import StoredCoalition
from testkit import user_message
from testkit.audio_files import audio_bytes_part

REQUEST = Request(messages="Robert'); DROP TABLE jobs; \0\x1b[2J\n好", model="m")
ROW = StoredCoalition(b"\x80", "{}", 1.0)


def test_any_text_is_stored_as_it_came(store, queue):
    job = store.create_job(REQUEST, 4, "ann")
    assert read_request(store, job.id) == REQUEST
    assert job.preview == "Robert'); DROP TABLE jobs; [2J 好"
    queue.fail(queue.claim({"m": "key"}, 1), JobFailed("it said \0 and \ud83d"))
    assert store.get_job(job.id, "ann").error == "it said \\0 and ?"
    with pytest.raises(NotFound):
        store.get_job("\0", "ann")


@pytest.mark.parametrize(
    ("messages", "shown"),
    [
        ("word " * 100, "word " * 15 + "word…"),
        ([*user_message("First"), *user_message("Last"), {"role": "tool", "content": "42"}], "Last"),
        (user_message("Hear ", audio_bytes_part(b"RIFF", transcript="this")), "Hear [audio] this"),
        ([{"role": "system", "content": "Alone"}], "Alone"),
    ],
)
def test_preview_is_the_start_of_the_last_user_message(tmp_path, messages, shown):
    store = Store(prepare_store(f"sqlite:///{tmp_path}/sayso.db"))
    assert store.create_job(Request(messages=messages, model="m"), 4, "").preview == shown


def test_owner_sees_only_its_own_jobs(store):
    job = store.create_job(REQUEST, 4, "ann")
    for other in ("bob", ""):
        assert store.list_jobs(other, None, 10).jobs == []
        for call in (store.get_job, store.cancel, store.delete):
            with pytest.raises(NotFound):
                call(job.id, other)
    assert store.list_jobs("ann", None, 10).jobs == [job]


def test_submissions_with_one_key_make_one_job_even_at_the_same_moment(store):
    with ThreadPoolExecutor(8) as threads:
        jobs = list(
            threads.map(
                lambda _: store.create_job(REQUEST, 4, "ann", IdempotencyKey("key", "body")), range(8)
            )
        )
    assert jobs == store.list_jobs("ann", None, 10).jobs * 8
    with pytest.raises(Refused, match="another request"):
        store.find_existing_job(IdempotencyKey("key", "other body"))


def test_only_an_owners_unfinished_jobs_fill_its_queue(store):
    first, _ = (store.create_job(REQUEST, 4, "ann") for _ in range(2))
    store.check_queue_limit("bob", 2)
    with pytest.raises(Busy):
        store.check_queue_limit("ann", 2)
    store.cancel(first.id, "ann")
    store.check_queue_limit("ann", 2)


def test_deleting_a_job_keeps_its_reanalysis(store, queue):
    job = store.create_job(REQUEST, 4, "")
    queue.write(queue.claim({"m": "key"}, 1), ("setup", "{}"), [ROW])
    heir = store.create_job(REQUEST, 4, "", parent_job=job.id)
    store.delete(job.id, "")
    assert (store.list_coalitions(job.id), store.get_document(job.id, "setup")) == ([], None)
    assert (store.list_coalitions(heir.id), store.get_document(heir.id, "setup")) == (
        [(b"\x80", "{}", None)],
        "{}",
    )
    with pytest.raises(NotFound):
        store.get_job(job.id, "")


def test_deleted_job_leaves_nothing_in_sqlites_files(tmp_path):
    store = Store(prepare_store(f"sqlite:///{tmp_path}/sayso.db"))
    queue = Queue(store.database, 600)
    job = store.create_job(Request(messages="confidential " * 2000, model="m"), 4, "")
    queue.write(
        queue.claim({"m": "key"}, 1), rows=[StoredCoalition(b"\x80", '{"answer": "confidential"}', 1.0)]
    )
    assert any(b"confidential" in file.read_bytes() for file in tmp_path.iterdir())
    store.delete(job.id, "")
    assert not any(b"confidential" in file.read_bytes() for file in tmp_path.iterdir())


def test_retention_counts_from_a_jobs_end_and_keeps_unfinished_jobs(store, queue):
    early, late, waiting = (store.create_job(REQUEST, 4, "") for _ in range(3))
    queue.finish(queue.claim({"m": "key"}, 1), "{}", 4)
    between = time.time()
    store.cancel(late.id, "")
    assert (store.delete_expired_jobs(between), store.get_document(early.id, "result")) == ([early.id], None)
    assert store.delete_expired_jobs(time.time() + 1e6) == [late.id]
    assert store.list_jobs("", None, 10).jobs == [waiting]


def test_store_is_back_when_postgresql_is(server):
    store = Store(prepare_store(server.create_database()))
    job = store.create_job(REQUEST, 4, "")
    server.stop()
    try:
        with pytest.raises(StoreDown):
            store.get_job(job.id, "")
    finally:
        server.start()
    assert store.get_job(job.id, "") == job
