"""Reasoning as vLLM, LiteLLM, OpenRouter, Ollama, Anthropic and LangChain log it."""

from sayso.log_formats.common import Json, join_texts
from sayso.log_formats.openai_responses import read_reasoning_item

_FIELDS = ("reasoning_content", "reasoning", "thinking", "thinking_blocks", "reasoning_details")
_BLOCKS = ("thinking", "redacted_thinking", "reasoning")


def convert_reasoning(message: Json) -> list[Json]:
    if message.get("role") != "assistant":
        return [message]
    provider_fields = message.get("provider_specific_fields") or {}
    sources = [fields.get(key) for fields in (message, provider_fields) for key in _FIELDS]
    message = {key: value for key, value in message.items() if key not in _FIELDS}
    if isinstance(content := message.get("content"), list):
        sources.append([block for block in content if _is_reasoning(block)])
        message["content"] = [block for block in content if not _is_reasoning(block)]
    # Several of these often hold the same text.
    message["reasoning_content"] = next(filter(None, map(_read_reasoning, sources)), None)
    message["refusal"] = message.get("refusal") or provider_fields.get("refusal")
    return [message]


def _is_reasoning(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") in _BLOCKS


def _read_reasoning(source: str | Json | list[Json] | None) -> str:
    if isinstance(source, list):
        return "\n\n".join(filter(None, map(_read_reasoning, source)))
    if not isinstance(source, dict):
        return source or ""
    if isinstance(source.get("thinking"), list):  # Mistral's
        return join_texts(source["thinking"], "text")
    if isinstance(source.get("summary"), list):
        return read_reasoning_item(source)
    return join_texts([source], "thinking", "reasoning", "text", "summary")
