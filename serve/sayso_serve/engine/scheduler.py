"""Chooses the tokens of the next forward pass: continuous batching with chunked prefill. It holds no tensor.

Each sequence has `num_computed_tokens`, and each pass spends a token budget on advancing sequences: decode
first, then the prefill of running sequences, then newly admitted ones. Prefix cache hits cost no budget.

A pass may be scheduled before `update_from_output` has been called for the one before it.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np

from sayso_serve.engine.batch import (
    PassBudget,
    ScheduledSpan,
    SchedulerOutput,
    Sequence,
    TokenSpan,
    count_tokens,
)
from sayso_serve.engine.drafting import propose_draft_tokens
from sayso_serve.engine.kv_cache.prefix_cache import PrefixCache
from sayso_serve.engine.tasks import DecodeTask, ModelInput, Task
from sayso_serve.fairness import FairQueue

#: While prefill for decode tasks fills every pass, decoding is deferred for up to this many passes.
MAX_DEFERRED_STEPS = 7
#: The round-robin quantum: tasks admitted for one job before the next job's. A larger one delays short jobs,
#: and a smaller one makes jobs evict each other's prefixes.
ADMISSION_QUANTUM = 16
#: Jobs are short or long by their tasks in the engine. Those in between get no special treatment.
MAX_SHORT_JOB_TASKS, MIN_LONG_JOB_TASKS = 16, 65
#: While a short job decodes, long jobs get the token budget divided by this, for prefill and for decode each.
LONG_JOB_BUDGET_DIVISOR = 16
#: Speculative decoding is enabled up to this batch size, where a forward pass is memory-bound.
MAX_SPECULATIVE_BATCH_SIZE = 4


class Scheduler:
    """`get_lora_id` names the adapter weights of a prompt. A pass, and a prefix tree, hold only one id.

    A pass that only decodes runs up to `max_step_count` steps.
    """

    def __init__(
        self,
        slot_count: int,
        enable_prefix_caching: bool,
        get_lora_id: Callable[[ModelInput], int],
        max_step_count: int = 1,
    ) -> None:
        self._max_step_count = max_step_count
        self._enable_prefix_caching, self._get_lora_id = enable_prefix_caching, get_lora_id
        self.prefix_cache = PrefixCache(slot_count)
        self._waiting: FairQueue[Task] = FairQueue(ADMISSION_QUANTUM)
        self._running: list[Sequence] = []
        self._cache_namespaces: dict[tuple[str, int], int] = {}  # by owner and LoRA id
        self._was_prefill_saturated, self._deferred_step_count = False, 0

    @property
    def has_work(self) -> bool:
        return bool(self._waiting or self._running)

    def add_task(self, task: Task) -> None:
        self._waiting.append(task, task.caller)

    def schedule(self, budget: PassBudget) -> SchedulerOutput:
        """The scheduled slots count as computed at once, so later spans of the same pass can share them."""
        idle = [sequence for sequence in self._running if not sequence.pending_pass_count]
        has_pending_pass = len(idle) < len(self._running)
        self._release([sequence for sequence in idle if sequence.task.future.cancelled()])
        schedulable = [sequence for sequence in self._running if sequence.is_schedulable]
        decoding = [sequence for sequence in schedulable if sequence.is_decoding]
        running_prefills = [sequence for sequence in schedulable if not sequence.is_decoding]
        # Decoding alone waits for the pass in flight, or the batch would split into two alternating halves.
        if has_pending_pass and not running_prefills:
            if not (admitted := self._admit_task()):
                return SchedulerOutput([], [])
            running_prefills.append(admitted)
        speculates = len(decoding) == len(self._running) <= MAX_SPECULATIVE_BATCH_SIZE and not self._waiting
        for sequence in decoding:
            sequence.draft_token_ids = propose_draft_tokens(sequence.task) if speculates else []

        # A sequence gains one token per pass, so a short job's latency is set by the size of the passes.
        token_budget = budget.token_count
        if short := self._find_short_job_sequences(decoding):
            long_job_budget = max(1, token_budget // LONG_JOB_BUDGET_DIVISOR)
            decoding = short + [sequence for sequence in decoding if sequence not in short][:long_job_budget]
            token_budget = min(token_budget, len(decoding) + long_job_budget)

        # Sequences that start decoding together end together, which avoids a long tail of small batches.
        defers_decode = self._was_prefill_saturated and self._deferred_step_count < MAX_DEFERRED_STEPS
        self._deferred_step_count = self._deferred_step_count + 1 if defers_decode else 0
        decode = [] if defers_decode else self._spend_budget(decoding, token_budget, budget.logits_count)

        prefill = self._spend_budget(
            chain(running_prefills, iter(self._admit_task, None)),
            token_budget - len(decode),
            budget.logits_count - len(decode),
        )
        self._was_prefill_saturated = count_tokens(prefill + decode) == budget.token_count and any(
            isinstance(sequence.task, DecodeTask) for sequence, _ in prefill
        )
        if prefill or not decode or any(sequence.draft_token_ids for sequence, _ in decode):
            return SchedulerOutput(prefill, decode)
        return self._extend_decode(decode)

    def update_from_output(self, spans: list[ScheduledSpan]) -> list[Task]:
        """After the sampler has updated these spans' tasks. Returns the tasks that have finished."""
        for sequence, span in spans:
            task = sequence.task
            # Neither a rejected draft token nor the newly sampled token has valid keys and values.
            awaits_sample = isinstance(task, DecodeTask) and not task.is_finished
            if (valid_end := min(span.end, len(task.tokens) - awaits_sample)) < span.end:
                sequence.num_computed_tokens = valid_end
            task.uncached_token_count += valid_end - span.start
            sequence.pending_pass_count -= 1
        return self._release([sequence for sequence, _ in spans if sequence.task.is_finished])

    def roll_back(self, output: SchedulerOutput) -> None:
        """After a failed pass, so that its tokens are scheduled again."""
        for sequence, span in output.spans:
            sequence.num_computed_tokens = span.start
            sequence.pending_pass_count -= 1
            self.prefix_cache.is_computed[span.slots[span.start :]] = False

    def abort_running_tasks(self) -> list[Task]:
        """This also clears the prefix cache, as a NaN spreads to all keys of its attention block."""
        tasks = self._release(list(self._running))
        self.prefix_cache = PrefixCache(self.prefix_cache.capacity)
        return tasks

    def _extend_decode(self, decode: list[ScheduledSpan]) -> SchedulerOutput:
        """Multi-step decoding. Steps past a stop token are wasted, so a small batch takes fewer."""
        step_count = self._max_step_count
        if len(decode) <= MAX_SPECULATIVE_BATCH_SIZE:
            step_count = -(-step_count // 2)
        step_count = min(step_count, *(len(sequence.slots) - span.start for sequence, span in decode))
        for index, (sequence, span) in enumerate(decode if step_count > 1 else ()):
            sequence.num_computed_tokens = end = span.start + step_count
            decode[index] = ScheduledSpan(sequence, TokenSpan(sequence.slots[:end], span.start))
        return SchedulerOutput([], decode, step_count)

    def _find_short_job_sequences(self, decoding: list[Sequence]) -> list[Sequence]:
        """Empty unless a long job is present too."""
        task_counts = Counter(sequence.task.caller for sequence in self._running)
        task_counts += Counter(self._waiting.count_by_caller())
        if all(count < MIN_LONG_JOB_TASKS for count in task_counts.values()):
            return []
        return [sequence for sequence in decoding if task_counts[sequence.task.caller] <= MAX_SHORT_JOB_TASKS]

    def _spend_budget(
        self, sequences: Iterable[Sequence], token_budget: int, logits_budget: int
    ) -> list[ScheduledSpan]:
        spans: list[ScheduledSpan] = []
        remaining, is_computed = iter(sequences), self.prefix_cache.is_computed
        while token_budget and logits_budget and (sequence := next(remaining, None)):
            first_logits, start = sequence.task.first_logits_position, sequence.num_computed_tokens
            if start < first_logits:
                start += int(np.count_nonzero(is_computed[sequence.slots[start:first_logits]]))  # cache hits
            length = len(sequence.task.tokens) + len(sequence.draft_token_ids)
            end = min(length, start + token_budget, max(start, first_logits) + logits_budget)
            if start < first_logits:  # later slots are private
                is_computed[sequence.slots[start:end]] = True
            sequence.num_computed_tokens = end
            sequence.pending_pass_count += 1
            spans.append(scheduled := ScheduledSpan(sequence, TokenSpan(sequence.slots[:end], start)))
            token_budget, logits_budget = token_budget - (end - start), logits_budget - scheduled.logits_count
        return spans

    def _admit_task(self) -> Sequence | None:
        """Slots for a task's `max_length` are reserved here, so no sequence is ever preempted."""
        while self._waiting and self._waiting.peek().future.cancelled():
            self._waiting.pop()
        if not self._waiting:
            return None
        task = self._waiting.peek()
        lora_id = self._get_lora_id(task.prompt)
        if self._running and lora_id != self._get_lora_id(self._running[0].task.prompt):
            return None
        namespace = self._cache_namespaces.setdefault(
            (task.caller.owner, lora_id), len(self._cache_namespaces)
        )
        prefix = task.tokens[: task.cacheable_length] if self._enable_prefix_caching else []
        if (slots := self.prefix_cache.acquire(prefix, task.max_length, namespace)) is None:
            return None
        self._running.append(Sequence(self._waiting.pop(), slots))
        return self._running[-1]

    def _release(self, sequences: list[Sequence]) -> list[Task]:
        for sequence in sequences:
            self._running.remove(sequence)
            self.prefix_cache.release(sequence.slots)
        return [sequence.task for sequence in sequences]
