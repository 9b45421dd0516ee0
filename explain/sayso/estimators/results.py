"""The estimator's output."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from sayso.estimators.sampling import Floats, Subsets
from sayso.schema import Interaction

#: Interactions are sought among this many players, and this many of the strongest are kept.
MAX_INTERACTING_PLAYERS, MAX_INTERACTIONS = 24, 100


@dataclass(frozen=True)
class Estimate:
    """What `estimate` returns. `low` and `high` bound each value's 95% interval."""

    values: Floats  # (players,)
    low: Floats
    high: Floats
    output_values: Floats  # (outputs, players); its rows sum to `values`
    output_margins: Floats  # the half widths of their intervals
    output_ends: Floats  # (2, outputs): of the empty coalition, and of the full one
    interactions: list[Interaction]
    exact: bool
    coalitions: int

    @property
    def base_value(self) -> float:
        return float(self.output_ends[0].sum())

    @property
    def grand_value(self) -> float:
        return float(self.output_ends[1].sum())


def find_strongest_interactions(
    importance: Floats, compute_effects: Callable[[Subsets], tuple[Floats, Floats]]
) -> list[Interaction]:
    """`compute_effects` gives values and margins, whose last columns are for the outputs' sum."""
    players = np.sort(np.argsort(-importance, kind="stable")[:MAX_INTERACTING_PLAYERS]).tolist()
    if not (pairs := list(combinations(players, 2))):
        return []
    values, margins = (table[:, -1].tolist() for table in compute_effects(np.array(pairs)))
    interactions = [
        Interaction(players=pair, value=value, low=value - margin, high=value + margin)
        for pair, value, margin in zip(pairs, values, margins, strict=True)
    ]
    return sorted(interactions, key=lambda each: -abs(each.value))[:MAX_INTERACTIONS]
