"""Recognises the lines of a paragraph that are records: table rows, log entries and key-value pairs."""

import csv
from collections.abc import Iterator
from enum import Enum, auto
from itertools import groupby

import regex

_LOG_ENTRY = regex.compile(
    r"[\s\ufeff]*+\[?(?:\d{4}[-/]\d\d[-/]\d\d|\d\d?:\d\d:\d\d|\p{Lu}\p{Ll}\p{Ll} +\d\d? \d\d:\d\d"
    r"|\d{1,3}(?:\.\d{1,3}){3}\s|(?i:trace|debug|info|warn|warning|error|fatal)\]|(?:ts|time|level)="
    r"|(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL|CRITICAL)\b)"
)
_KEY = regex.compile(
    r"[\s\ufeff]*+(?:- )?[\"*]{0,2}(?P<key>\w[\w./\[\]-]{0,60}+(?: [\w()-]{1,20}+){0,2})[\"*]{0,2}"
    r"(?::(?:\**\s|$)|：| ?=)"
)
_PROSE_COMMA = regex.compile(r"[,;](?:\s|$)|(?<=\d),\d{3}\b(?![,;])")
_COLUMN_GAP = regex.compile(r"[\w%)] {3,}+\S")
_BORDERED_ROW = regex.compile(r"\s*+\|.*\|\s*+")
_CLAUSE = regex.compile(r"\s*+(?:[\w']++ ){2}\w|\p{Han}{4}")
_TERMINATED = regex.compile(r"(?r)[.!?。]\s*+")
#: Longer lines hold passages, whose sentences are players.
_MAX_PAIR_LENGTH, _MAX_LOG_LENGTH = 120, 300


class LineKind(Enum):
    PROSE = auto()
    LABELLED = auto()  # it starts with a key or a timestamp, and its sentences are separate
    RECORD = auto()
    CONTINUATION = auto()  # of a record, within a quoted field


def classify_lines(lines: list[str]) -> list[LineKind]:
    """A record needs an adjacent line of the same form."""
    kinds = [LineKind.PROSE] * len(lines)
    if len(lines) < 2:
        return kinds
    keys = [_KEY.match(line) for line in lines]
    for indices in _find_runs([bool(key) for key in keys]):
        is_data = 2 * sum(bool(_TERMINATED.match(lines[index])) for index in indices) < len(indices)
        for index in indices:
            is_identifier = (key := keys[index]) and not key["key"][0].isupper()
            is_record = is_data and is_identifier and len(lines[index]) <= _MAX_PAIR_LENGTH
            kinds[index] = LineKind.RECORD if is_record else LineKind.LABELLED
    for indices in _find_runs([bool(_COLUMN_GAP.search(line)) for line in lines]):
        for index in indices:
            kinds[index] = LineKind.RECORD
    log_indices = [index for index, line in enumerate(lines) if _LOG_ENTRY.match(line)]
    if len(log_indices) > 1:
        for index in log_indices:
            kinds[index] = LineKind.RECORD if len(lines[index]) <= _MAX_LOG_LENGTH else LineKind.LABELLED
    for row in find_rows(lines):
        kinds[row.start : row.stop] = [LineKind.RECORD, *[LineKind.CONTINUATION] * (len(row) - 1)]
    return kinds


def find_rows(lines: list[str]) -> Iterator[range]:
    """The line indices of each row of a paragraph whose fields have delimiters, as in CSV."""
    for index, line in enumerate(lines):
        if "|" in line and _BORDERED_ROW.fullmatch(line):
            yield range(index, index + 1)
    for delimiter in ",;|\t":
        if sum(delimiter in line for line in lines) > 1:
            yield from _find_delimited_rows(lines, delimiter)


def _find_runs(flags: list[bool]) -> Iterator[list[int]]:
    for flag, run in groupby(range(len(flags)), flags.__getitem__):
        if flag and len(indices := list(run)) > 1:
            yield indices


def _find_delimited_rows(lines: list[str], delimiter: str) -> Iterator[range]:
    """The line indices of each row, in runs of rows that have the same number of fields."""
    for field_count, run in groupby(_read_rows(lines, delimiter), lambda row: row[1]):
        rows = [row for row, _ in run]
        if field_count < 2 or len(rows) < 2:
            continue
        # Prose has commas too, but a header is no sentence, and has no comma that is followed by a space.
        header = lines[rows[0].start]
        if delimiter != "\t" and _CLAUSE.match(header) and _TERMINATED.match(header):
            continue
        if delimiter in "|\t" or not _PROSE_COMMA.search(header) or _has_short_header(header, rows):
            yield from rows
        elif len(rows) > 2 and not _PROSE_COMMA.search(lines[rows[1].start]):
            yield from rows[1:]


def _has_short_header(line: str, rows: list[range]) -> bool:
    """As in "name, price, unit"."""
    names = line.replace(";", ",").split(",")
    return len(rows) > 2 and all(name.strip().isidentifier() for name in names)


def _read_rows(lines: list[str], delimiter: str) -> Iterator[tuple[range, int]]:
    """Each row's line indices and field count. A malformed row has no fields."""
    quote = '"' if delimiter in ",;" else None
    reader = csv.reader(map(str.lstrip, lines), delimiter=delimiter, quotechar=quote, strict=True)
    while (start := reader.line_num) < len(lines):
        try:
            field_count = len(next(reader))
        except csv.Error:
            field_count = 0
        yield range(start, reader.line_num), field_count
