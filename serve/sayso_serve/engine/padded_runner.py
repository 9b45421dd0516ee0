"""The fallback that is correct for every model: padded batches, through its own attention and cache."""

import math
from collections.abc import Callable
from itertools import accumulate, count, pairwise
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from sayso_serve.engine.batch import PassBudget
from sayso_serve.engine.capabilities import ModelCapabilities
from sayso_serve.engine.model_adapter import ModelAdapter, PromptSlice
from sayso_serve.engine.sampler import (
    Sampler,
    ScoreRows,
    append_logprobs,
    build_overflow_error,
    gather_logprobs,
)
from sayso_serve.engine.shared_prefix import MIN_PREFIX_LENGTH, SharedPrefix, count_shared_tokens
from sayso_serve.engine.tasks import DecodeTask, EmbedTask, ModelInput, ScoreTask, Task
from sayso_serve.fairness import FairQueue


class PaddedRunner:
    """Batches waiting tasks of similar length. `has_new_tasks` tells whether more have just been submitted.

    Scoring pads on the right, which no causal model attends to. Decoding has to pad on the left. Where
    padding would change the result, only equal lengths are batched.
    """

    def __init__(
        self,
        adapter: ModelAdapter,
        sampler: Sampler,
        slot_count: int,
        capabilities: ModelCapabilities,
        has_new_tasks: Callable[[], bool] = lambda: False,
    ) -> None:
        self._adapter, self._sampler, self._slot_count = adapter, sampler, slot_count
        self._capabilities, self._has_new_tasks = capabilities, has_new_tasks
        self.waiting: FairQueue[Task] = FairQueue()
        self._batch: list[Any] = []
        self._latest_prefix: SharedPrefix | None = None
        self._preempted_task: Task | None = None

    @property
    def has_work(self) -> bool:
        return bool(self.waiting)

    def add_task(self, task: Task) -> None:
        self.waiting.append(task, task.caller)

    def step(self, budget: PassBudget) -> list[Task]:
        """Run one batch to its end, and return its tasks. If it raises, it can be retried."""
        self.waiting.discard(lambda task: task.future.cancelled())
        if not self.waiting:
            return []
        oldest = self.waiting.peek()
        self._batch, prefix = self._select_batch(oldest, budget)
        if isinstance(oldest, ScoreTask):
            self._score_batch(self._batch, prefix)
        elif isinstance(oldest, EmbedTask):
            self._embed_batch(self._batch)
        elif not self._decode_batch(self._batch, prefix):
            return []
        for task in self._batch:
            task.uncached_token_count = len(task.tokens) - (prefix.count_reused_tokens() if prefix else 0)
        return self._dequeue_batch()

    def abort_running_tasks(self) -> list[Task]:
        return self._dequeue_batch()

    def _dequeue_batch(self) -> list[Task]:
        batch, self._batch = self._batch, []
        if batch:
            self.waiting.pop()  # the oldest task, which advances the round-robin to the next job
            self.waiting.discard(set(batch).__contains__)
        return batch

    def _select_batch(self, oldest: Task, budget: PassBudget) -> tuple[list[Any], SharedPrefix | None]:
        """A batch that includes the oldest task, and the prefix that it continues from."""
        prefix, capabilities = self._select_prefix(oldest), self._capabilities
        batch_size = self._slot_count // (oldest.max_length + self._adapter.encoder_length) - bool(prefix)
        if not isinstance(oldest, DecodeTask):
            suffix_length = oldest.max_length - len(prefix or ())
            logits_count = oldest.max_length - oldest.first_logits_position
            batch_size = min(
                batch_size, 2 * budget.token_count // suffix_length, budget.logits_count // logits_count
            )
            max_padding = suffix_length // 2 if capabilities.supports_right_padding else 0
            return self._find_similar_tasks(oldest, batch_size, max_padding, prefix), prefix
        batch_size = min(batch_size, budget.batch_size if capabilities.supports_batched_decode else 1)
        max_padding = len(oldest.tokens) // 2
        if prefix:
            # No row can be padded after a prefix. Longer prompts are fed one token per pass, at twice the
            # cost.
            batch = self._find_similar_tasks(oldest, batch_size, max_padding, prefix)
            lengths = [len(task.tokens) for task in batch]
            if len(prefix) >= 2 * (max(lengths) - min(lengths)):
                return batch, prefix
        max_padding = max_padding if capabilities.supports_left_padding else 0
        return self._find_similar_tasks(oldest, batch_size, max_padding, None), None

    def _select_prefix(self, oldest: Task) -> SharedPrefix | None:
        """The latest, unless a longer one would save the job's waiting tasks more than its prefill costs."""
        fits_twice = 2 * oldest.max_length <= self._slot_count
        if not (self._capabilities.supports_shared_prefix and fits_twice) or isinstance(oldest, EmbedTask):
            return None
        siblings = [
            task for task in self.waiting if task.caller == oldest.caller and type(task) is type(oldest)
        ]
        latest = self._latest_prefix if self._latest_prefix and self._latest_prefix.matches(oldest) else None
        length = count_shared_tokens(siblings, oldest.tokens)
        if length < MIN_PREFIX_LENGTH or (length - len(latest or ())) * len(siblings) <= length:
            return latest
        self._latest_prefix = SharedPrefix(self._adapter, oldest, length)
        return self._latest_prefix

    def _find_similar_tasks(
        self, oldest: Task, batch_size: int, max_padding: int, prefix: SharedPrefix | None
    ) -> list[Any]:
        """The tasks nearest in length to `oldest`, within `max_padding` tokens."""

        def get_batch_key(task: Task) -> tuple[type, int, int]:
            # Rows decode in lockstep, so one limit on new tokens holds for the whole batch.
            return type(task), self._adapter.get_lora_id(task.prompt), task.max_length - len(task.tokens)

        def get_padding(task: Task) -> int:
            return abs(len(task.tokens) - len(oldest.tokens))

        key = get_batch_key(oldest)
        tasks = [
            task for task in self.waiting if get_batch_key(task) == key and get_padding(task) <= max_padding
        ]
        return sorted(filter(prefix.matches, tasks) if prefix else tasks, key=get_padding)[
            : max(1, batch_size)
        ]

    def _pad_right(self, tasks: list[Any], start: int = 0) -> tuple[dict[str, Any], list[PromptSlice]]:
        width = max(task.max_length for task in tasks) - start
        ids = [task.tokens[start:] + [0] * (start + width - task.max_length) for task in tasks]
        slices = [
            PromptSlice(task.prompt, start, task.max_length, row * width) for row, task in enumerate(tasks)
        ]
        return self._adapter.build_inputs(ids, slices), slices

    def _score_batch(self, tasks: list[ScoreTask], prefix: SharedPrefix | None) -> None:
        inputs, slices = self._pad_right(tasks, len(prefix or ()))
        if prefix:
            inputs["cache"] = prefix.copy_cache(len(tasks))
        logits_indices = [
            batch_offset + position - start
            for task, (_, start, end, batch_offset) in zip(tasks, slices, strict=True)
            for position in range(task.first_logits_position, end)
        ]
        logits = self._adapter.compute_logits(logits_indices, slices, **inputs)
        for task in tasks:
            task.reset_output()
        bounds = pairwise(accumulate((len(task.candidate_ids) for task in tasks), initial=0))
        scoring = [ScoreRows(task, range(*rows), 0) for task, rows in zip(tasks, bounds, strict=True)]
        append_logprobs(torch.cat(gather_logprobs(logits, scoring)).cpu().numpy(), scoring)

    def _embed_batch(self, tasks: list[EmbedTask]) -> None:
        hidden_states = self._adapter.compute_hidden_states(**self._pad_right(tasks)[0])
        for task, states in zip(tasks, hidden_states, strict=True):
            task.embedding = states[: task.max_length].float().mean(0).tolist()
            if not all(map(math.isfinite, task.embedding)):
                raise build_overflow_error()

    def _decode_batch(self, tasks: list[DecodeTask], prefix: SharedPrefix | None) -> bool:
        """Whether the batch ran to its end. If not, its tasks are reset."""
        active, lengths = dict(enumerate(tasks)), [len(task.prompt.ids) for task in tasks]
        positions = count(start := min(lengths) if prefix else max(lengths))

        def force_next_tokens(_: Tensor, scores: Tensor) -> Tensor:
            position = next(positions)
            next_tokens = {
                row: task.tokens[position] for row, task in active.items() if position < lengths[row]
            }
            if rows := [row for row in active if row not in next_tokens]:
                sampled = self._sampler.sample_greedy([active[row] for row in rows], scores[rows])
                for row, token in zip(rows, sampled, strict=True):
                    next_tokens[row] = token
                    active[row].append_token(token, self._sampler.stop_token_ids)
                    if active[row].is_finished or active[row].future.cancelled():
                        del active[row]
            forced = torch.full_like(scores, -torch.inf)
            forced[list(next_tokens), list(next_tokens.values())] = 0
            return forced

        def should_stop(ids: Tensor, *_: Any, **__: Any) -> Tensor:
            return torch.full((len(tasks),), not active or self._should_preempt(tasks), device=ids.device)

        try:
            generate_batch(
                self._adapter,
                [task.prompt for task in tasks],
                prefix,
                max_new_tokens=max(lengths) - start + tasks[0].max_new_tokens,
                logits_processor=LogitsProcessorList([force_next_tokens]),
                stopping_criteria=[should_stop],
            )
        finally:
            for task in tasks if active else ():
                task.reset_output()
        return not active

    def _should_preempt(self, tasks: list[DecodeTask]) -> bool:
        """A job's own answer arrives just before its coalitions.

        It is restarted, once, to batch with them.
        """
        task = tasks[0]
        is_alone_and_early = len(tasks) == 1 and 2 * len(task.answer) < task.max_new_tokens
        if is_alone_and_early and task is not self._preempted_task and self._has_new_tasks():
            self._preempted_task = task
            return True
        return False


def generate_batch(
    adapter: ModelAdapter,
    prompts: list[ModelInput],
    prefix: SharedPrefix | None,
    pad_id: int = 0,
    **options: Any,
) -> Any:
    """Prompts are left-padded or, after a `prefix`, truncated to the length of the shortest."""
    width = (min if prefix else max)(len(prompt.ids) for prompt in prompts)
    ids, mask, slices = [], [], []
    for row, prompt in enumerate(prompts):
        tokens = prompt.ids[:width]
        padding = width - len(tokens)
        ids.append([pad_id] * padding + tokens)
        mask.append([0] * padding + [1] * len(tokens))
        slices.append(PromptSlice(prompt, 0, len(tokens), row * width + padding))
    if prefix:
        options["cache"] = prefix.copy_cache(len(ids))
    return adapter.generate(ids, mask, slices, **options)
