"""The estimator's own time and memory, and its coverage when a tolerance stops it."""

import numpy as np

from benchmarks.estimators import compute_coverage
from benchmarks.harness import read_own_peak_gb
from benchmarks.harness.host_worker import time_estimator
from benchmarks.stored_games import StoredGame
from sayso import estimate


def main():
    for n, budget in ((12, 256), (20, 128), (200, 200), (1000, 10_000)):
        print(
            f"{n} players, {budget} coalitions: {time_estimator(n, budget):.2f} s, {read_own_peak_gb():.2f} "
            "GB",
            flush=True,
        )
    for game in map(StoredGame, ("planet_words", "museum_sentences", "travel_generated")):
        runs = [estimate(game, game.n, 1024, seed, tolerance=0.25) for seed in range(10)]
        error, median = (
            game.compute_error([run.values for run in runs]),
            np.median([run.coalitions for run in runs]),
        )
        print(f"{game.name}, tolerance 0.25: {median:.0f} coalitions, error {error:.1%}", end=", ")
        print(f"cover {compute_coverage(game, runs):.0%}")


if __name__ == "__main__":
    main()
