"""What the converters share."""

import json
from typing import Any

type Json = dict[str, Any]


def dump_json(value: Any) -> str:
    """Text stays as it is. Any other value becomes the JSON text that a model would be sent."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def build_tool_call(call_id: str | None, name: str, arguments: Any) -> Json:
    function = {"name": name, "arguments": "{}" if arguments is None else dump_json(arguments)}
    return {"id": call_id, "type": "function", "function": function}


def build_tool_definition(tool: Json, parameters: Any) -> Json:
    function = {"name": tool["name"], "description": tool.get("description"), "parameters": parameters}
    return {"type": "function", "function": drop_nulls(function | {"strict": tool.get("strict")})}


def drop_nulls(mapping: Json) -> Json:
    return {key: value for key, value in mapping.items() if value is not None}


def join_texts(blocks: Any, *keys: str) -> str:
    """The paragraphs that `blocks` hold under any of `keys`."""
    return "\n\n".join(block[key] for block in blocks or [] for key in keys if block.get(key))


def is_empty(value: Any) -> bool:
    return value is None or value in ("", [], {})
