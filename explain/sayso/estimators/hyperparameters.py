"""Maximum a posteriori estimation of the kernel's hyperparameters, under a hierarchical prior."""

import numpy as np

from sayso.estimators.kernel import BIAS_VARIANCE, Kernel, add_to_diagonal
from sayso.estimators.linear_algebra import compute_inverse_cholesky
from sayso.estimators.sampling import Floats, Masks

# Standard deviations and means of the normal priors. All are on a log scale.
GROUP_STD = 0.6  # of a player's inverse lengthscale in one output group, in a game of 12 players
SHARED_STD = 0.8  # of the part that all groups share, in a game of 12 players
GROUP_SLOPE, SHARED_SLOPE = 0.3, 0.6  # both grow with log(players), as relatively fewer are relevant
AMPLITUDE_STD = 1.8  # times the player's inverse lengthscale, capped at 1
NOISE_MEAN, LINEAR_MEAN, LINEAR_STD = -3.0, -1.0, 1.5

COLD_STEP_COUNT, WARM_STEP_COUNT, FINAL_STEP_COUNT = 22, 14, 8
LEARNING_RATE = 0.25


def compute_minibatch_size(player_count: int) -> int:
    """A gradient's cost is cubic in its coalitions. A minibatch needs more of them than there are players."""
    return max(112, player_count * 8 // 5)


class HyperparameterOptimizer:
    """Each call of `fit` starts from the previous optimum."""

    def __init__(self, group_count: int, player_count: int) -> None:
        self._player_count = n = player_count
        log_size = np.log(max(n / 12, 1))
        self._group_std = GROUP_STD * (1 + GROUP_SLOPE * log_size)
        self._shared_std = SHARED_STD * (1 + SHARED_SLOPE * log_size)
        # A non-centred parameterization, standard normal under the prior. For each group: n inverse
        # lengthscales, n amplitudes, the lengthscales' offset, the noise and the linear variance. Then the n
        # shared parts of the inverse lengthscales.
        self._parameters = np.zeros(group_count * (2 * n + 3) + n)
        #: (g,): the factor that each group's kernel is scaled by, at the last step.
        self.signal_variance: Floats = np.ones(group_count)

    @property
    def kernel(self) -> Kernel:
        by_group, amplitude, (offset, noise, linear), shared = self._unpack_parameters()
        logs = (
            self._group_std * by_group
            + self._shared_std * shared
            + offset[:, None]
            - np.log(self._player_count)
        )
        inverse_lengthscale = np.exp(np.minimum(logs, 2.5))
        return Kernel(
            inverse_lengthscale,
            AMPLITUDE_STD * np.minimum(inverse_lengthscale, 1) * amplitude,
            np.exp(NOISE_MEAN + noise),
            np.exp(LINEAR_MEAN + LINEAR_STD * linear),
        )

    def fit(self, masks: Masks, outputs: Floats, is_final: bool) -> None:
        """`outputs` is (groups, coalitions), and centred. A fit that is not final only steers the selection.

        It takes a fixed number of damped Adam steps on seeded minibatches, with no line search. The result is
        then a smooth function of the outputs, which does not amplify their rounding errors.
        """
        # A final fit to many coalitions starts close to its optimum.
        step_count = FINAL_STEP_COUNT if is_final and len(masks) > 192 else WARM_STEP_COUNT
        if not self._parameters.any():
            step_count = COLD_STEP_COUNT
        if is_final and len(masks) < min(2 * self._player_count, 192):  # underdetermined
            step_count *= 2
        first_moment, second_moment = np.zeros((2, len(self._parameters)))
        rng = np.random.default_rng(0)
        for step in range(1, step_count + 1):
            rows = rng.permutation(len(masks))[: compute_minibatch_size(self._player_count)]
            likelihood_gradient = self._compute_likelihood_gradient(masks[rows], outputs[:, rows])
            gradient = self._parameters + len(masks) / len(rows) * likelihood_gradient
            first_moment = 0.7 * first_moment + 0.3 * gradient
            second_moment = 0.9 * second_moment + 0.1 * gradient**2
            update = first_moment / (1 - 0.7**step) / (np.sqrt(second_moment / (1 - 0.9**step)) + 0.1)
            self._parameters -= LEARNING_RATE * min(1, 2 * (step_count + 1 - step) / step_count) * update
            # The likelihood of an exactly additive game is unbounded.
            _, amplitude, (_, _, linear), _ = self._unpack_parameters()
            amplitude.clip(-2, 2, out=amplitude)
            linear.clip(-4, 4, out=linear)

    def _unpack_parameters(self) -> tuple[Floats, Floats, Floats, Floats]:
        n = self._player_count
        by_group = self._parameters[:-n].reshape(-1, 2 * n + 3)
        return by_group[:, :n], by_group[:, n : 2 * n], by_group[:, 2 * n :].T, self._parameters[-n:]

    def _compute_likelihood_gradient(self, masks: Masks, outputs: Floats) -> Floats:
        """The gradient of the negative log marginal likelihood L, with the signal variance profiled out.

        dL/dK = (K^-1 - alpha alpha^T / v) / 2, where alpha = K^-1 y and v = y^T alpha / coalitions
        (Rasmussen and Williams, equation 5.9). The rest is the chain rule through `Kernel`.
        """
        kernel, x = self.kernel, masks - 0.5
        (rbf, covariance), noise = kernel.compute_components(masks, masks), kernel.compute_noise(masks)
        root = compute_inverse_cholesky(add_to_diagonal(covariance, noise))
        d_gram = root.mT @ root
        alpha = (d_gram @ outputs[..., None])[..., 0]
        self.signal_variance = variance = (alpha * outputs).mean(1)
        alpha /= np.sqrt(np.maximum(variance, 1e-300))[:, None]
        d_gram -= alpha[:, :, None] * alpha[:, None]  # 2 dL/dK

        rbf *= d_gram  # from here on, twice the gradients by the logs of these two terms
        noise *= np.einsum("gii->gi", d_gram)
        row_sums, w, c = rbf.sum(2), kernel.inverse_lengthscale, kernel.linear_variance
        d_amplitude = 2 * (row_sums + noise) @ x
        d_bias = BIAS_VARIANCE * d_gram.sum((1, 2))
        d_gram *= c[:, None, None] / 2
        d_gram += rbf
        projected = (d_gram.reshape(-1, len(x)) @ x).reshape(len(w), *x.shape)
        d_w = 2 * np.einsum("gan,an->gn", projected, x) - row_sums.sum(1, keepdims=True) / 2
        # With the signal variance profiled out, scaling K changes nothing: its terms' gradients sum to 0.
        d_log_c = -(row_sums.sum(1) + noise.sum(1) + d_bias)
        d_log_w = d_w * w + d_amplitude * kernel.log_amplitude * (w < 1)
        by_group = [
            self._group_std * d_log_w,
            AMPLITUDE_STD * np.minimum(w, 1) * d_amplitude,
            d_log_w.sum(1),
            noise.sum(1),
            LINEAR_STD * d_log_c,
        ]
        halves = (variance > 0) / 2  # a constant group has no likelihood
        return np.append(np.column_stack(by_group) * halves[:, None], self._shared_std * halves @ d_log_w)
