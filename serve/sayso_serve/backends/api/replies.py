"""Reads a server's completion, and tells an answer from what only looks like one."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sayso.errors import JobFailed, Refused, Unavailable
from sayso.log_formats.messages import convert_messages
from sayso.players.conversation import LoggedAnswer
from sayso.reasoning import split_reasoning
from sayso.schema import ToolCall, Usage
from sayso_serve.config import ApiConfig

type Json = dict[str, Any]

_TRUNCATED = ("length", "max_tokens", "model_length")
_COMPLETE = (
    "",
    "stop",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
    "complete",
    "tool_calls",
    "tool_call",
)
_COMPLETE_REASONS = (*_COMPLETE, "tool_use", "function_call", "refusal")
#: What a server adds to a model's name: a snapshot's date or number, a tag, a revision or an instance.
_VERSION = re.compile(r"(?:[-@]\d{4}[\d-]*|-\d{3}|[-:]latest|@\w+|:\d+|:free|\.gguf)\Z")


class Interrupted(Unavailable):
    """The server filtered or aborted its reply. Another call may succeed."""


@dataclass(frozen=True)
class Reply:
    answer: LoggedAnswer
    has_reasoning: bool  # shown or not
    is_truncated: bool
    completion: Json

    @property
    def ends_in_reasoning(self) -> bool:
        return self.is_truncated and not str(self.answer).strip()


def parse_reply(completion: Json, separate_reasoning: bool) -> Reply:
    """A chat completion, or a plain one. A refusal's text is an answer."""
    try:
        choice = completion["choices"][0]
        raw_message = choice["message"] if "message" in choice else {"content": choice["text"]}
        (message,) = convert_messages([{"content": None, **raw_message, "role": "assistant"}], "message")
        content = message.get("content", "")
        text = _repair_surrogates(
            content if isinstance(content, str) else "".join(part["text"] for part in content)
        )
        tool_calls = [
            ToolCall.model_validate(_repair_surrogates(call)) for call in message.get("tool_calls", [])
        ]
    except LookupError, TypeError, AttributeError, ValueError, Refused:
        raise Unavailable("its server's reply is not a chat completion", field="model") from None
    reason = str(choice.get("finish_reason") or "").lower()
    if choice.get("error") or not (reason in (*_COMPLETE_REASONS, *_TRUNCATED) or raw_message.get("refusal")):
        name = reason if re.fullmatch(r"[a-z_]{1,30}", reason) else "error"
        raise Interrupted(
            f"its server ended a reply with finish_reason {name}, so that reply is no answer", field="model"
        )
    reasoning = _repair_surrogates(message.get("reasoning_content", ""))
    has_reasoning = bool(reasoning or get_count(completion, "completion_tokens_details", "reasoning_tokens"))
    if separate_reasoning and (split := split_reasoning(text)).reasoning is not None:
        text, reasoning, has_reasoning = split.answer or "", reasoning or split.reasoning, True
    if separate_reasoning and has_reasoning:
        text = text.lstrip()
    return Reply(LoggedAnswer(text, tool_calls, reasoning), has_reasoning, reason in _TRUNCATED, completion)


def check_model(completion: Json, config: ApiConfig, redact: Callable[[str], str]) -> None:
    """Some servers answer with whichever model is loaded. llama.cpp, which adds `timings`, takes any name."""
    actual = completion.get("model")
    if not actual or not isinstance(actual, str) or "timings" in completion:
        return
    expected = config.answers_as or config.model
    if _strip_version(actual) != _strip_version(expected) or not _versions_agree(actual, expected):
        raise JobFailed(
            f"the server answered with {redact(actual)[:80]!r}, and not with {expected!r}. Load that "
            "model, or, if both names stand for one model, set `answers_as` to the server's name",
            field="model",
        )


def _strip_version(name: str) -> str:
    return _VERSION.sub("", name.lower().rpartition("/")[2])


def _versions_agree(actual: str, expected: str) -> bool:
    """A name without a version stands for any."""
    versions = {match[0] for name in (actual, expected) if (match := _VERSION.search(name.lower()))}
    return len({version for version in versions if not version.endswith("latest")}) < 2


def get_count(completion: Json, *path: str) -> int:
    """A token count under `usage`, which some servers send as a string. 0 if there is none."""
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        value = completion["usage"]
        for key in path:
            value = value[key]
        return int(value)
    return 0


def add_usage(total: Usage, completion: Json) -> None:
    cached = get_count(completion, "prompt_tokens_details", "cached_tokens")
    total.tokens_computed += (
        get_count(completion, "prompt_tokens") + get_count(completion, "completion_tokens") - cached
    )
    total.tokens_reused += cached


def _repair_surrogates(data: Any) -> Any:
    """A server that cuts an answer inside a surrogate pair sends half of it, which is not Unicode."""
    if isinstance(data, dict):
        return {_repair_surrogates(key): _repair_surrogates(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_repair_surrogates, data))
    return (
        data.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(data, str) else data
    )
