"""Selects coalitions, and estimates values with intervals from their outputs. It knows nothing of models."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sayso.estimators.acquisition import Cost
from sayso.estimators.estimator import Estimator, count_planned_coalitions
from sayso.estimators.results import Estimate
from sayso.estimators.sampling import Floats, Masks
from sayso.schema import Estimand

__all__ = ["Cost", "Estimate", "Estimator", "Floats", "Masks", "count_planned_coalitions", "estimate"]


def estimate(
    game: Callable[[Masks], ArrayLike],
    n_players: int,
    budget: int | None = None,
    seed: int = 0,
    *,
    estimand: Estimand = "shapley",
    tolerance: float | None = None,
    cost: Cost | None = None,
) -> Estimate:
    """Estimate each player's value in any game, with a 95% interval.

    Args:
        game: Maps a bool array (m, n_players) to (m,), or to (m, k) outputs whose sum is the value.
        n_players: The number of players.
        budget: The most coalitions to evaluate, each once. By default 32 + 16 * n_players. At 2**n_players or
            more the result is exact.
        seed: Seeds the selection of coalitions.
        estimand: "shapley" or "banzhaf".
        tolerance: Stop once the norm of the intervals' half widths is below this share of the values' norm.
        cost: Makes the selection prefer cheap coalitions.

    Example:
        estimate(lambda masks: masks[:, 0] * masks[:, 1], n_players=12, budget=128).values
    """
    estimator = Estimator(n_players, budget, seed, estimand, tolerance, cost)
    while not estimator.is_finished:
        estimator.tell(np.asarray(game(estimator.ask().copy()), float))
    return estimator.compute_estimate()
