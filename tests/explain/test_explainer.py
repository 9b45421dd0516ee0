import asyncio
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from sayso import Client, Refused, Result, Unavailable
from sayso.explainer import MAX_CONSECUTIVE_OUTAGES, run_concurrently
from sayso_serve.background import find_free_port
from sayso_serve.config import Config
from sayso_serve.local import Local


@pytest.fixture(scope="module")
def local():
    with Local(Config(models={"echo": {"kind": "mock_audio"}})) as local:
        yield local


def test_results_come_in_order_with_an_error_at_its_index_inside_a_running_loop(local, caplog):
    prompts = [
        "a b",
        " ",
        {"messages": "One. Two. Three.", "players": "sentences"},
        [{"role": "user", "content": "c"}],
    ]

    async def cell():
        return local.explain_many(iter(prompts), players="words", estimand="banzhaf")

    first, bad, third, fourth = asyncio.run(cell())
    assert [len(result.players) for result in (first, third, fourth)] == [2, 3, 1]
    assert third.estimand == "banzhaf"
    assert isinstance(bad, Refused)
    assert "1 of 4 prompts" in caplog.text


def test_one_prompt_is_not_taken_letter_by_letter(local):
    with pytest.raises(Refused, match="a list of prompts"):
        local.explain_many("Name a fruit")


def test_as_many_run_at_once_as_asked_and_no_more(local):
    result, three, running, peaks = local.explain("a"), threading.Barrier(3, timeout=60), set(), []

    def explain(item):
        running.add(item)
        three.wait()
        peaks.append(len(running))
        running.remove(item)
        return result

    finished = dict(run_concurrently(explain, range(12), 3))
    assert sorted(finished) == list(range(12))
    assert all(isinstance(outcome, Result) for outcome in finished.values())
    assert max(peaks) == 3


def test_service_that_is_down_is_not_tried_for_every_prompt():
    found = Client(f"http://127.0.0.1:{find_free_port()}").explain_many(["a"] * 20, concurrency=1)
    assert all(isinstance(each, Unavailable) for each in found)
    assert sum("cannot reach" in str(each) for each in found) == MAX_CONSECUTIVE_OUTAGES


def test_concurrent_jobs_leave_the_callers_blas_threads_as_they_were():
    with threadpool_limits(2, "blas"), Local(Config(models={"m": {"kind": "mock"}})) as local:
        local.explain_many([f"{index} a b c d e f g h i" for index in range(8)])
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {2}
