"""Jobs through the client, on a real Ray."""

import ipaddress
import json
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest

from sayso import Client, JobFailed, NotFound, Refused, Unavailable
from sayso_serve.background import find_free_port
from testkit import SMOL, user_message
from testkit.audio_files import audio_bytes_part, encode_wav, generate_tones, synthesize_speech
from testkit.audio_reference import AUDIO_FAMILIES, AudioReference
from testkit.processes import LONG_PROMPT, find_replicas, list_processes, wait_until
from tests.support import create_test_backend, explain


def test_real_prompt_is_explained(client):
    fields = {"value": "answer_logprob", "max_new_tokens": 10}
    job = client.submit("Capital of France?", model="smol", **fields)
    result = job.wait()
    assert "Paris" in result.answer
    in_process = explain(create_test_backend(kind="transformers", model=SMOL), "Capital of France?", **fields)
    assert np.allclose(result.token_values, in_process.token_values, atol=1e-3)
    assert sum(result.values) == pytest.approx(result.grand_value - result.base_value)
    assert (result.model.id, result.model.dtype, result.model.device, len(result.model.revision)) == (
        SMOL,
        "float32",
        "cpu",
        40,
    )
    assert result.warnings == []
    status = job.status()
    assert (status.state, status.done, status.total, status.error) == ("done", 8, 8, None)
    rows = {tuple(row.mask): row.value for row in job.coalitions()}
    assert (len(rows), rows[0, 0, 0], rows[1, 1, 1]) == (8, result.base_value, result.grand_value)


@pytest.mark.parametrize("value", ["answer_logprob", "tfidf_cosine"])
def test_two_replicas_give_the_values_of_one(client, checkpoints, value):
    fields = {"value": value, "budget": 400, "seed": 7, "max_new_tokens": 8}
    spread = client.explain(LONG_PROMPT, model="pair", **fields)
    alone = explain(
        create_test_backend(kind="transformers", model=checkpoints("llama")), LONG_PROMPT, **fields
    )
    assert (spread.usage.replicas, alone.usage.replicas) == (2, 1)
    assert spread.answer == alone.answer
    assert spread.values == pytest.approx(alone.values, abs=1e-4)
    assert spread.high == pytest.approx(alone.high, abs=1e-4)


def test_same_seed_on_one_and_on_three_replicas(client):
    one, three = (client.explain(LONG_PROMPT, model=name, budget=2000, seed=3) for name in ("mock", "trio"))
    assert (one.usage.replicas, three.usage.replicas) == (1, 3)
    assert one.model_dump(exclude={"usage"}) == three.model_dump(exclude={"usage"})


def test_more_jobs_than_run_at_once_all_finish_with_their_own_results(client):
    jobs = [client.submit(f"job {number}", model="echo") for number in range(80)]
    assert [job.wait().answer for job in jobs] == [f"job {number}" for number in range(80)]


def test_every_listener_and_connection_is_on_loopback(client, running):
    client.explain("Hi", model="mock")
    sockets = [
        connection
        for process in list_processes(running.pid)
        for connection in process.net_connections("inet")
    ]
    assert sum(connection.status == psutil.CONN_LISTEN for connection in sockets) > 12
    for connection in sockets:
        for address in filter(None, (connection.laddr, connection.raddr)):
            assert ipaddress.ip_address(address.ip.removeprefix("::ffff:")).is_loopback, connection


def test_half_precision_logs_one_warning_and_the_result_repeats_it(client, running):
    for _ in range(2):
        warning = client.explain("Is it so?", model="half", max_new_tokens=4).warnings[0]
    (line,) = [
        line for line in (running.directory / "log").read_text().splitlines() if "kv_cache: false" in line
    ]
    assert "WARNING" in line
    assert warning in line


def test_progress_is_streamed_and_a_job_can_be_cancelled(client):
    job = client.submit(LONG_PROMPT, model="slow", budget=4096)
    seen = next(event for event in job.events() if event.done)
    assert (seen.state, seen.total) == ("running", 4096)
    with pytest.raises(JobFailed, match="still running"):
        job.reanalyze(budget=10)
    with pytest.raises(TimeoutError):
        job.wait(0)
    stopped = job.cancel()
    with pytest.raises(JobFailed, match="cancelled"):
        job.wait()
    assert client.explain("The replica is free", model="slow").exact
    assert job.status().done == stopped.done == len(list(job.coalitions()))


def test_jobs_are_listed_and_deleted(client):
    first, second = (client.submit(prompt, model="mock") for prompt in ("One", "Two"))
    assert [job.id for job in client.jobs()][:2] == [second.id, first.id]
    second.delete()
    assert next(client.jobs()).id == first.id
    for call in (second.status, second.wait, second.cancel, second.delete):
        with pytest.raises(NotFound):
            call()


def test_hundred_players(client):
    result = client.explain(
        " ".join(f"w{i}" for i in range(100)), model="echo", answer="w3 w98", max_new_tokens=100, budget=600
    )
    assert sorted(np.argsort(result.values)[-2:]) == [3, 98]


def test_reanalysis_asks_the_model_only_for_what_is_new(client):
    fields = {
        "messages": " ".join(LONG_PROMPT.split()[:7]),
        "model": "pair",
        "max_new_tokens": 8,
        "budget": 40,
    }
    fields["value"] = "tfidf_cosine"
    job = client.submit(**fields)
    assert job.wait().values == job.reanalyze().wait().values
    first = {tuple(row.mask) for row in job.coalitions()}
    for changes, evaluations in (
        ({"value": "word_error_rate"}, 0),
        ({"value": {"name": "embedding_cosine", "source": "contextual"}}, 0),
        ({"estimand": "banzhaf"}, 0),
        ({"budget": 20}, 0),
        ({"budget": 60}, 20),
        ({"value": "answer_logprob"}, 40),
    ):
        again = job.reanalyze(**changes)
        result = again.wait()
        assert (result.usage.evaluations, result.usage.tokens_computed > 0) == (evaluations, evaluations > 0)
        found = {tuple(row.mask): row.value for row in again.coalitions()}
        assert len(found) == changes.get("budget", 40)
        assert len(found.keys() & first) == min(len(found), 40)
        (fresh := client.submit(**fields | changes | {"budget": 2 ** len(result.players)})).wait()
        table = {tuple(row.mask): row.value for row in fresh.coalitions()}
        assert found == pytest.approx({mask: table[mask] for mask in found}, abs=1e-4)


def test_auxiliary_models_start_on_demand_and_scale_back_to_zero(client, running):
    assert find_replicas(running.pid, ":ingress")
    assert not any(find_replicas(running.pid, f":{role}") for role in ("aligner", "encoder"))
    wait_until(lambda: not find_replicas(running.pid, ":entailment"))  # an earlier test may have used it
    jobs = [
        client.submit(
            "well Paris indeed", model="echo", value="embedding_cosine", answer="The French capital"
        ),
        client.submit(
            user_message("It is ", "not ", "raining"),
            model="echo",
            value="entailment",
            answer="It is raining",
        ),
        client.submit(
            user_message(audio_bytes_part(synthesize_speech("Good morning"), transcript="Good morning")),
            model="echo",
            audio_players="words",
        ),
    ]
    wait_until(lambda: find_replicas(running.pid, ":aligner"))
    embedded, entailed, aligned = (job.wait() for job in jobs)
    wait_until(lambda: not find_replicas(running.pid, ":aligner"))
    assert (np.argmax(embedded.values), embedded.usage.embeddings) == (1, 9)
    assert (np.argmin(entailed.values), np.argmax(entailed.values)) == (2, 3)
    assert [player.text for player in aligned.players] == ["Good", "morning"]
    assert 0 <= aligned.players[0].start < aligned.players[0].end <= aligned.players[1].start


@pytest.mark.parametrize("absence", ["silence", "cut"])
def test_each_coalition_of_four_tones_answers_exactly_its_tones(client, absence):
    job = client.submit(
        user_message(audio_bytes_part(encode_wav(generate_tones(300, 500, 700, 900)))),
        model="echo",
        audio_absence=absence,
    )
    tokens, rows = job.wait().answer.split(), list(job.coalitions())
    assert (len(set(tokens)), len(rows)) == (4, 16)
    for row in rows:
        assert row.answer.split() == [
            token for token, present in zip(tokens, row.mask, strict=True) if present
        ]


@pytest.mark.parametrize("absence", ["silence", "cut"], ids=["equal lengths", "unequal lengths"])
@pytest.mark.parametrize("family", AUDIO_FAMILIES)
def test_audio_models_match_plain_transformers(client, checkpoints, family, absence):
    plain = AudioReference(checkpoints(family))
    fields = {
        "messages": user_message(audio_bytes_part(encode_wav(generate_tones(300, 800))), "Why?"),
        "audio_players": "runs",
        "audio_absence": absence,
    }
    for value in ("tfidf_cosine", "answer_logprob"):
        job = client.submit(**(request := {**fields, "value": value, "max_new_tokens": 5}), model=family)
        plain.check(
            request, job.wait().players, [(row.mask, row.value, row.answer) for row in job.coalitions()]
        )


def test_plan_shows_players_cost_and_any_coalitions_prompt(client):
    before = list(client.jobs())
    plan = client.plan("Name a fruit", model="smol", max_new_tokens=10, coalition=[1, 0, 1])
    assert ([player.text for player in plan.players], plan.coalitions, plan.exact) == (
        ["Name", "a", "fruit"],
        8,
        True,
    )
    assert plan.prompt.endswith("<|im_start|>user\nName fruit<|im_end|>\n<|im_start|>assistant\n")
    assert 8 * plan.prompt_tokens < plan.tokens <= 8 * (plan.prompt_tokens + 10)
    assert len(list(client.jobs())) == len(before)
    with pytest.raises(Refused, match="2 entries, and there are 3 players"):
        client.plan("Name a fruit", model="smol", coalition=[1, 0])


def test_models_declare_their_capabilities(client):
    models = {model.name: model for model in client.models()}
    assert {"logprobs", "embeddings", "tokens"} <= set(models["smol"].capabilities) - set(
        models["mock"].capabilities
    )
    assert "audio" in set(models["voxtral"].capabilities) - set(models["smol"].capabilities)
    assert (models["smol"].fast_paths["packed_batches"], models["mock"].fast_paths) == (True, {})
    assert models["mock"].values == ["tfidf_cosine", "word_error_rate", "embedding_cosine", "entailment"]


def test_cli_goes_through_the_service(running):
    command = [
        sys.executable,
        "-m",
        "sayso",
        "explain",
        "go go go",
        "--model",
        "mock",
        "--json",
        "--url",
        running.url,
    ]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (result["usage"]["coalitions"], result["usage"]["evaluations"]) == (8, 4)


def test_no_service_is_a_typed_error():
    with pytest.raises(Unavailable, match="cannot reach sayso"):
        Client(f"http://127.0.0.1:{find_free_port()}").explain("Hi")


def test_download_during_a_deletion_is_complete_or_an_error(client):
    """The proxy buffers the response, so the service may have read every row before the deletion."""
    job = client.submit(" ".join(f"{'w' * 1000}{index}" for index in range(14)), model="echo", budget=2**14)
    job.wait()
    rows = job.coalitions()
    next(rows)
    job.delete()
    with suppress(NotFound):
        assert 1 + len(list(rows)) == 2**14
