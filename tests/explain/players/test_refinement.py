"""Which players a refinement makes, and what it refuses."""

import json
from pathlib import Path

import numpy as np
import pytest

from sayso import Refused, Request
from sayso.coordinator import Setup
from testkit import pinned_part, text_part, user_message
from tests.support import PlayerSet

TABLE = "| a | b |\n|---|---|\n| one two | 1 |\n| three | 2 |"
FENCE = "```sh\nmake all\nmake check\n```"


def create_job(messages, players="sentences", **fields):
    return PlayerSet(Request(messages=messages, players=players, **fields))


def test_default_is_the_next_finer_kind():
    job = create_job("Ice floats. Lead sinks.\n\nCork floats too.", "messages")
    for kind, expected, empty_text in (
        ("paragraphs", ["Ice floats. Lead sinks.", "Cork floats too."], ""),
        ("sentences", ["Ice floats.", "Lead sinks."], "Cork floats too."),
        ("words", ["Ice", "floats."], "Lead sinks.\n\nCork floats too."),
    ):
        job = job.refine_players([0])
        assert (job.request.players, job.texts) == (kind, expected)
        assert job.render_text([False, False]).strip() == empty_text


def test_named_passages_become_sentences_that_keep_the_name():
    parts = [text_part("Ice floats.\n\nLead sinks. ", player="a"), text_part("Tin melts. ", player="b")]
    parts += [pinned_part("Why? "), text_part("Cork floats.", player="a")]
    job = create_job(user_message(*parts), "words").refine_players([0])
    assert job.texts == ["Ice floats.", "Lead sinks.", "Cork floats."]
    assert [(player.name, player.part) for player in job.players] == [("a", 0), ("a", 0), ("a", 3)]
    assert job.render_text([False, True, False]).strip() == "Lead sinks. Tin melts. Why?"
    assert job.refine_players([2]).texts == ["Cork", "floats."]


@pytest.mark.parametrize(
    ("text", "kind", "indices", "expected"),
    [
        ("Go home now.", "paragraphs", [0], ["Go", "home", "now."]),
        (TABLE, "paragraphs", [0], ["| one two | 1 |", "| three | 2 |"]),
        (FENCE, "sentences", [0], ["make all", "make check"]),
        (
            "<p>Go <b>right now</b> &amp; rest.</p>",
            "sentences",
            [0],
            ["Go", "<b>right now</b>", "&amp;", "rest."],
        ),
        ('{"id": 7, "text": "Ice floats.\\nLead sinks."}', "fields", [1], ["Ice floats.", "Lead sinks."]),
        ('{"id": 7, "text": "Caf\\u00e9 shut."}', "sentences", [1], ["Caf\\u00e9", "shut."]),
        ('{"q": "Open? Yes.", "n": 1}\n{"n": 2}', "lines", [0], ["Open?", "Yes.", '"n": 1']),
        ('[{"a": 1, "b": 2}, "Ice floats."]', "sentences", [0, 1], ['"a": 1', '"b": 2', "Ice", "floats."]),
    ],
)
def test_structures_are_split_where_that_is_safe(text, kind, indices, expected):
    assert create_job(text, kind).refine_players(indices).texts == expected


def test_player_that_cannot_be_split_stays_whole_with_a_warning():
    job = create_job(f"See this.\n\n{TABLE}").refine_players([0, 1])
    assert job.texts == ["See", "this.", "| one two | 1 |"]
    (warning,) = job.setup.warnings
    assert "player 1 cannot be split into words, as a table row" in warning


def test_pinned_tools_keep_their_order():
    tools = [{"type": "function", "function": {"name": name}} for name in ("first", "second", "third")]
    job = create_job("Call one.", tools=tools, roles=["tools", "user"]).refine_players([1, 3])
    assert job.texts[1:] == ["Call", "one."]
    assert job.game.render([False, True, True]).tools == [tools[0], tools[2]]
    assert job.game.render([True] * 3).tools == tools


@pytest.mark.parametrize("indices", [np.array([1, 0]), [np.int64(0), 1], range(2), {0, 1}, (1, 0, 1)])
def test_indices_may_be_any_iterable_of_integers(indices):
    assert create_job("A cat. A dog. A hen.").refine_players(indices).texts == ["A", "cat.", "A", "dog."]


@pytest.mark.parametrize(
    ("text", "kind", "indices", "into", "message"),
    [
        ("A cat. A dog.", "sentences", [], None, "player_indices: .*at least 1"),
        ("A cat. A dog.", "sentences", [2], None, "player_indices: index 2 is out of range.* 0 to 1"),
        ("A cat. A dog.", "sentences", [-1], None, "player_indices.0: .*greater than or equal to 0"),
        ("A cat. A dog.", "sentences", [True], None, "player_indices.0: .*integer"),
        ("A cat. A dog.", "sentences", [0], "sentences", "into: sentences is no finer.*from words"),
        ("A cat. A dog.", "sentences", [0], "messages", "into: messages is no finer than sentences"),
        ("A cat. A dog.", "sentences", [0], "tokens", "into: tokens cannot be the target"),
        ("A cat. A dog.", "sentences", [0], "atoms", "into: Input should be"),
        ("A cat. A dog.", "words", [0], None, "into: the players are words"),
        ("Go. A dog.", "sentences", [0], None, "player_indices: player 0 .*single unit"),
        (TABLE, "sentences", [0, 1], None, "players 0, 1 .*would lose its columns"),
        (FENCE, "sentences", [0], "words", "only into whole lines"),
        ("id,note\n1,on leave\n2,at work", "lines", [1], "words", "a row"),
        pytest.param("word " * 2001, "messages", [0], "words", "players: there are more than", id="limit"),
    ],
)
def test_invalid_refinement_is_refused(text, kind, indices, into, message):
    with pytest.raises(Refused, match=message):
        create_job(text, kind).refine_players(indices, into)


def test_options_carry_over_except_the_budget():
    job = create_job("A cat. A dog.", budget=4, tolerance=0.1, seed=3, estimand="banzhaf")
    expected = job.request.model_copy(update={"players": "words", "budget": None})
    assert dict(job.refine_players([0]).request) == dict(expected)
    changed = job.refine_players([0], budget=3).request
    assert (changed.budget, changed.tolerance) == (3, None)


def test_players_of_0_2_1_are_refined_unless_they_cut_a_structure():
    outcomes = set()
    for stored in map(json.loads, Path(__file__).with_name("jobs_0_2_1.jsonl").read_text().splitlines()):
        parent = PlayerSet(Request(**stored["request"]), Setup(model={"id": "m"}, players=stored["players"]))
        for index in range(parent.game.size):
            try:
                job = parent.refine_players([index])
            except Refused as error:
                outcomes.add("cut" if "without regard to structure" in error.message else "indivisible")
            else:
                outcomes.add("refined")
                assert job.render_text([True] * job.game.size) == parent.render_text(
                    [True] * parent.game.size
                )
    assert {"cut", "refined"} <= outcomes
