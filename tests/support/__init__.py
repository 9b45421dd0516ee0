"""Helpers that tests share."""

import asyncio
import subprocess
import sys

import numpy as np

from sayso import Request, coordinator
from sayso.backend import Model
from sayso.coordinator import JobRecorder, Setup
from sayso.players import Game, split_into_players
from sayso.schema import ModelIdentity, Refinement, parse
from sayso_serve import backends
from sayso_serve.auxiliary_models import AuxiliaryModelSet
from sayso_serve.config import Config


def create_game(messages, **fields):
    request = Request(messages=messages, **fields)
    players = split_into_players(request)
    return Game(request, players, {}), players


class PlayerSet:
    """A job's request and players, which can be refined and rendered without a model."""

    def __init__(self, request, setup=None):
        self.request = request
        self.setup = setup or Setup(model=ModelIdentity(id="mock"), players=split_into_players(request))
        self.players = self.setup.players
        self.texts = [player.text for player in self.players]
        self.game = Game(request, self.players, {}, pinned_players=self.setup.pinned_players)

    def refine_players(self, indices, into=None, **changes):
        refinement = parse(Refinement, {"player_indices": indices, "into": into, **changes})
        request, setup = coordinator.prepare_refinement(self.request, self.setup, refinement)
        return PlayerSet(request, Setup.model_validate_json(setup.model_dump_json()))

    def render_text(self, mask):
        return self.game.render(mask).all_turns[-1].text


def create_prompt(messages, **fields):
    game, _ = create_game(messages, **fields)
    return game.render([True] * game.size)


#: Those of the current module. An engine's thread keeps its model in memory until it is closed.
open_engines = []


def create_test_backend(**settings):
    backend = backends.create_backend(Config(models={"m": settings}).models["m"], accelerated=False)
    if hasattr(backend, "engine"):
        open_engines.append(backend.engine)
    return backend


class MemoryRecorder(JobRecorder):
    """Keeps what a job writes down. Given another, it starts from that one's stored outcomes."""

    def __init__(self, past=None):
        super().__init__()
        self.rows, self.estimates = [], []
        if past:
            self.setup = past.setup.model_copy(deep=True)
            self.stored_outcomes = [(row.mask, row.outcome) for row in past.rows]

    async def save_setup(self, setup, total):
        self.setup = setup.model_copy(deep=True)

    async def save_rows(self, rows):
        self.rows += rows

    async def save_estimate(self, estimate):
        self.estimates.append(estimate)

    def index_by_mask(self):
        return {tuple(np.int8(row.mask).tolist()): row for row in self.rows}


async def explain_async(backend, messages, recorder=None, auxiliary_models=None, **fields):
    model = await Model.from_backend(backend, AuxiliaryModelSet(auxiliary_models or {}))
    return await coordinator.run_explanation(
        Request(messages=messages, **fields), model, recorder or MemoryRecorder()
    )


def explain(*args, **fields):
    return asyncio.run(explain_async(*args, **fields))


def list_imported_modules(code):
    report = "; import sys; print(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", code + report], capture_output=True, text=True, check=True
        ).stdout.split()
    )
