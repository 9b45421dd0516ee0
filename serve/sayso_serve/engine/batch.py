"""What the scheduler hands to the model runner and the sampler. It holds no tensor."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sayso_serve.engine.kv_cache.prefix_cache import Slots
from sayso_serve.engine.tasks import DecodeTask, Task


@dataclass(frozen=True)
class PassBudget:
    """The maximum size of one forward pass."""

    token_count: int
    logits_count: int  # positions at which logits are computed
    batch_size: int  # sequences in a padded decoding batch

    def halve(self) -> PassBudget:
        sizes = (self.token_count, self.logits_count, self.batch_size)
        return PassBudget(*(max(1, size // 2) for size in sizes))


@dataclass(frozen=True)
class TokenSpan:
    """Positions `start` to `end` of one sequence.

    `slots` has the KV cache slot of each position up to `end`.
    """

    slots: Slots
    start: int

    @property
    def end(self) -> int:
        return len(self.slots)

    def __len__(self) -> int:
        return len(self.slots) - self.start

    def trim_to_window(self, sliding_window: int) -> TokenSpan:
        """Without the context that none of its tokens attends to."""
        trimmed_count = max(0, self.start + 1 - sliding_window)
        return TokenSpan(self.slots[trimmed_count:], self.start - trimmed_count)


@dataclass(eq=False)
class Sequence:
    """A running task, with its KV cache slots."""

    task: Task
    slots: Slots
    num_computed_tokens: int = 0  # including those of passes in flight
    pending_pass_count: int = 0  # scheduled, and not yet sampled
    draft_token_ids: list[int] = field(default_factory=list)  # verified by the current pass

    @property
    def is_decoding(self) -> bool:
        return isinstance(self.task, DecodeTask) and bool(self.task.answer)

    @property
    def is_schedulable(self) -> bool:
        """Not while its last known token is in flight."""
        return self.num_computed_tokens < len(self.task.tokens)


class ScheduledSpan(NamedTuple):
    sequence: Sequence
    span: TokenSpan

    @property
    def logits_count(self) -> int:
        """The number of positions, at the span's end, that need logits."""
        return max(0, self.span.end - max(self.span.start, self.sequence.task.first_logits_position))

    def get_token_ids(self) -> list[int]:
        tokens, (start, end) = self.sequence.task.tokens, (self.span.start, self.span.end)
        if end <= len(tokens):
            return tokens[start:end]
        return tokens[start:] + self.sequence.draft_token_ids[max(0, start - len(tokens)) : end - len(tokens)]


class SchedulerOutput(NamedTuple):
    """One forward pass. A span comes after every span that writes a slot of its context."""

    prefill: list[ScheduledSpan]
    decode: list[ScheduledSpan]
    #: In multi-step decoding, every span has this many positions, and each is fed the last one's sample.
    step_count: int = 1

    @property
    def spans(self) -> list[ScheduledSpan]:
        return self.prefill + self.decode


def count_tokens(spans: list[ScheduledSpan]) -> int:
    return sum(len(scheduled.span) for scheduled in spans)
