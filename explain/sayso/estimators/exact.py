"""Values and interactions from a complete table."""

import math

import numpy as np

from sayso.estimators.sampling import Floats, Masks, Subsets
from sayso.schema import Estimand


def compute_exact_effects(masks: Masks, outputs: Floats, subsets: Subsets, estimand: Estimand) -> Floats:
    """(effects, k), from the (2**players, k) outputs of all coalitions, in any order."""
    effects: Floats = compute_exact_weights(masks, subsets, estimand) @ (outputs - outputs[0])
    return effects


def compute_exact_weights(masks: Masks, subsets: Subsets, estimand: Estimand) -> Floats:
    """(effects, coalitions): the weight of each coalition's output in each effect.

    effect(S) = sum over T disjoint from S of p(|T|) * sum over L in S of (-1)^(|S| - |L|) v(T + L). With m
    other players, p(t) = 1 / ((m + 1) C(m, t)) for Shapley, and 2^-m for Banzhaf.
    """
    other_count = masks.shape[1] - subsets.shape[1]
    if estimand == "shapley":
        weight = np.array(
            [1 / ((other_count + 1) * math.comb(other_count, size)) for size in range(other_count + 1)]
        )
    else:
        weight = np.full(other_count + 1, 2.0**-other_count)
    overlap = masks[:, subsets].sum(2)
    signed: Floats = (-1.0) ** (subsets.shape[1] - overlap) * weight[masks.sum(1, keepdims=True) - overlap]
    return signed.T
