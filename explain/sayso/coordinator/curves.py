"""Deletion and insertion curves: a check that the values put the players in a telling order."""

import numpy as np

from sayso.estimators import Floats, Masks
from sayso.schema import Curves

_POINTS, _RANDOM_ORDERS = 10, 3


def _list_point_counts(n: int) -> list[int]:
    """With many players the points crowd towards the first few, which are those that matter."""
    steps = np.arange(min(n, _POINTS) + 1)
    return [int(count) for count in steps + np.round((n - steps[-1]) * (steps / steps[-1]) ** 3)]


def count_curve_coalitions(n: int) -> int:
    """At most. The empty and the full coalition are every job's already."""
    return 2 * (1 + _RANDOM_ORDERS) * (len(_list_point_counts(n)) - 2)


def build_curve_masks(values: Floats, seed: int) -> Masks:
    n, rng = len(values), np.random.default_rng(seed)
    ranks = [np.argsort(np.argsort(-values.round(6), kind="stable"))]
    ranks += [rng.permutation(n) for _ in range(_RANDOM_ORDERS)]
    inserted = (
        np.array(ranks)[:, None] < np.array(_list_point_counts(n))[:, None]
    )  # (orders, points, players)
    return np.array([~inserted, inserted]).reshape(-1, n)


def build_curves(values: list[float], n: int) -> Curves:
    """From the value of each of `build_curve_masks`."""
    deleted, inserted = np.reshape(values, (2, 1 + _RANDOM_ORDERS, -1))
    return Curves(
        counts=_list_point_counts(n),
        deletion=deleted[0].tolist(),
        insertion=inserted[0].tolist(),
        random_deletion=deleted[1:].mean(0).tolist(),
        random_insertion=inserted[1:].mean(0).tolist(),
    )
