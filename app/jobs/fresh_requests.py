"""The latest requests as they were validated, so that a run which soon follows need not read its own."""

import threading

from app.content import MOST_HELD

_MOST_BYTES = 2 * MOST_HELD


class FreshRequests:
    def __init__(self) -> None:
        self._by_job: dict[str, bytes] = {}
        self._size = 0
        self._changing = threading.RLock()

    def add(self, id: str, data: bytes) -> None:
        with self._changing:
            self._by_job[id] = data
            self._size += len(data)
            while self._size > _MOST_BYTES:
                self.take(next(iter(self._by_job)))

    def take(self, id: str) -> bytes:
        """Return nothing if it has been dropped, or another replica took the submission."""
        with self._changing:
            data = self._by_job.pop(id, b"")
            self._size -= len(data)
        return data
