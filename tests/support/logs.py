"""The files in tests/logs, and the clean form of each."""

import json

from testkit import ROOT

LOGS = ROOT / "tests/logs"
QUESTION = {"role": "user", "content": "Is the shop open?"}


def read_log(name):
    return json.loads((LOGS / f"{name}.json").read_text())


def build_follow_up(**assistant):
    return [
        QUESTION,
        {"role": "assistant", "content": "Yes."} | assistant,
        {"role": "user", "content": "And Sunday?"},
    ]


def build_call(call_id, arguments='{"day":"Sun"}'):
    function = {"name": "hours", "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}


def build_result(call_id, content="closed", **fields):
    return {"role": "tool", "tool_call_id": call_id, "content": content, **fields}


HOURS_CALL = build_call("c1")
CLEAN_FORMS = {
    "annotations_filled": build_follow_up(),
    "anthropic_cache_control": [QUESTION],
    "anthropic_citations_null": build_follow_up(),
    "anthropic_tool_use": [QUESTION, build_call("t1", "{}"), build_result("t1")],
    "finetune_weight": build_follow_up(),
    "langchain_dump": [QUESTION],
    "legacy_function": [QUESTION, build_call("call00001"), build_result("call00001", name="hours")],
    "litellm": build_follow_up(),
    "parsed_arguments": [QUESTION, HOURS_CALL, build_result("c1")],
    "refusal_text": build_follow_up(content="I cannot help."),
    "responses_input_text": [QUESTION],
    "responses_items": [QUESTION],
    "sharegpt": [QUESTION, {"role": "assistant", "content": "Yes."}],
    "tool_dict_content": [QUESTION, HOURS_CALL, build_result("c1", '{"open": false}')],
    "vllm_reasoning": build_follow_up(reasoning_content="They ask about hours."),
    "whole_request": {"messages": [QUESTION], "max_new_tokens": 50},
}
