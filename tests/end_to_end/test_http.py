"""The HTTP interface itself."""

import json

import numpy as np
import pytest
import requests
from typer.testing import CliRunner

from sayso import Result
from sayso.cli import app
from sayso.schema import Plan
from testkit import pinned_part, user_message
from testkit.audio_files import audio_bytes_part, encode_wav, generate_tones
from testkit.processes import dump_deterministic_fields
from tests.support.logs import CLEAN_FORMS, LOGS, read_log

GOOD = {"messages": "Hi there", "model": "mock"}


@pytest.mark.parametrize(
    ("changes", "field", "cause"),
    [
        ({"messages": " \n"}, "messages", "nothing to explain"),
        ({"messages": user_message(pinned_part("Hi"))}, "messages", "nothing to explain"),
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "messages.0.role", "'user'"),
        ({"messages": user_message({"type": "image_url"})}, "messages.0.content.0", "input_audio"),
        ({"messages": "Hi \ud83d"}, "body", "surrogate"),
        ({"model": "gpt2"}, "model", "choose from smol"),
        ({"model": None}, "model", "there are several"),
        ({"budget": 1}, "budget", "greater than or equal to 2"),
        ({"budget": 10**9}, "budget", "100000"),
        ({"buget": 10}, "buget", "did you mean budget"),
        ({"\ud83d": 1}, "\ud83d", "no such field"),
        ({"absence": "mask"}, "absence", '"delete"'),
        ({"value": "answer_logprob"}, "value", "would work: tfidf_cosine"),
        ({"model": "pair", "messages": "x" * 3000}, "messages", "3019 tokens"),
        (
            {"model": "smol", "messages": user_message(audio_bytes_part(encode_wav(generate_tones(300))))},
            "messages.0.content.0",
            "text-only",
        ),
        (
            {"model": "echo", "messages": user_message(audio_bytes_part(b"RIFF"))},
            "messages.0.content.0.input_audio",
            "corrupt",
        ),
        (
            {
                "model": "qwen2-audio",
                "messages": user_message(audio_bytes_part(encode_wav(np.tile(generate_tones(300), 51)))),
            },
            "messages",
            "30.60 s",
        ),
    ],
)
def test_bad_request_names_its_field_and_cause(running, changes, field, cause):
    response = requests.post(f"{running.url}/v1/jobs", json=GOOD | changes)
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert cause in response.json()["detail"]
    assert "Traceback" not in response.text


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (json.dumps(GOOD).encode("utf-8-sig"), 202),
        (b"{", 422),
        (b'{"messages": "\xe9"}', 400),
        (b"", 422),
        (b"[" * 100_000, 400),
    ],
    ids=["bom", "cut", "latin-1", "empty", "deep"],
)
def test_body_is_json_whatever_it_is_called(running, body, status):
    response = requests.post(f"{running.url}/v1/jobs", data=body, headers={"Content-Type": "text/plain"})
    assert response.status_code == status
    assert status == 202 or response.json()["field"] == "body"


def test_body_past_the_limit_is_refused(running):
    assert requests.post(f"{running.url}/v1/jobs", data=b" " * (64 * 2**20 + 1)).status_code == 413


@pytest.mark.parametrize(
    "headers", [{"Host": "rebound.example"}, {"Origin": "https://site.example"}, {"Origin": "null"}]
)
def test_web_page_cannot_call_the_service(running, headers):
    assert requests.get(f"{running.url}/v1/jobs", headers=headers).status_code == 403


def test_job_over_plain_http(running):
    jobs = f"{running.url}/v1/jobs"
    submitted = [requests.post(jobs, json=GOOD) for _ in range(3)]
    assert {response.status_code for response in submitted} == {202}
    ids = [response.json()["id"] for response in reversed(submitted)]
    events = requests.get(f"{jobs}/{ids[0]}/events")
    assert events.headers["content-type"].startswith("text/event-stream")
    assert json.loads(events.text.split("data: ")[-1])["state"] == "done"
    lines = requests.get(f"{jobs}/{ids[0]}/coalitions").text.splitlines()
    assert [set(json.loads(line)) for line in lines] == [{"mask", "value", "answer"}] * 4
    players = requests.get(f"{jobs}/{ids[0]}/result").json()["players"]
    assert ["Hi there"[player["start"] : player["end"]] for player in players] == ["Hi", "there"]
    page = requests.get(jobs, params={"limit": 2}).json()
    rest = requests.get(jobs, params={"limit": 1, "after": page["next"]}).json()
    assert [job["id"] for job in page["jobs"] + rest["jobs"]] == ids
    assert "/v1/jobs" in requests.get(f"{running.url}/openapi.json").json()["paths"]


def test_logs_go_in_unchanged_through_http_python_and_the_command(running, client):
    for name, clean in CLEAN_FORMS.items():
        log, expected = read_log(name), client.plan(clean, model="mock")
        body = (log if isinstance(log, dict) else {"messages": log}) | {"model": "mock"}
        assert Plan(**requests.post(f"{running.url}/v1/plan", json=body).json()) == expected
        assert client.plan(log, model="mock") == expected
        command = [
            "explain",
            "--file",
            str(LOGS / f"{name}.json"),
            "--url",
            running.url,
            "--model",
            "mock",
            "--json",
        ]
        assert dump_deterministic_fields(
            Result.model_validate_json(CliRunner().invoke(app, command).stdout)
        ) == dump_deterministic_fields(client.explain(clean, model="mock"))
