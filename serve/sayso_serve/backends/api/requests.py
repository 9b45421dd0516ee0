"""A prompt as the body of a chat completion."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy

from sayso.audio import Clip
from sayso.errors import Refused
from sayso.log_formats.common import dump_json
from sayso.players import Media, Prompt, PromptOptions, Turn
from sayso_serve.backends.api.replies import Json
from sayso_serve.config import ApiConfig

#: Variables of a chat template that chat completions take as fields of their own.
TEMPLATE_FIELDS = ("reasoning_effort", "documents")


def build_conversation(turns: list[Turn], tools: list[Json] | None, with_media_data: bool = True) -> Json:
    """Without `with_media_data`, a placeholder stands for each file, for display."""

    def build_media_part(media: Media) -> Json:
        assert isinstance(media, Clip)  # the only media among this backend's capabilities
        data = media.encode_base64_wav() if with_media_data else str(media)
        return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}

    def build_content(turn: Turn) -> str | list[Json]:
        if not turn.has_media:
            return turn.text
        return [
            {"type": "text", "text": part} if isinstance(part, str) else build_media_part(part)
            for part in turn.parts
            if part
        ]

    messages = [{**deepcopy(turn.fields), "content": build_content(turn)} for turn in turns]
    for call in (call for message in messages for call in message.get("tool_calls", [])):
        call["function"]["arguments"] = dump_json(call["function"]["arguments"])
    return {"messages": messages, **({"tools": tools} if tools else {})}


def build_settings(config: ApiConfig, options: PromptOptions) -> Json:
    """`extra_body`, with the template's variables. A request's win over the configuration's."""
    variables = (config.extra_body.get("chat_template_kwargs") or {}) | config.chat_template_kwargs
    variables |= options.chat_template_kwargs
    fields = {name: variables.pop(name) for name in TEMPLATE_FIELDS if name in variables}
    return config.extra_body | fields | ({"chat_template_kwargs": variables} if variables else {})


async def send_first_accepted[T](prompt: Prompt, send: Callable[[Json], Awaitable[T]]) -> T:
    """Leaves out as many of the emptied turns as the server allows."""
    *variants, last = prompt.list_turn_variants()
    for turns in variants:
        with suppress(Refused):
            return await send(build_conversation(turns, prompt.tools))
    return await send(build_conversation(last, prompt.tools))
