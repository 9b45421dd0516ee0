"""A server's chat template, seen through its routes for tokenizing."""

import asyncio
import datetime
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache

from sayso.backend import AnswerPosition
from sayso.errors import Refused
from sayso.log_formats.common import drop_nulls
from sayso.players import Prompt, PromptOptions, Turn
from sayso_serve.backends.api.dialects import Dialect
from sayso_serve.backends.api.replies import Json
from sayso_serve.backends.api.requests import build_conversation, build_settings, send_first_accepted
from sayso_serve.backends.turn_format import PROBES, QUESTION, Probe, TurnFormat, derive_turn_format
from sayso_serve.config import ApiConfig

_DATE_FORMATS = ("%Y-%m-%d", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%B %-d, %Y", "%b %d, %Y")
_MAX_LAYOUTS = 64


class _Layout(NamedTuple):
    turn_format: TurnFormat
    is_visible: bool  # whether the server shows its prompts at all
    #: The text before today's date in the prompt, and that date's format. None if the template prints none.
    date_field: tuple[str, str] | None


class RemoteTemplate:
    def __init__(self, dialect: Dialect, config: ApiConfig) -> None:
        self._dialect, self._config = dialect, config
        self._layouts: LRUCache[str, _Layout] = LRUCache(_MAX_LAYOUTS)
        self._probing = asyncio.Lock()

    async def get_format(self, options: PromptOptions) -> TurnFormat:
        if options.verbatim or not options.chat_template:
            return TurnFormat()
        return (await self._get_layout(options)).turn_format

    async def is_visible(self, options: PromptOptions) -> bool:
        return not options.chat_template or (await self._get_layout(options)).is_visible

    async def opens_reasoning(self, prompt: Prompt) -> bool:
        if prompt.options.continue_final_message or prompt.reasoning is not None:
            return False
        turn_format = await self.get_format(prompt.options)
        return turn_format.opens_reasoning(turn_format.generation_suffix)

    async def needs_ids(self, prompt: Prompt) -> bool:
        """Whether a chat completion would generate from another prompt than this one."""
        options = prompt.options
        if not options.chat_template or options.continue_final_message or prompt.reasoning is not None:
            return True
        if prompt.media or not (await self._get_layout(options)).date_field:
            return False
        text = await self._apply(prompt, self._dialect.render_text)
        return await self._pin_date(text, options) != text

    async def render_ids(self, prompt: Prompt, position: AnswerPosition) -> list[int]:
        if not prompt.options.chat_template:
            text = await self.render_text(prompt, position)
            with_start, plain = [await self._dialect.tokenize(text, add) for add in (True, False)]
            return plain if with_start[:1] == plain[:1] and plain else with_start
        if position == "start" and not await self.needs_ids(prompt):
            return await self._apply(prompt, self._dialect.render_ids)
        return await self._dialect.tokenize_rendered(await self.render_text(prompt, position))

    async def render_text(self, prompt: Prompt, position: AnswerPosition) -> str:
        options, start = prompt.options, ""
        if not options.chat_template:
            return TurnFormat().extend_prompt(join_texts(prompt), position, prompt.reasoning)
        if options.continue_final_message:
            *turns, last = prompt.all_turns
            prompt, position, start = replace(prompt, all_turns=turns), "answer", last.text
        text = await self._pin_date(await self._apply(prompt, self._dialect.render_text), options)
        return (await self.get_format(options)).extend_prompt(text, position, prompt.reasoning) + start

    async def render_probe(self, probe: Probe, options: PromptOptions) -> str | None:
        options = PromptOptions(chat_template_kwargs=options.chat_template_kwargs | probe.variables)
        turns = [Turn(message, [message["content"]]) for message in probe.messages]
        body = build_conversation(turns, None) | build_settings(self._config, options)
        with suppress(Refused, LookupError, TypeError):
            return await self._dialect.render_text(
                body | {"add_generation_prompt": probe.add_generation_prompt}
            )
        return None

    async def _apply[T](self, prompt: Prompt, render: Callable[[Json], Awaitable[T]]) -> T:
        settings = drop_nulls(build_settings(self._config, prompt.options))
        return await send_first_accepted(prompt, lambda conversation: render(settings | conversation))

    async def _get_layout(self, options: PromptOptions) -> _Layout:
        key = json.dumps(options.chat_template_kwargs, sort_keys=True)
        async with self._probing:
            if key not in self._layouts:
                rendered = {name: await self.render_probe(probe, options) for name, probe in PROBES.items()}
                self._layouts[key] = _Layout(
                    derive_turn_format(rendered),
                    QUESTION in (rendered["generation"] or ""),
                    _find_date_field(rendered["generation"]),
                )
            return self._layouts[key]

    async def _pin_date(self, text: str, options: PromptOptions) -> str:
        if not (options.date and (date_field := (await self._get_layout(options)).date_field)):
            return text
        label, date_format = date_field
        dates = "|".join(re.escape(date.strftime(date_format)) for date in _list_possible_dates())
        pinned = label + options.date.strftime(date_format)
        return re.sub(f"{re.escape(label)}(?:{dates})", lambda _: pinned, text, count=1)


def join_texts(prompt: Prompt) -> str:
    """A server needs at least one input token, so an empty prompt is a line break."""
    return "\n".join(turn.text for turn in prompt.turns) or "\n"


def _list_possible_dates() -> list[datetime.date]:
    """Today's date on the server, whose time zone is unknown."""
    return [datetime.date.today() + datetime.timedelta(days) for days in (0, -1, 1)]


def _find_date_field(text: str | None) -> tuple[str, str] | None:
    for date_format in _DATE_FORMATS:
        for date in _list_possible_dates():
            before, printed, _ = (text or "").partition(date.strftime(date_format))
            if printed:
                return before[-12:], date_format
    return None
