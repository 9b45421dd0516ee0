"""A service that several people share."""

import re

import pytest
import requests
from typer.testing import CliRunner

from sayso import Client, NotFound, Refused, Result
from sayso.cli import app
from sayso.errors import Busy


def post(shared, key="ann", headers=None, **options):
    headers = {"Authorization": f"Bearer {shared.keys[key]}", **(headers or {})}
    return requests.post(f"{shared.url}/v1/jobs", headers=headers, **options)


@pytest.mark.parametrize("authorization", [None, "Bearer wrong", "Bearer ", "Basic YTpi", "Bearer \xe9"])
def test_every_route_with_data_needs_a_key(shared, authorization):
    paths = requests.get(f"{shared.url}/openapi.json").json()["paths"]
    calls = [(method, path) for path, methods in paths.items() for method in methods if path != "/healthz"]
    assert len(calls) > 10
    for method, path in calls:
        response = requests.request(method, shared.url + path, headers={"Authorization": authorization})
        assert (response.status_code, response.json()["field"]) == (401, "Authorization")


def test_client_takes_its_key_from_the_environment(shared, monkeypatch):
    monkeypatch.delenv("SAYSO_API_KEY", raising=False)
    with pytest.raises(Refused, match="needs an API key"):
        Client(shared.url).explain("Hi", model="mock")
    monkeypatch.setenv("SAYSO_API_KEY", shared.keys["bob"] + "\n")
    assert Client(shared.url).explain("Hi", model="mock").exact


def test_with_keys_it_answers_under_any_name(shared):
    names = {"Host": "sayso.example", "Origin": "https://sayso.example"}
    assert post(shared, headers=names, json={"messages": "Hi", "model": "mock"}).status_code == 202


def test_key_sees_only_its_own_jobs(ann, bob):
    own = ann.submit("Mine alone", model="mock")
    own.wait()
    assert (next(ann.jobs()).id, next(ann.jobs()).preview) == (own.id, "Mine alone")
    assert own.id not in [job.id for job in bob.jobs()]
    job = bob.job(own.id)
    for call in (
        job.status,
        job.wait,
        job.cancel,
        job.delete,
        job.reanalyze,
        lambda: [*job.coalitions()],
        lambda: job.refine_players([0]),
    ):
        with pytest.raises(NotFound):
            call()
    result = requests.get(f"{bob.url}/v1/jobs/{own.id}/result", auth=bob._transport.session.auth)
    assert (result.status_code, own.status().state) == (404, "done")


def test_keys_share_no_cache_entries(shared, ann, bob):
    fields = {"messages": "Never-seen-before", "model": "tiny", "value": "answer_logprob", "answer": "No"}
    first, other, again = (client.explain(**fields).usage for client in (ann, bob, ann))
    assert again.tokens_computed < first.tokens_computed == other.tokens_computed
    for name in ("tokens_computed", "tokens_reused"):
        total = sum(getattr(usage, name) for usage in (first, other, again))
        assert shared.metric(f"sayso_{name}_total", model="tiny") >= total > 0


def test_owner_refines_a_job_with_the_client_and_the_command(shared, ann):
    job = ann.submit("Ice floats. Lead sinks.\n\nWhy?", model="tiny", players="paragraphs", max_new_tokens=4)
    first = job.wait()
    by_sentence = job.refine_players([0], idempotency_key="finer")
    assert by_sentence.id == job.refine_players([0, 0], idempotency_key="finer").id
    assert len(by_sentence.wait().players) == 2
    command = ["jobs", "refine", by_sentence.id, "1", "--into", "words", "--json", "--url", shared.url]
    output = CliRunner().invoke(
        app, command, env={"SAYSO_API_KEY": shared.keys["ann"]}, catch_exceptions=False
    )
    by_word = Result.model_validate_json(output.stdout)
    assert [player.text for player in by_word.players] == ["Lead", "sinks."]
    assert by_word.answer_tokens == first.answer_tokens
    assert by_word.token_grand_values == pytest.approx(first.token_grand_values, abs=1e-4)
    assert next(ann.jobs()).id in output.stderr


def test_idempotency_key_gives_its_owner_the_same_job(ann, bob):
    key = "batch 7\r\nX-Row: 好\0"
    first, again, other = (client.submit("Once", key, model="mock") for client in (ann, ann, bob))
    assert first.id == again.id != other.id
    with pytest.raises(Refused, match="another request"):
        ann.submit("Twice", key, model="mock")
    first.wait()
    assert len({first.reanalyze("again", estimand="banzhaf").id for _ in range(2)}) == 1


def test_request_past_a_limit_is_refused(shared):
    for body, status, field in (
        ({"json": {"messages": "word " * 51, "model": "mock"}}, 422, "players"),
        ({"json": {"messages": "word " * 13, "model": "mock", "budget": 5000}}, 422, "budget"),
        ({"data": b" " * (2**20 + 1)}, 413, "body"),
        ({"data": iter([b" " * 2**20, b" "])}, 413, "body"),
    ):
        response = post(shared, **body)
        assert (response.status_code, response.json()["field"]) == (status, field)


def test_full_queue_refuses_its_own_key_alone(shared, ann):
    client, body = Client(shared.url, shared.keys["full"], patience=0), {"messages": "Hi", "model": "stuck"}
    jobs = [client.submit(**body, idempotency_key=str(number)) for number in range(24)]
    response = post(shared, "full", json=body)
    assert (response.status_code, response.headers["Retry-After"]) == (429, "2")
    with pytest.raises(Busy):
        client.submit(**body)
    assert client.submit(**body, idempotency_key="0").id == jobs[0].id
    assert ann.explain("Hi", model="mock").exact
    for job in jobs:
        job.cancel()
    assert client.explain("Hi", model="mock").exact


def test_docs_page_loads_everything_from_the_service(shared):
    links = re.findall(r'(?:src|href)="([^"]+)"', requests.get(f"{shared.url}/docs").text)
    assert len(links) == 3
    for link in links:
        assert re.match(r"/\w", link)
        assert requests.get(shared.url + link).ok


def test_no_key_reaches_the_disk(shared, ann):
    ann.explain("Hi", model="mock")
    assert not any(shared.keys["ann"].encode() in file.read_bytes() for file in shared.directory.iterdir())
