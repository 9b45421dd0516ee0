"""Each part dies in mid-job, on a real Ray. test_nodes.py loses a node, and test_lifecycle.py everything."""

import sqlite3
from contextlib import closing

import pytest

from sayso import JobFailed
from testkit.processes import LONG_PROMPT, dump_deterministic_fields, find_replicas, wait_until


@pytest.mark.parametrize(
    ("part", "retries"), [("-slow", "call"), (":explain", "job"), (":ingress", None)], ids=lambda part: part
)
def test_job_survives_the_death_of(shared, ann, part, retries):
    counters = ["sayso_coalitions_total", f"sayso_{retries or 'job'}_retries_total"]
    before = [shared.metric(name, model="slow") for name in counters]
    job = ann.submit(LONG_PROMPT, model="slow", budget=300)
    events = job.events()
    next(event for event in events if event.done > 32)
    for process in find_replicas(shared.pid, part):
        process.kill()
    assert [*events][-1].state == "done"
    result = job.wait()
    assert dump_deterministic_fields(result) == dump_deterministic_fields(
        ann.explain(LONG_PROMPT, model="mock", budget=300)
    )
    saved, retried = (shared.metric(name, model="slow") - n for name, n in zip(counters, before, strict=True))
    assert saved == len(list(job.coalitions())) == 300
    assert retried or not retries
    # It went on from its saved chunks: only those under way were asked about again.
    assert result.usage.evaluations <= 300 + 32


def test_job_that_keeps_killing_replicas_fails_and_the_others_continue(shared, ann, bob):
    bystanders = [client.submit(LONG_PROMPT, model="slow", budget=100) for client in (ann, bob)]
    poisonous = ann.submit("a drop of poison", model="slow")
    with pytest.raises(JobFailed, match=r"2 replicas of .*slow crashed") as failure:
        poisonous.wait()
    assert failure.value.code == poisonous.status().error_code == "replica_crashed"
    for job in bystanders:
        assert dump_deterministic_fields(job.wait()) == dump_deterministic_fields(
            ann.explain(LONG_PROMPT, model="mock", budget=100)
        )
    log = shared.directory / "log"
    wait_until(lambda: f"job {poisonous.id} failed" in log.read_text())
    assert "drop of" not in log.read_text()


def test_job_that_is_interrupted_again_and_again_fails(shared, ann):
    job = ann.submit("Hi", model="stuck")
    with closing(sqlite3.connect(shared.directory / "sayso.db", timeout=60)) as db, db:
        db.execute("UPDATE jobs SET state = 'queued', stalls = 4 WHERE id = ?", [job.id])
    with pytest.raises(JobFailed, match="interrupted 4 times"):
        job.wait()
