"""Reading a batch file. A row has the number that an editor or a spreadsheet shows beside it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from sayso.cli import compose
from sayso.cli.batch_row import TEXT_FIELDS, Row, convert_prompt_fields, create_error_row
from sayso.cli.compose import Fields
from sayso.cli.csv_rows import read_csv_rows
from sayso.cli.output import print_notice
from sayso.errors import Refused
from sayso.files import parse_json, read_text
from sayso.log_formats import find_foreign_fields, is_log_entry, is_request_body
from sayso.schema import Request


def read_rows(path: Path) -> list[Row]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise Refused("save the sheet as CSV in UTF-8", field=str(path))
    text = read_text(path)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or (
        path.suffix.lower() not in (".csv", ".tsv") and text.lstrip().startswith(("{", "["))
    )
    if not (rows := list(_read_json_rows(text, path) if is_json else read_csv_rows(text, path))):
        raise Refused("it has no prompts", field=str(path))
    return rows


def _read_json_rows(text: str, path: Path) -> Iterator[Row]:
    unused_keys: dict[str, None] = {}
    for number, document in _read_documents(text, path):
        if isinstance(document, Refused):
            yield create_error_row(number, document)
            continue
        row_id = None
        if isinstance(document, dict) and not is_log_entry(document):
            row_id = document.pop("id", None)
            foreign = find_foreign_fields(document, [*Request.model_fields, *TEXT_FIELDS])
            unused_keys |= dict.fromkeys(foreign)
            # As an empty cell in a CSV, null leaves a field to the command's options.
            document = {
                key: value for key, value in document.items() if key not in foreign and value is not None
            }
            if foreign and not (is_request_body(document) or document.keys() & {"prompt", "audio"}):
                yield create_error_row(
                    number,
                    Refused(f"the row has none, only {', '.join([*document, *foreign])}", field="prompt"),
                )
                continue
        yield Row(
            number, None if row_id is None else str(row_id), partial(_build_document_fields, document, path)
        )
    if unused_keys:
        print_notice(f"{path}: these keys are not used: {', '.join(unused_keys)}")


def _read_documents(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Each row's number, and its JSON data or the error in it."""
    with suppress(Refused):  # JSON Lines are not one document
        document = parse_json(text, "")
        yield from enumerate(
            document if isinstance(document, list) and not any(map(is_log_entry, document)) else [document], 1
        )
        return
    lines = text.split("\n")  # `splitlines` would also split at characters that JSON allows in a string
    if text.lstrip().partition("\n")[0].strip() in ("{", "[", "[{"):
        raise Refused(
            "it is neither one JSON list nor JSON Lines, with each request on one line", field=str(path)
        )
    for number, line in enumerate(lines, 1):
        if line := line.strip(" \t\ufeff"):  # files that were joined each bring their own mark
            try:
                yield number, parse_json(line, "request")
            except Refused as error:
                yield number, error


def _build_document_fields(document: Any, path: Path) -> Fields:
    return convert_prompt_fields(compose.read_document_fields(document), path)
