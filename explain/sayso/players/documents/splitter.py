"""Finds a document's structure, then splits the prose between its blocks.

Each parser reads a copy of the text in which the findings of the earlier ones are masked: first Markdown's
fences and tables, then JSON, then HTML.
"""

import re
from collections.abc import Iterator
from functools import partial
from itertools import accumulate

from sayso.players.documents.blocks import Block, Unit, mask_spans
from sayso.players.documents.html_layout import HtmlLayout, find_html_layout
from sayso.players.documents.json_values import parse_json_values, split_json_value
from sayso.players.documents.markdown import parse_markdown
from sayso.splitting.records import find_rows
from sayso.splitting.spans import Span, split_at, trim_span
from sayso.splitting.split import SPLITTERS, split_paragraphs

_TAG = re.compile(r"</[A-Za-z]|<(?:br|hr|p|li|tr)\b|/>|<!--", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w++;")
_MASK = "x"


def split_document(text: str, unit: str, is_json_string: bool = False) -> Iterator[Unit]:
    """The players of `text` in order, where `unit` is "words", "sentences", "lines" or "paragraphs".

    The text between them is white space, or syntax that every coalition keeps.
    """
    is_empty = True
    for player in _find_units(text, unit, is_json_string):
        is_empty = False
        yield player
    if is_empty and (span := trim_span(text, 0, len(text))):
        yield Unit(*span)


def split_json_unit(text: str, member: Unit, unit: str) -> Iterator[Unit]:
    """The players within a `json_member` or a `json_line` of `text`. A number has none."""
    return split_json_value(text, member, partial(split_document, unit=unit, is_json_string=True))


def _find_units(text: str, unit: str, is_json_string: bool) -> Iterator[Unit]:
    markdown = parse_markdown(text, unit)
    blocks = markdown.blocks
    values = parse_json_values(
        _mask_blocks(text, blocks, []), partial(split_document, unit=unit, is_json_string=True)
    )
    if is_json_string:  # JSON within a string is escaped twice, and stays whole
        blocks += [Block(start, end, [Unit(start, end)]) for start, end, _ in values.blocks]
    else:
        blocks += values.blocks
    opaque_spans = markdown.code_spans + values.inline_spans
    source = _mask_blocks(text, blocks, opaque_spans)
    html = find_html_layout(source, unit) if _TAG.search(source) else HtmlLayout()
    # A row of CSV is recognised by its delimiters and quotes, so prose has only its HTML masked.
    prose = mask_spans(text, html.masks)
    is_protected = bytearray(len(text) + 1)
    _protect_spans(is_protected, opaque_spans + html.inline_spans)
    blocks = [block for block in blocks + html.blocks if not is_protected[block.start]]
    # Two unrelated asterisks can look like emphasis, which must not hide the tags between them.
    _protect_spans(is_protected, markdown.inline_spans)

    position = 0
    blocks.sort(key=lambda block: (block.start, -block.end))
    for block in (*blocks, Block(len(text), len(text))):
        if block.start < position:  # it lies within another
            continue
        if unit == "words":
            _protect_spans(is_protected, _find_indivisible_spans(text[position : block.start], position))
        for span in _split_prose(prose[position : block.start], position, unit, is_protected):
            while span in html.wrappers:
                span = html.wrappers[span]
            yield Unit(*span, "html" if html.blocks else None)
        yield from block.units
        position = block.end


def _find_indivisible_spans(prose: str, offset: int) -> list[Span]:
    """Rows of CSV and HTML entities, which deleting a word would corrupt. `prose` starts at `offset`."""
    spans = [(offset + entity.start(), offset + entity.end()) for entity in _ENTITY.finditer(prose)]
    for start, end in split_paragraphs(prose):
        lines = prose[start:end].split("\n")
        line_starts = list(accumulate((len(line) + 1 for line in lines), initial=offset + start))
        for row in find_rows(lines):
            last = row.stop - 1
            spans.append((line_starts[row.start], line_starts[last] + len(lines[last].rstrip())))
    return spans


def _protect_spans(is_protected: bytearray, spans: list[Span]) -> None:
    for start, end in spans:
        is_protected[start + 1 : end] = b"\1" * (end - start - 1)


def _mask_blocks(text: str, blocks: list[Block], spans: list[Span]) -> str:
    return mask_spans(text, [(*span, _MASK) for span in spans + [block[:2] for block in blocks]])


def _split_prose(prose: str, offset: int, unit: str, is_protected: bytearray) -> Iterator[Span]:
    """`prose` starts at `offset` in the document. No span ends at a protected offset."""
    if prose and not prose.isspace():
        ends = (end for _, end in SPLITTERS[unit](prose) if not is_protected[offset + end])
        yield from ((offset + start, offset + end) for start, end in split_at(prose, ends))
