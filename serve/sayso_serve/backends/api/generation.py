"""Gets answers from a server: whole ones, to the whole prompt, from the configured model."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from sayso.backend import Query, build_reasoning_error
from sayso.errors import JobFailed, Refused
from sayso.log_formats.common import drop_nulls
from sayso.players import Prompt, Turn
from sayso.players.conversation import LoggedAnswer
from sayso.schema import Usage
from sayso_serve.backends.api.replies import (
    Interrupted,
    Json,
    Reply,
    add_usage,
    check_model,
    get_count,
    parse_reply,
)
from sayso_serve.backends.api.requests import build_settings, send_first_accepted
from sayso_serve.backends.api.scoring import Scorer, expect_scoring
from sayso_serve.backends.api.server import Server
from sayso_serve.backends.api.template import join_texts

_MAX_INTERRUPTED_RETRIES = 4
#: No server's context is so short as to cut a prompt of fewer bytes.
_MIN_CHECKED_BYTES = 80
_CHECK_TOKENS = 16  # the least that OpenAI's reasoning models take
_REMOVED_WORDS = 3


class Generator:
    def __init__(self, server: Server) -> None:
        self._server, self._config = server, server.config
        self.scorer: Scorer | None = None
        self._last_reply_reasoned = False

    async def generate(self, prompt: Prompt, query: Query, usage: Usage, **fields: object) -> Reply:
        """A reply that reasons gets the larger limit, and any other the smaller, whichever came first."""
        answer_limit, total_limit = query.max_new_tokens, query.max_new_tokens + query.reasoning_tokens
        limit = total_limit if self._last_reply_reasoned else answer_limit
        reply = await self._complete(prompt, limit, usage, fields)
        # Hidden reasoning shows only in that the tokens are spent and the answer is empty.
        reasoned = reply.has_reasoning or reply.ends_in_reasoning
        self._last_reply_reasoned = reasoned
        if limit < total_limit and reasoned and reply.is_truncated:
            reply = await self._complete(prompt, limit := total_limit, usage, fields)
        elif (
            limit > answer_limit
            and not reasoned
            and get_count(reply.completion, "completion_tokens") > answer_limit
        ):
            reply = await self.generate(prompt, query, usage, **fields)
        if reply.ends_in_reasoning and not prompt.options.verbatim:
            raise build_reasoning_error(limit)
        return reply

    async def check_prompt_is_whole(self, prompt: Prompt, usage: Usage) -> None:
        """A server that cuts a long prompt, as Ollama does, counts as many tokens for a shorter one."""
        if len(join_texts(prompt).encode()) < _MIN_CHECKED_BYTES or prompt.media:
            return

        async def count_tokens(each: Prompt) -> int:
            with suppress(Refused):  # a server that refuses a long prompt does not cut it
                return get_count(
                    (await self._complete(each, _CHECK_TOKENS, usage, {})).completion, "prompt_tokens"
                )
            return 0

        full_count, shorter = await asyncio.gather(
            count_tokens(prompt), count_tokens(_shorten_prompt(prompt))
        )
        if not full_count or shorter < full_count:
            return
        options = replace(prompt.options, continue_final_message=False)
        # An equal count for a trivial prompt would mean that the server reports a constant.
        if await count_tokens(Prompt([Turn({"role": "user"}, ["Hi"])], None, options)) != full_count:
            raise JobFailed(
                f"the model's server cuts this prompt: usage.prompt_tokens is {full_count}, and "
                f"{shorter} with some words removed. Raise the server's context length, or shorten the "
                "prompt",
                field="messages",
            )

    async def _complete(self, prompt: Prompt, limit: int, usage: Usage, fields: Json) -> Reply:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(Interrupted),
            stop=stop_after_attempt(1 + min(self._config.retries, _MAX_INTERRUPTED_RETRIES)),
            wait=wait_exponential(multiplier=0.1),
            reraise=True,
        )
        return await retrying(self._complete_once, prompt, limit, usage, fields)

    async def _complete_once(self, prompt: Prompt, limit: int, usage: Usage, fields: Json) -> Reply:
        settings, scorer = build_settings(self._config, prompt.options), self.scorer
        raw_prompt: str | list[int] | None = None if prompt.options.chat_template else join_texts(prompt)
        if scorer and await scorer.template.needs_ids(prompt):
            with expect_scoring():
                raw_prompt = await scorer.template.render_ids(prompt, "start")
        if raw_prompt is None:
            completion = await send_first_accepted(
                prompt, lambda body: self._server.complete_chat(body | settings | fields, limit)
            )
        else:
            body = {"prompt": raw_prompt, "temperature": 0, "max_tokens": limit, **self._config.extra_body}
            completion = await self._server.post("/completions", drop_nulls(body))
        add_usage(usage, completion)
        check_model(completion, self._config, self._server.redact)
        reply = parse_reply(completion, separate_reasoning=not prompt.options.verbatim)
        # A server without a reasoning parser returns the reasoning that its template opened as the content.
        if (
            scorer
            and reply.is_truncated
            and not reply.has_reasoning
            and await scorer.template.opens_reasoning(prompt)
        ):
            return replace(reply, answer=LoggedAnswer("", [], reply.answer.text), has_reasoning=True)
        return reply


def _shorten_prompt(prompt: Prompt) -> Prompt:
    """Without the last words of the oldest turn, which a server drops first. It keeps the instructions."""
    turns = list(prompt.all_turns)
    with_text = [index for index, turn in enumerate(turns) if turn.text.strip()]
    index = next(
        (index for index in with_text if turns[index].role not in ("system", "developer")), with_text[0]
    )
    words = (text := turns[index].text).rsplit(maxsplit=_REMOVED_WORDS)
    shorter = words[0] if len(words) > _REMOVED_WORDS else text[: len(text) // 2]
    turns[index] = Turn(turns[index].fields, [shorter])
    return replace(prompt, all_turns=turns)
