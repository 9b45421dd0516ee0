"""Separates a request into the conversation that holds players and the logged answer that is explained."""

import json
from typing import NamedTuple

from sayso.errors import Refused
from sayso.log_formats.common import dump_json
from sayso.reasoning import split_reasoning
from sayso.schema import Message, Player, Request, TextPart, ToolCall, Transcript
from sayso.schema.response import CallRecord

#: The roles of the entries that follow the messages, where `Request.roles` lists them.
TOOLS_ROLE, REASONING_ROLE = "tools", "reasoning"


class LoggedAnswer(NamedTuple):
    text: str
    tool_calls: list[ToolCall]
    reasoning: str

    def __str__(self) -> str:
        """For a model that has no format of its own for tool calls."""
        return "\n".join(filter(None, [self.text, *map(str, self.tool_calls)]))


def get_context(request: Request) -> list[Message]:
    """The messages that go into the prompt."""
    last = request.messages[-1]
    if request.continue_final_message:
        if last.role != "assistant" or last.tool_calls:
            raise Refused("the last message must be text from the assistant", field="continue_final_message")
        return request.messages
    return (
        request.messages[:-1]
        if request.explain_final_message and last.role == "assistant"
        else request.messages
    )


def get_logged_answer(request: Request) -> LoggedAnswer | None:
    """None where the model's own answer is explained."""
    given = _parse_answer(request, "answer", request.answer, [], "") if request.answer else None
    if len(get_context(request)) == len(request.messages):
        return given
    last, field = request.messages[-1], f"messages.{len(request.messages) - 1}"
    if any(not isinstance(part, TextPart) for part in last.content):
        raise Refused(
            "the last message is the answer to explain, and that must be text, and cannot be audio or other "
            "media",
            field=field,
        )
    if given and not (last.text.strip() or last.tool_calls):
        return given._replace(reasoning=given.reasoning or last.reasoning_content or "")
    logged = _parse_answer(request, field, last.text, last.tool_calls or [], last.reasoning_content or "")
    if given and given.text.strip() != logged.text.strip():
        raise Refused(
            "it is ambiguous, as the last message is another answer from the assistant. Remove one "
            "of them, or set continue_final_message: true or explain_final_message: false",
            field="answer",
        )
    return logged


def _parse_answer(
    request: Request, field: str, text: str, calls: list[ToolCall], reasoning: str
) -> LoggedAnswer:
    if request.verbatim:
        return LoggedAnswer(text, calls, reasoning)
    inline, answer = split_reasoning(text)
    reasoning = reasoning or inline or ""
    if not (answer or calls):
        cause = (
            "it ends during or right after its reasoning" if reasoning or answer is None else "it is empty"
        )
        raise Refused(
            f"there is no answer to explain, as {cause}. Remove it to explain a new answer", field=field
        )
    return LoggedAnswer(answer or "", calls, reasoning)


def get_logged_reasoning(request: Request) -> str:
    if request.continue_final_message and (reasoning := request.messages[-1].reasoning_content):
        return reasoning
    return answer.reasoning if (answer := get_logged_answer(request)) else ""


def get_entries(request: Request) -> list[Message]:
    """The context, then the tool definitions and the answer's reasoning if they hold players."""
    entries = list(get_context(request))
    if TOOLS_ROLE in request.roles and request.tools:
        parts = []
        for tool in request.tools:
            function = tool.get("function")
            definition = function if isinstance(function, dict) else tool
            text = json.dumps(definition, ensure_ascii=False)
            parts += [TextPart(text=text, player=str(definition.get("name") or "tool"))]
            parts += [TextPart(text="\n", explain=False)]
        entries.append(Message.model_construct(role=TOOLS_ROLE, content=parts[:-1]))  # type: ignore[arg-type]
    if REASONING_ROLE in request.roles and (reasoning := get_logged_reasoning(request)):
        entries.append(Message.model_construct(role=REASONING_ROLE, content=[TextPart(text=reasoning)]))  # type: ignore[arg-type]
    return entries


def build_transcript(request: Request, players: list[Player], answer_calls: list[ToolCall]) -> Transcript:
    entries = get_entries(request)
    records: list[CallRecord] = []
    unanswered: list[CallRecord] = []
    for index, entry in enumerate(entries):
        if entry.role == "tool":
            record = next((each for each in unanswered if entry.tool_call_id in (each.id, None)), None)
            if record:
                record.result_message = index
                unanswered.remove(record)
        elif entry.tool_calls:
            unanswered = [_record_call(call, index) for call in entry.tool_calls]
            records += unanswered
    return Transcript(
        players=players,
        texts=[entry.text for entry in entries],
        roles=[entry.role for entry in entries],
        tool_calls=records + [_record_call(call, None) for call in answer_calls],
    )


def _record_call(call: ToolCall, message: int | None) -> CallRecord:
    arguments = dump_json(call.function.arguments)
    return CallRecord(message=message, id=call.id, name=call.function.name, arguments=arguments)
