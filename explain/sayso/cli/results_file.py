"""A batch's results on disk, as JSON Lines. A batch that is run again resumes from them."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from sayso.errors import Refused
from sayso.files import open_atomically
from sayso.result import Result

_LINE_START = b'{"row": '


class Entry(BaseModel):
    """Further keys are the user's own."""

    model_config = ConfigDict(extra="allow")
    row: int
    id: str | None
    fingerprint: str | None  # of the request and the model
    error: str | None = None
    #: As the file has it, so that neither a user's edits nor an earlier version's form are rewritten.
    result: dict[str, Any] | None = None

    def parse_result(self) -> Result | None:
        return Result.model_validate(self.result) if self.result else None

    def dump_line(self) -> bytes:
        """ASCII, which no terminal reads as a command and no console encoding rejects."""
        return json.dumps(self.model_dump()).encode() + b"\n"


class StoredLine(NamedTuple):
    row: int
    fingerprint: str | None
    offset: int
    has_result: bool
    user_keys: dict[str, Any]


class ResultsFile:
    """With `overwrite`, what does not belong to the batch's current rows may be dropped."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self._overwrite = path, overwrite

    def read_entries(self) -> Iterator[Entry]:
        return (entry for _, entry in self._read_lines())

    def index_lines(self) -> list[StoredLine]:
        return [
            StoredLine(entry.row, entry.fingerprint, offset, bool(entry.result), entry.model_extra or {})
            for offset, entry in self._read_lines()
        ]

    def check_nothing_is_lost(self, entries: list[Entry]) -> None:
        if self._overwrite:
            return
        lines, advice = self.index_lines(), "choose another --out, or add --overwrite to drop"
        current = {entry.fingerprint for entry in entries}
        if others := {line.fingerprint for line in lines if line.has_result} - current:
            raise Refused(
                f"{len(others):,} of its results are for other rows, options or models; "
                f"{advice} those and keep the rest",
                field=str(self.path),
            )
        kept = {line.offset for line in _match_lines(entries, lines).values()}
        if lost := [line for line in lines if line.user_keys and line.offset not in kept]:
            raise Refused(
                f"the line of row {lost[0].row} has your key {next(iter(lost[0].user_keys))!r}, "
                f"and belongs to no current row; {advice} it",
                field=str(self.path),
            )

    def merge_entries(self, entries: list[Entry]) -> Iterator[Entry]:
        """Those of `entries` that have a stored result, an error or keys of the user's, with all of that."""
        lines = self.index_lines()
        line_by_row = _match_lines(entries, lines)
        results = {line.fingerprint: line for line in reversed(lines) if line.has_result}
        for entry in entries:
            line_of_row = line_by_row.get(entry.row)
            update = dict(line_of_row.user_keys) if line_of_row else {}
            if (
                source := line_of_row
                if line_of_row and line_of_row.has_result
                else results.get(entry.fingerprint)
            ):
                with self.path.open("rb") as file:
                    file.seek(source.offset)
                    update["result"] = json.loads(file.readline())["result"]
            if update or entry.error:
                yield entry.model_copy(update=update)

    def append(self, entry: Entry) -> None:
        with self.path.open("ab") as file:
            file.write(entry.dump_line())

    def rewrite(self, entries: list[Entry]) -> None:
        with open_atomically(self.path) as file:
            file.writelines(entry.dump_line() for entry in self.merge_entries(entries))

    def _read_lines(self) -> Iterator[tuple[int, Entry]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    entry = Entry.model_validate(json.loads(line))
                    entry.parse_result()
                except ValueError, RecursionError:
                    is_cut_short = line.startswith(_LINE_START[: len(line)]) and not line.endswith(b"\n")
                    if is_cut_short or self._overwrite or not line.strip():
                        continue
                    cause = f"line {number} holds something other than a batch's results"
                    raise Refused(
                        f"{cause}; choose another --out, or add --overwrite", field=str(self.path)
                    ) from None
                yield file.tell() - len(line), entry


def _match_lines(entries: Iterable[Entry], lines: list[StoredLine]) -> dict[int, StoredLine]:
    """Each row's line: the one with its fingerprint and number, or else a spare one with its fingerprint."""
    unmatched: dict[str | None, dict[int, StoredLine]] = {}
    for line in sorted(lines, key=lambda line: bool(line.user_keys)):  # a retried row has two
        unmatched.setdefault(line.fingerprint, {})[line.row] = line
    matches, moved = {}, []
    for entry in entries:
        if line_of_row := unmatched.get(entry.fingerprint, {}).pop(entry.row, None):
            matches[entry.row] = line_of_row
        elif entry.fingerprint:
            moved.append(entry)
    for entry in moved:
        if candidates := unmatched.get(entry.fingerprint):
            matches[entry.row] = candidates.pop(next(iter(candidates)))
    return matches
