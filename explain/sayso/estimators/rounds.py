"""Splits a budget into rounds, and says what the estimator does after each. It depends on no output."""

from itertools import pairwise
from typing import NamedTuple

from sayso.estimators.fitting import SURROGATE_SIZE

FIRST_ROUND_SIZE = 32
#: Of a round of at least this size, the last quarter is a lookahead round.
MIN_LOOKAHEAD_ROUND_SIZE = 64


class Round(NamedTuple):
    """Counts are of all coalitions so far."""

    end: int
    selection_end: int  # `ask` selects up to here, which includes the lookahead
    fit_count: int = 0  # `tell` fits the hyperparameters to this many coalitions, unless it is 0
    updates_selection: bool = False  # whether later selections use that fit


def plan_rounds(player_count: int, total: int, round_count: int, may_stop_early: bool) -> list[Round]:
    """A lookahead round is selected with the round before it, and keeps the model busy during that one's fit.

    There is none with only two rounds. Those are for generation, where a batch's answers all end together.
    """
    if total == 2**player_count and not may_stop_early:
        return [Round(total, total)]
    selected_count = min(total, SURROGATE_SIZE)
    warmup_size = min(max(128, 4 * player_count), SURROGATE_SIZE)
    rounds: list[Round] = []
    for start, end in pairwise([0, *_plan_round_ends(total, round_count, may_stop_early)]):
        is_warmup, is_last_selected = start < warmup_size, end == selected_count
        needs_fit = is_warmup or is_last_selected or (may_stop_early and end <= selected_count)
        fit_count = min(end, max(warmup_size, SURROGATE_SIZE // 2)) if needs_fit else 0
        # With a frozen kernel, one selection is cheaper than several.
        selection_end = end if is_warmup or may_stop_early else selected_count
        has_lookahead = round_count > 2 and not may_stop_early and end - start >= MIN_LOOKAHEAD_ROUND_SIZE
        if has_lookahead and needs_fit and (end < selected_count or end == total):
            fit_end = end - (end - start) // 4
            rounds += [Round(fit_end, end, min(fit_count, fit_end), is_warmup), Round(end, end)]
        else:
            rounds.append(Round(end, selection_end, fit_count, is_warmup))
    return rounds


def _plan_round_ends(total: int, round_count: int, may_stop_early: bool) -> list[int]:
    selected_count = min(total, SURROGATE_SIZE)
    # Testing only at doubling sizes limits the bias of optional stopping.
    doubling = [FIRST_ROUND_SIZE << i for i in range(total.bit_length())]
    even = [
        end for i in range(1, round_count) if (end := selected_count * i // round_count) >= FIRST_ROUND_SIZE
    ]
    ends = doubling if may_stop_early else even + [end for end in doubling if end >= SURROGATE_SIZE]
    return [end for end in ends if end < total] + [total]
