"""The engine's units of work. Each task holds its input and collects its output."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from sayso_serve.fairness import current_caller


@dataclass(eq=False)
class MediaInput:
    """A prompt's non-text content, of any modality. Tasks that share this object share one encoder run.

    The packed path assumes causal attention and one-dimensional positions over the placeholders.
    """

    features: dict[str, Any]  # the processor's output tensors
    content_hash: bytes
    embeddings: Any = None  # (placeholders, hidden size); once computed, they replace `features`


@dataclass(frozen=True)
class ModelInput:
    ids: list[int]
    media: MediaInput | None = None
    media_positions: tuple[int, ...] = ()  # of the placeholder tokens that `media.embeddings` replace
    dither_seed: int = 0  # for the last token and all that follow; see `Dither`


class Task:
    """One token sequence. Logits are computed at every position from `first_logits_position` on."""

    def __init__(self, prompt: ModelInput, forced_ids: list[int], reserved_length: int) -> None:
        self.prompt = prompt
        self.caller = current_caller.get()
        self.tokens = prompt.ids + forced_ids
        self.first_logits_position = len(prompt.ids) - 1
        #: The leading tokens that the prefix cache may hold. It is keyed by token id, and all media have the
        #: same placeholder ids, so caching ends at the first placeholder.
        self.cacheable_length = min([self.first_logits_position, *prompt.media_positions[:1]])
        self.max_length = len(self.tokens) + reserved_length
        #: Tokens that went through the model for this task. The others were prefix cache hits.
        self.uncached_token_count = 0
        self.future: Future[None] = Future()

    @property
    def is_finished(self) -> bool:
        raise NotImplementedError

    def reset_output(self) -> None:
        """Discard any output, so that the task can run again."""

    def find_invalid_token(self, vocabulary_size: int) -> int | None:
        """A token id without an embedding. A media placeholder needs none."""
        if max(self.tokens) < vocabulary_size:
            return None
        placeholders = set(self.prompt.media_positions)
        tokens = (token for position, token in enumerate(self.tokens) if position not in placeholders)
        return next((token for token in tokens if token >= vocabulary_size), None)


class ScoreTask(Task):
    """Teacher forcing: log-probabilities at each position of `answer`, after `prompt`.

    They are those of that position's row of `candidate_ids`, by default the answer's own token. With `top_k`,
    the ids of the most likely tokens are collected too.
    """

    def __init__(
        self,
        prompt: ModelInput,
        answer: list[int],
        candidate_ids: list[list[int]] | None = None,
        top_k: int = 0,
    ) -> None:
        super().__init__(prompt, answer[:-1], reserved_length=0)
        self.candidate_ids = np.array(candidate_ids or answer, np.int64).reshape(len(answer), -1)
        self.top_k = top_k
        self.reset_output()

    @property
    def is_finished(self) -> bool:
        return len(self.logprobs) == len(self.candidate_ids)

    def reset_output(self) -> None:
        self.logprobs: list[list[float]] = []
        self.top_token_ids: list[list[int]] = []

    def find_invalid_token(self, vocabulary_size: int) -> int | None:
        largest = int(self.candidate_ids.max())
        return largest if largest >= vocabulary_size else super().find_invalid_token(vocabulary_size)


class DecodeTask(Task):
    """Greedy decoding. `answer` ends with the stop token, if one came within `max_new_tokens`.

    `stop_check` is given the whole sequence after each token, and can also end it.
    """

    def __init__(
        self, prompt: ModelInput, max_new_tokens: int, stop_check: Callable[[list[int]], bool] | None = None
    ) -> None:
        super().__init__(prompt, [], reserved_length=max_new_tokens - 1)
        self.max_new_tokens, self._stop_check = max_new_tokens, stop_check
        self.reset_output()

    @property
    def is_finished(self) -> bool:
        return self.has_stopped or len(self.answer) == self.max_new_tokens

    def append_token(self, token: int, stop_token_ids: frozenset[int]) -> None:
        """The last token of an answer is never an input, so it goes into `answer` only."""
        self.answer.append(token)
        self.has_stopped = token in stop_token_ids or bool(
            self._stop_check and self._stop_check([*self.tokens, token])
        )
        if not self.is_finished:
            self.tokens.append(token)

    def reset_output(self) -> None:
        self.answer: list[int] = []
        self.has_stopped = False
        self.tokens = list(self.prompt.ids)


class EmbedTask(Task):
    """Mean pooling of the last hidden state over a text's tokens."""

    def __init__(self, ids: list[int]) -> None:
        super().__init__(ModelInput(ids), [], reserved_length=0)
        self.embedding: list[float] = []

    @property
    def is_finished(self) -> bool:
        return bool(self.embedding)


def combine_futures(tasks: Sequence[Task]) -> Future[None]:
    """Resolves once all have, or at the first error. Waking an event loop for each task would take longer."""
    combined: Future[None] = Future()
    finished_counter = count(1)

    def record_result(future: Future[None]) -> None:
        with suppress(InvalidStateError):  # it has already failed, or was cancelled
            if future.cancelled():
                combined.cancel()
            elif error := future.exception():
                combined.set_exception(error)
            elif next(finished_counter) == len(tasks):
                combined.set_result(None)

    for task in tasks:
        task.future.add_done_callback(record_result)
    if not tasks:
        combined.set_result(None)
    return combined
