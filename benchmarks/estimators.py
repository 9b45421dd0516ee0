"""The error and the coverage of `sayso.estimate`, beside the best of shapiq's estimators on each game.

Error is in percent. `summed` gives the estimator only the sum over the answer's tokens, as shapiq has.
`priced` gives it the costs, as the service does; tokens are those that the first seed's coalitions need.
"""

import argparse

import numpy as np

from benchmarks.harness.peers import Peers
from benchmarks.stored_games import StoredGame
from sayso import estimate

#: The estimator's constants were set on these.
TUNED = (
    "refund_words sentiment_words bridge_sentences recipe_generated capital_words negation_words "
    "sleep_generated code_words pets_sentences doctor_words"
).split()
HELD_OUT = "planet_words museum_sentences travel_generated bridge_generated meeting_words storm_words".split()


def compute_coverage(game, runs):
    return np.mean([(run.low <= game.shapley) & (game.shapley <= run.high) for run in runs])


def compare_estimators(shapiq, game, budget, seeds):
    baseline, name, masks = shapiq.find_best_estimator(game, budget, seeds)
    asked = []

    def record_masks(masks):
        asked.append(masks)
        return game(masks)

    plain = [estimate(game, game.n, budget, seed) for seed in range(seeds)]
    candidate, cover = game.compute_error([run.values for run in plain]), compute_coverage(game, plain)
    line = (
        f"{game.name:17} {game.n:3} {budget:4} {name:>13} {100 * baseline:5.1f} {game.count_tokens(masks):6}"
    )
    line += f" | {100 * candidate:5.1f} {candidate / baseline:5.2f} {cover:5.0%}"
    figures = [candidate / baseline, cover]
    if game.table is not None:  # on the model itself, each of these would double the time
        summed = [estimate(lambda m: game(m).sum(1), game.n, budget, seed) for seed in range(seeds)]
        priced = [estimate(record_masks, game.n, budget, seed, cost=game.cost) for seed in range(seeds)]
        for runs in (summed, priced):
            figures += [
                game.compute_error([run.values for run in runs]) / baseline,
                compute_coverage(game, runs),
            ]
            line += f" | {figures[-2]:5.2f} {figures[-1]:5.0%}"
        figures.append(game.count_tokens(np.concatenate(asked)[:budget]) / game.count_tokens(masks))
        line += f" {figures[-1]:6.2f}"
    print(line, flush=True)
    return figures + [np.nan] * (7 - len(figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=TUNED + HELD_OUT)
    parser.add_argument("--budgets", type=int, nargs="+", default=[64, 128])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--live-seeds", type=int, default=2, help="for games that are played on the model")
    options = parser.parse_args()
    print(f"{'':27}{'shapiq error tokens':>26} | error ratio cover | summed      | priced      tokens")
    found = {}
    with Peers() as shapiq:
        for game in map(StoredGame, options.games):
            seeds = options.live_seeds if game.table is None else options.seeds
            found[game.name] = [compare_estimators(shapiq, game, budget, seeds) for budget in options.budgets]
    for label, names in (("tuned on", TUNED), ("held out", HELD_OUT), ("all", found)):
        if rows := [found[name] for name in names if name in found]:
            ratios, means = np.exp(np.nanmean(np.log(rows), 0)), np.nanmean(rows, 0)
            for budget, ratio, mean in zip(options.budgets, ratios, means, strict=True):
                print(
                    f"{label:8} at {budget}: ratio {ratio[0]:.2f}, cover {mean[1]:.1%}; "
                    f"summed {ratio[2]:.2f}, {mean[3]:.1%}; "
                    f"priced {ratio[4]:.2f}, {mean[5]:.1%}, tokens {ratio[6]:.2f}"
                )


if __name__ == "__main__":
    main()
