"""A file that holds some of the disk back.

SQLite needs free space even to delete, for its write-ahead log.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

#: Enough to move a log of the usual size, 4 MiB and one transaction, into the database.
_MAX_BYTES = 12 * 2**20
#: With less free space than this, the disk counts as full.
_MIN_FREE_BYTES = 128 * 2**10


class DiskReserve:
    def __init__(self, database: Path) -> None:
        self._path = database.with_name(f".{database.name}.reserve")

    def is_disk_full(self) -> bool:
        return shutil.disk_usage(self._path.parent).free < _MIN_FREE_BYTES

    def allocate(self) -> None:
        """Up to half of the free space. Random bytes, as a file system may not store zeros."""
        with suppress(OSError), self._path.open("ab") as file:
            size = min(_MAX_BYTES, (file.tell() + shutil.disk_usage(self._path.parent).free) // 2)
            file.write(os.urandom(max(0, size - file.tell())))

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
