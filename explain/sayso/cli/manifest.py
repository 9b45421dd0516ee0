"""What a batch notes beside its results: its run's id, and the files that it has written."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sayso.errors import Refused


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


class Manifest:
    """A hidden file that is only ever appended to, so a kill costs at most its last line."""

    def __init__(self, results_path: Path) -> None:
        self._path = _get_hidden_path(results_path, "manifest")
        lines = self._path.read_text(errors="replace").splitlines() if self._path.exists() else []
        self._records = dict(line.split() for line in lines if len(line.split()) == 2)

    @property
    def run_id(self) -> str | None:
        """It goes into the idempotency keys. A batch file of format 2 has none."""
        return self._records.get("run")

    def start_run(self) -> None:
        """No job of an earlier run is taken up again."""
        self._append("run", uuid.uuid4().hex)

    def get_source(self, content: bytes) -> str | None:
        """What `record_file` was given for a file of this content. None if the batch never wrote it."""
        return self._records.get(compute_digest(content))

    def record_file(self, content: bytes, source: str = "-") -> None:
        """Call it before the file is written."""
        self._append(compute_digest(content), source)

    def _append(self, key: str, value: str) -> None:
        if self._records.get(key) != value:
            self._records[key] = value
            with self._path.open("a") as file:
                file.write(f"\n{key} {value}")


@contextmanager
def lock_output(results_path: Path) -> Iterator[None]:
    """The operating system releases the lock if the process is killed."""
    lock = FileLock(_get_hidden_path(results_path, "lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise Refused(
            "another batch is writing it; wait for that, or choose another --out", field=str(results_path)
        ) from None
    try:
        yield
    finally:
        lock.release()


def _get_hidden_path(results_path: Path, suffix: str) -> Path:
    path = results_path.resolve()
    return path.with_name(f".{path.name}.{suffix}")
