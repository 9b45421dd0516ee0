"""Reads a batch from CSV, as spreadsheets save it."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from sayso.cli import compose
from sayso.cli.batch_row import TEXT_FIELDS, Row, convert_prompt_fields, create_error_row
from sayso.cli.compose import Fields
from sayso.cli.output import print_notice
from sayso.errors import Refused

_CHOICES = ("players", "estimand", "audio_players", "audio_absence")
_NUMBERS = ("budget", "tolerance", "seed", "max_new_tokens")
_COLUMNS = (*TEXT_FIELDS, *_CHOICES, *_NUMBERS, "id", "audio", "model", "value", "curves")
_NESTED = ("messages", "tools", "roles", "absence", "chat_template_kwargs")
#: The first separates nothing: in a file of one column, a comma is part of the prompt.
_DELIMITERS = "\x1f,;\t|"
_MAX_ROWS_ABOVE_HEADER = 20


def read_csv_rows(text: str, path: Path) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    lines = re.findall(r".*\n|.+", text)
    start, header, dialect = _find_header(lines, path)
    names = list(map(_normalize_column_name, header))
    if duplicates := [name for name in _COLUMNS if names.count(name) > 1]:
        raise Refused(f"it has two columns named {duplicates[0]}", field=str(path))
    if nested := [name for name in names if name in _NESTED]:
        raise Refused(f"a cell cannot hold {nested[0]}; use JSON Lines", field=str(path))
    if unused := [
        cell.strip() for cell, name in zip(header, names, strict=True) if name and name not in _COLUMNS
    ]:
        print_notice(f"{path}: these columns are not used: {', '.join(unused)}")
    records = list(_read_records(lines, **dialect))
    _check_rows_above(records[: start - 1], header, path)
    _note_multiline_rows(records, start, path)
    for number, cells in enumerate(records[start:], start + 1):
        if cells is None:
            yield create_error_row(
                number, Refused('it has a stray quotation mark; inside a quoted cell, write "" for "')
            )
        elif _is_blank(cells) or cells == header:
            continue
        elif not _is_blank(cells[len(names) :]):
            advice = f"put quotation marks around a cell that holds {dialect['delimiter']!r}"
            cause = f"it has {len(cells)} cells, and the header has {len(names)}"
            yield create_error_row(number, Refused(f"{cause}; {advice}"))
        else:
            given = {name: cell for name, cell in zip(names, cells, strict=False) if cell.strip()}
            yield Row(number, given.get("id", "").strip() or None, partial(_build_cell_fields, given, path))


def _check_rows_above(records: list[list[str] | None], header: list[str], path: Path) -> None:
    """Rows above the header are titles and notes.

    Under a table of their own, `header` is just one of its rows.
    """
    rows = [[cell.strip() for cell in cells or [] if cell.strip()] for cells in records]
    adjacent = list(takewhile(bool, reversed(rows)))
    is_table = any(len(cells) >= max(2, sum(map(bool, header))) for cells in adjacent)
    if is_table or (len(header) == 1 and adjacent and adjacent[-1][0].isidentifier()):
        raise Refused(
            f"its header seems to be {', '.join(adjacent[-1])[:80]!r}, which has no column named "
            f"prompt. Rename a column or, if row {len(records) + 1} is the header, put an empty row above it",
            field=str(path),
        )


def _note_multiline_rows(records: list[list[str] | None], start: int, path: Path) -> None:
    """An unclosed quotation mark joins the rows up to the next one, and that can be valid CSV."""
    line, spans = 1, []
    for number, cells in enumerate(records, 1):
        if (break_count := "".join(cells or []).count("\n")) and number > start:
            spans.append(f"row {number} is lines {line} to {line + break_count}")
        line += 1 + break_count
    if spans:
        more = f", and {len(spans) - 10:,} more" if len(spans) > 10 else ""
        print_notice(
            f"{path}: {', '.join(spans[:10])}{more}. If those lines are separate rows, close their quotation "
            "marks"
        )


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _normalize_column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _find_header(lines: list[str], path: Path) -> tuple[int, list[str], dict[str, Any]]:
    """The first row that names a prompt or audio column: its number, its cells, and its dialect.

    `csv.Sniffer` would take the punctuation of a column of prose for a delimiter.
    """
    for index, line in enumerate(lines[: _MAX_ROWS_ABOVE_HEADER + 1]):
        splits = {
            each: next(csv.reader([line], delimiter=each, skipinitialspace=True)) for each in _DELIMITERS
        }
        if matches := [
            each
            for each, cells in splits.items()
            if {"prompt", "audio"} & set(map(_normalize_column_name, cells))
        ]:
            delimiter = max(matches, key=lambda each: len(splits[each]))
            # Spaces after a delimiter are padding only in a file whose header has them too.
            is_padded = splits[delimiter] != next(csv.reader([line], delimiter=delimiter))
            dialect = {"delimiter": delimiter, "skipinitialspace": is_padded}
            return len(list(_read_records(lines[: index + 1], **dialect))), splits[delimiter], dialect
    first_line = "".join(lines[:1]).strip()[:80]
    raise Refused(
        f"it needs a header with a column named prompt, and its first line is {first_line!r}", field=str(path)
    )


def _read_records(lines: list[str], **dialect: Any) -> Iterator[list[str] | None]:
    """Each record's cells. One that is broken gives None, and does not take the lines below it along."""
    line_index = 0
    while line_index < len(lines):
        reader = csv.reader((lines[i] for i in range(line_index, len(lines))), strict=True, **dialect)
        try:
            yield next(reader)
            line_index += reader.line_num
        except csv.Error:
            yield None
            line_index += 1


def _build_cell_fields(cells: dict[str, str], path: Path) -> Fields:
    given = {name: cell if name in TEXT_FIELDS else cell.strip() for name, cell in cells.items()}
    for name, cell in given.items():
        if name in _CHOICES or (name == "value" and "{" not in cell):
            given[name] = cell.lower()
        elif name in _NUMBERS and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
            raise Refused(
                f"{cell} can be read in two ways; write it without a thousands separator", field=name
            )
        elif name in _NUMBERS:
            given[name] = cell.replace(",", ".")
    prompt_fields = {name: given[name] for name in ("prompt", "audio", "transcript") if name in given}
    return convert_prompt_fields(compose.read_option_fields(given) | prompt_fields, path)
