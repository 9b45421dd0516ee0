"""A stored job keeps its players and its prompts. sayso 0.2.1 wrote those in the fixture."""

import json
from pathlib import Path

import pytest

from sayso import Request
from sayso.coordinator import Setup
from sayso.players import Game, split_into_players
from sayso.schema import Player
from tests.support import MemoryRecorder, create_test_backend, explain
from tests.support.documents import CASES

JOBS = list(map(json.loads, Path(__file__).with_name("jobs_0_2_1.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("job", JOBS)
def test_players_of_0_2_1_render_the_same_prompts(job):
    game = Game(Request(**job["request"]), [Player(**player) for player in job["players"]], {})
    actual = {mask: game.render([bit == "1" for bit in mask]).turns[0].text for mask in job["prompts"]}
    assert actual == job["prompts"]


def test_resumed_job_is_not_split_again():
    job, backend, recorder = JOBS[0], create_test_backend(kind="mock"), MemoryRecorder()
    fresh = explain(backend, recorder=recorder, **job["request"])
    recorder.setup = Setup(model=recorder.setup.model, players=job["players"])
    recorder.rows = []
    resumed = explain(backend, recorder=MemoryRecorder(recorder), **job["request"])
    assert [player.text for player in resumed.players] == [player["text"] for player in job["players"]]
    assert len(resumed.players) != len(fresh.players)


@pytest.mark.parametrize(
    "name", ["json: passages", "json: escapes", "markdown: table in tags", "html: table"]
)
def test_structured_players_render_the_same_after_storage(name):
    request = Request(messages=CASES[name][0], players="sentences", absence={"replace": '"<'})
    players = split_into_players(request)
    stored = [Player.model_validate_json(player.model_dump_json()) for player in players]
    mask = [index % 2 == 1 for index in range(len(players))]
    assert Game(request, stored, {}).render(mask) == Game(request, players, {}).render(mask)
