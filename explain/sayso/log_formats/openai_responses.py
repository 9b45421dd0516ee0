"""Items of OpenAI's Responses API. One assistant turn can be several items, which `messages` joins."""

from sayso.errors import Refused
from sayso.log_formats.common import Json, build_tool_call, join_texts

CALL_ITEMS = ("function_call", "custom_tool_call")
REASONING_ITEM = "reasoning"


def convert_responses_item(entry: Json) -> list[Json]:
    kind = entry.get("type")
    if kind is None or "role" in entry:
        return [entry]
    if kind in CALL_ITEMS:
        call = build_tool_call(
            entry.get("call_id"), entry["name"], entry.get("arguments", entry.get("input"))
        )
        return [{"role": "assistant", "tool_calls": [call]}]
    if kind in ("function_call_output", "custom_tool_call_output"):
        return [{"role": "tool", "tool_call_id": entry.get("call_id"), "content": entry["output"]}]
    if kind == REASONING_ITEM:
        reasoning = read_reasoning_item(entry)
        return [{"role": "assistant", "reasoning_content": reasoning}] if reasoning else []
    raise Refused(f"an item of type {str(kind)[:40]!r} cannot be represented as a message", field="type")


def read_reasoning_item(item: Json) -> str:
    """Its text, or else its summary. Encrypted reasoning is readable by its provider alone."""
    return join_texts(item.get("content"), "text") or join_texts(item.get("summary"), "text")
