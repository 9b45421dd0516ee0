"""Scores given answers on a server that can, at the position where its template puts an answer.

Servers ignore fields that they do not know. So every reply must name the very tokens that were asked about.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from sayso.backend import Answer, build_answer_from_prefixes
from sayso.errors import Refused, Unavailable
from sayso.players import Prompt, PromptOptions
from sayso.players.conversation import LoggedAnswer
from sayso.schema import ToolCall, Usage
from sayso_serve.backends.api.dialects import Dialect
from sayso_serve.backends.api.replies import Reply, get_count
from sayso_serve.backends.api.template import RemoteTemplate
from sayso_serve.backends.turn_format import CALL_FORMAT_WARNING, build_call_probe
from sayso_serve.config import ApiConfig

#: Servers send this, or less, in place of a log-probability that they do not have.
PLACEHOLDER = -9999


class Scorer:
    def __init__(self, dialect: Dialect, config: ApiConfig) -> None:
        self.dialect, self.template = dialect, RemoteTemplate(dialect, config)

    async def encode(self, text: str, options: PromptOptions, tool_calls: Sequence[ToolCall] = ()) -> Answer:
        with expect_scoring():
            turn_format, written = await self.template.get_format(options), None
            plain = str(LoggedAnswer(text, list(tool_calls), ""))
            if tool_calls and options.chat_template:
                rendered = await self.template.render_probe(build_call_probe(text, tool_calls), options)
                written = turn_format.extract_call(rendered, tool_calls)
            if not (ids := await self.dialect.tokenize(written or plain)):
                raise Refused(f"this model's tokenizer finds no token in {text!r}", field="answer")
            answer = await self._build_answer(written or plain, ids)
        answer.position = turn_format.resolve_position("call" if written else "answer")
        answer.tool_calls, answer.generated_text = list(tool_calls), plain if written else None
        answer.warnings = [CALL_FORMAT_WARNING] if tool_calls and not written else []
        return answer

    async def encode_reply(self, reply: Reply, prompt: Prompt) -> Answer | None:
        """With the ids that the model generated for its answer. None if the server did not tell them all."""
        completion, text = reply.completion, reply.answer.text
        if prompt_ids := completion.get("prompt_token_ids"):
            await self._check_same_prompt(prompt, prompt_ids)
        with suppress(LookupError, TypeError):
            ids = self.dialect.get_generated_ids(completion["choices"][0])
            if not ids or len(ids) != get_count(completion, "completion_tokens") or reply.answer.tool_calls:
                return None
            if not reply.has_reasoning and (await self.dialect.detokenize(ids)).lstrip().startswith(
                text.strip()
            ):
                return await self._build_answer(text, ids)
            # The ids begin with reasoning or a header, which the server has parsed away.
            if text:
                answer = await self.encode(text, prompt.options)
                if not reply.is_truncated and not text.rstrip().endswith(
                    (await self.dialect.detokenize(ids[-1:])).strip() or "\0"
                ):
                    answer.ids, answer.tokens = [*answer.ids, ids[-1]], [*answer.tokens, ""]  # the stop token
                return answer
        return None

    async def score(self, prompt: Prompt, answer: Answer, usage: Usage) -> list[float]:
        with expect_scoring():
            scored = await self.dialect.score(
                await self.template.render_ids(prompt, answer.position), answer, usage
            )
            if [token for token, _ in scored] != answer.ids or not all(
                PLACEHOLDER < p <= 0 for _, p in scored
            ):
                raise LookupError
        return [logprob for _, logprob in scored]

    async def _check_same_prompt(self, prompt: Prompt, answered_ids: list[int]) -> None:
        if prompt.media or await self.template.needs_ids(prompt):
            return
        with expect_scoring():
            scored_ids = await self.template.render_ids(prompt, "start")
        if scored_ids != answered_ids:
            raise Unavailable(
                f"its server answers a prompt of {len(answered_ids)} tokens, and its /tokenize gives "
                f"another, of {len(scored_ids)}. Move the fields of extra_body that shape the prompt to "
                "chat_template_kwargs",
                field="model",
            )

    async def _build_answer(self, text: str, ids: list[int]) -> Answer:
        prefixes = await asyncio.gather(
            *(self.dialect.detokenize(ids[: count + 1]) for count in range(len(ids)))
        )
        # A server strips the white space that an answer starts with.
        return build_answer_from_prefixes(
            text, ids, prefixes if text[:1].isspace() else [p.lstrip() for p in prefixes]
        )


@contextmanager
def expect_scoring() -> Iterator[None]:
    try:
        yield
    except LookupError, TypeError:
        raise Unavailable(
            "the model's server did not score the answer that it was given; "
            "check `teacher_forcing`, or use a value function on generated text",
            field="value",
        ) from None
