"""The Gaussian process posterior: a surrogate of the game, and the means and variances of its effects.

Equation numbers are those of Rasmussen and Williams, Gaussian Processes for Machine Learning.
"""

import numpy as np

from sayso.estimators.kernel import Kernel
from sayso.estimators.linear_algebra import compute_inverse_cholesky
from sayso.estimators.sampling import Floats, Masks, Subsets
from sayso.schema import Estimand

_PREDICTION_BATCH_SIZE = 1024


def group_outputs(outputs: Floats, max_group_count: int) -> Masks:
    """(k, groups): contiguous groups of outputs with about equal total deviation. Each gets its own kernel.

    A few tokens of an answer depend on fewer players than the whole answer, and so are easier to learn.
    """
    deviations = outputs.std(0) + 1e-300
    midpoints = (deviations.cumsum() - deviations / 2) / deviations.sum()
    # The offset keeps outputs of equal deviation off the boundaries, where rounding would decide their group.
    group = np.minimum(midpoints * max_group_count + 0.01, max_group_count - 1).astype(int)
    return np.array(group[:, None] == np.unique(group))


class Surrogate:
    """The posterior, given the (coalitions, k) `outputs` of `masks`. It interpolates them.

    The kernel's noise term is a nugget: the game's own irregularity, which is part of its effects.
    """

    def __init__(self, kernel: Kernel, groups: Masks, masks: Masks, outputs: Floats) -> None:
        self.kernel, self._groups, self.masks = kernel, groups, masks
        self._output_means = outputs.mean(0)
        centred, degrees_of_freedom = outputs - self._output_means, len(masks) - 1
        root = compute_inverse_cholesky(kernel.compute_gram_matrix(masks))
        self._inverse_root: Floats = root  # K^-1 = root^T root
        #: (g, coalitions, k): alpha = K^-1 y, for each output under its group's kernel.
        self._dual_coefficients = alpha = root.mT @ (root @ centred) * groups.T[:, None]
        #: (g,): y^T K^-1 y / (coalitions - 1) for each group's sum, the factor that its kernel is scaled by.
        self.signal_variance: Floats = (
            np.einsum("gm,mg->g", alpha.sum(2), centred @ groups) / degrees_of_freedom
        )
        # Standardized leave-one-out residuals, alpha_i / sqrt(K^-1_ii) (equation 5.12). Their (k, k)
        # covariance scales the posterior variances, and carries the correlation between outputs into their
        # sum.
        residuals = (alpha / np.sqrt(np.einsum("gji,gji->gi", root, root))[..., None]).sum(0)
        self._residual_covariance: Floats = residuals.T @ residuals / degrees_of_freedom

    def compute_effects(self, subsets: Subsets, estimand: Estimand) -> tuple[Floats, Floats]:
        """Posterior means and variances, each (effects, k + 1). The last column is for the outputs' sum.

        With c = Cov(outputs, effect): mean = c^T alpha (2.25), and variance = prior - c^T K^-1 c (2.26).
        """
        c = self.kernel.compute_effect_covariance(self.masks, subsets, estimand)
        means = (c.mT @ self._dual_coefficients).sum(0)
        whitened = self._inverse_root @ c
        explained = np.einsum("gme,gme->ge", whitened, whitened)
        unit_variances = self.kernel.compute_effect_variance(subsets, estimand) - explained
        unit_stds = (self._groups @ np.sqrt(np.maximum(unit_variances, 0))).T  # (effects, k)
        output_variances = unit_stds**2 * self._residual_covariance.diagonal()
        sum_variances = (unit_stds @ self._residual_covariance * unit_stds).sum(1)
        return append_sum(means), np.maximum(np.column_stack([output_variances, sum_variances]), 0)

    def compute_weights(self, subsets: Subsets, estimand: Estimand) -> Floats:
        """(effects, coalitions): the posterior mean's weights K^-1 c, for the group that varies most."""
        group = self.signal_variance.argmax()
        c = self.kernel.compute_effect_covariance(self.masks, subsets, estimand)[group]
        weights = self._inverse_root[group].T @ (self._inverse_root[group] @ c)
        centred: Floats = weights - weights.mean(0)
        return centred.T

    def predict(self, masks: Masks) -> Floats:
        """(coalitions, k): the posterior mean at coalitions outside the training set."""
        batches = np.split(masks, range(_PREDICTION_BATCH_SIZE, len(masks), _PREDICTION_BATCH_SIZE))
        means = [
            (self.kernel.compute_covariance(batch, self.masks) @ self._dual_coefficients).sum(0)
            for batch in batches
        ]
        predictions: Floats = np.concatenate(means) + self._output_means
        return predictions


def append_sum(columns: Floats) -> Floats:
    return np.column_stack([columns, columns.sum(1)])
