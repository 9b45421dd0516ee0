"""A regression adjustment of the surrogate's values, after Regression MSR (arXiv 2506.11849).

Both estimands depend only on the differences v(S) - v(complement of S), so each sampled pair is one
observation. The correction converges to the surrogate's error, however misspecified the kernel is.
"""

import numpy as np

from sayso.estimators.sampling import Floats, Masks, count_pairs
from sayso.schema import Estimand


def compute_correction(
    smaller: Masks, residuals: Floats, prior_variances: Floats, estimand: Estimand
) -> tuple[Floats, Floats]:
    """What to add to the values, and their variances after that, by Bayesian weighted least squares.

    correction = (X^T W X + noise * P^-1)^-1 X^T W r, where X holds the pairs as +-1, W the estimand's kernel
    weights over the sampling rates, P the prior covariance, and r the residuals.

    Args:
        smaller: (pairs, players) the smaller side S of each pair.
        residuals: (pairs, k + 1) v(S) - v(complement), less the surrogate's prediction. The last column is
            the sum of the others.
        prior_variances: (players, k + 1) of the surrogate's values. Both results have this shape.
    """
    n, sizes = smaller.shape[1], smaller.sum(1)
    drawn_counts = np.bincount(sizes)
    pair_counts = [count_pairs(n, size) for size in range(len(drawn_counts))]
    design = np.where(smaller, 1.0, -1.0)
    prior_stds = np.sqrt(prior_variances[:, -1] + 1e-6 * residuals[:, -1].var() / n + 1e-200)
    prior_root = np.diag(prior_stds)  # P = prior_root @ prior_root.T
    if estimand == "shapley":
        # Condition on a correction that sums to zero, which preserves efficiency.
        prior_root -= np.outer(prior_stds**2, prior_stds / (prior_stds @ prior_stds))
        size_weights = [0.0] + [1 / (s * (n - s)) / (1 + (2 * s == n)) for s in range(1, len(drawn_counts))]
    else:
        # The floor keeps rare sizes of a large game from underflowing in the solver.
        size_weights = [max(count / 2 ** (n - 1), 1e-6) for count in pair_counts]
    root_weights = np.sqrt(np.array(size_weights)[sizes] / drawn_counts[sizes])[:, None]
    design *= root_weights
    residuals = residuals * root_weights

    gram = design.T @ design
    eigenvalues, eigenvectors = np.linalg.eigh(prior_root.T @ gram @ prior_root)
    eigenvalues, prior_root = np.maximum(eigenvalues, 0), prior_root @ eigenvectors
    noise = _estimate_noise_variance(
        eigenvalues, prior_root.T @ (design.T @ residuals[:, -1]), residuals[:, -1]
    )
    inverse = prior_root / (eigenvalues + noise) @ prior_root.T
    influence = inverse @ design.T
    correction = influence @ residuals

    # The variance is the jackknife over pairs (HC3), with a finite population correction for each size, plus
    # the shrinkage bias: the part of the prior variance that the sample has not resolved.
    leverage = np.einsum("pi,ip->p", design, influence)
    leave_one_out = (residuals - design @ correction) / np.maximum(1 - leverage, 1e-3)[:, None]
    undrawn_shares = np.array(
        [1 - int(drawn) / total for drawn, total in zip(drawn_counts, pair_counts, strict=True)]
    )
    shrinkage = np.eye(n) - inverse @ gram
    if estimand == "shapley":
        shrinkage -= shrinkage @ (prior_stds**2 / (prior_stds @ prior_stds))[:, None]
    influence *= influence
    sampling_variances = influence @ (leave_one_out**2 * undrawn_shares[sizes, None])
    return correction, sampling_variances + shrinkage**2 @ prior_variances


def _estimate_noise_variance(eigenvalues: Floats, projections: Floats, residuals: Floats) -> float:
    """The variance of the non-additive part of the residuals, by a grid search on the marginal likelihood."""
    total = residuals @ residuals
    grid = (total / len(residuals) + 1e-10 * eigenvalues[-1] + 1e-300) * np.geomspace(1e-6, 2, 100)
    explained = (projections**2 / (eigenvalues + grid[:, None])).sum(1)
    log_determinants = len(residuals) * np.log(grid) + np.log1p(eigenvalues / grid[:, None]).sum(1)
    return float(grid[np.argmin((total - explained) / grid + log_determinants)])
