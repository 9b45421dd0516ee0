import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso import estimate
from sayso.estimators import Cost, Estimator, acquisition
from sayso.estimators.exact import compute_exact_effects
from sayso.estimators.hyperparameters import HyperparameterOptimizer
from sayso.estimators.kernel import Kernel
from sayso.estimators.linear_algebra import compute_inverse_cholesky
from sayso.estimators.sampling import list_all_masks
from testkit import ROOT

GAMES = ["refund_words", "bridge_sentences", "recipe_generated", "planet_words", "travel_generated"]
FEW = settings(max_examples=25)


def load_stored_game(name):
    table = np.load(ROOT / f"benchmarks/games/{name}.npz")
    return create_table_game(table.get("token_logprobs", table["values"])), len(
        table["values"]
    ).bit_length() - 1


def create_table_game(table):
    return lambda masks: table[masks @ (1 << np.arange(masks.shape[1]))]


def create_random_table(n, seed):
    return np.random.default_rng(seed).normal(size=2**n)


@given(st.integers(1, 5), st.integers(0, 99))
def test_exact_values_follow_their_definitions(n, seed):
    table = create_random_table(n, seed)
    shapley, orders = np.zeros(n), list(itertools.permutations(range(n)))
    for order in orders:
        rows = np.cumsum([0, *(1 << i for i in order)])
        shapley[list(order)] += np.diff(table[rows]) / len(orders)
    banzhaf = [np.mean([table[r | 1 << i] - table[r & ~(1 << i)] for r in range(2**n)]) for i in range(n)]
    for estimand, expected in (("shapley", shapley), ("banzhaf", banzhaf)):
        found = estimate(create_table_game(table), n, 2**n + seed, seed, estimand=estimand)
        assert found.exact
        assert found.values == pytest.approx(expected)
        assert (found.low == found.high).all()


@FEW
@given(st.integers(1, 8), st.integers(2, 300), st.integers(0, 99))
def test_values_sum_to_the_whole_and_the_budget_holds(n, budget, seed):
    table, asked = create_random_table(n, seed), []

    def game(masks):
        asked.extend(map(bytes, masks))
        return create_table_game(table)(masks)

    found = estimate(game, n, budget, seed)
    assert len(set(asked)) == len(asked) == found.coalitions <= budget
    assert found.values.sum() == pytest.approx(table[-1] - table[0])
    assert (found.base_value, found.grand_value) == (table[0], table[-1])
    assert np.isfinite([found.low, found.high]).all()
    assert (found.low <= found.values).all()
    assert (found.values <= found.high).all()


@FEW
@given(st.integers(1, 30), st.integers(2, 100), st.sampled_from(["shapley", "banzhaf"]))
def test_constant_game_gives_zeros(n, budget, estimand):
    found = estimate(lambda masks: np.full(len(masks), 3.0), n, budget, estimand=estimand)
    assert found.values == pytest.approx(np.zeros(n), abs=1e-9)


@FEW
@given(st.integers(0, 99))
def test_dummy_and_symmetry_axioms_hold(seed):
    found = estimate(lambda masks: masks[:, 0] * masks[:, 1] + 3.0 * masks[:, 2], 10, 120, seed)
    assert found.values == pytest.approx([0.5, 0.5, 3] + [0] * 7, abs=0.02)


@pytest.mark.parametrize("estimand", ["shapley", "banzhaf"])
def test_there_is_no_limit_of_62_players(estimand):
    weights = np.random.default_rng(0).normal(size=150)
    assert estimate(lambda masks: masks @ weights, 150, 800, estimand=estimand).values == pytest.approx(
        weights, abs=0.02
    )


def test_several_outputs_get_values_of_their_own():
    weights = np.random.default_rng(0).normal(size=(12, 3))
    found = estimate(lambda masks: masks @ weights, 12, 100)
    assert found.output_values == pytest.approx(weights.T, abs=0.02)
    assert found.values == pytest.approx(found.output_values.sum(0))


@pytest.mark.parametrize("name", GAMES)
def test_on_real_games_the_error_shrinks_and_the_intervals_cover(name):
    game, n = load_stored_game(name)
    exact, errors, covered = estimate(game, n, 2**n).values, [], []
    for budget, seeds in ((24, 10), (64, 10), (256, 2), (1500, 1)):
        runs = [estimate(game, n, budget, seed) for seed in range(seeds)]
        errors.append(np.mean([np.linalg.norm(run.values - exact) for run in runs]))
        covered += [(run.low <= exact) & (exact <= run.high) for run in runs]
    assert np.mean(covered) >= 0.85
    assert errors[3] < errors[2] / 1.8 < errors[1] / 1.8**2


@pytest.mark.parametrize("estimand", ["shapley", "banzhaf"])
@pytest.mark.parametrize("order", [1, 2])
def test_kernels_closed_forms_equal_sums_over_all_coalitions(estimand, order):
    rng, masks = np.random.default_rng(0), list_all_masks(6)
    kernel = Kernel(rng.random((2, 6)), rng.normal(size=(2, 6)), rng.random(2), rng.random(2))
    subsets = np.array(list(itertools.combinations(range(6), order)))
    sums = compute_exact_effects(masks, np.eye(64), subsets, estimand)
    covariance = kernel.compute_gram_matrix(masks) - kernel.jitter[:, None, None] * np.eye(64)
    assert kernel.compute_diagonal(masks) == pytest.approx(
        np.einsum("gii->gi", kernel.compute_gram_matrix(masks))
    )
    assert kernel.compute_effect_covariance(masks, subsets, estimand) == pytest.approx(
        covariance @ sums.T, abs=1e-7
    )
    variances = np.einsum("ea,gab,eb->ge", sums, covariance, sums)
    assert kernel.compute_effect_variance(subsets, estimand) == pytest.approx(variances, abs=1e-7)


def test_likelihood_gradient_matches_finite_differences(monkeypatch):
    monkeypatch.setattr(Kernel, "jitter", np.zeros(2))  # which is no part of the model
    rng, optimizer = np.random.default_rng(0), HyperparameterOptimizer(2, 5)
    masks, outputs = list_all_masks(5)[::2], rng.normal(size=(2, 16))

    def compute_loss(state):
        optimizer._parameters = state
        covariance = optimizer.kernel.compute_gram_matrix(masks)
        squares = np.einsum("ga,gab,gb->g", outputs, np.linalg.inv(covariance), outputs)
        return (np.linalg.slogdet(covariance)[1] + 16 * np.log(squares)).sum() / 2

    state = optimizer._parameters = rng.normal(size=optimizer._parameters.shape)
    gradient = optimizer._compute_likelihood_gradient(masks, outputs)
    slopes = [
        (compute_loss(state + step) - compute_loss(state - step)) / 2e-5 for step in 1e-5 * np.eye(len(state))
    ]
    assert gradient == pytest.approx(slopes, abs=1e-4)


@pytest.mark.parametrize("estimand", ["shapley", "banzhaf"])
@pytest.mark.parametrize("budget", [150, 2**10])
def test_interactions_separate_synergy_from_redundancy(estimand, budget):
    def game(masks):
        return 2.0 * (masks[:, 1] & masks[:, 4]) + 3 * (masks[:, 2] | masks[:, 7]) + masks[:, 0]

    first, second, third, *_ = estimate(game, 10, budget, estimand=estimand).interactions
    assert (first.players, second.players) == ((2, 7), (1, 4))
    assert [first.value, second.value, third.value] == pytest.approx([-3, 2, 0], abs=0.05)


@pytest.mark.parametrize("seed", range(2))
def test_two_facts_are_found_among_more_players_than_coalitions(seed):
    rng = np.random.default_rng(seed)
    facts, slight = rng.choice(200, 2, replace=False), rng.normal(0, 0.05, 200)
    found = estimate(lambda m: 8 * m[:, facts].all(1) + m @ slight + np.sin(m @ slight * 400) / 2, 200, 150)
    assert set(np.argsort(-found.values)[:2]) == set(facts)
    rest = np.delete(np.arange(200), facts)
    assert np.mean((found.low[rest] < slight[rest]) & (slight[rest] < found.high[rest])) > 0.85
    assert np.mean((found.low[rest] < 0) & (found.high[rest] > 0)) > 0.9


def test_cost_model_favours_cheap_coalitions():
    def players_computed(cost):
        asked = []
        estimate(lambda masks: asked.extend(masks.tolist()) or game(masks), n, 96, cost=cost)
        return len({tuple(mask[: i + 1]) for mask in asked for i in range(n) if mask[i]})

    game, n = load_stored_game("bridge_sentences")
    assert players_computed(Cost(np.full(n, 14.0), 20)) < 0.85 * players_computed(None)


def test_rounding_errors_seldom_change_a_choice():
    """A hyperparameter lies within such an error of a quantization boundary in about 3% of runs."""

    def has_changed(name, seed):
        (game, n), rng = load_stored_game(name), np.random.default_rng(seed)
        noisy = estimate(
            lambda masks: (clean := game(masks)) + rng.normal(0, 1e-5, clean.shape), n, 128, seed
        )
        return np.abs(noisy.values - estimate(game, n, 128, seed).values).max() > 1e-3

    names = ["refund_words", "sentiment_words", "capital_words"]
    assert sum(has_changed(name, seed) for name in names for seed in range(14)) <= 3


def test_tolerance_stops_early_and_is_met():
    game = create_table_game(np.load(ROOT / "benchmarks/games/sentiment_words.npz")["values"])
    exact, found = estimate(game, 13, 2**13).values, estimate(game, 13, 2**13, tolerance=0.15)
    assert found.coalitions < 1000
    assert np.linalg.norm(found.values - exact) < 0.15 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("game", "n", "budget", "cause"),
    [
        (lambda masks: masks.sum(1), 0, 8, "at least 1 player"),
        (lambda masks: masks.sum(1), 3, 1, "budget"),
        (lambda masks: [1.0], 3, 8, "shape"),
        (lambda masks: np.full(len(masks), np.nan), 3, 8, "not finite"),
    ],
)
def test_bad_game_is_named(game, n, budget, cause):
    with pytest.raises(ValueError, match=cause):
        estimate(game, n, budget)


def run_estimator(game, n, budget, is_pipelined, reports):
    """Returns the coalitions, the values, and how many rounds were in flight at each `tell`."""
    estimator, pending, asked, depths = Estimator(n, budget, 3, "shapley", None), [], [], []
    while not estimator.is_finished:
        while estimator.can_ask and (is_pipelined or not pending):
            pending.append(estimator.ask())
            asked += pending[-1].tolist()
        depths.append(len(pending))
        estimator.tell(game(pending.pop(0)))
        if reports:
            estimator.compute_estimate()
    return asked, estimator.compute_estimate().values.tolist(), depths


@pytest.mark.parametrize(("n", "budget"), [(12, 256), (70, 256), (12, 700), (12, 100)])
def test_pipelining_and_running_estimates_change_no_choice_and_no_value(n, budget):
    def game(masks):
        return np.sin(masks @ np.linspace(0, 1, n)) + masks[:, :2].all(1)

    *expected, _ = run_estimator(game, n, budget, is_pipelined=False, reports=False)
    *actual, depths = run_estimator(game, n, budget, is_pipelined=True, reports=True)
    assert actual[0] == expected[0]
    assert actual[1] == pytest.approx(expected[1], abs=1e-9)
    assert depths[0] == (2 if budget >= 256 else 1)  # the model has work during the first fit


@given(st.integers(1, 60), st.integers(0, 2**32))
def test_inverse_cholesky_matches_lapack(size, seed):
    factors = np.random.default_rng(seed).normal(size=(2, size, size + 3))
    matrices = factors @ factors.mT
    assert np.allclose(compute_inverse_cholesky(matrices.copy()) @ np.linalg.cholesky(matrices), np.eye(size))


@pytest.mark.parametrize("seed", range(3))
def test_selection_is_the_greedy_a_optimal_design(monkeypatch, seed):
    monkeypatch.setattr(acquisition, "SHORTLIST_FACTOR", 64)
    rng, masks = np.random.default_rng(seed), list_all_masks(6)
    kernel = Kernel(rng.random((2, 6)), rng.normal(size=(2, 6)) / 3, rng.random(2) / 10, rng.random(2))
    gram, weights = kernel.compute_gram_matrix(masks), np.array([1, 0.5])
    effects = kernel.compute_effect_covariance(masks, np.arange(6)[:, None], "shapley")

    def compute_explained_variance(rows):
        solved = np.linalg.solve(gram[:, rows][..., rows], effects[:, rows])
        return weights @ (effects[:, rows] * solved).sum((1, 2))

    rows = [0, 63]
    for mask in acquisition.select_coalitions(kernel, weights, masks[rows], 14, "shapley", None, rng):
        before = compute_explained_variance(rows)
        gains = {row: compute_explained_variance([*rows, row]) - before for row in set(range(64)) - set(rows)}
        rows.append(int(mask @ (1 << np.arange(6))))
        assert gains[rows[-1]] == pytest.approx(max(gains.values()), rel=1.1e-3)
