"""Only an answer counts as an answer, against servers that follow a script."""

import datetime
import random

import numpy as np
import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from sayso import JobFailed, Refused, Unavailable
from sayso.coordinator.noise import MAX_REPEAT_COUNT
from testkit import user_message
from testkit.servers import build_completion
from tests.support import MemoryRecorder, explain
from tests.support.logs import HOURS_CALL
from tests.support.templates import TEMPLATES

QUESTION = "Capital of Peru?"


def build_reply(content, finish_reason="stop", usage=None, model=None, **message):
    reply = build_completion(content, **message) | {"model": model}
    reply["choices"][0]["finish_reason"] = finish_reason
    reply["usage"] |= usage or {}
    return reply


@pytest.mark.parametrize(
    "cut_off",
    [
        {"content": ""},
        {"content": None, "reasoning_content": "It must"},
        {"content": "<think>It must"},
        {"content": "Li", "usage": {"completion_tokens_details": {"reasoning_tokens": 63}}},
    ],
)
def test_reasoning_gets_room_by_default_and_an_explicit_limit_is_named(serve, cut_off):
    def script(_, body, __):
        if "of" in body["messages"][0]["content"] and body["max_tokens"] < 500:
            return build_reply(finish_reason="length", **cut_off)
        return build_reply(
            "<think>It must be.</think>\n\nLima" if "of" in body["messages"][0]["content"] else "Lima"
        )

    _, backend = serve(script)
    result = explain(backend, QUESTION)
    assert (result.answer, result.values, result.reasoning) == ("Lima", [0, 0, 0], "It must be.")
    if cut_off["content"] != "Li":
        with pytest.raises(JobFailed, match=r"max_new_tokens: .* after 64 tokens"):
            explain(backend, QUESTION, max_new_tokens=64)


def test_reply_without_reasoning_keeps_the_default_limit_after_one_with(serve):
    def script(_, body, __):
        count = min(body["max_tokens"], 100)
        reasoning = "Hm" if "of" in body["messages"][0]["content"] else None
        return build_reply(
            "a" * count,
            "length" if count < 100 else "stop",
            {"completion_tokens": count},
            reasoning=reasoning,
        )

    explain(serve(script)[1], QUESTION, recorder := MemoryRecorder())
    assert all(len(row.outcome.answer) == (100 if row.mask[1] else 64) for row in recorder.rows)


@pytest.mark.parametrize("reason", ["content_filter", "error", "abort", "insufficient_system_resource"])
def test_interrupted_reply_is_retried_or_fails_with_its_cause(serve, reason):
    def build_script(is_interrupted):
        return lambda _, body, count: (
            build_reply("It", reason) if is_interrupted(body, count) else build_reply("It is Lima")
        )

    assert explain(serve(build_script(lambda _, count: count in (1, 4)))[1], QUESTION).values == [0, 0, 0]
    with pytest.raises(Unavailable, match=f"finish_reason {reason}"):
        explain(
            serve(build_script(lambda body, _: "of" not in body["messages"][0]["content"]), retries=1)[1],
            QUESTION,
        )
    assert explain(serve(lambda *_: build_reply(None, reason, refusal="No."))[1], QUESTION).answer == "No."


@pytest.mark.parametrize(
    ("configured", "actual", "is_same"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06", True),
        ("openai/gpt-4o", "gpt-4o", True),
        ("llama3", "llama3:latest", True),
        ("claude-3-5-haiku-latest", "claude-3-5-haiku-20241022", True),
        ("gpt-4o", "gpt-4o-mini-2024-07-18", False),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-08-06", False),
        ("qwen3:8b", "qwen3:4b", False),
        ("qwen2.5-7b-instruct", "gemma-3-4b", False),
    ],
)
def test_reply_from_another_model_fails_the_job(serve, configured, actual, is_same):
    settings = {
        "script": lambda *_: build_reply("Lima", model=actual),
        "kind": "lmstudio",
        "model": configured,
    }
    if not is_same:
        with pytest.raises(JobFailed, match=f"answered with '{actual}'"):
            explain(serve(**settings)[1], "Peru?")
        settings["answers_as"] = actual
    assert explain(serve(**settings)[1], "Peru?").answer == "Lima"


@pytest.mark.parametrize(
    ("count_tokens", "is_cut"),
    [
        (lambda turns: min(40, sum(map(len, turns))), True),
        (lambda turns: min(sum(map(len, turns)) - 1, 58), False),
        (lambda turns: len(turns[-1]), True),  # the oldest turns are dropped
        (lambda turns: 3, False),  # no count at all
    ],
)
def test_server_that_cuts_the_prompt_fails_the_job(serve, count_tokens, is_cut):
    def script(_, body, __):
        return build_reply(
            "Lima", usage={"prompt_tokens": count_tokens([m["content"].split() for m in body["messages"]])}
        )

    messages = [
        *user_message("filler " * 50),
        {"role": "assistant", "content": "Yes"},
        *user_message(QUESTION),
    ]
    if is_cut:
        with pytest.raises(JobFailed, match=r"cuts this prompt: usage\.prompt_tokens"):
            explain(serve(script)[1], messages, players="messages")
    else:
        assert explain(serve(script)[1], messages, players="messages").answer == "Lima"


def test_unusual_replies_are_read(serve):
    call = {"id": "1", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]},
        {"type": "text", "text": "Lima \ud83d"},
    ]
    reply = build_reply(parts, usage={"prompt_tokens": "3", "completion_tokens": "2"}, tool_calls=[call])
    result = explain(serve(lambda *_: reply)[1], "Peru?")
    assert (result.answer, result.reasoning, result.usage.tokens_computed % 5) == (
        "Lima \ufffd\nsql(SELECT 1)",
        "Hm",
        0,
    )
    assert [call.name for call in result.model_validate_json(result.model_dump_json()).tool_calls] == ["sql"]


def test_exhausted_quota_is_not_retried(serve):
    server, backend = serve(
        lambda *_: (429, {"error": {"message": "No credit", "code": "insufficient_quota"}}), concurrency=1
    )
    with pytest.raises(Unavailable, match="No credit"):
        explain(backend, "Peru?")
    assert len(server.calls) <= 2


def test_emptied_turn_stays_where_the_server_demands_alternating_roles(serve):
    def script(_, body, __):
        roles = "".join(message["role"][0] for message in body["messages"])
        return roles not in ("u", "uau") and (
            500,
            {"error": {"message": "Conversation roles must alternate"}},
        )

    messages = [*user_message("red"), {"role": "assistant", "content": "plum"}, *user_message("more")]
    assert explain(serve(script)[1], messages, roles=["user", "assistant"]).exact


def test_intervals_cover_the_values_of_a_model_that_answers_at_random(serve):
    rng = random.Random(0)

    def script(_, body, __):
        probability = 0.2 + 0.6 * ("Peru?" in body["messages"][0]["content"])
        return build_reply("Lima" if rng.random() < probability else "Quito")

    _, backend = serve(script, concurrency=1)
    results = [explain(backend, QUESTION + " Say it", answer="Lima", seed=seed) for seed in range(30)]
    expected = np.array([0, 0, 0.6, 0, 0])
    assert np.mean([(result.low <= expected) & (expected <= result.high) for result in results]) >= 0.9
    assert all(f"of {MAX_REPEAT_COUNT} repeated calls differed" in result.warnings[0] for result in results)


def test_measured_noise_is_stored_and_a_deterministic_model_has_none(serve):
    server, backend = serve(lambda _, __, count: build_reply("Lima" if count % 3 else "Quito"))
    result = explain(backend, "a b c d e f g h", first := MemoryRecorder(), budget=40)
    call_count = len(server.calls)
    assert explain(backend, "a b c d e f g h", MemoryRecorder(first), budget=40).low == result.low
    assert len(server.calls) == call_count == 40 + MAX_REPEAT_COUNT
    steady = explain(serve()[1], QUESTION)
    assert (steady.low, steady.warnings) == (steady.high, [])


class TemplateServer:
    """The routes of vLLM and SGLang, over one token for each character. Each scored text is noted."""

    def __init__(self, template, output="<think>\nIt is Lima\n</think>\n\nIt is Lima"):
        self._template, self._output, self.scored, self.completed = template, output, set(), set()

    def render(self, body, **variables):
        [text], _ = render_jinja_template(
            [body["messages"]],
            chat_template=self._template,
            add_generation_prompt=body.get("add_generation_prompt", True),
            **variables | body.get("chat_template_kwargs", {}),
        )
        return list(map(ord, text))

    def __call__(self, path, body, _):
        if path == "/tokenize":
            return {"tokens": self.render(body) if "messages" in body else list(map(ord, body["prompt"]))}
        if path == "/detokenize":
            return dict.fromkeys(["prompt", "text"], "".join(map(chr, body["tokens"])))
        if path == "/v1/chat/completions":
            reasoning, _, content = self._output.rpartition("</think>\n\n")
            ids = [*map(ord, self._output), 0]
            reply = build_reply(content, usage={"completion_tokens": len(ids)}, reasoning=reasoning)
            reply["choices"][0]["token_ids"] = ids
            fields = {name: body[name] for name in ("reasoning_effort", "other") if name in body}
            return reply | {"prompt_token_ids": self.render(body, **fields)}
        ids = body["prompt"]
        text = "".join(map(chr, ids))
        (self.scored if body["max_tokens"] == 1 else self.completed).add(text)
        logprobs = [None] + [-1.0 if "Peru" in text[:end] else -3.0 for end in range(1, len(ids))]
        rows = [
            logprob and {str(token): {"logprob": logprob}}
            for token, logprob in zip(ids, logprobs, strict=True)
        ]
        echo = (
            {"tokens": [*text, "x"], "token_logprobs": [*logprobs, -9.0]}
            if body.get("echo") and body["logprobs"]
            else None
        )
        return {"choices": [{"text": "Lima", "prompt_logprobs": rows, "logprobs": echo}]}


START = "<|start|>user\nPeru?<|end|><|start|>assistant\n"


@pytest.mark.parametrize("owner", ["vllm", "sglang"])
@pytest.mark.parametrize("template", ["may-think", "opens-thinking", "opens-and-forgets"])
def test_only_the_answers_tokens_are_scored_and_where_an_answer_goes(serve, owner, template):
    _, backend = serve(script := TemplateServer(TEMPLATES[template]), owner=owner)
    result, stop = explain(backend, "Peru?"), "\0" * (owner == "vllm")
    assert (result.answer_tokens, result.values) == (
        [*"It is Lima", *[""] * len(stop)],
        [2 * (10 + len(stop))],
    )
    assert START + "<think>\n\n</think>\n\nIt is Lima" + stop in script.scored


def test_tool_call_and_answer_start_are_given_to_the_server_as_its_template_writes_them(serve):
    _, backend = serve(script := TemplateServer(TEMPLATES["plain"]), owner="vllm")
    explain(backend, [*user_message("Peru?"), HOURS_CALL])
    assert any(text.startswith(START + "<call>hours ") for text in script.scored)
    log = [*user_message("Peru?"), {"role": "assistant", "content": "It is", "reasoning": "Hm."}]
    explain(backend, log, continue_final_message=True, roles=["reasoning"], value="tfidf_cosine")
    assert script.completed == {START + "It is", START + "<think>\nHm.\n</think>\n\nIt is"}
    explain(backend, "Peru?", chat_template=False, answer=" Lima")
    assert "Peru? Lima" in script.scored
    with pytest.raises(Refused, match=r"continue_final_message: .*only to vLLM"):
        explain(serve()[1], log, continue_final_message=True)


def test_scored_prompt_is_the_answered_one(serve):
    script = TemplateServer("{{ reasoning_effort }}{{ other }} " + TEMPLATES["plain"], "Lima")
    explain(serve(script, owner="vllm", extra_body={"reasoning_effort": "low"})[1], "Peru?")
    assert f"low {START}Lima\0" in script.scored
    with pytest.raises(Unavailable, match="its /tokenize gives another"):
        explain(serve(script, owner="vllm", extra_body={"other": "x"})[1], "Peru?")


def test_server_template_keeps_the_jobs_date_and_every_player(serve):
    script = TemplateServer("Today Date: {{ strftime_now('%d %b %Y') }} " + TEMPLATES["no-developer"])
    _, backend = serve(script, owner="vllm")
    for value in ("answer_logprob", "tfidf_cosine"):
        explain(backend, "Peru?", answer="Lima", value=value, template_date=datetime.date(2020, 2, 29))
    assert (
        {text[:23] for text in script.scored}
        == {text[:23] for text in script.completed}
        == {"Today Date: 29 Feb 2020"}
    )
    with pytest.raises(Refused, match="leaves out the developer text"):
        explain(
            backend, [{"role": "developer", "content": "Hi"}, *user_message("Peru?")], roles=["developer"]
        )
