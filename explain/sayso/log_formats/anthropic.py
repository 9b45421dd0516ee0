"""Content blocks of Anthropic's Messages API.

A user's turn carries the tool results, which become messages.
"""

from sayso.log_formats.common import Json, build_tool_call


def convert_anthropic(message: Json) -> list[Json]:
    if not isinstance(blocks := message.get("content"), list) or message.get("role") == "tool":
        return [message]
    results, calls, parts = [], [], []
    for block in blocks:
        kind = block.get("type") if isinstance(block, dict) else None
        if kind == "tool_result":
            results.append(
                {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": block.get("content")}
            )
        elif kind == "tool_use":
            calls.append(build_tool_call(block.get("id"), block["name"], block.get("input")))
        else:
            parts.append(block)
    message = message | {"content": parts, "tool_calls": message.get("tool_calls") or calls}
    return [*results, message] if parts or not results else results
