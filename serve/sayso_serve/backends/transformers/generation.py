"""One prompt's greedy output, continued for as long as the model is reasoning."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from sayso.backend import Answer, Query, build_reasoning_error
from sayso.players import PromptOptions
from sayso_serve.backends.transformers.prompt_encoder import PromptEncoder
from sayso_serve.engine import DecodeTask, ModelInput

type StopCheck = Callable[[list[int]], bool]

#: Each continuation is as long as the output so far, and at least this. The engine reserves its length.
_MIN_CONTINUATION = 192


def build_stop_check(tokenizer: Any, stop_strings: str | list[str] | None) -> StopCheck | None:
    """Whether the last token of a sequence completes one of the generation config's `stop_strings`."""
    if not stop_strings:
        return None
    strings = [stop_strings] if isinstance(stop_strings, str) else stop_strings
    window = max(len(string.encode()) for string in strings) + 1  # a token has at least one byte
    decode = deepcopy(tokenizer).decode  # the engine's thread calls it

    def completes_stop_string(ids: list[int]) -> bool:
        after, before = decode(ids[-window:]), decode(ids[-window:-1])
        return any(after.count(string) > before.count(string) for string in strings)

    return completes_stop_string


class Generation:
    """Run `task`, then call `advance`, until that returns False. Both of its methods use the tokenizer."""

    def __init__(
        self,
        prompt_encoder: PromptEncoder,
        options: PromptOptions,
        encoded: ModelInput,
        query: Query,
        stop_check: StopCheck | None,
    ):
        self._prompt_encoder, self._options, self._encoded, self._stop_check = (
            prompt_encoder,
            options,
            encoded,
            stop_check,
        )
        self._answer_limit = query.max_new_tokens
        self._total_limit = query.max_new_tokens + query.reasoning_tokens
        if prompt_encoder.context_length:
            self._total_limit = min(self._total_limit, prompt_encoder.context_length - len(encoded.ids))
        self._ids: list[int] = []
        self.task = DecodeTask(encoded, query.max_new_tokens, stop_check)

    def advance(self, stop_ids: frozenset[int]) -> bool:
        """Take in the finished task, and say whether there is another."""
        self._ids += self.task.answer
        self._stop_token = self._ids[-1:] if self._ids[-1] in stop_ids else []
        self._is_truncated = not self.task.has_stopped
        self._output = output = self._prompt_encoder.split_output(
            self._options, self._encoded.ids, self._content_ids
        )
        if output.position == "start":
            return False
        self._answer_ids = self._prompt_encoder.encode_output(output.answer or "")
        remaining_count = self._total_limit - len(self._ids)
        step = (
            self._answer_limit - len(self._answer_ids)
            if output.answer
            else max(_MIN_CONTINUATION, len(self._ids))
        )
        if self._is_truncated and min(remaining_count, step) > 0:
            continued = replace(self._encoded, ids=self._encoded.ids + self._ids)
            self.task = DecodeTask(continued, min(remaining_count, step), self._stop_check)
            return True
        if self._is_truncated and output.reasoning is not None and not output.answer:
            raise build_reasoning_error(len(self._ids))
        if len(self._answer_ids) > self._answer_limit:
            self._answer_ids, self._stop_token = self._answer_ids[: self._answer_limit], []
            self._is_truncated = True
        return False

    def get_text(self) -> str:
        return self._prompt_encoder.decode_ids(
            self._content_ids if self._output.position == "start" else self._answer_ids
        )

    def build_answer(self) -> Answer:
        ids = self._content_ids if self._output.position == "start" else self._answer_ids
        answer = (
            self._prompt_encoder.build_answer(ids + self._stop_token, len(ids))
            if ids + self._stop_token
            else Answer(text="", tokens=[])
        )
        answer.position = self._prompt_encoder.get_format(self._options).resolve_position(
            self._output.position
        )
        answer.is_truncated, answer.reasoning = self._is_truncated, self._output.reasoning or ""
        return answer

    @property
    def _content_ids(self) -> list[int]:
        return self._ids[: len(self._ids) - len(self._stop_token)]
