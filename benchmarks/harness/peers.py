"""shapiq, mllm-shap and Captum. They pin libraries, and so run apart: see `make .venv-peers`."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np

ESTIMATORS = ["KernelSHAP", "LeverageSHAP", "OddSHAP", "RegressionMSR"]
PYTHON = os.environ.get("PEERS_PYTHON", str(Path(__file__).parents[2] / ".venv-peers/bin/python"))


class Peers(subprocess.Popen):
    def __init__(self):
        command = [PYTHON, "-P", Path(__file__).with_name("peer_worker.py")]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)

    def call(self, *task, game=None):
        """Run a function of the worker's. `game` maps masks to values, for one that asks."""
        said = task
        while True:
            print(json.dumps(said), file=self.stdin)
            reply = json.loads(self.stdout.readline())
            if "result" in reply:
                return reply["result"]
            said = np.asarray(game(np.array(reply["masks"], bool))).tolist()

    def evaluate_estimator(self, name, game, budget, seeds):
        """One of shapiq's estimators on a stored game: its error, its name and its first coalitions."""
        asked = []

        def values(masks):
            asked.append(masks)
            return game(masks).sum(1)

        runs = [self.call("shapiq", name, game.n, budget, seed, game=values) for seed in range(seeds)]
        return game.compute_error(runs), name, np.concatenate(asked)[:budget]

    def find_best_estimator(self, game, budget, seeds):
        return min(
            (self.evaluate_estimator(name, game, budget, seeds) for name in ESTIMATORS),
            key=lambda found: found[0],
        )
