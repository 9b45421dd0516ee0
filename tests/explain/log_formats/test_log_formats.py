"""Logs in other tools' formats give the request of their clean form."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import Refused, Request
from sayso.schema import parse
from tests.support import create_prompt
from tests.support.logs import CLEAN_FORMS, HOURS_CALL, QUESTION, read_log


def parse_request(data):
    return parse(Request, data)


@pytest.mark.parametrize("name", CLEAN_FORMS)
def test_log_file_gives_the_request_of_its_clean_form(name):
    request = parse_request(read_log(name))
    assert request == parse_request(CLEAN_FORMS[name])
    assert parse_request(request.model_dump(mode="json")) == request


def write_openai(system, turns, tools):
    messages = [{"role": "system", "content": system}]
    for turn in turns:
        calls = [
            {
                "id": id_,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
            }
            for id_, name, arguments, _ in turn["calls"]
        ]
        messages.append({"role": "user", "content": turn["question"]})
        messages.append({"role": "assistant", "content": turn["answer"], "tool_calls": calls})
        messages[-1]["reasoning_content"] = turn["reasoning"]
        messages += [
            {"role": "tool", "tool_call_id": id_, "content": result} for id_, *_, result in turn["calls"]
        ]
    messages.append({"role": "user", "content": "And now?"})
    return {"messages": messages, "tools": [{"type": "function", "function": tool} for tool in tools]}


def write_vllm(system, turns, tools):
    body = write_openai(system, turns, tools)
    for message in body["messages"]:
        message |= {"reasoning": message.pop("reasoning_content", None), "refusal": None, "audio": None}
    return body | {"top_k": 20, "min_p": 0.0, "add_generation_prompt": True, "seed": None, "stream": True}


def write_litellm(system, turns, tools):
    body = write_openai(system, turns, tools)
    for message in body["messages"]:
        if reasoning := message.pop("reasoning_content", None):
            message["thinking_blocks"] = [{"type": "thinking", "thinking": reasoning, "signature": "c2ln"}]
        message |= {"provider_specific_fields": {"citations": None}, "function_call": None, "images": []}
    return body | {"litellm_call_id": "7", "metadata": {"user": "ada"}}


def write_anthropic(system, turns, tools):
    messages, results = [], []
    for turn in turns:
        blocks = (
            [{"type": "thinking", "thinking": turn["reasoning"], "signature": "c2ln"}]
            if turn["reasoning"]
            else []
        )
        blocks += [
            {"type": "redacted_thinking", "data": "x"},
            {"type": "text", "text": turn["answer"], "citations": None},
        ]
        blocks += [
            {"type": "tool_use", "id": id_, "name": name, "input": data}
            for id_, name, data, _ in turn["calls"]
        ]
        messages.append({"role": "user", "content": [*results, {"type": "text", "text": turn["question"]}]})
        messages.append({"role": "assistant", "content": blocks})
        results = [
            {
                "type": "tool_result",
                "tool_use_id": id_,
                "content": [{"type": "text", "text": result}],
                "is_error": False,
            }
            for id_, *_, result in turn["calls"]
        ]
    messages.append({"role": "user", "content": [*results, {"type": "text", "text": "And now?"}]})
    return {
        "system": [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}],
        "messages": messages,
        "tools": [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
            for t in tools
        ],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    }


def write_responses(system, turns, tools):
    items = []
    for turn in turns:
        summary = [{"type": "summary_text", "text": turn["reasoning"]}] if turn["reasoning"] else []
        output = [{"type": "output_text", "text": turn["answer"], "annotations": [], "logprobs": []}]
        items.append({"role": "user", "content": [{"type": "input_text", "text": turn["question"]}]})
        items.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "x"})
        items.append(
            {"type": "message", "id": "msg_1", "status": "completed", "role": "assistant", "content": output}
        )
        for id_, name, arguments, _ in turn["calls"]:
            arguments = json.dumps(arguments, ensure_ascii=False)
            items.append(
                {"type": "function_call", "id": "fc_1", "call_id": id_, "name": name, "arguments": arguments}
            )
        items += [
            {"type": "function_call_output", "call_id": id_, "output": result}
            for id_, *_, result in turn["calls"]
        ]
    items.append({"role": "user", "content": "And now?"})
    return {
        "instructions": system,
        "input": items,
        "tools": [{"type": "function", **tool} for tool in tools],
        "store": False,
    }


def write_langchain(system, turns, tools):
    messages = [{"type": "system", "data": {"content": system, "type": "system"}}]
    for turn in turns:
        calls = [
            {"name": name, "args": data, "id": id_, "type": "tool_call"}
            for id_, name, data, _ in turn["calls"]
        ]
        fields = {
            "content": turn["answer"],
            "tool_calls": calls,
            "additional_kwargs": {"reasoning_content": turn["reasoning"]},
        }
        messages.append(["human", turn["question"]])
        messages.append(
            {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "AIMessage"], "kwargs": fields}
        )
        messages += [
            {"type": "tool", "content": result, "tool_call_id": id_, "status": "success", "artifact": None}
            for id_, *_, result in turn["calls"]
        ]
    return {
        "messages": [*messages, {"type": "human", "content": "And now?"}],
        "tools": write_openai("", [], tools)["tools"],
    }


def write_sharegpt(system, turns, tools):
    entries = []
    for turn in turns:
        calls = [{"name": name, "arguments": arguments} for _, name, arguments, _ in turn["calls"]]
        entries.append({"from": "human", "value": turn["question"]})
        entries.append(
            {"from": "function_call", "value": json.dumps(calls)}
            if calls
            else {"from": "gpt", "value": turn["answer"]}
        )
        entries[-1] |= {"reasoning": turn["reasoning"], "content": turn["answer"], "weight": 1}
        entries += [{"from": "observation", "value": result} for *_, result in turn["calls"]]
    entries.append({"from": "human", "value": "And now?"})
    return {"id": "7", "system": system, "conversations": entries, "tools": json.dumps(tools)}


TEXT = st.text('ab é好\n"<', min_size=1, max_size=12).map(lambda text: "x" + text)
CALLS = st.lists(
    st.tuples(st.sampled_from(["hours", "price"]), st.dictionaries(TEXT, TEXT, max_size=2), TEXT), max_size=3
)
TURNS = st.fixed_dictionaries(
    {"question": TEXT, "answer": TEXT, "reasoning": st.none() | TEXT, "calls": CALLS}
)
TOOLS = st.fixed_dictionaries({"name": TEXT, "description": TEXT, "parameters": st.just({"type": "object"})})
WRITERS = [write_vllm, write_litellm, write_anthropic, write_responses, write_langchain, write_sharegpt]


@given(TEXT, st.lists(TURNS, max_size=3), st.lists(TOOLS, max_size=2))
def test_every_format_gives_the_same_prompt(system, turns, tools):
    ids = (f"call{number:05}" for number in range(1, 100))
    turns = [turn | {"calls": [(next(ids), *call) for call in turn["calls"]]} for turn in turns]
    expected = create_prompt(write_openai(system, turns, tools))
    for write_log in WRITERS:
        assert create_prompt(write_log(system, turns, tools)) == expected, write_log.__name__


KEYS = """role content type text from value data kwargs id tool_calls function name arguments
function_call choices
summary output input reasoning thinking additional_kwargs custom refusal provider_specific_fields""".split()
WORDS = """user assistant tool function ai human gpt function_call constructor reasoning tool_use tool_result
text refusal thinking function_call_output""".split()
JSON = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)


@given(
    st.lists(st.dictionaries(st.sampled_from(KEYS), JSON, max_size=3), max_size=2),
    st.sampled_from(WORDS),
    JSON,
)
def test_malformed_log_is_refused_or_normalized_idempotently(entries, role, other):
    for body in (
        [entry | {"role": role} for entry in entries],
        entries,
        *({"messages": "a", key: other} for key in ("tools", "system", "reasoning", "extra_body")),
    ):
        request = None
        with suppress(Refused):
            request = parse_request(body)
        assert request is None or parse_request(request.model_dump(mode="json")) == request


IMAGE = {"type": "image", "source": {"type": "base64", "data": ""}}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}],
            r"messages.0.content.0: .*'image_url'",
        ),
        (
            [{"role": "user", "content": [{"type": "tool_result", "content": [IMAGE]}]}],
            r"messages.0.content.0: .*'image'",
        ),
        ([QUESTION, {"role": "assistant", "audio": {"id": "a"}}], "messages.1.audio: "),
        ([QUESTION | {"images": ["aGk="]}], "messages.0.images: "),
        ({"input": [QUESTION, {"type": "web_search_call"}]}, r"input.1.type: .*'web_search_call'"),
        ({"input": "Hi", "previous_response_id": "resp_1"}, "previous_response_id: "),
        ({"input": "Hi", "tools": [{"type": "web_search"}]}, r"tools.0: .*'web_search'"),
        ({"conversations": [{"from": "narrator", "value": "Hi"}]}, r"conversations.0.from: 'narrator'"),
        ({"messages": "Hi", "input": "Ho"}, "input: .*one list"),
        ({"messages": "Hi", "budgte": 8}, "budgte: .*did you mean budget"),
        ({"messages": "Hi", "player": None}, "player: .*did you mean players"),
        ([{"role": "user", "contnet": "Hi"}], "messages.0.contnet: .*did you mean content"),
        ([{"role": "user", "text": "Hi"}], "messages.0.text: "),
        ([QUESTION | {"explain": False}], "messages.0.explain: .*content part"),
        ([{"role": "user", "content": [{"type": "text", "text": "Hi", "explian": False}]}], "explian"),
        ({"messages": "Hi", "chat_template": "{{ 1 }}"}, "chat_template: "),
        ({"messages": "Hi", "chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template_kwargs: "),
    ],
)
def test_unsupported_content_and_misspelt_options_are_refused_by_name(body, cause):
    with pytest.raises(Refused, match=cause):
        parse_request(body)


def test_body_settings_map_to_fields_and_explicit_fields_win():
    body = {
        "messages": [QUESTION | {"timestamp": 1}],
        "max_completion_tokens": 64_000,
        "reasoning_effort": "low",
    }
    request = parse_request(body)
    assert (request.max_new_tokens, request.chat_template_kwargs) == (4096, {"reasoning_effort": "low"})
    assert parse_request(
        {"messages": body | {"model": "a"}, "max_new_tokens": 9, "model": "b"}
    ) == request.model_copy(update={"max_new_tokens": 9, "model": "b"})


def test_tool_result_that_is_a_list_of_records_becomes_json():
    records = [{"type": "text", "size": 3}, {"type": "shop"}]
    request = parse_request([QUESTION, HOURS_CALL, {"role": "tool", "content": records}])
    assert json.loads(request.messages[-1].text) == records
