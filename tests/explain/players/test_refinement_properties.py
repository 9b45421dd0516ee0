"""A refined job has its first job's full prompt, and every coalition of it is well formed."""

import csv
import io
import json
import random
from itertools import pairwise
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from sayso import Refused, Request
from tests.support import PlayerSet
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
    build_element,
    parse_blocks,
)

KINDS = st.sampled_from(["sentences", "lines", "paragraphs", "fields", "messages"])
RANDOMS = st.integers(0, 2**32).map(random.Random)


def render_refinements(text, rng, **fields):
    """Refines random players up to three times. Checks each job's players, and yields some coalitions."""
    parent = PlayerSet(Request(messages=text, **fields))
    for into in (rng.choice([None, "lines", "sentences", "words"]), None, None):
        indices = rng.sample(range(parent.game.size), rng.randint(1, parent.game.size))
        try:
            job = parent.refine_players(indices, into)
        except Refused as error:
            if "without regard to structure" in error.message:
                raise
            continue
        chosen = [parent.players[index] for index in indices]
        assert job.game.size > len(chosen)
        assert job.game.render([True] * job.game.size) == parent.game.render([True] * parent.game.size)
        assert all(first.end <= second.start for first, second in pairwise(job.players))
        for player in job.players:
            assert text[player.start : player.end] == player.text != ""
            assert any(each.start <= player.start and player.end <= each.end for each in chosen)
        for density in (0, 0.3, 0.5, 0.5, 0.8):
            yield job.render_text([rng.random() < density for _ in job.players])
        parent = job


@SEEDED
@given(
    st.lists(st.lists(st.sampled_from(["Ice floats.", "We left early."]), min_size=2), min_size=1), RANDOMS
)
def test_deleting_all_of_a_players_parts_equals_deleting_the_player(paragraphs, rng):
    parent = PlayerSet(Request(messages="\n\n".join(map(" ".join, paragraphs)), players="paragraphs"))
    for _ in range(2):
        indices = rng.sample(range(parent.game.size), rng.randint(1, parent.game.size))
        job = parent.refine_players(indices)
        absent = [parent.players[index] for index in indices if rng.random() < 0.5]
        mask = [not any(each.start <= player.start < each.end for each in absent) for player in job.players]
        assert job.render_text(mask) == parent.render_text([each not in absent for each in parent.players])
        parent = job


@SEEDED
@given(JSON_DOCUMENTS, st.sampled_from([None, 0, 2]), st.booleans(), KINDS, ABSENCES, RANDOMS)
def test_json_stays_json(document, indent, ensure_ascii, kind, absence, rng):
    text = json.dumps(document, indent=indent, ensure_ascii=ensure_ascii)
    for rendered in render_refinements(text, rng, players=kind, absence=absence):
        assert type(json.loads(rendered)) is type(document)


@SEEDED
@given(st.lists(st.fixed_dictionaries({"a": JSON_VALUES}), min_size=2, max_size=3), KINDS, RANDOMS)
def test_json_lines_stay_json(records, kind, rng):
    for rendered in render_refinements("\n".join(map(json.dumps, records)), rng, players=kind):
        assert all(set(json.loads(line)) <= {"a"} for line in rendered.split("\n") if line)


@SEEDED
@given(st.lists(st.lists(CELLS, min_size=2, max_size=2), min_size=1), st.sampled_from(",;"), RANDOMS)
def test_csv_keeps_whole_rows(rows, delimiter, rng):
    rows, file = [["name", "note"], *rows], io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows(rows)
    job = PlayerSet(Request(messages=file.getvalue(), players="messages"))
    job = job.refine_players([0], rng.choice(["sentences", "words"]))
    rendered = job.render_text([rng.random() < 0.5 for _ in job.players])
    assert all(row in rows for row in csv.reader(io.StringIO(rendered), delimiter=delimiter) if row)


@SEEDED
@given(st.lists(BLOCKS, min_size=1, max_size=5), st.sampled_from(["\n", "\r\n"]), KINDS, RANDOMS)
def test_markdown_keeps_its_tables_and_fences(blocks, line_break, kind, rng):
    text = "".join(blocks).replace("\n", line_break)
    rows = [row for table in parse_blocks(text)[0] for row in table]
    for rendered in render_refinements(text, rng, players=kind):
        tables, fences = parse_blocks(rendered)
        assert sum(map(len, tables)) == sum(line.endswith(" |") for line in rendered.splitlines())
        assert all(row in rows for table in tables for row in table)
        assert len(fences) == rendered.count("````text") + rendered.count("~~~text")


@SEEDED
@given(st.lists(ELEMENTS | PROSE.map("好&lt;{}".format), min_size=1, max_size=3), KINDS, ABSENCES, RANDOMS)
def test_html_stays_well_formed(children, kind, absence, rng):
    text = build_element("body", ["Text. ", *children])
    for rendered in render_refinements(text, rng, players=kind, absence=absence):
        assert ElementTree.fromstring(rendered).tag == "body"


@SEEDED
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join), KINDS, RANDOMS)
def test_malformed_text_gains_no_characters(text, kind, rng):
    text += "z"
    for rendered in render_refinements(text, rng, players=kind):
        remaining = iter(text)
        assert all(character in remaining for character in "".join(rendered.split()))
