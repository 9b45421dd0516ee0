"""Which job runs next, and who may write to it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso import Request, Unavailable
from sayso_serve.store import Queue, Superseded
from sayso_serve.store.queue import ISOLATION_STALL_COUNT, MAX_SHORT_JOB_SIZE, StoredCoalition
from sayso_serve.store.totals import read_backlog, read_counters

ROW = StoredCoalition(b"\x80", "{}", 1.0)


def add_job(store, owner="ann", model="m", total=4):
    return store.create_job(Request(messages="Hi", model=model), total, owner).id


def claim_all(queue, places=100):
    return list(iter(lambda: queue.claim({"m": "key", "n": "key"}, places), None))


def test_jobs_are_claimed_in_order_and_only_for_served_models(store, queue):
    first, _, second = add_job(store), add_job(store, model="other"), add_job(store)
    assert claim_all(queue) == [(job, "ann", "m", 1, 1, None) for job in (first, second)]


def test_several_dispatchers_claim_each_job_once(store, queue):
    jobs = [add_job(store) for _ in range(30)]
    with ThreadPoolExecutor(4) as threads:
        taken = [claim.job for own in threads.map(claim_all, [queue] * 4) for claim in own]
    assert sorted(taken) == sorted(jobs)


def test_keys_long_jobs_block_no_short_job_no_other_key_and_no_other_model(store, queue):
    long = [add_job(store, total=MAX_SHORT_JOB_SIZE + 1) for _ in range(3)]
    others = [
        add_job(store),
        add_job(store, "bob", total=MAX_SHORT_JOB_SIZE + 1),
        add_job(store, model="n", total=MAX_SHORT_JOB_SIZE + 1),
    ]
    taken = claim_all(queue, places=2)
    assert [claim.job for claim in taken] == long[:2] + others
    queue.finish(taken[0], "{}", MAX_SHORT_JOB_SIZE + 1)
    assert [claim.job for claim in claim_all(queue, places=2)] == long[2:]


def test_expired_claim_is_taken_over_and_can_no_longer_write(store, queue):
    job = add_job(store)
    old, new = Queue(store.database, lease_seconds=-1).claim({"m": "key"}, 1), queue.claim({"m": "key"}, 1)
    with pytest.raises(Superseded):
        queue.write(old, rows=[ROW], counts={"coalitions": 1})
    assert store.list_coalitions(job) == []
    for _ in range(2):
        queue.write(new, rows=[ROW])
    assert store.list_coalitions(job) == [ROW]
    assert read_counters(store.database) == {("m", "job_retries"): 1}


def test_jobs_that_keep_being_interrupted_run_one_at_a_time(store, queue):
    first, second = add_job(store), add_job(store)
    for _ in range(ISOLATION_STALL_COUNT):
        for claim in claim_all(queue):
            queue.release(claim)
    fresh = add_job(store)
    taken = claim_all(queue)
    assert [claim.job for claim in taken] == [first, fresh]
    queue.write(taken[0], stalls=0)
    assert [claim.job for claim in claim_all(queue)] == [second]


def test_totals_outlive_their_jobs(store, queue):
    done, _, _ = (add_job(store, total=10) for _ in range(3))
    claim = queue.claim({"m": "key"}, 1)
    for count in (1, 2):
        queue.write(claim, counts={"coalitions": 3, "tokens_reused": 2**40}, done=3 * count)
    backlog = {state: numbers[:2] for (_, state), numbers in read_backlog(store.database).items()}
    assert backlog == {"queued": (2, 20), "running": (1, 4)}
    queue.finish(claim, "{}", 10)
    store.delete(done, "ann")
    counted = {name: value for (_, name), value in read_counters(store.database).items()}
    assert counted == {"coalitions": 6, "tokens_reused": 2**41, "done": 1}


def test_job_is_claimed_only_for_the_model_that_accepted_it(store, queue):
    jobs = [
        store.create_job(Request(messages="Hi", model="m"), 4, "", model_key=key).id
        for key in ("other", "key")
    ]
    assert [claim.job for claim in claim_all(queue)] == jobs[1:]


def test_job_fails_once_no_service_announces_its_model(store, queue):
    models = [("m", "key"), ("m", "other"), ("m", "changed"), ("m", None), ("removed", None)]
    jobs = [
        store.create_job(Request(messages="Hi", model=name), 4, "", model_key=key).id for name, key in models
    ]
    assert queue.fail_orphans() == []  # their services may not have announced anything yet
    for key in ("key", "other"):
        queue.announce({"m": key})
    expired = Queue(store.database, lease_seconds=-1)
    expired.announce({"removed": "key"})
    assert sorted(expired.fail_orphans()) == sorted([jobs[2], jobs[4]])
    assert "removed from the configuration" in store.get_job(jobs[4], "").error


def test_postponed_job_shows_its_cause_and_loses_no_attempt(store, queue):
    job = add_job(store)
    for _ in range(3):
        queue.postpone(claim := claim_all(queue)[0], Unavailable("no server"), seconds=-1)
    assert (claim.stalls, claim.postponed is None) == (1, False)
    queue.postpone(claim_all(queue)[0], Unavailable("no server"), seconds=600)
    assert (claim_all(queue), store.get_job(job, "ann").state, store.get_job(job, "ann").error) == (
        [],
        "queued",
        "no server",
    )
