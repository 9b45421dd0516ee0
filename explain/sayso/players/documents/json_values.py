"""Finds JSON in a text, and divides it into members and the sentences of its strings."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sayso.players.documents.blocks import Block, Unit
from sayso.splitting.spans import Span

type StringSplitter = Callable[[str], Iterable[Unit]]

_DECODER = json.JSONDecoder()
_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
#: The tokens from a likely start of JSON. In a slice, an error's cost does not grow with its offset.
_TOKEN_RUN = re.compile(
    r'(?:\{(?=\s*+")|\[(?=\s*+["\[{]|[ \r]*+\n)|\A[\s\ufeff]*+\[)'
    rf"(?:[\s\[\]{{}},:\d.eE+-]++|{_STRING}|true|false|null|NaN|Infinity)*+"
)
_CONTAINER_START = re.compile(r"[\[{]")
_SEPARATORS = re.compile(r"[ \t\r\n,:]*+")
_STRINGS = re.compile(_STRING)
_SCALAR_ARRAY = re.compile(r'\[[^"\[{]*+')
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")
_PROSE = re.compile(r"[。！？\n]|\w\W? \S*\w[.!?][\"')\]]?(?:[\s\[<]|$)|[.!?] +\w|(?: \S+){8}")
_LINE_END = re.compile(r"[ \t\r]*+(?:\n|\Z|</)")
_ONE_LINE_BREAK = re.compile(r"[ \t\r,]*+\n[ \t]*+")
#: A container at this depth is one player.
_MAX_DEPTH = 16
#: Up to this length, JSON within a sentence stays in it, and an object of an array is one record.
_MAX_INLINE_LENGTH, _MAX_RECORD_LENGTH = 200, 400


class JsonValues(NamedTuple):
    blocks: list[Block]
    inline_spans: list[Span]


def parse_json_values(text: str, split_string: StringSplitter) -> JsonValues:
    """`split_string` divides the decoded value of a string that holds prose."""
    if string := _find_root_string(text):
        units = _split_string(text, *string, split_string(json.loads(text)))
        return JsonValues([Block(*string, units)], [])
    found, spans = JsonValues([], []), list(_find_containers(text))
    is_line = [
        _starts_line(text, start) and bool(_LINE_END.match(text, end)) and text.find("\n", start, end) < 0
        for start, end in spans
    ]
    for index, (start, end) in enumerate(spans):
        is_record = is_line[index] and any(
            0 <= first < len(spans) - 1
            and is_line[first]
            and is_line[first + 1]
            and _ONE_LINE_BREAK.fullmatch(text, spans[first][1], spans[first + 1][0])
            for first in (index - 1, index)
        )
        if is_record:
            found.blocks.append(Block(start, end, [Unit(start, end, "json_line")]))
        elif is_line[index] or _is_block(text, start, end):
            found.blocks.append(Block(start, end, _split_container(text, start, end, split_string, 0)))
        else:
            found.inline_spans.append((start, end))
    return found


def split_json_value(text: str, member: Unit, split_string: StringSplitter) -> Iterator[Unit]:
    """Divides the value of `member`, if that is a string or a container. Any key precedes it."""
    start = member.start
    value, end = _DECODER.raw_decode(text, start)
    if end < member.end:  # that was the key
        value, end = _DECODER.raw_decode(text, start := _skip_separators(text, end))
    if isinstance(value, str):
        return _split_string(text, start, end, split_string(value))
    return _split_container(text, start, end, split_string, 0) if isinstance(value, dict | list) else iter(())


def _find_root_string(text: str) -> Span | None:
    """A text that is one JSON string. Without an escape it is a quotation."""
    if "\\" not in text or not text.startswith('"'):
        return None
    try:
        json.loads(text)
    except ValueError:
        return None
    return 0, len(text.rstrip())


def _find_containers(text: str) -> Iterator[Span]:
    for run in _TOKEN_RUN.finditer(text):
        tokens, position = run[0], 0
        while opening := _CONTAINER_START.search(tokens, position):
            try:
                value, position = _DECODER.raw_decode(tokens, opening.start())
            except ValueError, RecursionError:
                break
            if value:
                yield run.start() + opening.start(), run.start() + position


def _starts_line(text: str, start: int) -> bool:
    return text[max(0, start - 80) : start].rstrip(" \t\ufeff")[-1:] in ("", "\n", ">")


def _is_block(text: str, start: int, end: int) -> bool:
    if end - start > _MAX_INLINE_LENGTH or text.find("\n", start, end) >= 0:
        return True
    is_introduced = text.endswith((":", ": "), 0, start) and _LINE_END.match(text, end)
    return bool(is_introduced) and _has_prose(text[start:end])


def _has_prose(source: str) -> bool:
    return any(_is_prose(json.loads(string)) for string in _STRINGS.findall(source))


def _is_prose(value: str) -> bool:
    return len(value) > _MAX_RECORD_LENGTH or bool(_PROSE.search(value))


def _skip_separators(text: str, offset: int) -> int:
    match = _SEPARATORS.match(text, offset)
    assert match  # the pattern can match nothing
    return match.end()


def _split_container(
    text: str, start: int, end: int, split_string: StringSplitter, depth: int
) -> Iterator[Unit]:
    is_array = text[start] == "["
    first_start = member_start = _skip_separators(text, start + 1)
    while member_start < end - 1:
        value_start = member_start
        if not is_array:
            value_start = _skip_separators(text, _DECODER.raw_decode(text, member_start)[1])
        value, value_end = _DECODER.raw_decode(text, value_start)
        next_start = _skip_separators(text, value_end)
        is_element = is_array and (member_start > first_start or next_start < end - 1)
        if isinstance(value, str) and value.strip() and _is_prose(value):
            yield from _split_string(text, value_start, value_end, split_string(value))
        elif (
            isinstance(value, dict | list)
            and value
            and depth < _MAX_DEPTH
            and not _is_atomic(text[value_start:value_end], is_element)
        ):
            del value  # it would be held at each level of the recursion
            yield from _split_container(text, value_start, value_end, split_string, depth + 1)
        else:
            yield Unit(member_start, value_end, "json_member")
        member_start = next_start


def _is_atomic(source: str, is_element: bool) -> bool:
    """An array of numbers, or one of several records in an array."""
    if _SCALAR_ARRAY.fullmatch(source):
        return True
    return is_element and len(source) <= _MAX_RECORD_LENGTH and not _has_prose(source)


def _split_string(text: str, start: int, end: int, units: Iterable[Unit]) -> Iterator[Unit]:
    """Maps `units` from offsets in the decoded string to offsets in `text`."""
    escape_offsets, shifts = [], [start + 1]
    for escape in _ESCAPE.finditer(text, start, end):
        escape_offsets.append(escape.start() - shifts[-1])
        shifts.append(shifts[-1] + len(escape[0]) - 1)
    for unit in units:
        first, last = (offset + shifts[bisect_left(escape_offsets, offset)] for offset in unit[:2])
        yield Unit(first, last, "json_string")
