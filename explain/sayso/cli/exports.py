"""What a batch's `--out` holds, where that is not the results file itself.

An export is derived from the results. It is replaced or deleted only while it holds nothing of the user's.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from sayso.cli.manifest import Manifest, compute_digest
from sayso.cli.results_file import Entry, ResultsFile
from sayso.errors import Refused
from sayso.files import open_atomically
from sayso.views import tables
from sayso.views.formats import FORMATS, get_format


class Export:
    """By itself it writes nothing."""

    def __init__(self, path: Path, results: ResultsFile, manifest: Manifest, overwrite: bool) -> None:
        self.path, self._results, self._manifest, self._overwrite = path, results, manifest, overwrite

    def __str__(self) -> str:
        return str(self.path)

    def list_paths(self, rows: Iterable[int]) -> list[Path]:
        """The files that it may write."""
        return []

    def check_nothing_is_lost(self, rows: Iterable[int]) -> None:
        for path in [] if self._overwrite else self.list_paths(rows):
            if path.exists() and not self._is_own(path.read_bytes()):
                raise Refused(
                    "it holds something that this batch did not write; choose another --out, or add "
                    "--overwrite",
                    field=str(path),
                )

    def append(self, entry: Entry) -> None:
        """Take in a row that has just finished."""

    def rewrite(self, entries: Iterable[Entry], rows: Iterable[int]) -> None:
        """Take in all the finished ones of `rows`, in order."""

    def _is_own(self, content: bytes) -> bool:
        return self._manifest.get_source(content) is not None or self._is_derived(content)

    def _is_derived(self, content: bytes) -> bool:
        """Whether the results file holds all of this, for a file that the manifest does not know."""
        return False

    def _write(self, path: Path, content: bytes, source: str = "-") -> None:
        self._manifest.record_file(content, source)
        with open_atomically(path) as file:
            file.write(content)


class _Table(Export):
    _HEADER = tables.encode_csv_header(("row", "id", *tables.COLUMNS, "answer", "warnings", "error"))

    def list_paths(self, rows: Iterable[int]) -> list[Path]:
        return [self.path]

    def append(self, entry: Entry) -> None:
        with self.path.open("ab") as file:
            file.write(self._dump_rows(entry))

    def rewrite(self, entries: Iterable[Entry], rows: Iterable[int]) -> None:
        self._write(self.path, self._HEADER + b"".join(map(self._dump_rows, entries)))

    def _is_derived(self, content: bytes) -> bool:
        chunks = [self._HEADER, *map(self._dump_rows, self._results.read_entries())]
        known = {line for chunk in chunks for line in chunk.split(b"\n")}
        *lines, last = content.split(b"\n")  # a kill can cut the last one short
        return (
            content.startswith(self._HEADER)
            and known >= set(lines)
            and any(each.startswith(last) for each in known)
        )

    @staticmethod
    def _dump_rows(entry: Entry) -> bytes:
        if not (result := entry.parse_result()):
            return tables.encode_csv_rows(
                [[entry.row, entry.id, *[None] * (len(tables.COLUMNS) + 2), entry.error]]
            )
        rest = (result.answer, " ".join(result.warnings), None)
        return tables.encode_csv_rows(
            [entry.row, entry.id, *cells, *rest] for cells in tables.build_rows(result)
        )


class _List(Export):
    def list_paths(self, rows: Iterable[int]) -> list[Path]:
        return [self.path]

    def rewrite(self, entries: Iterable[Entry], rows: Iterable[int]) -> None:
        self._write(self.path, b"[\n" + b",".join(entry.dump_line() for entry in entries) + b"]\n")

    def _is_derived(self, content: bytes) -> bool:
        known = {entry.dump_line().strip() for entry in self._results.read_entries()} | {b"[", b"]"}
        return content.startswith(b"[\n") and all(line.lstrip(b",") in known for line in content.splitlines())


class _FileForEachRow(Export):
    def __str__(self) -> str:
        return str(self._get_path("ROW"))

    def list_paths(self, rows: Iterable[int]) -> list[Path]:
        return list(map(self._get_path, rows))

    def append(self, entry: Entry) -> None:
        if result := entry.parse_result():
            path, source = self._get_path(entry.row), compute_digest(json.dumps(entry.result).encode())
            if not (path.exists() and self._manifest.get_source(path.read_bytes()) == source):
                self._write(path, FORMATS[get_format(path)](result), source)

    def rewrite(self, entries: Iterable[Entry], rows: Iterable[int]) -> None:
        """A row that has no result now has no file either."""
        outdated, claimed = set(self._find_row_files()), set(self.list_paths(rows))
        for entry in entries:
            if entry.result:
                self.append(entry)
                outdated.discard(self._get_path(entry.row))
        for path in outdated:
            if path in claimed or self._manifest.get_source(path.read_bytes()):
                path.unlink()

    def _is_derived(self, content: bytes) -> bool:
        if self._manifest.run_id:  # then the manifest knows every file
            return False
        with suppress(ValueError, TypeError):
            shown = json.loads(re.search(rb'id="result">(.*?)</script>', content)[1])  # type: ignore[index]
            return any(entry.result == shown for entry in self._results.read_entries())
        return self._results.path.exists() and b"Software\0Matplotlib" in content[:200]

    def _find_row_files(self) -> Iterator[Path]:
        name = re.compile(rf"{re.escape(self.path.stem)}-\d+{re.escape(self.path.suffix)}")
        return (path for path in self.path.parent.iterdir() if name.fullmatch(path.name) and path.is_file())

    def _get_path(self, row: int | str) -> Path:
        return self.path.with_stem(f"{self.path.stem}-{row}")


def create_export(path: Path, results: ResultsFile, manifest: Manifest, overwrite: bool) -> Export:
    kinds = {".jsonl": Export, ".csv": _Table, ".json": _List}
    return kinds.get(get_format(path), _FileForEachRow)(path, results, manifest, overwrite)
