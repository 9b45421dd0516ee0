"""OpenAI's chat messages, without their bookkeeping. Every other format is converted to these first."""

import re
from functools import cache, lru_cache
from typing import Any

from sayso.errors import Refused
from sayso.log_formats.common import Json, build_tool_call, drop_nulls, dump_json, is_empty

_MESSAGE_FIELDS = ("role", "content", "name", "tool_calls", "tool_call_id", "reasoning_content")
_PART_OPTIONS = ("explain", "player", "transcript")
#: Loggers add any field to a message, so those that are unknown are ignored. These hold content.
_CONTENT_FIELDS = {"audio", "audios", "image", "images", "video", "videos", "file", "files", "attachments"}
_CONTENT_FIELDS |= {"documents", "parts", "tool_responses"}
#: A part holds sayso's options, so there an unknown field is an error. These are providers' own.
_PART_BOOKKEEPING = {
    "annotations",
    "cache_control",
    "citations",
    "extras",
    "id",
    "index",
    "logprobs",
    "parsed",
}
_PART_BOOKKEEPING |= {"parsed_output", "phase", "prompt_cache_breakpoint", "provider_specific_fields"}
_PART_BOOKKEEPING |= {"providerOptions", "providerMetadata", "signature", "thought_signature"}
_TEXT_TYPES = ("text", "input_text", "output_text")
_MEDIA_TYPES = ("input_audio", "image", "image_url", "input_image", "input_file", "file", "document", "audio")
_MEDIA_TYPES_OF_RESULTS = (*_TEXT_TYPES, *_MEDIA_TYPES, "search_result")


def convert_openai_chat(entry: Json) -> list[Json]:
    _check_unknown_fields(entry)
    message = {key: entry[key] for key in _MESSAGE_FIELDS if entry.get(key) not in (None, [])}
    if entry.get("role") == "function":
        message["role"] = "tool"
    if legacy_call := entry.get("function_call"):
        message.setdefault("tool_calls", [{"id": "", "function": legacy_call}])
    message["tool_calls"] = list(map(_convert_tool_call, message.get("tool_calls", []))) or None
    content = entry.get("content")
    if message.get("role") == "tool" and content is not None and not _is_parts(content):
        content = dump_json(content)
    elif is_empty(content) and entry.get("refusal"):
        content = entry["refusal"]
    if isinstance(content, list | dict):
        parts = content if isinstance(content, list) else [content]
        content = [_convert_part(part, index) for index, part in enumerate(parts)]
    return [drop_nulls(message | {"content": content})]


def _check_unknown_fields(entry: Json) -> None:
    has_content = any(key in entry for key in ("content", "function_call")) or any(
        entry.get(key) for key in ("tool_calls", "refusal", "reasoning_content")
    )
    absent_fields = tuple(field for field in _MESSAGE_FIELDS if is_empty(entry.get(field)))
    for key, value in entry.items():
        if key in _MESSAGE_FIELDS or key == "tool_call_chunks" or is_empty(value):
            continue
        if key in _CONTENT_FIELDS:
            raise Refused(
                "this content cannot be represented; only text and input_audio parts can", field=key
            )
        if key in _PART_OPTIONS or _find_misspelt(key, _PART_OPTIONS):
            raise Refused(f"the options {', '.join(_PART_OPTIONS)} go on a content part", field=key[:64])
        if field := _find_misspelt(key, absent_fields):
            raise Refused(f"a message has no such field; did you mean {field}?", field=key[:64])
        if not has_content and key in ("text", "value", "message", "body"):
            raise Refused("a message's text goes in `content`", field=key)


@lru_cache(maxsize=1024)  # a log repeats its keys in every message
def _find_misspelt(key: str, names: tuple[str, ...]) -> str | None:
    """The name that `key` is one edit from, letter case and underscores aside."""
    match = _compile_near_matches(names).fullmatch(key[:32].lower().replace("_", ""))
    return match.lastgroup if match else None


@cache
def _compile_near_matches(names: tuple[str, ...]) -> re.Pattern[str]:
    """One letter added, dropped or replaced, or two swapped. Short names are too near other words."""
    groups = []
    for name in names:
        word = name.replace("_", "")
        swaps = [word[:i] + word[i + 1] + word[i] + word[i + 2 :] for i in range(len(word) - 1)]
        edits = [f"{word[:i]}.?{word[i + skip :]}" for i in range(len(word) + 1) for skip in (0, 1)]
        groups.append(f"(?P<{name}>{'|'.join([word, *swaps, *(edits if len(word) > 4 else [])])})")
    return re.compile("|".join(groups))


def _convert_tool_call(call: Json) -> Json:
    if custom := call.get("custom"):
        return build_tool_call(call.get("id"), custom["name"], custom["input"])
    if "function" not in call:
        if "name" not in call:
            raise Refused(
                f"a call of type {str(call.get('type'))[:40]!r} cannot be represented", field="tool_calls"
            )
        return build_tool_call(call.get("id"), call["name"], call.get("args", call.get("arguments")))
    arguments = call["function"].get("arguments")
    function = {"name": call["function"]["name"], "arguments": "{}" if arguments is None else arguments}
    return {"id": call.get("id"), "type": "function", "function": function}


def _is_parts(content: Any) -> bool:
    """Whether a tool's result is a list of content parts, and not a list of its own records."""

    def is_part(item: Any) -> bool:
        if not isinstance(item, dict) or item.get("type") not in _MEDIA_TYPES_OF_RESULTS:
            return False
        return any(
            key in item for key in ("text", "source", "input_audio", "image_url", "file", "file_id", "url")
        )

    return isinstance(content, list) and all(map(is_part, content))


def _convert_part(part: Any, index: int) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind = part.get("type", "text" if "text" in part else None)
    fields = {key: value for key, value in part.items() if key not in _PART_BOOKKEEPING and value is not None}
    if kind == "refusal":
        fields["text"] = fields.pop("refusal")
    elif kind == "input_audio":
        return fields
    elif kind not in _TEXT_TYPES:
        cause = f"a part of type {str(kind)[:40]!r} cannot be represented; only text and input_audio can"
        raise Refused(cause, field=f"content.{index}")
    return fields | {"type": "text"}
