"""The estimator, with an ask-and-tell interface that serves a function and a service alike."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sayso.estimators.acquisition import Cost, select_coalitions
from sayso.estimators.exact import compute_exact_weights
from sayso.estimators.fitting import SURROGATE_SIZE, SurrogateFitter, compute_exact_estimate
from sayso.estimators.hyperparameters import HyperparameterOptimizer
from sayso.estimators.results import Estimate
from sayso.estimators.rounds import Round, plan_rounds
from sayso.estimators.sampling import Floats, Masks, Subsets, draw_coalitions, list_all_masks, pack_mask
from sayso.estimators.threads import limit_blas_threads
from sayso.schema import Estimand


def count_planned_coalitions(player_count: int, budget: int | None) -> int:
    return int(min(2**player_count, 32 + 16 * player_count if budget is None else budget))


class Estimator:
    """`ask` for a round of coalitions and `tell` their outputs, until `is_finished`.

    While `can_ask` holds, rounds may be pipelined: asked for before earlier ones are told. That changes no
    selection. The coalitions of `selected` come first: they are those of an earlier run, whose outputs are
    stored. The budget is split into about `round_count` rounds.
    """

    def __init__(
        self,
        player_count: int,
        budget: int | None,
        seed: int,
        estimand: Estimand,
        tolerance: float | None,
        cost: Cost | None = None,
        round_count: int = 4,
        selected: Iterable[Masks] = (),
    ) -> None:
        if player_count < 1 or (budget is not None and budget < 2):
            raise ValueError(
                f"a game needs at least 1 player and a budget of at least 2; n_players is {player_count} and "
                f"budget is {budget}"
            )
        if estimand not in ("shapley", "banzhaf"):
            raise ValueError(f"the estimand is shapley or banzhaf, not {estimand!r}")
        self._player_count = n = int(player_count)
        self._seed, self._estimand, self._tolerance, self._cost = seed, estimand, tolerance, cost
        self.planned_count = count_planned_coalitions(n, budget)
        self.is_finished = False
        #: The coalitions from the acquisition function. Any further ones follow from the seed.
        self.selected: Masks = np.array([*selected] or [np.zeros(n, bool), np.ones(n, bool)])
        self._rounds = deque(plan_rounds(n, self.planned_count, round_count, bool(tolerance)))
        #: Those asked for and not yet told, each with the draw count at its end.
        self._pending_rounds: deque[tuple[Round, int]] = deque()
        self._masks = np.zeros((0, n), bool)
        self._outputs: Floats = np.zeros((0, 0))
        self._draw_count = 0  # of the rounds told
        self._estimate: Estimate | None = None
        self._row_by_mask: dict[bytes, int] = {}
        self._random_masks = draw_coalitions(n, seed)
        self._drawn_rows: list[int] = []
        self._fitter: SurrogateFitter | None = None
        #: The acquisition function's kernel and group weights. They are frozen after the warm-up, so that
        #: later rounds do not depend on earlier rounds' outputs.
        self._acquisition_model = HyperparameterOptimizer(1, n).kernel, np.ones(1)

    @property
    def can_ask(self) -> bool:
        """Whether no pending round's outputs can change the next selection, or stop the run."""
        if not self._rounds or self.is_finished:
            return False
        is_selected = (
            self._rounds[0].selection_end <= len(self.selected) or len(self._masks) >= SURROGATE_SIZE
        )
        pending = [each for each, _ in self._pending_rounds]
        is_independent = is_selected or not any(each.updates_selection for each in pending)
        return not pending or (is_independent and not self._tolerance)

    def ask(self) -> Masks:
        start, current = len(self._masks), self._rounds.popleft()
        if current.end - start == 2**self._player_count:
            masks = list_all_masks(self._player_count)[[0, -1, *range(1, current.end - 1)]]
        elif current.end <= SURROGATE_SIZE:
            masks = self._select_until(current.selection_end)[start : current.end]
        else:
            masks = self._draw_until(current.end)
        self._masks = np.concatenate([self._masks, masks])
        self._pending_rounds.append((current, len(self._drawn_rows)))
        return masks

    def tell(self, outputs: Floats) -> None:
        """Take the outputs, (m,) or (m, k), of the oldest pending round."""
        current, self._draw_count = self._pending_rounds.popleft()
        expected = current.end - len(self._outputs)
        if outputs.ndim not in (1, 2) or len(outputs) != expected or not outputs.size:
            raise ValueError(f"the game returned shape {outputs.shape} for {expected} coalitions")
        if not np.isfinite(outputs).all():
            raise ValueError("the game returned a value that is not finite")
        outputs = outputs.reshape(expected, -1)
        self._outputs = np.concatenate([self._outputs, outputs]) if len(self._outputs) else outputs
        self._estimate, self.is_finished = None, current.end == self.planned_count
        if current.fit_count and current.end < 2**self._player_count:
            self._fit_hyperparameters(current)
        if self._tolerance:
            estimate = self._compute_values()
            # Strictly less: a sample in which every output is equal is no reason to stop.
            threshold = self._tolerance * np.linalg.norm(estimate.values)
            self.is_finished |= bool(np.linalg.norm(estimate.high - estimate.values) < threshold)

    def compute_estimate(self) -> Estimate:
        """From the rounds told so far. Calling it or not changes no later result."""
        estimate = self._compute_values()
        if estimate.exact or not (self.is_finished and self._fitter):
            return estimate
        with limit_blas_threads():
            return replace(estimate, interactions=self._fitter.compute_interactions())

    def compute_weights(self, subsets: Subsets) -> tuple[Masks, Floats]:
        """Once finished: coalitions, and the (effects, coalitions) weights of their outputs.

        Past SURROGATE_SIZE coalitions they are the surrogate's alone, so they omit the regression's
        averaging.
        """
        if len(self._outputs) == 2**self._player_count:
            return self._masks, compute_exact_weights(self._masks, subsets, self._estimand)
        assert self._fitter
        return self._fitter.surrogate.masks, self._fitter.surrogate.compute_weights(subsets, self._estimand)

    def _fit_hyperparameters(self, current: Round) -> None:
        self._fitter = self._fitter or SurrogateFitter(self._player_count, self._estimand, self._outputs)
        is_final = bool(self._tolerance) or not any(each.fit_count for each in self._list_later_rounds())
        rows = slice(current.fit_count)
        with limit_blas_threads():
            self._fitter.fit_hyperparameters(self._masks[rows], self._outputs[rows], is_final)
        if current.updates_selection:
            self._acquisition_model = self._fitter.get_acquisition_model()

    def _list_later_rounds(self) -> list[Round]:
        return [*(each for each, _ in self._pending_rounds), *self._rounds]

    def _compute_values(self) -> Estimate:
        masks, outputs = self._masks[: len(self._outputs)], self._outputs
        with limit_blas_threads():
            if not self._estimate and len(outputs) == 2**self._player_count:
                self._estimate = compute_exact_estimate(masks, outputs, self._estimand)
            elif not self._estimate:
                assert self._fitter
                self._estimate = self._fitter.compute_estimate(
                    masks, outputs, self._drawn_rows[: self._draw_count]
                )
        return self._estimate

    def _select_until(self, end: int) -> Masks:
        if (count := end - len(self.selected)) > 0:
            rng = np.random.default_rng([self._seed, len(self.selected)])
            with limit_blas_threads():
                new = select_coalitions(
                    *self._acquisition_model, self.selected, count, self._estimand, self._cost, rng
                )
            self.selected = np.concatenate([self.selected, new])
        return self.selected

    def _draw_until(self, end: int) -> Masks:
        """A drawn coalition that was already selected joins the random sample at no cost."""
        rows = self._row_by_mask = self._row_by_mask or {
            pack_mask(mask): row for row, mask in enumerate(self._masks)
        }
        new_masks = []
        while len(rows) < end:
            if (packed := pack_mask(mask := next(self._random_masks))) not in rows:
                rows[packed] = len(rows)
                new_masks.append(mask)
            self._drawn_rows.append(rows[packed])
        return np.array(new_masks)
