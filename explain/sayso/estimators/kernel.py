"""The Gaussian process prior over games, and its covariances with Shapley and Banzhaf values in closed form.

With coalitions x and y coded as vectors in {-1/2, +1/2}^n,

    k(x, y) = A(x) A(y) [exp(-sum_i w_i (x_i - y_i)^2) + s2 * 1{x = y}] + c * sum_i w_i x_i y_i + b
    A(x)    = exp(sum_i a_i x_i)

where w is `inverse_lengthscale`, a is `log_amplitude`, s2 is `noise_variance`, c is `linear_variance` and b
is BIAS_VARIANCE. The first term is an RBF kernel with automatic relevance determination (Rasmussen and
Williams, Gaussian Processes for Machine Learning, section 5.1), made non-stationary by A.

An effect (a player's value, or a pair's interaction index) is the integral of a partial derivative of the
game's multilinear extension along the diagonal t * 1: over t in [0, 1] for Shapley (Owen, Multilinear
Extensions of Games, 1972), and at t = 1/2 for Banzhaf. Effects are linear in the game, so they are jointly
Gaussian with it. The RBF and noise terms are products over players, and so are their extensions.

Every array has a leading axis of g output groups, each with its own hyperparameters.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from sayso.estimators.sampling import Floats, Masks, Subsets
from sayso.schema import Estimand

#: The prior variance of a game's constant offset.
BIAS_VARIANCE = 3.0
_MAX_QUADRATURE_NODES = 24


@dataclass(frozen=True)
class Kernel:
    inverse_lengthscale: Floats  # (g, players): the player's relevance
    log_amplitude: Floats  # (g, players): the log of the factor by which its presence scales the variation
    noise_variance: Floats  # (g,)
    linear_variance: Floats  # (g,)

    def compute_components(self, a: Masks, b: Masks) -> tuple[Floats, Floats]:
        """The RBF term, and k without the noise term. Each is (g, a, b).

        As x_i^2 = 1/4, -w_i (x_i - y_i)^2 = 2 w_i x_i y_i - w_i / 2, so both need one matrix product.
        """
        x, y, w = a - 0.5, b - 0.5, self.inverse_lengthscale
        covariance = (x * (2 * w[:, None])) @ y.T
        rbf = covariance + (self.log_amplitude @ x.T - w.sum(1, keepdims=True) / 2)[:, :, None]
        rbf += (self.log_amplitude @ y.T)[:, None]
        covariance *= self.linear_variance[:, None, None] / 2
        covariance += np.exp(rbf, out=rbf)
        covariance += BIAS_VARIANCE
        return rbf, covariance

    def compute_covariance(self, a: Masks, b: Masks) -> Floats:
        """(g, a, b): k without the noise term."""
        return self.compute_components(a, b)[1]

    def compute_noise(self, masks: Masks) -> Floats:
        """(g, coalitions): s2 A(x)^2, plus the jitter."""
        return self.noise_variance[:, None] * self._compute_squared_amplitude(masks) + self.jitter[:, None]

    def compute_gram_matrix(self, masks: Masks) -> Floats:
        """(g, coalitions, coalitions): K, with the noise term."""
        return add_to_diagonal(self.compute_covariance(masks, masks), self.compute_noise(masks))

    def compute_diagonal(self, masks: Masks) -> Floats:
        """(g, coalitions): the diagonal of K."""
        constant = BIAS_VARIANCE + self.linear_variance * self.inverse_lengthscale.sum(1) / 4
        diagonal: Floats = (
            self._compute_squared_amplitude(masks) + constant[:, None] + self.compute_noise(masks)
        )
        return diagonal

    @property
    def jitter(self) -> Floats:
        """(g,): keeps K positive definite, even for an exactly additive game."""
        linear_scale = self.linear_variance * self.inverse_lengthscale.sum(1)
        scale: Floats = BIAS_VARIANCE + linear_scale + np.exp(2 * np.linalg.norm(self.log_amplitude, axis=1))
        return 1e-9 * scale

    def quantize(self) -> Kernel:
        """Rounded hyperparameters, which floating-point noise in the outputs rarely changes."""
        return Kernel(
            round_to_power_of_two(self.inverse_lengthscale),
            np.round(self.log_amplitude * 4) / 4,
            round_to_power_of_two(self.noise_variance + 1e-4),
            round_to_power_of_two(self.linear_variance),
        )

    def compute_effect_covariance(
        self, masks: Masks, subsets: Subsets, estimand: Estimand, max_node_count: int = _MAX_QUADRATURE_NODES
    ) -> Floats:
        """(g, coalitions, effects): Cov(v(x), effect of S).

        For a product kernel with factors k_i, and f_i(t) = (1 - t) k_i(x_i, absent) + t k_i(x_i, present), it
        is the integral over t of prod_i f_i(t) * prod_{i in S} f_i'(t) / f_i(t).
        """
        t, weights = _compute_quadrature(masks.shape[1], estimand, max_node_count)
        present, order = masks.astype(float), subsets.shape[1]
        products, log_derivatives = [], []
        for scale, k00, k01, k11 in self._iterate_product_terms():
            f_absent, f_present = (1 - t) * k00 + t * k01, (1 - t) * k01 + t * k11  # (g, nodes, players)
            log_base = np.log(f_absent).sum(2) + np.log(scale[:, None] * weights)
            products.append(np.exp(log_base[:, None] + present @ np.log(f_present / f_absent).mT))
            log_derivatives.append([(k01 - k00) / f_absent, (k11 - k01) / f_present])
        # Both terms' nodes side by side: (g, coalitions, 2 * nodes) and (2, g, 2 * nodes, players).
        product, derivatives = np.concatenate(products, 2), np.concatenate(log_derivatives, 2)
        members, terms = masks[:, subsets], []
        for state in np.ndindex((2,) * order):  # which players of S the coalition has
            factors = [derivatives[bit][..., i] for bit, i in zip(state, subsets.T, strict=True)]
            term = product @ np.prod(factors, 0)
            if order == 1:
                term += (state[0] - 0.5) * self._compute_linear_variance(subsets)[:, None]
            matches = reduce(np.logical_and, (members[..., i] == bit for i, bit in enumerate(state)))
            term *= matches.astype(float)  # cast once, and not for each group
            terms.append(term)
        covariance: Floats = reduce(operator.iadd, terms)
        return covariance

    def compute_effect_variance(self, subsets: Subsets, estimand: Estimand) -> Floats:
        """(g, effects): their prior variances.

        With F_i(s, t) the bilinear interpolation of k_i, it is the integral over s and t of
        prod_i F_i * prod_{i in S} (d2 F_i / ds dt) / F_i.
        """
        t, weights = _compute_quadrature(self.inverse_lengthscale.shape[1], estimand, _MAX_QUADRATURE_NODES)
        rows, columns = np.triu_indices(len(t))  # the integrand is symmetric in s and t
        s, t, weights = t[rows], t[columns], weights[rows] * weights[columns] * (1 + (rows != columns))
        variance: Floats = self._compute_linear_variance(subsets) * (subsets.shape[1] == 1)
        for scale, k00, k01, k11 in self._iterate_product_terms():
            factor = (1 - s) * (1 - t) * k00 + (s + t - 2 * s * t) * k01 + s * t * k11
            product = scale[:, None] * weights * np.exp(np.log(factor).sum(2))
            ratios = (k00 - 2 * k01 + k11) / factor
            if subsets.shape[1] == 1:
                variance += (product[:, None] @ ratios)[:, 0, subsets[:, 0]]
            else:
                players, (first, second) = np.unique(subsets.T, return_inverse=True)
                variance += ((product[..., None] * ratios[..., players]).mT @ ratios[..., players])[
                    :, first, second
                ]
        return variance

    def _compute_squared_amplitude(self, masks: Masks) -> Floats:
        squared: Floats = np.exp(2 * self.log_amplitude @ (masks - 0.5).T)
        return squared

    def _compute_linear_variance(self, subsets: Subsets) -> Floats:
        return self.linear_variance[:, None] * self.inverse_lengthscale[:, subsets[:, 0]]

    def _iterate_product_terms(self) -> Iterator[tuple[Floats, Floats, Floats, Floats]]:
        """For the RBF and the noise term: its scale, and k_i for a player in 0, 1 and 2 of the coalitions."""
        k00, k11 = np.exp(-self.log_amplitude)[:, None], np.exp(self.log_amplitude)[:, None]
        yield np.ones_like(self.noise_variance), k00, np.exp(-self.inverse_lengthscale)[:, None], k11
        yield self.noise_variance, k00, np.zeros_like(k00), k11


def add_to_diagonal(matrices: Floats, values: Floats) -> Floats:
    """In place."""
    np.einsum("gii->gi", matrices)[...] += values
    return matrices


def round_to_power_of_two(positive: Floats) -> Floats:
    rounded: Floats = 2.0 ** np.round(np.log2(np.maximum(positive, 1e-12)))
    return rounded


@cache
def _compute_quadrature(player_count: int, estimand: Estimand, max_node_count: int) -> tuple[Floats, Floats]:
    """Gauss-Legendre nodes on [0, 1], as a column, and weights. m nodes are exact for up to 2m players."""
    node_count = min(player_count // 2 + 1, max_node_count) if estimand == "shapley" else 1
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    return (nodes[:, None] + 1) / 2, weights / 2
