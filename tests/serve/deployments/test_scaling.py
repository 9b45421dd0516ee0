"""Replicas come and go with the work, and are shared fairly."""

import pytest

from sayso import JobFailed, Refused
from testkit.processes import LONG_PROMPT, dump_deterministic_fields, find_replicas, wait_until


def test_one_job_scales_a_model_from_zero_to_three_and_back(shared, ann):
    def running():
        return shared.metric("sayso_replicas", deployment="model-2-elastic")

    wait_until(lambda: not find_replicas(shared.pid, "-elastic"))
    long = ann.submit(LONG_PROMPT, model="elastic", budget=4096)
    wait_until(lambda: running() == 3)
    long.cancel()
    result = ann.explain(LONG_PROMPT, model="elastic", budget=150)
    assert result.usage.replicas == 3
    assert dump_deterministic_fields(result) == dump_deterministic_fields(
        ann.explain(LONG_PROMPT, model="mock", budget=150)
    )
    # A job of one chunk stays where its prefix is.
    assert [ann.explain("Hi", model="elastic").usage.replicas for _ in range(3)] == [1, 1, 1]

    wait_until(lambda: not find_replicas(shared.pid, "-elastic"))
    assert [model.values for model in ann.models() if model.name == "elastic"] == [ann.models()[0].values]
    with pytest.raises(Refused, match="lacks the capability `logprobs`"):
        ann.submit("Hi", model="elastic", value="answer_logprob")
    assert not find_replicas(shared.pid, "-elastic")


def test_key_with_many_jobs_gets_no_more_of_a_replica_than_a_key_with_one(shared, ann, bob):
    crowd = [ann.submit(f"{LONG_PROMPT} {number}", model="slow", budget=1000) for number in range(8)]
    wait_until(lambda: all(job.status().done for job in crowd))
    job = bob.submit(LONG_PROMPT, model="slow", budget=150)
    wait_until(lambda: job.status().done)
    before = shared.metric("sayso_coalitions_total", model="slow")
    job.wait()
    assert shared.metric("sayso_coalitions_total", model="slow") - before < 800  # shared by job: 1,300
    for each in crowd:
        assert each.cancel().state == "cancelled"


def test_many_jobs_scale_the_explain_deployment(shared, ann):
    crowd = [ann.submit(f"job {number}", model="stuck") for number in range(20)]
    assert shared.metric("sayso_queue_jobs", model="stuck") == 20
    wait_until(lambda: shared.metric("sayso_replicas", deployment="explain") == 2)
    for job in crowd:
        job.delete()
    assert shared.metric("sayso_queue_jobs") == 0


def test_limits_apply_again_once_the_players_are_known(ann):
    job = ann.submit("x" * 51, model="asleep", players="tokens", budget=8)
    with pytest.raises(
        JobFailed, match="players: there are 51, and this service takes at most 50"
    ) as failure:
        job.wait()
    assert (failure.value.code, failure.value.field) == (
        "refused",
        "players",
    )  # through Ray, the store and HTTP
