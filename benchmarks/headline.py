"""The time to reach the error that the best stack a user can assemble has at 256 coalitions.

The stack is shapiq's best estimator for the game, on the fastest of padded batches, those with a shared
prefix and, to generate, llama.cpp's server. Errors are against a stored game's exact values. sayso's budget
is the least with which it is as accurate over the same seeds. Each side is then timed whole, on the model.

mllm-shap and Captum would take hours. Their time is their measured seconds for each coalition, times the
coalitions that Leverage SHAP needs: it is mllm-shap's best estimator, and better than any of Captum's.
"""

import argparse
import time
from statistics import geometric_mean

import numpy as np

from benchmarks.harness import describe_machine, start_fresh_service, time_job
from benchmarks.harness.llama_cpp import start_llama_generator
from benchmarks.harness.padded_baseline import PaddedBaseline, SharedPrefixBaseline
from benchmarks.harness.peers import Peers
from benchmarks.stored_games import StoredGame
from sayso.coordinator.loop import get_round_count
from sayso.estimators import Estimator
from sayso.values import Reply, create_value_function
from testkit import SMOL

#: The workloads' shapes, with few enough players for exact values. No constant was set on them.
GAMES = ["planet_words", "travel_generated", "museum_sentences", "bridge_generated"]
BUDGET, SEEDS = 256, 10


def find_min_budget(error_at, target, budgets):
    """By bisection. The last budget stands for any that is larger."""
    low, high = -1, len(budgets) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if error_at(budgets[middle]) <= target else (middle, high)
    return budgets[high]


def compute_sayso_error(game, budget):
    """Of the estimator as the service sets it up."""

    def run(seed):
        rounds = get_round_count(create_value_function(game.request.value))
        estimator = Estimator(game.n, budget, seed, "shapley", None, game.cost, rounds)
        while not estimator.is_finished:
            estimator.tell(game(estimator.ask()))
        return estimator.compute_estimate().values

    return game.compute_error([run(seed) for seed in range(SEEDS)])


def time_stack(peers, estimator, game, baseline, answers):
    value, longest = create_value_function(game.request.value), game.request.max_new_tokens

    def values(masks):
        prompts = baseline.encode_all([game.render_conversation(mask) for mask in masks.tolist()])
        full = int(masks.all(1).argmax())
        if not value.needs_generation():
            return baseline.score(prompts, baseline.generate([prompts[full]], longest)[0])
        texts = answers(prompts, longest)
        return [value.score(Reply(text), Reply(texts[full])) for text in texts]

    started = time.perf_counter()
    peers.call("shapiq", estimator, game.n, BUDGET, 0, game=values)
    return time.perf_counter() - started


def compare_with_peers(peers, game, baseline, llama_server):
    target, estimator, _ = peers.find_best_estimator(game, BUDGET, SEEDS)
    budget = find_min_budget(lambda budget: compute_sayso_error(game, budget), target, range(48, 385, 8))
    calls = find_min_budget(
        lambda calls: peers.evaluate_estimator("LeverageSHAP", game, calls, SEEDS)[0],
        target,
        range(128, 2**game.n + 1, 32),
    )
    with start_fresh_service(SMOL) as (client, _):
        candidate, result, _ = time_job(client, game.fields | {"budget": budget})
    print(
        f"{game.name}: {estimator} has an error of {target:.2%}. sayso has "
        f"{compute_sayso_error(game, budget):.2%}",
        end=" ",
    )
    print(
        f"at {budget} coalitions ({game.compute_error([result.values]):.2%} in the timed run), in "
        f"{candidate:.1f} s"
    )

    scores = not create_value_function(game.request.value).needs_generation()
    engines = {"padded": baseline, "shared prefix": SharedPrefixBaseline(SMOL, model=baseline.model)}
    stacks = {name: time_stack(peers, estimator, game, each, each.answers) for name, each in engines.items()}
    if llama_server and not scores:
        with start_llama_generator(llama_server, SMOL) as answers:
            stacks["llama.cpp"] = time_stack(peers, estimator, game, baseline, answers)
    chat, longest = game.render_conversation(np.ones(game.n, bool)), game.request.max_new_tokens
    tools = {"mllm-shap": calls * peers.call("mllm-shap", SMOL, chat, game.request.players, scores, longest)}
    if scores:
        texts = [player.text for player in result.players]
        tools["Captum"] = calls * peers.call("Captum", SMOL, chat, texts, result.answer)
    for name, seconds in (stacks | tools).items():
        how = f"{calls} coalitions, projected" if name in tools else "measured"
        print(f"{name:>14} {seconds:7.1f} s  ratio {seconds / candidate:5.1f}  {how}", flush=True)
    return min(stacks.values()) / candidate, min(tools.values()) / candidate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=GAMES, help="tables in benchmarks/games")
    parser.add_argument("--llama-server", help="the path of llama.cpp's server")
    options = parser.parse_args()
    print(f"{SMOL}, float32, {describe_machine()}.")
    baseline = PaddedBaseline(SMOL)
    with Peers() as peers:
        ratios = [
            compare_with_peers(peers, StoredGame(name), baseline, options.llama_server)
            for name in options.games
        ]
    stack, tools = map(geometric_mean, zip(*ratios, strict=True))
    print(f"Geometric means: {stack:.1f} over the best stack, {tools:.1f} over the faster of the two tools.")


if __name__ == "__main__":
    main()
