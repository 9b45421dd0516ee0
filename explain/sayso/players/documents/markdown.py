"""Finds Markdown's code fences, tables and inline spans, with the pulldown-cmark parser."""

import re
import textwrap
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from sayso.players.documents.blocks import Block, Unit
from sayso.players.json_fields import build_player_limit_error
from sayso.schema import MAX_PLAYERS
from sayso.splitting.spans import Span, trim_span

type _Kind = Literal["fence", "table", "code", "inline"]

_BLOCK_SYNTAX = re.compile(r"```|~~~|\|")
_ANY_SYNTAX = re.compile(r"[`|*_]|~~~|\]\(")
_LONE_CARRIAGE_RETURN = re.compile(r"\r(?!\n)")
#: A prompt's template puts a label or a tag on the first or last line of a block, which CommonMark then
#: misses. The parser reads these matches as line breaks.
_BLOCK_START = r"(?=```[\w+#-]{0,20}\r?\n|\|[^\n]{0,2000}+\n\|[ :]*+-)"
_TEMPLATE_TEXT = re.compile(
    rf"^[^|`\n]*?(?:: |<\w[^<>|`\n]{{0,200}}+>){_BLOCK_START}|(?<=[|`])</[\w:-]++>(?=\r?$)",
    re.MULTILINE,
)
_CONTAINER_PREFIX = re.compile(r"[\s\ufeff>*+\d.)-]*")
_LINE = re.compile(r"[^\r\n]+")
_MAX_INLINE_LENGTH = 400


@dataclass
class Markdown:
    blocks: list[Block] = field(default_factory=list)
    code_spans: list[Span] = field(default_factory=list)
    inline_spans: list[Span] = field(default_factory=list)  # links and emphasis


def parse_markdown(text: str, unit: str) -> Markdown:
    """`unit` is the request's `players`, which decides how a fence or a table is divided."""
    markdown = Markdown()
    if not _ANY_SYNTAX.search(text):
        return markdown
    source = _prepare_source(text)
    for kind, start, end in _find_elements(source):
        if kind in ("fence", "table"):
            lines = _list_lines(text, source, start, end)
            markdown.blocks.append((_split_fence if kind == "fence" else _split_table)(text, lines, unit))
            if len(markdown.blocks) > MAX_PLAYERS:
                raise build_player_limit_error()
        elif end - start <= _MAX_INLINE_LENGTH and "\n" not in source[start:end]:
            if kind == "code":
                markdown.code_spans.append((start, end))
            elif not source[start - 1 : start].isalnum():  # not as in 2*3
                markdown.inline_spans.append((start, end))
    return markdown


def _prepare_source(text: str) -> str:
    """An ASCII text of the same length, so that the parser's byte offsets are character offsets.

    It has no "<", as CommonMark would leave a table or a fence that follows a tag unparsed.
    """
    source = _LONE_CARRIAGE_RETURN.sub("\n", text.replace("\ufeff", " "))
    source = _TEMPLATE_TEXT.sub(lambda match: "\n" * len(match[0]), source)
    return source.encode("ascii", "replace").translate(bytes.maketrans(b"<\0\v\f", b"????")).decode()


def _find_elements(source: str, is_dedented: bool = False) -> Iterator[tuple[_Kind, int, int]]:
    import pyromark

    event: Any
    for event, span in pyromark.events_with_range(source, options=pyromark.Options.ENABLE_TABLES):
        if isinstance(event, str):
            continue
        tag = event.get("Start")
        if tag is None:
            if "Code" in event:
                start, end = span["start"], span["end"]
                # A fence that is indented under a line of prose parses as a code span.
                is_fence = source.startswith("```", start) and "\n" in source[start:end]
                yield "fence" if is_fence and source.endswith(" ```", start, end) else "code", start, end
        elif tag in ("Emphasis", "Strong"):
            yield "inline", span["start"], span["end"]
        elif isinstance(tag, str):
            continue
        elif "Link" in tag or "Image" in tag:
            yield "inline", span["start"], span["end"]
        elif "Table" in tag:
            yield "table", span["start"], span["end"]
        elif tag.get("CodeBlock") == "Indented":
            if not is_dedented:
                yield from _find_indented_blocks(source, span["start"], span["end"])
        elif "CodeBlock" in tag:
            yield "fence", span["start"], span["end"]


def _find_indented_blocks(source: str, start: int, end: int) -> Iterator[tuple[_Kind, int, int]]:
    """Indentation in a prompt usually comes from a template, and does not mean code."""
    if not _BLOCK_SYNTAX.search(source, start, end):
        return
    start = source.rfind("\n", 0, start) + 1
    dedented = textwrap.dedent(source[start:end])
    starts, dedented_starts = _list_line_starts(source[start:end]), _list_line_starts(dedented)
    for kind, first, last in _find_elements(dedented, is_dedented=True):
        if kind in ("fence", "table"):
            first_line, last_line = (bisect_right(dedented_starts, at) - 1 for at in (first, last - 1))
            yield kind, start + starts[first_line], start + starts[last_line] + 1


def _list_line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in re.finditer("\n", text))]


def _list_lines(text: str, source: str, start: int, end: int) -> list[Span]:
    """The whole lines from `start` to `end`, with their quote and list markers, but not blank ones."""
    line_start, line_end = source.rfind("\n", 0, start) + 1, source.find("\n", end - 1)
    start = line_start if _CONTAINER_PREFIX.fullmatch(text, line_start, start) else start
    lines = _LINE.finditer(text, start, len(text) if line_end < 0 else line_end)
    return [span for line in lines if (span := trim_span(text, *line.span()))]


def _split_fence(text: str, lines: list[Span], unit: str) -> Block:
    start, end = lines[0][0], lines[-1][1]
    if unit == "lines" and len(lines) > 2:
        is_closed = text.endswith(("```", "~~~"), start, end)
        return Block(start, end, (Unit(*line, "code") for line in (lines[1:-1] if is_closed else lines[1:])))
    return Block(start, end, [Unit(start, end, "code")])


def _split_table(text: str, lines: list[Span], unit: str) -> Block:
    # GitHub's tables last until a blank line, which takes in a closing tag or a question below the last row.
    row_end = next((i for i in range(2, len(lines)) if text.find("|", *lines[i]) < 0), len(lines))
    start, end = lines[0][0], lines[row_end - 1][1]
    if unit == "paragraphs" or row_end <= 2:
        return Block(start, end, [Unit(start, end, "table")])
    return Block(start, end, (Unit(*line, "table_row") for line in lines[2:row_end]))
