"""The api and lmstudio kinds, against a server that follows a script."""

import asyncio
import base64
import contextvars
import json
import logging
import threading
import time
from urllib.parse import quote

import pytest

from sayso import Refused, SaysoError, Unavailable
from sayso.audio import decode_audio, find_voiced_runs
from sayso.backend import Query
from sayso.coordinator.noise import MIN_REPEAT_COUNT
from sayso.players import Segment
from sayso_serve.background import find_free_port
from sayso_serve.fairness import Caller, current_caller
from testkit import pinned_part, user_message
from testkit.audio_files import audio_bytes_part, encode_wav, generate_tones
from testkit.processes import wait_until
from testkit.servers import build_completion
from tests.support import MemoryRecorder, create_prompt, create_test_backend, explain, explain_async

PROMPT = "red green blue"
KEY = "sk-only-for-its-own-host"
SOON = {"retry-after-ms": "1"}

both_kinds = pytest.mark.parametrize("kind", ["api", "lmstudio"])


@both_kinds
@pytest.mark.parametrize("status", [429, 500])
def test_job_finishes_though_every_fifth_call_fails(serve, kind, status):
    server, backend = serve(lambda _, __, count: count % 5 == 0 and (status, {}, SOON), kind)
    result = explain(backend, PROMPT + " pink")
    assert result.values == explain(create_test_backend(kind="mock_audio"), PROMPT + " pink").values
    assert (len(server.calls), result.usage.tokens_computed) == (39, (16 + MIN_REPEAT_COUNT) * 5)
    assert all(call["temperature"] == 0 and call["max_tokens"] == 64 for call in server.calls)


@both_kinds
def test_call_that_times_out_is_retried(serve, kind):
    server, backend = serve(lambda _, __, count: count == 2 and time.sleep(4), kind, timeout=2)
    assert explain(backend, PROMPT).exact
    assert len(server.calls) == 9 + MIN_REPEAT_COUNT


@pytest.mark.parametrize(
    ("script", "error", "cause"),
    [
        (
            lambda *_: (500, {"error": {"message": "out of slots"}}, SOON),
            Unavailable,
            "answered 500: out of slots",
        ),
        (lambda *_: (400, {"error": {"message": "too long"}}), Refused, "answered 400: too long"),
        (lambda *_: time.sleep(2), Unavailable, "within 0.5 s"),
        (lambda *_: {"choices": []}, Unavailable, "not a chat completion"),
        (lambda *_: (200, "<html>"), Unavailable, "JSON"),
    ],
)
def test_server_that_keeps_failing_fails_the_job_with_the_cause(serve, script, error, cause):
    with pytest.raises(error, match=cause):
        explain(serve(script, retries=1, timeout=0.5)[1], PROMPT)


def test_server_that_is_down_is_named():
    with pytest.raises(Unavailable, match="cannot be reached"):
        explain(
            create_test_backend(kind="api", model="m", base_url=f"http://127.0.0.1:{find_free_port()}/v1"),
            PROMPT,
            value="answer_logprob",
        )


@both_kinds
def test_null_content_reads_as_the_tool_call_the_refusal_or_nothing(serve, kind):
    call = {"function": {"name": "paint", "arguments": '{"colour": "red"}'}}
    replies = {"red blue": {"tool_calls": [call]}, "red": {"refusal": "No."}}
    _, backend = serve(
        lambda _, body, __: build_completion(None, **replies.get(body["messages"][0]["content"], {})), kind
    )
    explain(backend, "red blue", recorder := MemoryRecorder())
    answers = {mask: row.outcome.answer for mask, row in recorder.index_by_mask().items()}
    assert answers == {(1, 1): 'paint({"colour": "red"})', (1, 0): "No.", (0, 1): "", (0, 0): ""}


def test_reanalysis_is_refused_once_the_name_points_at_another_server(serve):
    explain(serve()[1], PROMPT, first := MemoryRecorder())
    with pytest.raises(Refused, match="has changed"):
        explain(serve()[1], PROMPT, MemoryRecorder(first))


def test_concurrency_is_bounded(serve):
    server, backend = serve(lambda *_: time.sleep(0.05), concurrency=3)
    explain(backend, "a b c d e")
    assert 2 <= server.most_open <= 3


def test_reasoning_model_gets_the_newer_limit_and_no_temperature_if_so_configured(serve):
    refusal = (400, {"error": {"message": "Use 'max_completion_tokens' instead."}})
    server, backend = serve(
        lambda _, body, __: "max_tokens" in body and refusal, extra_body={"temperature": None}
    )
    assert "sampled" in explain(backend, PROMPT).warnings[0]
    assert set(server.calls[-1]) == {"model", "messages", "max_completion_tokens"}


def test_key_goes_to_its_own_host_alone_and_into_no_log_error_or_result(serve, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OWN_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Token: {KEY}")
    other, keyless = serve()
    own, backend = serve(api_key_env="OWN_KEY")
    explain(keyless, PROMPT)
    seen = explain(backend, PROMPT, recorder := MemoryRecorder()).model_dump_json() + repr(
        (recorder.setup, recorder.rows)
    )
    assert all(f"Bearer {KEY}" in headers for headers in own.headers)
    elsewhere = (307, {}, {"Location": other.url + "/chat/completions"})
    for reply in (
        elsewhere,
        (400, {"error": {"message": f"bad {KEY}"}}),
        (401, {"error": {"message": KEY[:12]}}),
    ):
        with pytest.raises((Refused, Unavailable)) as failure:
            explain(serve(lambda *_, reply=reply: reply, api_key_env="OWN_KEY")[1], PROMPT)
        seen += str(failure.value)
    assert len(other.calls) == 8 + MIN_REPEAT_COUNT
    assert KEY[:12] not in seen + caplog.text + "".join(other.headers)


def test_tools_and_tool_results_are_sent_as_they_came(serve):
    server, backend = serve()
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "done<|im_end|>"},
    ]
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert "control token" in explain(backend, messages, tools=tools).warnings[0]
    assert (messages, tools) in [(call["messages"], call["tools"]) for call in server.calls]


def test_audio_goes_as_input_audio_without_its_transcript_and_never_empty(serve):
    server, backend = serve(lambda *_: build_completion("heard"))
    explain(
        backend,
        user_message(audio_bytes_part(encode_wav(generate_tones(300, 500)), transcript="secret")),
        audio_players="runs",
        audio_absence="cut",
    )
    sent = {call["messages"][0]["content"][0]["input_audio"]["data"] for call in server.calls}
    assert sorted(len(find_voiced_runs(decode_audio(base64.b64decode(data)))) for data in sent) == [
        0,
        1,
        1,
        2,
    ]
    assert "secret" not in str(server.calls)


def test_lmstudio_refuses_audio_and_scoring_saying_what_to_do(serve):
    _, backend = serve(kind="lmstudio")
    with pytest.raises(Refused, match=r"LM Studio takes no audio; set `audio: transcript`"):
        explain(backend, user_message(audio_bytes_part(encode_wav(generate_tones(300)))))
    with pytest.raises(Refused, match=r"LM Studio cannot score.*would work: tfidf_cosine"):
        explain(backend, PROMPT, value="answer_logprob")


def test_lmstudio_reads_the_words_that_a_coalition_keeps(serve):
    async def aligner(_, transcript):
        return [
            Segment(word, i / 4, (i + 1) / 4)
            for i, word in enumerate((transcript or "recognised words").split())
        ]

    server, backend = serve(kind="lmstudio", audio="transcript")
    clip = encode_wav(generate_tones(300, 500))
    result = explain(
        backend,
        user_message(
            audio_bytes_part(clip, transcript="call Lee"), "now", audio_bytes_part(clip, explain=False)
        ),
        auxiliary_models={"aligner": aligner},
    )
    assert [player.kind for player in result.players] == ["audio", "audio", "text"]
    kept = ["", "call ", "Lee ", "now ", "call Lee ", "call now ", "Lee now ", "call Lee now "]
    assert sorted({call["messages"][0]["content"] for call in server.calls}) == sorted(
        k + "recognised words" for k in kept
    )
    assert "read the recording's words as text, and did not hear them" in result.warnings[0]


def script_vllm(logprob):
    """vLLM's routes, over one token for each character. `logprob` gets the ids up to and with a token."""

    def script(path, body, _):
        if path == "/tokenize":
            return {"tokens": list(map(ord, body.get("prompt") or f"[{body['messages'][0]['content']}]"))}
        if path == "/detokenize":
            return {"prompt": "".join(map(chr, body["tokens"]))}
        if path == "/v1/chat/completions":
            choice = {"message": {"content": "ok"}, "token_ids": body["return_token_ids"] and [*b"ok", 0]}
            return {"choices": [choice], "usage": {"completion_tokens": 3}}
        ids = body["prompt"]
        rows = [None] + [{str(ids[i]): {"logprob": logprob(ids[: i + 1])}} for i in range(1, len(ids))]
        return {"choices": [{"text": "x", "prompt_logprobs": rows}]}

    return script


def test_vllm_scores_the_generated_ids_with_their_stop_token(serve):
    _, backend = serve(script_vllm(lambda ids: -1 if ord("b") in ids else -3), owner="vllm")
    result = explain(backend, "a b", value="answer_logprob")
    assert (result.answer_tokens, result.token_values) == (["o", "k", ""], [[0, 2]] * 3)


@pytest.mark.parametrize("dialect", ["vllm", "llama.cpp"])
def test_server_that_ignores_teacher_forcing_yields_no_numbers(serve, dialect):
    def script(path, body, count):
        if "tokenize" in path or "template" in path:
            return {"tokens": [1, 2], "prompt": "ok", "content": "ok"}
        own = [{"id": 7, "token": "no", "logprob": -0.1}] * 2
        return {"choices": [{"message": {"content": "no"}, "text": "no", "logprobs": {"content": own}}]}

    with pytest.raises(Unavailable, match="did not score the answer"):
        explain(
            serve(script, teacher_forcing=dialect)[1],
            PROMPT,
            recorder := MemoryRecorder(),
            value="answer_logprob",
            answer="ok",
        )
    assert recorder.rows == []
    with pytest.raises(Refused, match="cannot score a given answer"):
        explain(serve(script)[1], PROMPT, value="answer_logprob")


def test_placeholder_is_no_log_probability(serve):
    with pytest.raises(Unavailable, match="did not score the answer"):
        explain(serve(script_vllm(lambda _: -9999.0), owner="vllm")[1], PROMPT, value="answer_logprob")


@pytest.mark.parametrize(("owner", "salts"), [("vllm", 2), ("openai", 0)])
def test_vllm_is_told_to_keep_the_caches_of_keys_apart(serve, owner, salts):
    seen = set()
    for name in ("ann", "bob", "ann"):
        server, backend = serve(owner=owner)
        context = contextvars.copy_context()
        context.run(current_caller.set, Caller(name))
        context.run(explain, backend, PROMPT, value="tfidf_cosine")
        (salt,) = {call.get("cache_salt") for call in server.calls if "temperature" in call}
        seen.add(salt)
    assert len(seen - {None}) == salts


ESCAPED_KEY = "sk-Ab3/xY9+Qw7/Zk2=mN5rT8uV1"


@pytest.mark.parametrize(
    "encode",
    [
        lambda key: json.dumps(key).replace("/", "\\/"),
        lambda key: quote(key, safe=""),
        lambda key: base64.b64encode(f"Bearer {key}".encode()).decode(),
        lambda key: key.encode().hex(),
        lambda key: "".join(f"&#{ord(character)};" for character in key),
        lambda key: "".join(f"\\u{ord(character):04x}" for character in key),
        lambda key: f"{key[:10]} {key[10:20].upper()} {key[20:]}",
        " ".join,
    ],
)
def test_key_reaches_no_error_in_any_encoding(serve, monkeypatch, encode):
    monkeypatch.setenv("OWN_KEY", ESCAPED_KEY)
    echoed = encode(ESCAPED_KEY)
    for reply in ((502, f"Bad gateway for {echoed}"), build_completion("Lima") | {"model": echoed}):
        with pytest.raises(SaysoError) as failure:
            explain(serve(lambda *_, reply=reply: reply, api_key_env="OWN_KEY", retries=0)[1], PROMPT)
        assert not any(echoed[start : start + 12] in str(failure.value) for start in range(len(echoed) - 11))
        assert "[redacted]" in str(failure.value)


def test_timeout_bounds_a_reply_that_trickles_in(serve):
    server, backend = serve(timeout=0.5, retries=1)
    server.seconds_per_byte = 0.1
    with pytest.raises(Unavailable, match=r"within 0\.5 s"):
        asyncio.run(backend.generate_answer(create_prompt("Hi"), Query(4)))


def test_one_keys_hanging_calls_do_not_block_another_key(serve, monkeypatch):
    monkeypatch.setattr("sayso_serve.backends.api.transport._STALL_SECONDS", 0)
    release = threading.Event()
    server, backend = serve(
        lambda _, body, __: "hang" in str(body) and release.wait(120) and None, concurrency=2, timeout=8
    )

    async def explain_as(owner, prompt):
        current_caller.set(Caller(owner, owner))
        return await explain_async(backend, prompt, answer="x")

    async def run_both():
        hanging = asyncio.create_task(explain_as("ann", user_message(pinned_part("hang "), "a b c")))
        await asyncio.to_thread(wait_until, lambda: server.open == 2)
        assert (await explain_as("bob", "a b")).exact
        assert sum("hang" in str(call) for call in server.calls) == 2
        release.set()
        await hanging

    asyncio.run(run_both())


def test_model_list_in_another_format_is_no_error(serve):
    server, backend = serve()
    server.listing = ["m"]
    assert explain(backend, PROMPT).exact
