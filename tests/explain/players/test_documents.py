import json
import time
from pathlib import Path

import pytest

from sayso import Refused
from sayso.players.documents.markup import MAX_TAGS
from sayso.schema import MAX_PLAYERS
from testkit import pinned_part, user_message
from tests.support import create_game, list_imported_modules
from tests.support.documents import CASES

DOCUMENT_PATHS = sorted((Path(__file__).parents[2] / "documents").glob("*.json"))
TABLE = "| a | b |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |"


def list_labels(messages, players="sentences"):
    return [player.text for player in create_game(messages, players=players)[1]]


def render_without(messages, *absent, players="sentences", **fields):
    game, found = create_game(messages, players=players, **fields)
    assert set(absent) <= {player.text for player in found}
    return game.render([player.text not in absent for player in found]).turns[0].text


@pytest.mark.parametrize("path", DOCUMENT_PATHS, ids=lambda path: path.stem)
def test_document_has_its_expected_players(path):
    case = json.loads(path.read_text(encoding="utf-8"))
    assert list_labels(**case["request"]) == case["expected_players"]


@pytest.mark.parametrize(("text", "expected"), CASES.values(), ids=CASES)
def test_labelled_text_has_its_expected_players(text, expected):
    assert list_labels(text) == expected
    assert render_without(text) == text


@pytest.mark.parametrize(
    ("players", "text", "expected"),
    [
        ("lines", TABLE, ["| 1 | 2 |", "| 3 | 4 |"]),
        ("lines", "Run:\n```sh\nmake\n\nmake test\n```", ["Run:", "make", "make test"]),
        ("lines", '{\n "a": 1,\n "b": "One. Two.\\nThree."\n}', ['"a": 1', "One. Two.", "Three."]),
        ("paragraphs", f"A. B.\n\n{TABLE}\n\n```\nx\n\ny\n```", ["A. B.", TABLE, "```\nx\n\ny\n```"]),
        ("paragraphs", "<div>\n\n<p>A. B.</p>\n\n<p>C.</p></div>", ["<p>A. B.</p>", "<p>C.</p>"]),
        ("fields", f"Look.\n\n{TABLE}", ["Look.", "| 1 | 2 |", "| 3 | 4 |"]),
        ("words", '{"a": 1}', ['{"a":', "1}"]),
        ("sentences", "<br/>", ["<br/>"]),
        ("sentences", "| a | b |\n|---|---|", ["| a | b |\n|---|---|"]),
        ("sentences", "\ufeff[1, 2]", ["1", "2"]),
    ],
)
def test_each_unit_follows_the_structure(players, text, expected):
    assert list_labels(text, players) == expected


@pytest.mark.parametrize(
    ("text", "absent", "expected"),
    [
        (TABLE, ["| 1 | 2 |"], "| a | b |\n|---|---|\n| 3 | 4 |"),
        (f"{TABLE}\n# Next\nText.", ["# Next"], f"{TABLE}\n\nText."),
        (f"- Item\n# Next\n{TABLE}", ["# Next"], f"- Item\n\n{TABLE}"),
        ("A.\n\n      b\n```\nx\n```", ["b"], "A.\n\n```\nx\n```"),
        ("<p>One here. Two here.</p><p>Three.</p>", ["One here.", "<p>Three.</p>"], "<p>Two here.</p>"),
        ('{"a": 1, "b": {"c": 2}, "d": 3}', ['"a": 1', '"d": 3'], '{"b": {"c": 2}}'),
        ('["Go on. Stop it.\\nSit down."]', ["Stop it."], '["Go on.\\nSit down."]'),
    ],
)
def test_deletion_keeps_the_structure(text, absent, expected):
    assert render_without(text, *absent) == expected


@pytest.mark.parametrize(
    ("text", "absent", "expected"),
    [
        (TABLE, "| 3 | 4 |", '| a | b |\n|---|---|\n| 1 | 2 |\n| <"\\| | <"\\| |'),
        ("<ul><li>A</li><li>B</li></ul>", "<li>B</li>", '<ul><li>A</li><li>&lt;"|</li></ul>'),
        ('{"a": 1, "b": 2}', '"a": 1', '{"a": "<\\"|", "b": 2}'),
        ('["Go on. Stop it."]', "Go on.", '["<\\"| Stop it."]'),
    ],
)
def test_replacement_is_escaped_for_the_syntax(text, absent, expected):
    assert render_without(text, absent, absence={"replace": '<"|'}) == expected


def test_structure_is_found_between_pinned_parts():
    messages = user_message(pinned_part("Data: "), '{"a": 1, "b": 2}', pinned_part("\nWhy?"))
    assert render_without(messages, '"b": 2') == 'Data: {"a": 1}\nWhy?'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("|a|\n|-|\n" + "|b|\n" * 50_000, f"more than {MAX_PLAYERS}"),
        ("```\n```\n" * 50_000, f"more than {MAX_PLAYERS}"),
        ("[" + "1," * 500_000 + "1]", f"more than {MAX_PLAYERS}"),
        ("a\n" * 500_000, f"more than {MAX_PLAYERS}"),
        ("<b>" * MAX_TAGS + "</b>", f"more than {MAX_TAGS} tags"),
    ],
    ids=["rows", "fences", "members", "lines", "tags"],
)
def test_text_past_a_limit_is_refused(text, cause):
    with pytest.raises(Refused, match=cause):
        list_labels(text)


@pytest.mark.parametrize(
    "pattern",
    ["|", "<", "[", ">", '{"a":', '["', '{"a" x', "<div>x", '<a b="', "<!--", ".[", "*a _", "\\", " "],
)
def test_hostile_text_is_split_quickly(pattern):
    text = "</a>`" + pattern * (100_000 // len(pattern)) + "a"
    start = time.process_time()
    assert render_without(text) == text
    assert time.process_time() - start < 2  # quadratic time would take minutes


def test_markdown_parser_is_imported_only_for_markdown():
    code = "from sayso.players.documents import split_document; list(split_document({!r}, 'sentences'))"
    assert "pyromark" not in list_imported_modules(code.format("It rained. We left."))
    assert "pyromark" in list_imported_modules(code.format(TABLE))
