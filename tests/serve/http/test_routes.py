"""The routes and the dispatcher without Ray, in the states that a cluster does not enter on demand."""

import asyncio
import json
import time
from contextlib import suppress

import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from sayso import NotFound, Request, Unavailable, coordinator
from sayso.backend import Model
from sayso_serve.auxiliary_models import AuxiliaryModelSet
from sayso_serve.config import Config
from sayso_serve.deployments.dispatcher import Dispatcher
from sayso_serve.http import build_api, intake, routes
from sayso_serve.http.body_meter import BodyMeter
from sayso_serve.notifier import JobNotifier
from sayso_serve.store import Queue, Store, StoreRecorder, read_coalitions, read_request
from sayso_serve.store.database import prepare_store
from testkit.oversized import OVERSIZED
from testkit.postgres import start_postgres
from testkit.processes import LONG_PROMPT
from tests.support import create_test_backend

MODELS = {"m": {"kind": "mock"}}
PRIVATE = {"messages": "my private words"}


class FakeModelRegistry:
    """A model that answers every call in one way."""

    def __init__(self, answer):
        self.get = answer

    async def is_scaled_to_zero(self, name):
        return False

    async def get_stored_description(self, name):
        return None


@pytest.fixture
def store(tmp_path):
    return Store(prepare_store(f"sqlite:///{tmp_path}/sayso.db"))


async def get_echo(*_):
    return await Model.from_backend(create_test_backend(kind="mock_audio"), AuxiliaryModelSet({}))


def create_client(store, answer=get_echo, **settings):
    app = build_api(
        Config(**{"models": MODELS} | settings), store, FakeModelRegistry(answer), lambda: True, JobNotifier()
    )
    return TestClient(app, "http://localhost")


def test_internal_error_shows_its_user_no_traceback_and_the_log_no_prompt(store, caplog):
    async def raise_fault(name, caller, request):
        raise KeyError(request.messages[0].text)

    response = create_client(store, raise_fault).post("/v1/jobs", json=PRIVATE)
    assert (response.status_code, response.json()["detail"]) == (
        500,
        "internal error (KeyError); see the service's log",
    )
    assert "in raise_fault" in caplog.text
    assert "private" not in caplog.text


def test_job_is_accepted_while_its_model_restarts(store, monkeypatch):
    monkeypatch.setattr(intake, "WAIT_SECONDS", 0.01)
    client = create_client(store, lambda *_: asyncio.Event().wait())
    response = client.post("/v1/jobs", json=PRIVATE | {"value": "answer_logprob", "answer": "Yes"})
    assert (response.status_code, response.json()["total"]) == (202, 8)
    assert client.post("/v1/jobs", json=PRIVATE | {"players": "tokens"}).status_code == 202
    assert client.post("/v1/jobs", json={"messages": " "}).json()["field"] == "messages"


def test_store_that_is_down_gives_a_503_that_is_retryable():
    client = create_client(Store("postgresql+psycopg://sayso@/sayso?host=/no/such/folder"))
    for path in ("/v1/jobs", "/healthz"):
        response = client.get(path)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "2")


@pytest.mark.parametrize(("days", "kept"), [(None, 2), (3, 2), (1, 1)])
def test_jobs_are_deleted_only_past_a_retention(store, monkeypatch, days, kept):
    now = time.time()
    for ended in (now - 2 * 86_400, now):
        with monkeypatch.context() as past:
            past.setattr(time, "time", lambda ended=ended: ended)
            store.cancel(store.create_job(Request(**PRIVATE, model="m"), 8, "").id, "")

    async def stop(seconds):
        raise StopAsyncIteration

    monkeypatch.setattr(asyncio, "sleep", stop)
    with suppress(StopAsyncIteration):
        asyncio.run(
            Dispatcher(
                Config(models=MODELS, retention_days=days), store, JobNotifier(), None
            ).delete_expired_jobs()
        )
    assert len(store.list_jobs("", None, 10).jobs) == kept


@pytest.mark.parametrize("name", OVERSIZED)
def test_body_past_a_limit_is_refused(store, name):
    path, build_body, cause = OVERSIZED[name]
    response = create_client(store, models={"echo": {"kind": "mock_audio"}}).post(path, content=build_body())
    assert (response.status_code, len(response.content) < 2000) == (422, True)
    assert cause in response.json()["detail"]


@given(st.lists(st.text('a,{["\\', max_size=6), min_size=1, max_size=5), st.integers(1, 9))
def test_meter_ignores_strings_and_audio_wherever_the_chunks_end(strings, chunk_size):
    body, meter = json.dumps([*strings, {"data": "a" * 50}]).encode(), BodyMeter()
    for start in range(0, len(body), chunk_size):
        meter.feed(body[start : start + chunk_size])
    assert (meter._value_count, meter._text_bytes) == (len(strings) + 2, len("".join(strings)) + len("data"))


def test_budget_limit_counts_the_curves(store):
    client, body = create_client(store, limits={"budget": 600}), {"messages": LONG_PROMPT, "budget": 600}
    assert [
        client.post(path, json=body | {"curves": True}).status_code for path in ("/v1/jobs", "/v1/plan")
    ] == [422, 422]
    assert client.post("/v1/jobs", json=body).status_code == 202


def run_next_job(store):
    async def run(queue):
        claim = queue.claim({"m": Config(models=MODELS).models["m"].compute_key()}, 1)
        recorder = StoreRecorder(store, queue, claim)
        result = await coordinator.run_explanation(read_request(store, claim.job), await get_echo(), recorder)
        queue.finish(claim, result.model_dump_json(), result.usage.coalitions)
        return result

    return asyncio.run(run(Queue(store.database, 600)))


def test_larger_budget_is_used_despite_the_first_jobs_tolerance(store):
    client = create_client(store)
    job = client.post("/v1/jobs", json={"messages": LONG_PROMPT, "tolerance": 3}).json()["id"]
    counts = [run_next_job(store).usage.coalitions]
    for changes in ({"budget": 100}, {"budget": 100, "tolerance": 3}, {"estimand": "banzhaf"}):
        client.post(f"/v1/jobs/{job}/reanalyze", json=changes)
        counts.append(run_next_job(store).usage.coalitions)
    assert counts == [32, 100, 32, 32]


PASSAGES = {"messages": "Ice floats. Lead sinks fast.\n\nCork floats.", "players": "paragraphs", "budget": 3}


def test_refined_job_outlives_its_parent_and_is_refined_and_reanalysed(store):
    client = create_client(store)
    job = client.post("/v1/jobs", json=PASSAGES | {"estimand": "banzhaf"}).json()["id"]
    first = run_next_job(store)
    for indices, expected in (([0], ["Ice floats.", "Lead sinks fast."]), ([1], ["Lead", "sinks", "fast."])):
        parent, job = (
            job,
            client.post(f"/v1/jobs/{job}/refine", json={"player_indices": indices}).json()["id"],
        )
        client.delete(f"/v1/jobs/{parent}")
        result = run_next_job(store)
        assert [player.text for player in result.players] == expected
        assert (result.answer, result.estimand, result.exact) == (first.answer, "banzhaf", True)
    empty = json.loads(client.get(f"/v1/jobs/{job}/coalitions").text.splitlines()[0])
    assert (empty["mask"], empty["answer"]) == ([0, 0, 0], "Ice floats. Cork floats.")
    client.post(f"/v1/jobs/{job}/reanalyze", json={"value": "word_error_rate"})
    again = run_next_job(store)
    assert (again.players, again.usage.evaluations) == (result.players, 0)


def test_refinement_needs_a_job_that_is_done_and_obeys_limits_and_idempotency(store):
    client = create_client(store, limits={"players": 4, "budget": 4, "queued_jobs": 1})
    job = client.post("/v1/jobs", json=PASSAGES).json()["id"]

    def post_refinement(job, key="a", **body):
        return client.post(f"/v1/jobs/{job}/refine", json=body, headers={"Idempotency-Key": key})

    assert post_refinement(job, player_indices=[0]).status_code == 409
    run_next_job(store)
    for body, field in (
        ({"player_indices": [2]}, "player_indices"),
        ({"player_indices": [0], "into": "paragraphs"}, "into"),
        ({"player_indices": [0], "into": "words"}, "players"),
        ({"player_indices": [0, 1]}, "budget"),
        ({"player_indices": [0], "model": "other"}, "model"),
    ):
        response = post_refinement(job, **body)
        assert (response.status_code, response.json()["field"]) == (422, field)
    (refined,) = {post_refinement(job, player_indices=[0]).json()["id"] for _ in range(2)}
    assert post_refinement(job, player_indices=[1]).json()["field"] == "Idempotency-Key"
    assert post_refinement(job, "b", player_indices=[1]).status_code == 429
    client.post(f"/v1/jobs/{refined}/cancel")
    assert "cancelled" in post_refinement(refined, "b", player_indices=[0]).json()["detail"]


def test_download_of_a_job_that_is_deleted_meanwhile_breaks_off(store):
    job = (
        create_client(store)
        .post("/v1/jobs", json={"messages": "a b c d e f g h i j", "budget": 1024})
        .json()["id"]
    )
    run_next_job(store)
    pages = read_coalitions(store, job)
    next(pages)
    store.delete(job, "")
    with pytest.raises(NotFound):
        list(pages)


def test_failing_or_hanging_model_affects_only_its_own_entry(store, monkeypatch):
    async def get_model(name, _):
        if name == "failing":
            raise Unavailable("model: it could not be loaded")
        return await (asyncio.Event().wait() if name == "hanging" else get_echo())

    monkeypatch.setattr(routes, "REMOTE_DESCRIBE_SECONDS", 0.01)
    models = MODELS | {name: {"kind": "api", "model": name} for name in ("failing", "hanging")}
    listed = create_client(store, get_model, models=models).get("/v1/models").json()["models"]
    assert [bool(model["outage"]) for model in listed] == [False, True, True]


def test_health_check_answers_while_postgresql_is_frozen(monkeypatch):
    monkeypatch.setattr(routes, "PING_SECONDS", 1)
    with (
        start_postgres() as server,
        create_client(store := Store(prepare_store(server.create_database()))) as client,
    ):
        store.ping()
        with server.freeze():
            assert [client.get("/healthz").status_code for _ in range(2)] == [503, 503]
        monkeypatch.setattr(routes, "PING_SECONDS", 60)
        assert client.get("/healthz").status_code == 200
