"""ShareGPT, with the tool roles that LLaMA-Factory and Hermes data sets add."""

import json

from sayso.errors import Refused
from sayso.log_formats.common import Json, build_tool_call

_ROLES = {
    "system": ("system",),
    "user": ("human", "user"),
    "assistant": ("gpt", "chatgpt", "assistant", "model", "bard", "bing"),
    "tool": ("observation", "tool", "function", "function_response"),
}


def convert_sharegpt(entry: Json) -> list[Json]:
    if "from" not in entry or "role" in entry:
        return [entry]
    rest = {key: value for key, value in entry.items() if key not in ("from", "value", "text", "markdown")}
    speaker, content = entry["from"].lower(), entry["value"]
    if speaker == "function_call":
        calls = json.loads(content)
        tool_calls = [
            build_tool_call("", call["name"], call.get("arguments"))
            for call in (calls if isinstance(calls, list) else [calls])
        ]
        return [rest | {"role": "assistant", "tool_calls": tool_calls}]
    for role, speakers in _ROLES.items():
        if speaker in speakers:
            return [rest | {"role": role, "content": content}]
    raise Refused(
        f"{speaker[:40]!r} is no known speaker; use system, human, gpt or observation", field="from"
    )
