"""Applies a model's chat template, with the messages in the form that this template reads."""

import datetime
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from sayso.errors import Refused
from sayso.players import Prompt, PromptOptions, Turn

type Message = dict[str, Any]

#: Shadows transformers' `strftime_now`, which reads the clock. Templates are given plain data only.
_DATE_MACRO = (
    "{%- macro strftime_now(format) -%}{%- set out = namespace(text=format) -%}"
    "{%- for directive, text in sayso_date -%}{%- set out.text = out.text.replace(directive, text) -%}"
    "{%- endfor -%}{{- out.text -}}{%- endmacro %}"
)
_FIRST, _SECOND = "sayso0first", "sayso0second"
_USER, _ASSISTANT = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}


class ChatTemplate:
    """`owner` is the tokenizer or processor that has the template. `variables` are the configuration's."""

    def __init__(self, owner: Any, variables: dict[str, Any]) -> None:
        self._owner, self._variables = owner, variables
        self.source = str(owner.chat_template)

    def apply(
        self,
        messages: list[Message],
        options: PromptOptions,
        tools: list[dict[str, Any]] | None = None,
        add_generation_prompt: bool = True,
    ) -> str:
        messages = self._decode_arguments(messages) if options.verbatim else self._adapt_messages(messages)
        return self._apply(
            messages,
            tools=tools,
            add_generation_prompt=add_generation_prompt and not options.continue_final_message,
            continue_final_message=options.continue_final_message,
            **options.chat_template_kwargs,
            **self._pin_date(options.date, tools),
        )

    def try_apply(self, messages: list[Message]) -> str | None:
        """The messages exactly as they are, or None if the template rejects them."""
        with suppress(Refused):
            return self._apply(messages, add_generation_prompt=True)
        return None

    def moves_instructions(self, messages: list[Message]) -> bool:
        roles = [message["role"] for message in messages[1:]]
        return ("system" in roles or "developer" in roles) and self._reads_one_system_message

    def _apply(self, messages: list[Message], **arguments: Any) -> str:
        with convert_template_errors():
            return str(
                self._owner.apply_chat_template(messages, tokenize=False, **self._variables | arguments)
            )

    def _pin_date(self, date: datetime.date | None, tools: object) -> dict[str, Any]:
        if date is None or "strftime_now" not in self.source:
            return {}
        source = self._owner.chat_template
        if isinstance(source, dict):
            source = source["tool_use" if tools and "tool_use" in source else "default"]
        directives = sorted(set(re.findall(r"%-?[aAbBcCdDeFgGHIjmMprRSTuUVwWxXyYzZ]", source)))
        return {
            "chat_template": _DATE_MACRO + source,
            "sayso_date": [(d, date.strftime(d)) for d in directives],
        }

    def _adapt_messages(self, messages: list[Message]) -> list[Message]:
        if any(message["role"] == "developer" for message in messages) and not self._reads_developer_role:
            messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
        if self.moves_instructions(messages):
            instructions = [m for m in messages if m["role"] in ("system", "developer")]
            if all(isinstance(message["content"], str) for message in instructions):
                merged = instructions[0] | {"content": "\n\n".join(m["content"] for m in instructions)}
                messages = [merged, *(m for m in messages if m["role"] not in ("system", "developer"))]
        if any("tool_calls" in message for message in messages):
            messages = self._decode_arguments(messages) if self._reads_argument_objects else messages
        return self._wrap_content(messages)

    def _wrap_content(self, messages: list[Message]) -> list[Message]:
        return list(map(_wrap_as_parts, messages)) if self._reads_only_parts else messages

    @staticmethod
    def _decode_arguments(messages: list[Message]) -> list[Message]:
        """OpenAI's format holds a call's arguments as JSON text, and most templates expect the object."""

        def decode(call: dict[str, Any]) -> dict[str, Any]:
            with suppress(ValueError, TypeError, RecursionError):
                return call | {
                    "function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}
                }
            return call

        return [
            m | {"tool_calls": list(map(decode, m["tool_calls"]))} if "tool_calls" in m else m
            for m in messages
        ]

    @cached_property
    def _reads_only_parts(self) -> bool:
        message = {"role": "user", "content": _FIRST}
        as_text, as_parts = (self.try_apply([each]) or "" for each in (message, _wrap_as_parts(message)))
        return _FIRST not in as_text and _FIRST in as_parts

    @cached_property
    def _reads_developer_role(self) -> bool:
        return _FIRST in (
            self.try_apply(self._wrap_content([{"role": "developer", "content": _FIRST}, _USER])) or ""
        )

    @cached_property
    def _reads_one_system_message(self) -> bool:
        """Whether it drops one of two without an error."""
        first, second = ({"role": "system", "content": text} for text in (_FIRST, _SECOND))
        text = self.try_apply(self._wrap_content([first, _USER, _ASSISTANT, second, _USER])) or ""
        return (_FIRST in text) != (_SECOND in text)

    @cached_property
    def _reads_argument_objects(self) -> bool:
        call = {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
        result = {"role": "tool", "tool_call_id": "call00001", "content": "1"}
        messages = self._wrap_content([_USER, _ASSISTANT | {"content": "", "tool_calls": [call]}, result])
        return bool(self.try_apply(self._decode_arguments(messages)) or not self.try_apply(messages))


def _wrap_as_parts(message: Message) -> Message:
    content = message["content"]
    return message | {"content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def apply_first_accepted[T](prompt: Prompt, apply: Callable[[list[Turn]], T]) -> T:
    """Leaves out as many of the emptied turns as the template allows."""
    *variants, last = prompt.list_turn_variants()
    for turns in variants:
        with suppress(Refused):
            return apply(turns)
    return apply(last)


@contextmanager
def convert_template_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a template is a program, and can raise anything
        raise Refused(
            f"the model's chat template rejects this conversation: {error}", field="messages"
        ) from None
