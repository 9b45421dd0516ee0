"""From the outputs so far to values with 95% intervals.

An interval's half width is 1.96 * `compute_interval_scale` * the posterior standard deviation from
`Surrogate.compute_effects`. Past SURROGATE_SIZE coalitions, that is the prior for the values' variances in
`regression.compute_correction`; interactions keep it. `sayso.coordinator.noise` adds the model's own noise.
"""

from collections.abc import Sequence

import numpy as np

from sayso.estimators.exact import compute_exact_effects
from sayso.estimators.hyperparameters import HyperparameterOptimizer, compute_minibatch_size
from sayso.estimators.kernel import Kernel, round_to_power_of_two
from sayso.estimators.regression import compute_correction
from sayso.estimators.results import Estimate, find_strongest_interactions
from sayso.estimators.sampling import Floats, Masks, Subsets, list_singletons
from sayso.estimators.surrogate import Surrogate, append_sum, group_outputs
from sayso.schema import Estimand, Interaction

#: The surrogate's cost is cubic in its coalitions. Those past this many go into the regression correction.
SURROGATE_SIZE = 512
_NORMAL_QUANTILE = 1.96


def compute_interval_scale(coalition_count: int, player_count: int) -> float:
    """The calibration factor for the posterior's standard deviations, set on real games.

    The posterior is overconfident: real games have heavier tails, and the hyperparameters were fitted to the
    same outputs, which matters more with fewer coalitions per player.
    """
    is_minibatched = coalition_count >= 2 * compute_minibatch_size(player_count)  # which overfits less
    return (1.1 if is_minibatched else 1.25) + min(1.2 * player_count / coalition_count, 0.9)


class SurrogateFitter:
    """`outputs` is always (coalitions, k), and begins with the empty and the full coalition's."""

    def __init__(self, player_count: int, estimand: Estimand, outputs: Floats) -> None:
        self._player_count, self._estimand = player_count, estimand
        self._groups = group_outputs(outputs, 4 if player_count <= 256 else 2)
        self._optimizer = HyperparameterOptimizer(self._groups.shape[1], player_count)
        self._fitted_count = 0
        self._residuals = outputs[:0]  # the surrogate's, on every coalition so far

    def fit_hyperparameters(self, masks: Masks, outputs: Floats, is_final: bool) -> None:
        """Does nothing unless there are more coalitions than at the last call."""
        if len(masks) > self._fitted_count:
            self._fitted_count, sums = len(masks), (outputs @ self._groups).T
            self._optimizer.fit(masks, sums - sums.mean(1, keepdims=True), is_final)

    def get_acquisition_model(self) -> tuple[Kernel, Floats]:
        """The kernel and the groups' weights, rounded so that noise in the outputs seldom changes them."""
        variance = self._optimizer.signal_variance
        return self._optimizer.kernel.quantize(), round_to_power_of_two(variance / (variance.max() or 1))

    def compute_estimate(self, masks: Masks, outputs: Floats, drawn_rows: Sequence[int]) -> Estimate:
        """`drawn_rows` is the random sample: a pair's smaller side, then its complement."""
        if len(self._residuals) < SURROGATE_SIZE:
            rows = slice(SURROGATE_SIZE)
            self.surrogate = Surrogate(self._optimizer.kernel, self._groups, masks[rows], outputs[rows])
            self._surrogate_values = self._compute_effects(list_singletons(self._player_count))
            self._residuals = np.zeros_like(outputs[rows])
        if len(masks) > SURROGATE_SIZE:
            new_rows = slice(len(self._residuals), None)
            self._residuals = np.r_[
                self._residuals, outputs[new_rows] - self.surrogate.predict(masks[new_rows])
            ]
        values, margins = self._surrogate_values
        if len(drawn_rows) > 3:
            smaller, larger = np.reshape(drawn_rows[2 : len(drawn_rows) // 2 * 2], (-1, 2)).T
            residuals = append_sum(self._residuals[smaller] - self._residuals[larger])
            prior_variances = (margins / _NORMAL_QUANTILE) ** 2
            correction, variances = compute_correction(
                masks[smaller], residuals, prior_variances, self._estimand
            )
            values, margins = values + correction, _NORMAL_QUANTILE * np.sqrt(variances)
        if self._estimand == "shapley":  # restore efficiency, which rounding and quadrature error perturb
            values = values + (append_sum(outputs[1:2] - outputs[:1]) - values.sum(0)) / self._player_count
        return _build_estimate(values, margins, outputs, [], exact=False)

    def compute_interactions(self) -> list[Interaction]:
        relevance = self.surrogate.signal_variance @ self.surrogate.kernel.inverse_lengthscale
        return find_strongest_interactions(relevance, self._compute_effects)

    def _compute_effects(self, subsets: Subsets) -> tuple[Floats, Floats]:
        """Their means and their intervals' half widths."""
        means, variances = self.surrogate.compute_effects(subsets, self._estimand)
        scale = compute_interval_scale(len(self.surrogate.masks), self._player_count)
        return means, _NORMAL_QUANTILE * scale * np.sqrt(variances)


def compute_exact_estimate(masks: Masks, outputs: Floats, estimand: Estimand) -> Estimate:
    def compute_effects(subsets: Subsets) -> tuple[Floats, Floats]:
        effects = append_sum(compute_exact_effects(masks, outputs, subsets, estimand))
        return effects, np.zeros_like(effects)

    values, margins = compute_effects(list_singletons(masks.shape[1]))
    interactions = find_strongest_interactions(abs(values[:, -1]), compute_effects)
    return _build_estimate(values, margins, outputs, interactions, exact=True)


def _build_estimate(
    values: Floats, margins: Floats, outputs: Floats, interactions: list[Interaction], exact: bool
) -> Estimate:
    total, margin = values[:, -1], margins[:, -1]
    by_output = values[:, :-1].T, margins[:, :-1].T, outputs[:2]
    return Estimate(total, total - margin, total + margin, *by_output, interactions, exact, len(outputs))
