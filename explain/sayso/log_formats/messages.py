"""A list of log entries, in any mix of formats, as messages."""

from collections.abc import Callable
from typing import Any

from sayso.errors import Refused
from sayso.log_formats import langchain
from sayso.log_formats.anthropic import convert_anthropic
from sayso.log_formats.common import Json
from sayso.log_formats.openai_chat import convert_openai_chat
from sayso.log_formats.openai_responses import CALL_ITEMS, REASONING_ITEM, convert_responses_item
from sayso.log_formats.reasoning import convert_reasoning
from sayso.log_formats.sharegpt import convert_sharegpt

MAX_PARTS = 10_000


def _unwrap_response(entry: Json) -> list[Json]:
    """A whole chat completion, or one of its choices."""
    choice = entry["choices"][0] if "choices" in entry and "role" not in entry else entry
    return [choice["message"] if "finish_reason" in choice and "message" in choice else entry]


#: Each is given the output of the one before it, and returns an entry of another format unchanged.
CONVERTERS: list[Callable[[Json], list[Json]]] = [
    _unwrap_response,
    convert_sharegpt,
    langchain.convert_langchain,
    convert_responses_item,
    convert_anthropic,
    convert_reasoning,
    convert_openai_chat,
]


def is_log_entry(data: Any) -> bool:
    """Whether `data` is one message, and not a request or a conversation."""
    if not isinstance(data, dict) or "messages" in data or "conversations" in data:
        return False
    return "role" in data or (("type" in data or "from" in data) and not data.keys() & {"prompt", "audio"})


def convert_messages(entries: list[Any], field: str) -> list[Json]:
    """`field` names the list in errors."""
    entries = [item for entry in entries for item in _flatten_entry(entry)]
    if sum(map(_count_parts, entries)) > MAX_PARTS:
        raise Refused(f"it has more than {MAX_PARTS} messages and parts", field=field)
    messages: list[Json] = []
    follows_reasoning = False
    for index, entry in enumerate(entries):
        for message in _convert_entry(entry, f"{field}.{index}"):
            continues_turn = follows_reasoning or entry.get("type") in CALL_ITEMS
            if continues_turn and messages and messages[-1].get("role") == message.get("role") == "assistant":
                _extend_turn(messages[-1], message)
            else:
                messages.append(message)
            follows_reasoning = entry.get("type") == REASONING_ITEM
    _assign_call_ids(messages)
    return messages


def _flatten_entry(entry: Any) -> list[Any]:
    match entry:
        case [str(role), content]:  # LangChain's shorthand
            return [{"role": role, "content": content}]
        case {"object": "response", "output": list(items)}:
            return items
    return [entry]


def _count_parts(entry: Any) -> int:
    content = entry.get("content") if isinstance(entry, dict) else None
    return max(1, len(content)) if isinstance(content, list) and entry.get("role") != "tool" else 1


def _convert_entry(entry: Any, field: str) -> list[Json]:
    if not isinstance(entry, dict):
        raise Refused("a message must be an object with a role and content", field=field)
    messages = [entry]
    try:
        for convert in CONVERTERS:
            messages = [converted for message in messages for converted in convert(message)]
    except Refused as error:
        raise error.nest_under(field) from None
    except KeyError as error:
        raise Refused(f"it lacks the field {error}", field=field) from None
    except AttributeError, IndexError, TypeError, ValueError, RecursionError:
        raise Refused(
            "one of its fields has a type that its log format does not allow", field=field
        ) from None
    if any("role" not in message for message in messages):
        raise Refused("Field required", field=f"{field}.role")
    return messages


def _extend_turn(turn: Json, fragment: Json) -> None:
    for key, separator in (("tool_calls", []), ("reasoning_content", "\n\n")):
        if key in turn and key in fragment:
            fragment[key] = turn[key] + separator + fragment[key]
    turn.update(fragment)


def _assign_call_ids(messages: list[Json]) -> None:
    """Formats without ids mark their calls with an empty one. Results follow in the order of the calls."""
    call_count = 0
    unanswered: list[str] = []
    for message in messages:
        if message["role"] == "tool" and unanswered:
            message.setdefault("tool_call_id", unanswered.pop(0))
        elif message["role"] != "tool":
            unanswered = []
        for call in message.get("tool_calls", []):
            if call["id"] == "":
                call_count += 1
                call["id"] = f"call{call_count:05}"  # Mistral takes only ids of nine letters and digits
                unanswered.append(call["id"])
