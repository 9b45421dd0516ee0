"""Measures a model's noise, from randomness or from rounding, and adds it to the intervals.

A value is a weighted sum of outputs, so independent noise of variance s**2 on each prompt c adds
s**2 * sum_c w(c)**2 to its variance. Some prompts are evaluated twice to estimate s.
"""

import asyncio
from dataclasses import replace

import numpy as np

from sayso.backend import Outcome
from sayso.coordinator.admission import AdmittedJob
from sayso.coordinator.evaluator import Evaluator
from sayso.coordinator.recorder import JobRecorder
from sayso.estimators import Estimate, Estimator, Floats, Masks
from sayso.estimators.sampling import Subsets, list_singletons, pack_mask, unpack_mask
from sayso.estimators.surrogate import append_sum

#: Generated answers differ rarely and then by much, so they get the larger number once one has differed.
MIN_REPEAT_COUNT, MAX_REPEAT_COUNT = 16, 32
_T_QUANTILE = 2.12  # 97.5%, with MIN_REPEAT_COUNT degrees of freedom
#: A repeat renews only the rounding at the answer's positions. That in the prompt is shared by many
#: coalitions, so it does not average out. Checked with `python -m benchmarks.precision`. It does not
#: apply to generated answers, whose noise is flipped tokens, and does not scale with the rounding.
ROUNDING_FACTOR = 2.0


async def measure_noise(
    evaluator: Evaluator,
    job: AdmittedJob,
    recorder: JobRecorder,
    masks: Masks,
    first_round: asyncio.Task[Floats],
) -> Floats:
    """(repeats, outputs): second outputs less first ones.

    `masks` begin with the empty and the full coalition. Those two have much of the weight in every value, so
    half of the repeats are theirs.
    """
    setup, others = job.setup, masks[2:] if len(masks) > 2 else masks
    drawn = np.resize(np.random.default_rng(0).permutation(len(others)), MAX_REPEAT_COUNT // 2)
    planned = [mask for i, row in enumerate(drawn) for mask in (masks[i % 2], others[row])]
    for count in (MIN_REPEAT_COUNT, MAX_REPEAT_COUNT):
        setup.repeats += [(pack_mask(mask).hex(), Outcome()) for mask in planned[len(setup.repeats) : count]]
        hex_masks, stored_outcomes = zip(*setup.repeats, strict=True)
        repeated = np.array([unpack_mask(bytes.fromhex(mask), job.game.size) for mask in hex_masks])
        differences, outcomes = await evaluator.compute_differences(
            repeated, list(stored_outcomes), first_round
        )
        setup.repeats = list(zip(hex_masks, outcomes, strict=True))
        await recorder.save_setup(setup, job.total)
        if not (job.value.needs_generation() and differences.any()):
            break
    return differences


def add_noise(estimate: Estimate, deviations: Floats, estimator: Estimator, evaluator: Evaluator) -> Estimate:
    """`deviations` are samples of the difference between two calls, each with its own noise."""
    unit_margins = _T_QUANTILE * np.sqrt((append_sum(deviations) ** 2).mean(0) / 2)
    if not unit_margins.any():
        return estimate
    norms = _compute_weight_norms(estimator, evaluator, list_singletons(len(estimate.values)))
    margins = np.hypot(estimate.high - estimate.values, unit_margins[-1] * norms)
    interactions = []
    if pairs := estimate.interactions:
        pair_norms = _compute_weight_norms(estimator, evaluator, np.array([pair.players for pair in pairs]))
        for pair, norm in zip(pairs, pair_norms, strict=True):
            margin = float(np.hypot(pair.high - pair.value, unit_margins[-1] * norm))
            interactions.append(
                pair.model_copy(update={"low": pair.value - margin, "high": pair.value + margin})
            )
    return replace(
        estimate,
        low=estimate.values - margins,
        high=estimate.values + margins,
        output_margins=np.hypot(estimate.output_margins, np.outer(unit_margins[:-1], norms)),
        interactions=interactions,
    )


def describe_randomness(deviations: Floats, estimate: Estimate) -> list[str]:
    """Servers' log-probabilities vary in their last digits, which is worth no warning."""
    if np.abs(deviations.sum(1)).max() <= 0.01 * np.linalg.norm(estimate.values) + 1e-9:
        return []
    return [
        f"The model does not always give the same output for one prompt: {deviations.any(1).sum()} of "
        f"{len(deviations)} repeated calls differed. The intervals include that noise."
    ]


def _compute_weight_norms(estimator: Estimator, evaluator: Evaluator, subsets: Subsets) -> Floats:
    """Each effect's standard deviation for noise of 1. Coalitions with equal prompts share their noise."""
    masks, weights = estimator.compute_weights(subsets)
    by_prompt = np.array([weights[:, rows].sum(1) for rows in evaluator.group_by_prompt(masks).values()])
    norms: Floats = np.linalg.norm(by_prompt, axis=0)
    return norms
