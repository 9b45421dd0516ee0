"""LangChain messages: from `model_dump`, `messages_to_dict` and `dumpd`, and the objects themselves."""

from sayso.log_formats.common import Json, build_tool_call

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function"}
#: Blocks of a provider's own content that LangChain repeats in `tool_calls`.
_CALL_BLOCKS = ("tool_call", "invalid_tool_call", "tool_use", "function_call")


def convert_langchain(entry: Json) -> list[Json]:
    if entry.get("type") == "constructor":
        entry = {"type": entry["id"][-1], **entry["kwargs"]}
    elif isinstance(entry.get("data"), dict) and "role" not in entry:
        entry = entry["data"] | {"type": entry["type"]}
    if (role := get_role(entry)) is None:
        return [entry]
    # The provider's own fields, such as `function_call`, `refusal` and `reasoning_content`.
    provider_fields = entry.get("additional_kwargs") or {}
    message = provider_fields | {key: value for key, value in entry.items() if value and key != "type"}
    message |= {"role": provider_fields.get("__openai_role__", role), "content": entry.get("content")}
    calls = [*(entry.get("tool_calls") or []), *(entry.get("invalid_tool_calls") or [])]
    if calls:
        message["tool_calls"] = [
            build_tool_call(call.get("id"), call["name"], call["args"]) for call in calls
        ]
        message.pop("function_call", None)
    if calls and isinstance(content := message["content"], list):
        message["content"] = [
            block for block in content if isinstance(block, str) or block.get("type") not in _CALL_BLOCKS
        ]
    return [message]


def get_role(entry: Json) -> str | None:
    kind = str(entry.get("type")).removesuffix("Chunk").removesuffix("Message").lower()
    if "role" in entry:  # a ChatMessage, or a dict with LangChain's name for a role
        return _ROLES[entry["role"]] if entry["role"] in ("human", "ai") else None
    return _ROLES.get(kind)
