"""From logits to the tasks' outputs: greedy tokens, verified draft tokens and log-probabilities."""

from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, RepetitionPenaltyLogitsProcessor

from sayso.errors import JobFailed
from sayso_serve.engine.batch import ScheduledSpan
from sayso_serve.engine.model_adapter import ModelAdapter
from sayso_serve.engine.tasks import DecodeTask, ScoreTask
from sayso_serve.engine.transfer import copy_to_device, start_copy_to_host

NOT_FINITE = -1


class ScoreRows(NamedTuple):
    task: ScoreTask
    rows: range  # of the pass's logits
    first_index: int  # into the answer


class _DecodeRows(NamedTuple):
    task: DecodeTask
    rows: range
    draft_token_ids: list[int]


def build_overflow_error() -> JobFailed:
    return JobFailed(
        "its logits are not finite, as after an overflow in float16; set dtype to bfloat16 or float32",
        field="model",
    )


class Sampler:
    """Applies the model's stop tokens and logits processors to each sequence separately.

    On a padded batch transformers would count the padding as text, for instance in a repetition penalty.
    """

    def __init__(self, adapter: ModelAdapter) -> None:
        self._adapter, self._config = adapter, adapter.generation_config
        stop_ids = self._config.eos_token_id
        self.stop_token_ids = frozenset([stop_ids] if isinstance(stop_ids, int) else stop_ids or [])
        self._get_processors = lru_cache(maxsize=1024)(self._build_processors)
        processors = self._get_processors(1, 2)
        #: They read a sequence's tokens, so the host then samples one token at a time.
        self.has_processors = bool(processors)
        self._has_only_repetition_penalty = [*map(type, processors)] == [RepetitionPenaltyLogitsProcessor]

    def start_sampling(self, spans: list[ScheduledSpan], logits: Tensor) -> Callable[[], None]:
        """Queue the device's work, and one copy to the host.

        The returned function waits for that copy, and updates each span's task from its rows of `logits`.
        """
        scoring, decoding, end = [], [], 0
        for scheduled in spans:
            task, rows = scheduled.sequence.task, range(end, end := end + scheduled.logits_count)
            if rows and isinstance(task, DecodeTask):
                decoding.append(_DecodeRows(task, rows, scheduled.sequence.draft_token_ids))
            elif rows and isinstance(task, ScoreTask):
                first_index = scheduled.span.end - len(rows) - task.first_logits_position
                scoring.append(ScoreRows(task, rows, first_index))
        selects_on_device = bool(decoding) and not self.has_processors
        parts = [select_greedy_tokens(logits).int()] if selects_on_device else []
        parts += gather_logprobs(logits, scoring)
        wait_for_copy = start_copy_to_host(torch.cat(parts)) if parts else lambda: np.zeros(0, np.int32)
        # Logits take gigabytes, so they are kept only if the host needs them.
        kept_logits, token_count = (None, end * selects_on_device) if not self.has_processors else (logits, 0)

        def update_tasks() -> None:
            copied = wait_for_copy()
            append_logprobs(copied[token_count:], scoring)
            self._append_tokens(
                decoding, copied[:token_count].tolist() if kept_logits is None else kept_logits
            )

        return update_tasks

    def start_appending(self, spans: list[ScheduledSpan], token_ids: Tensor) -> Callable[[], None]:
        """As `start_sampling`, for the (sequences, steps) tokens of multi-step decoding."""
        wait_for_copy, step_count = start_copy_to_host(token_ids), token_ids.shape[1]
        decoding = [
            _DecodeRows(sequence.task, range(index * step_count, (index + 1) * step_count), [])
            for index, (sequence, _) in enumerate(spans)
            if isinstance(sequence.task, DecodeTask)
        ]
        return lambda: self._append_tokens(decoding, wait_for_copy().ravel().tolist())

    def sample_greedy(self, tasks: list[DecodeTask], logits: Tensor) -> list[int]:
        """Each task's next token, from its row of `logits`."""
        if self._has_only_repetition_penalty:  # it reads a set of tokens, so a repeated one can pad a row
            width = max(len(task.tokens) for task in tasks)
            ids = [task.tokens + task.tokens[-1:] * (width - len(task.tokens)) for task in tasks]
            processors: Any = self._get_processors(1, 2)
            logits = processors(self._adapter.to_tensor(ids), logits.float())
        elif self.has_processors:
            rows = [self._apply_processors(task, row) for task, row in zip(tasks, logits, strict=True)]
            logits = torch.cat(rows)
        tokens: list[int] = select_greedy_tokens(logits).tolist()
        if NOT_FINITE in tokens:
            raise build_overflow_error()
        return tokens

    def _append_tokens(self, decoding: list[_DecodeRows], by_row: list[int] | Tensor) -> None:
        """`by_row` has each row's greedy token, or its logits.

        In speculative decoding, a sequence's next row is valid if the greedy token equals its draft token.
        """
        step = 0
        while decoding:
            row_indices = [rows[step] for _, rows, _ in decoding]
            if isinstance(by_row, Tensor):
                tokens = self.sample_greedy([task for task, _, _ in decoding], by_row[row_indices])
            elif NOT_FINITE in (tokens := [by_row[row] for row in row_indices]):
                raise build_overflow_error()
            accepted = []
            for entry, token in zip(decoding, tokens, strict=True):
                task, rows, draft_token_ids = entry
                task.append_token(token, self.stop_token_ids)
                has_next_row = step + 1 < len(rows) and not task.is_finished
                if has_next_row and (not draft_token_ids or token == draft_token_ids[step]):
                    accepted.append(entry)
            decoding, step = accepted, step + 1

    def _apply_processors(self, task: DecodeTask, logits: Tensor) -> Tensor:
        processors: Any = self._get_processors(len(task.prompt.ids), task.max_new_tokens)
        scores: Tensor = processors(self._adapter.to_tensor([task.tokens]), logits[None].float())
        return scores

    def _build_processors(self, prompt_length: int, max_new_tokens: int) -> LogitsProcessorList:
        # `generate` builds the processors and passes them to a decoding loop. This loop returns them.
        def return_processors(model: Any, input_ids: Tensor, logits_processor: Any, **_: Any) -> Any:
            return logits_processor

        config = GenerationConfig.from_dict(self._config.to_diff_dict())
        config.do_sample, config.num_beams, config.num_return_sequences = False, 1, 1
        config.max_length, config.max_new_tokens, config.pad_token_id = None, max_new_tokens, 0
        config.stop_strings = None  # they need the tokenizer: see `DecodeTask`
        processors: LogitsProcessorList = self._adapter.generate(
            [[self._config.decoder_start_token_id or 0] * prompt_length],
            [[1] * prompt_length],
            [],
            generation_config=config,
            custom_generate=return_processors,
        )
        return processors


def select_greedy_tokens(logits: Tensor) -> Tensor:
    """(rows,), on the device. A row whose largest logit is not finite gives NOT_FINITE."""
    # On the CPU, numpy's argmax is vectorized and torch's is not. Both rank a NaN highest.
    best = torch.from_numpy(logits.float().numpy().argmax(-1)) if logits.is_cpu else logits.argmax(-1)
    return best.where(logits.gather(1, best[:, None])[:, 0].isfinite(), NOT_FINITE)


def gather_logprobs(logits: Tensor, scoring: list[ScoreRows]) -> list[Tensor]:
    """Parts of one int32 array for `append_logprobs`: the bits of the log-probabilities, then top ids."""
    if not scoring:
        return []
    logprobs = logits.log_softmax(-1, dtype=torch.float32)
    candidate_ids = [task.candidate_ids[first : first + len(rows)] for task, rows, first in scoring]
    row_indices = np.fromiter(chain.from_iterable(rows for _, rows, _ in scoring), np.int64)
    widths = np.repeat([ids.shape[1] for ids in candidate_ids], list(map(len, candidate_ids)))
    flat_indices = np.repeat(row_indices * logits.shape[1], widths) + np.concatenate(candidate_ids, None)
    parts = [logprobs.take(copy_to_device(flat_indices, logits.device)).view(torch.int32)]
    for task, rows, _ in scoring:
        if task.top_k:
            parts.append(logprobs[rows.start : rows.stop].topk(task.top_k).indices.int().ravel())
    return parts


def append_logprobs(copied: NDArray[np.int32], scoring: list[ScoreRows]) -> None:
    sizes = [len(rows) * task.candidate_ids.shape[1] for task, rows, _ in scoring]
    logprobs, top_ids = copied[: sum(sizes)].view(np.float32), copied[sum(sizes) :]
    if np.isnan(logprobs).any():
        raise build_overflow_error()
    for (task, rows, _), size, end in zip(scoring, sizes, accumulate(sizes), strict=True):
        task.logprobs += logprobs[end - size : end].reshape(len(rows), -1).tolist()
        if count := task.top_k * len(rows):
            task.top_token_ids += top_ids[:count].reshape(len(rows), -1).tolist()
            top_ids = top_ids[count:]
