"""Reading users' files, and writing files that are never left half done."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from sayso.errors import Refused


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Refused(f"line {line} is not UTF-8; save the file in that encoding", field=str(path)) from None


def read_json(path: Path) -> Any:
    return parse_json(path.read_bytes(), str(path))


def parse_json(document: str | bytes, origin: str) -> Any:
    def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise Refused(f"it has the key {key!r} twice", field=origin)
        return members

    try:
        return json.loads(document, object_pairs_hook=reject_duplicate_keys)
    except UnicodeDecodeError:
        raise Refused("it is not UTF-8; save it in that encoding", field=origin) from None
    except json.JSONDecodeError as error:
        line = f"line {error.lineno} " if "\n" in error.doc else ""
        raise Refused(f"it is not JSON: {error.msg}: {line}column {error.colno}", field=origin) from None
    except (ValueError, RecursionError) as error:
        raise Refused(f"it is not JSON: {error}", field=origin) from None


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """A new file, which atomically replaces `path`, with its permissions."""
    check_output_directory(path)
    path = path.resolve()
    temporary_path = path.with_name(f".sayso-{os.urandom(6).hex()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if path.exists():
                temporary_path.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def check_output_directory(path: Path) -> None:
    if path.is_dir():
        raise Refused("it is a directory", field=str(path))
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise Refused("its directory does not exist, or cannot be written to", field=str(path))
