"""A file that keeps room on SQLite's disk, since even a deletion must first write to the log."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

# A checkpoint may have to move 4 MB of earlier commits, and one step of a long write, into the database.
RESERVE_BYTES = 10 * 2**20
_LEFT_FREE = 2**20  # For the small writes that keep jobs moving.


class Reserve:
    def __init__(self, file: Path) -> None:
        self._file = file
        self.is_whole = False
        self.fill()

    def fill(self) -> bool:
        """Take as much of the room as there is, and return whether that is all of it."""
        if not self.is_whole:
            with suppress(OSError), self._file.open("ab") as file:
                missing = min(RESERVE_BYTES - file.tell(), self.free_bytes() - _LEFT_FREE)
                file.write(os.urandom(max(missing, 0)))  # A file system might compress zeros.
                file.flush()
                self.is_whole = file.tell() >= RESERVE_BYTES
        return self.is_whole

    def release(self) -> None:
        self.is_whole = False
        self._file.unlink(missing_ok=True)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._file.parent).free
