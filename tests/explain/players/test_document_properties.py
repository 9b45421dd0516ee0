"""Every coalition of a generated document is well formed, by parsers that the splitter does not use."""

import csv
import io
import json
from itertools import pairwise
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import create_game
from tests.support.document_strategies import (
    ABSENCES,
    BLOCKS,
    CELLS,
    ELEMENTS,
    FRAGMENTS,
    JSON_DOCUMENTS,
    JSON_VALUES,
    PROSE,
    SEEDED,
    UNITS,
    build_element,
    parse_blocks,
)


def render_coalitions(text, rng, **fields):
    """Checks the full coalition, and returns the empty one and some random ones."""
    game, players = create_game(text, **fields)
    assert game.render([True] * game.size).turns[0].text == text
    assert all(text[player.start : player.end] == player.text != "" for player in players)
    assert all(first.end <= second.start for first, second in pairwise(players))
    masks = [[rng.random() < density for _ in players] for density in (0, 0.3, 0.5, 0.5, 0.8)]
    return [game.render(mask).turns[0].text for mask in masks]


@SEEDED
@given(JSON_DOCUMENTS, st.sampled_from([None, 0, 2]), st.booleans(), UNITS, ABSENCES, st.randoms())
def test_json_stays_json(document, indent, ensure_ascii, unit, absence, rng):
    text = json.dumps(document, indent=indent, ensure_ascii=ensure_ascii)
    for rendered in render_coalitions(text, rng, players=unit, absence=absence):
        assert type(json.loads(rendered)) is type(document)


@SEEDED
@given(PROSE, JSON_DOCUMENTS, PROSE, UNITS, st.randoms())
def test_json_within_prose_stays_json(before, document, after, unit, rng):
    text = f"{before}\n{json.dumps({'root': document}, indent=1)}\n{after}"
    for rendered in render_coalitions(text, rng, players=unit):
        assert set(json.loads(rendered[rendered.index("{") : rendered.rindex("}") + 1])) <= {"root"}


@SEEDED
@given(st.lists(st.fixed_dictionaries({"a": JSON_VALUES}), min_size=2, max_size=3), st.randoms())
def test_json_lines_keep_whole_records(records, rng):
    for rendered in render_coalitions("\n".join(map(json.dumps, records)), rng, players="sentences"):
        assert all(json.loads(line) in records for line in rendered.split("\n") if line)


@SEEDED
@given(st.lists(st.lists(CELLS, min_size=2, max_size=2), min_size=1), st.sampled_from(",;"), st.randoms())
def test_csv_keeps_whole_rows(rows, delimiter, rng):
    rows, file = [["name", "note"], *rows], io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows(rows)
    for rendered in render_coalitions(file.getvalue(), rng, players="sentences"):
        assert all(row in rows for row in csv.reader(io.StringIO(rendered), delimiter=delimiter) if row)


@SEEDED
@given(st.lists(BLOCKS, min_size=1, max_size=5), st.sampled_from(["\n", "\r\n"]), UNITS, st.randoms())
def test_markdown_keeps_its_tables_and_fences(blocks, line_break, unit, rng):
    text = "".join(blocks).replace("\n", line_break)
    tables, fences = parse_blocks(text)
    for rendered in render_coalitions(text, rng, players=unit):
        kept_tables, kept_fences = parse_blocks(rendered)
        assert sum(map(len, kept_tables)) == sum(line.endswith(" |") for line in rendered.splitlines())
        if unit == "paragraphs":
            assert all(table in tables for table in kept_tables)
        else:
            assert len(kept_tables) == len(tables)
            for kept, table in zip(kept_tables, tables, strict=True):
                assert kept[0] == table[0]
                assert all(row in table for row in kept)
        assert len(kept_fences) == rendered.count("````text") + rendered.count("~~~text")
        assert unit == "lines" or all(fence in fences for fence in kept_fences)


@SEEDED
@given(st.lists(ELEMENTS, min_size=1, max_size=3), UNITS, ABSENCES, st.randoms())
def test_html_stays_well_formed(children, unit, absence, rng):
    text = build_element("body", ["Text. ", *children])
    for rendered in render_coalitions(text, rng, players=unit, absence=absence):
        assert ElementTree.fromstring(rendered).tag == "body"


@settings(SEEDED, max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join), UNITS, st.randoms())
def test_malformed_text_renders_exactly_and_gains_no_characters(text, unit, rng):
    text += "z"
    for rendered in render_coalitions(text, rng, players=unit):
        remaining = iter(text)
        assert all(character in remaining for character in "".join(rendered.split()))
