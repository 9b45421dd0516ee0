"""The games of benchmarks/games, each a request and its values, and the command that writes those.

A game of up to 14 players has a table of all coalitions: row r holds player i where bit i of r is set. A
larger one is played on the model, and stores only its Shapley values from a long run.
"""

import argparse
import asyncio
import json
import shelve
from functools import cache, cached_property
from itertools import islice, pairwise, takewhile
from operator import eq
from pathlib import Path

import numpy as np

from sayso import Request, estimate
from sayso.backend import Model
from sayso.coordinator import JobRecorder, admit_request
from sayso.coordinator.cost import estimate_cost
from sayso.coordinator.evaluator import Evaluator
from sayso.coordinator.outcome_cache import OutcomeCache
from sayso.estimators.sampling import draw_pairs, list_all_masks
from sayso.players import Game, split_into_players
from sayso.schema.request import DEFAULT_ANSWER_TOKENS
from sayso_serve import backends
from sayso_serve.auxiliary_models import AuxiliaryModelSet
from sayso_serve.config import TransformersConfig
from testkit import SMOL

GAMES = Path(__file__).parent / "games"
#: Coalitions that were played on a model, so that no run pays for one twice.
EVALUATION_CACHE = Path.home() / ".cache/sayso/played"
LONG_RUN = 3000


@cache
def _load_backend(model):
    return backends.create_backend(TransformersConfig(kind="transformers", model=model), accelerated=False)


class LiveGame:
    """A request's game on the model itself: masks in, and (coalitions, outputs) out."""

    def __init__(self, name, request):
        self._name, self._request, self._runner = name, request, asyncio.Runner()

    def __call__(self, masks):
        EVALUATION_CACHE.mkdir(parents=True, exist_ok=True)
        with shelve.open(EVALUATION_CACHE / self._name) as known:
            keys = [np.packbits(mask).tobytes().hex() for mask in masks]
            if new := {key: mask for key, mask in zip(keys, masks, strict=True) if key not in known}:
                outputs = self._runner.run(self._evaluator.compute_outputs(np.array(list(new.values()))))
                known.update(zip(new, outputs.tolist(), strict=True))
            return np.array([known[key] for key in keys])

    @cached_property
    def _evaluator(self):
        async def start():
            model, recorder = await Model.from_backend(backend, AuxiliaryModelSet({})), JobRecorder()
            job = await admit_request(self._request, model)
            outcome_cache = OutcomeCache(job.game, model, recorder)
            return Evaluator(job, model, recorder, outcome_cache, asyncio.get_running_loop())

        backend = _load_backend(self._request.model or SMOL)
        return self._runner.run(start())


class StoredGame:
    def __init__(self, name, directory=GAMES):
        self.name, self.file = name, GAMES / f"{name}.npz"
        self.fields = json.loads((directory / f"{name}.json").read_bytes())
        self.request = Request(**self.fields)
        players = split_into_players(self.request)
        self.n, self.cost = (
            len(players),
            estimate_cost(self.request, players, self.request.max_new_tokens or DEFAULT_ANSWER_TOKENS),
        )
        self.prompts, self.played = Game(self.request, players, {}), LiveGame(name, self.request)

    def __call__(self, masks):
        """One column for each answer token, where the value function has them."""
        return self.played(masks) if self.table is None else self.table[masks @ (1 << np.arange(self.n))]

    @cached_property
    def table(self):
        stored = np.load(self.file)
        if "shapley" in stored:
            return None
        return np.float64(stored.get("token_logprobs", stored["values"][:, None]))

    @cached_property
    def shapley(self):
        return (
            np.load(self.file)["shapley"] if self.table is None else estimate(self, self.n, 2**self.n).values
        )

    def compute_error(self, runs):
        """The root mean square of each run's L2 distance from the Shapley values, over their norm."""
        return np.sqrt(((np.array(runs) - self.shapley) ** 2).sum(1).mean()) / np.linalg.norm(self.shapley)

    def render_conversation(self, mask):
        return [{**turn.fields, "content": turn.text} for turn in self.prompts.render(mask).turns]

    def count_tokens(self, masks):
        """What an engine with a prefix tree computes. A generated answer counts as of the full length."""
        from transformers import AutoTokenizer

        tokenizer = _load_cached(AutoTokenizer.from_pretrained, self.request.model or SMOL)
        chats = [self.render_conversation(mask) for mask in masks.tolist()]
        if tokenizer.chat_template:
            ids = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
        else:
            ids = tokenizer([chat[-1]["content"] for chat in chats]).input_ids
        shared = sum(sum(takewhile(bool, map(eq, *pair))) for pair in pairwise(sorted(ids)))
        scored = self.request.value.name == "answer_logprob"
        answer = self(masks[:1]).shape[1] if scored else self.request.max_new_tokens
        return sum(map(len, ids)) - shared + (answer - 1) * len(masks)

    def store(self):
        if self.n > 14:
            halves = [run_leverage_shap(self.played, self.n, LONG_RUN // 2, seed) for seed in (100, 101)]
            mean = np.mean(halves, 0)
            doubt = np.linalg.norm(halves[0] - mean) / np.linalg.norm(mean)
            return np.savez_compressed(self.file, shapley=mean, doubt=doubt)
        outputs = self.played(list_all_masks(self.n))
        parts = {"token_logprobs": np.float32(outputs)} if outputs.shape[1] > 1 else {}
        return np.savez_compressed(self.file, values=np.float32(outputs.sum(1)), **parts)


@cache
def _load_cached(load, name):
    return load(name)


def run_leverage_shap(game, n, budget, seed):
    """Leverage SHAP. A long run's reference must not come from the estimator that it judges."""
    smaller = np.array(list(islice(draw_pairs(n, seed), budget // 2)))
    one, other = np.split(game(np.r_[smaller, ~smaller]).sum(1), 2)
    equal, signs, sizes = (other - one)[0] / n, np.where(smaller[1:], 1.0, -1.0), smaller[1:].sum(1)
    weights = 1 / np.sqrt(sizes * (n - sizes) * (1 + (2 * sizes == n)) * np.bincount(sizes)[sizes])
    design, targets = signs - signs.mean(1, keepdims=True), (one - other)[1:] - equal * signs.sum(1)
    return equal + np.linalg.lstsq(design * weights[:, None], targets * weights, rcond=1e-9)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="requests in benchmarks/games")
    for name in parser.parse_args().names:
        StoredGame(name).store()
        print("stored", name, flush=True)
