"""The acquisition function: greedy A-optimal design, by variance reduction per unit of cost."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sayso.estimators.kernel import Kernel, add_to_diagonal
from sayso.estimators.linear_algebra import compute_inverse_cholesky
from sayso.estimators.sampling import Floats, Masks, list_all_masks, list_singletons
from sayso.schema import Estimand

MIN_CANDIDATE_COUNT, CANDIDATES_PER_COALITION = 400, 3
MIN_BATCH_SIZE, MAX_BATCH_SIZE, SHORTLIST_FACTOR = 8, 24, 5
#: Quadrature nodes. A ranking needs fewer than an estimate.
_NODE_COUNT = 8


@dataclass(frozen=True)
class Cost:
    """What it costs to evaluate a coalition on a model with a prefix cache.

    Args:
        players: (players,) each one's cost. It is paid if the player is present, and comes after the longest
            prefix that the coalition shares with an earlier one.
        fixed: The cost of any coalition.

    Example:
        estimate(game, 3, cost=Cost(np.array([12.0, 40.0, 7.0]), fixed=20))
    """

    players: Floats
    fixed: float

    def compute_suffix_costs(self, masks: Masks) -> Floats:
        """(coalitions, players + 1): the cost, by the length of the shared prefix."""
        costs: Floats = np.pad(masks * self.players, ((0, 0), (0, 1)))[:, ::-1].cumsum(1)[:, ::-1]
        return costs + self.fixed


def select_coalitions(
    kernel: Kernel,
    group_weights: Floats,
    observed: Masks,
    count: int,
    estimand: Estimand,
    cost: Cost | None,
    rng: np.random.Generator,
) -> Masks:
    """`count` new coalitions, the best first.

    Observing x lowers the sum of the values' variances by |u_x|^2 / Var(v(x)), where u_x = Cov(v(x), values).
    Posterior covariances do not depend on the observed outputs, so a whole round is selected before any is
    evaluated. Each batch of greedy steps runs on a shortlist of the best candidates, and then updates all.
    """
    candidates = _draw_candidates(observed, count, cost is not None, rng)
    posterior = _CandidatePosterior(kernel, estimand, observed, candidates, count)
    # With a random factor, so that rounding never decides between equal scores.
    tie_breaker = 1 + 1e-3 * rng.random((len(candidates), 1))
    suffix_costs = (cost or Cost(np.zeros(observed.shape[1]), 1)).compute_suffix_costs(
        candidates
    ) * tie_breaker
    selected: list[int] = []
    while remaining_count := count - len(selected):
        # An early observation changes many candidates' scores, so a shortlist goes stale sooner.
        batch_size = min(
            max(MIN_BATCH_SIZE, (len(observed) + len(selected)) // 4), MAX_BATCH_SIZE, remaining_count
        )
        prefix_lengths = _count_longest_shared_prefix(candidates, np.r_[observed, candidates[selected]])
        costs = suffix_costs[np.arange(len(candidates)), prefix_lengths]
        scores = _compute_scores(group_weights, posterior.compute_squared_norms(), posterior.variance, costs)
        rows = np.argsort(-scores)[: SHORTLIST_FACTOR * batch_size]
        masks, prefix_lengths, shortlist = (
            candidates[rows],
            prefix_lengths[rows],
            posterior.create_shortlist(rows, batch_size),
        )
        for _ in range(batch_size):
            costs = suffix_costs[rows, prefix_lengths]
            best = int(
                _compute_scores(group_weights, shortlist.squared_norms, shortlist.variance, costs).argmax()
            )
            shortlist.observe_candidate(best)
            selected.append(rows[best])
            suffix_costs[rows[best]] = np.inf
            np.maximum(prefix_lengths, (masks != masks[best]).argmax(1), out=prefix_lengths)
        if len(selected) < count:
            posterior.observe_batch(selected[-batch_size:])
    return candidates[selected]


class _CandidatePosterior:
    """Var(v(x)) and u_x of all candidates. With L the Cholesky factor of the observed coalitions' K,

    W = L^-1 Cov(v(observed), v(candidates)),    Var -= |W_x|^2,    u_x -= W_x^T L^-1 u_observed.
    """

    def __init__(
        self, kernel: Kernel, estimand: Estimand, observed: Masks, candidates: Masks, count: int
    ) -> None:
        self._kernel, self._candidates = kernel, candidates
        players = list_singletons(observed.shape[1])
        u = kernel.compute_effect_covariance(np.r_[observed, candidates], players, estimand, _NODE_COUNT)
        self._u = u[:, len(observed) :]  # (g, candidates, players)
        self.variance = kernel.compute_diagonal(candidates)  # (g, candidates), with the noise term
        self._whitened = np.empty((len(u), len(candidates), len(observed) + count))  # W^T
        self._count = 0
        gram, covariance = (
            kernel.compute_gram_matrix(observed),
            kernel.compute_covariance(candidates, observed),
        )
        self._update_posterior(gram, covariance, u[:, : len(observed)])

    def compute_squared_norms(self) -> Floats:
        norms: Floats = np.einsum("gcn,gcn->gc", self._u, self._u)
        return norms

    def create_shortlist(self, rows: NDArray[np.intp], max_count: int) -> _ShortlistPosterior:
        whitened, masks, u = self._whitened[:, rows, : self._count], self._candidates[rows], self._u[:, rows]
        covariance = self._kernel.compute_covariance(masks, masks) - whitened @ whitened.mT
        np.einsum("gii->gi", covariance)[...] = self.variance[:, rows]
        return _ShortlistPosterior(covariance, u @ u.mT, self._kernel.jitter, max_count)

    def observe_batch(self, rows: list[int]) -> None:
        whitened, masks = self._whitened[..., : self._count], self._candidates[rows]
        covariance = (
            self._kernel.compute_covariance(self._candidates, masks) - whitened @ whitened[:, rows].mT
        )
        self._update_posterior(
            add_to_diagonal(covariance[:, rows], self._kernel.compute_noise(masks)),
            covariance,
            self._u[:, rows],
        )

    def _update_posterior(self, gram: Floats, covariance: Floats, observed_u: Floats) -> None:
        root = compute_inverse_cholesky(gram)
        new = self._whitened[..., self._count : self._count + root.shape[1]] = covariance @ root.mT
        self._count += root.shape[1]
        self._u -= new @ (root @ observed_u)
        self.variance = np.maximum(
            self.variance - np.einsum("gco,gco->gc", new, new), self._kernel.jitter[:, None]
        )


class _ShortlistPosterior:
    """Holds C = Cov(v(x), v(y)) and G = u_x . u_y, each (g, candidates, candidates), under rank-one updates.

    Observing b, with s = sqrt(C_bb), l = C_b / s and q = G_b / s - l * G_bb / (2 s^2), gives

        C -= l l^T,    G -= l q^T + q l^T.

    Only the diagonals are updated. A row is computed from the stored l and q when its candidate is observed.
    """

    def __init__(self, covariance: Floats, gram: Floats, jitter: Floats, max_count: int) -> None:
        self._covariance, self._gram, self._jitter = covariance, gram, jitter[:, None]
        self.variance, self.squared_norms = (each.diagonal(0, 1, 2).copy() for each in (covariance, gram))
        self._l_rows, self._q_rows = np.zeros((2, len(covariance), max_count, covariance.shape[1]))
        self._count = 0

    def observe_candidate(self, index: int) -> None:
        l_rows, q_rows = self._l_rows[:, : self._count], self._q_rows[:, : self._count]
        l_column, q_column = l_rows[:, None, :, index], q_rows[:, None, :, index]
        variance = self.variance[:, index, None]
        std = np.sqrt(variance)
        l_row = (self._covariance[:, index] - (l_column @ l_rows)[:, 0]) / std
        gram_row = self._gram[:, index] - (q_column @ l_rows + l_column @ q_rows)[:, 0]
        q_row = gram_row / std - l_row * (gram_row[:, index, None] / (2 * variance))
        self._l_rows[:, self._count], self._q_rows[:, self._count] = l_row, q_row
        self._count += 1
        self.squared_norms -= 2 * l_row * q_row
        self.variance = np.maximum(self.variance - l_row**2, self._jitter)


def _compute_scores(group_weights: Floats, squared_norms: Floats, variance: Floats, costs: Floats) -> Floats:
    scores: Floats = np.maximum(group_weights @ (squared_norms / variance), 1e-200) / costs
    return scores


def _count_longest_shared_prefix(masks: Masks, others: Masks) -> NDArray[np.intp]:
    """For each mask that is not among `others`, with any of them. That is a neighbour in sorted order."""
    others = others[np.argsort(_view_as_keys(others))]
    indices = np.searchsorted(_view_as_keys(others), _view_as_keys(masks))
    neighbours = others[np.clip([indices - 1, indices], 0, len(others) - 1)]
    return np.asarray((neighbours != masks).argmax(2).max(0))


def _view_as_keys(masks: Masks) -> NDArray[np.bytes_]:
    packed = np.ascontiguousarray(np.packbits(masks, 1))
    return packed.view(f"S{packed.shape[1]}")[:, 0]


def _draw_candidates(observed: Masks, count: int, share_prefixes: bool, rng: np.random.Generator) -> Masks:
    """Coalitions of all sizes and, with `share_prefixes`, crossovers that begin as an observed one does."""
    n, draw_count = observed.shape[1], max(MIN_CANDIDATE_COUNT, CANDIDATES_PER_COALITION * count)
    if 2**n <= 4 * (len(observed) + draw_count):
        sizes = (pool := list_all_masks(n)).sum(1)  # in the order of a weighted draw without replacement
        pool = pool[np.argsort(rng.exponential(size=len(pool)) * np.bincount(sizes)[sizes])]
    else:
        pool = np.zeros((0, n), bool)
        while len(pool) < draw_count:
            sizes = rng.integers(1, n // 2 + 1, size=(draw_count * 3 // 4, 1))
            keys = rng.random((len(sizes), n), np.float32)
            smaller = keys < np.take_along_axis(np.sort(keys), sizes, 1)
            pool = _remove_repeats(np.r_[pool, np.stack([smaller, ~smaller], 1).reshape(-1, n)], observed)
    candidates = _remove_repeats(pool, observed)[:draw_count]
    if not share_prefixes:
        return candidates
    suffixes = candidates[rng.integers(len(candidates), size=draw_count)]
    prefixes = observed[rng.integers(len(observed), size=len(suffixes))]
    is_prefix = np.arange(n) < rng.integers(n, size=(len(suffixes), 1))
    return _remove_repeats(np.r_[candidates, np.where(is_prefix, prefixes, suffixes)], observed)


def _remove_repeats(masks: Masks, observed: Masks) -> Masks:
    first_rows = np.unique(_view_as_keys(np.r_[observed, masks]), return_index=True)[1] - len(observed)
    return masks[np.sort(first_rows[first_rows >= 0])]
