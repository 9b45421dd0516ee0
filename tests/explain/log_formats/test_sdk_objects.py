"""The message objects and request parameters of the real SDKs."""

import anthropic.types
import pytest
from anthropic.types.message_create_params import MessageCreateParamsBase
from langchain_core import messages as langchain
from langchain_core.load import dumpd
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses import Response
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from sayso import Request
from tests.support.logs import QUESTION, build_call, build_result

CALL = build_call("c1", '{"day": "Sun"}') | {"content": "One moment."}
EXPECTED = Request(messages=[QUESTION, CALL, build_result("c1")])


def test_openai_chat_objects():
    choice = {"index": 0, "finish_reason": "tool_calls", "message": CALL}
    completion = ChatCompletion(id="1", choices=[choice], created=0, model="m", object="chat.completion")
    for entry in (completion, completion.choices[0], completion.choices[0].message):
        assert Request(messages=[QUESTION, entry, build_result("c1")]) == EXPECTED


def test_openai_responses_objects():
    text = {"type": "output_text", "text": "One moment.", "annotations": []}
    output = [
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]},
        {"type": "function_call", "call_id": "c1", "name": "hours", "arguments": '{"day": "Sun"}'},
    ]
    response = Response.construct(id="1", object="response", output=output)
    result = {"type": "function_call_output", "call_id": "c1", "output": "closed"}
    assert (
        Request(input=[QUESTION, *response.output, result])
        == Request(input=[QUESTION, response, result])
        == EXPECTED
    )


def test_anthropic_objects():
    blocks = [
        {"type": "text", "text": "One moment."},
        {"type": "tool_use", "id": "c1", "name": "hours", "input": {"day": "Sun"}},
    ]
    message = anthropic.types.Message.construct(
        id="1", type="message", role="assistant", model="m", content=blocks, usage={"input_tokens": 1}
    )
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "closed"}]}
    for entry in (message, {"role": "assistant", "content": message.content}):
        assert Request(messages=[QUESTION, entry, result]) == EXPECTED


@pytest.mark.parametrize(
    "serialize", [list, dumpd, langchain.messages_to_dict, langchain.convert_to_openai_messages]
)
def test_langchain_objects(serialize):
    messages = [
        langchain.HumanMessage(QUESTION["content"], id="1"),
        langchain.AIMessage(
            "One moment.", tool_calls=[{"name": "hours", "args": {"day": "Sun"}, "id": "c1"}]
        ),
        langchain.ToolMessage("closed", tool_call_id="c1"),
    ]
    assert Request(messages=serialize(messages)) == EXPECTED


@pytest.mark.parametrize(
    "parameters", [CompletionCreateParamsBase, ResponseCreateParamsBase, MessageCreateParamsBase]
)
def test_every_parameter_of_the_apis_is_known(parameters):
    assert Request(**dict.fromkeys(parameters.__annotations__) | {"messages": "Hi"}) == Request(messages="Hi")
