"""Bytes in transit: held in memory while they are few, and in a file from then on."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

Content: TypeAlias = bytes | Path

MOST_HELD = 4 * 2**20


def opened(content: Content) -> IO[bytes]:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def whole(content: Content) -> bytes:
    return content.read_bytes() if isinstance(content, Path) else content


def size_of(content: Content) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)


class Spool(io.BufferedIOBase):
    """Collects content. Small content needs no disk, and so passes while that is full."""

    def __init__(self, path: Path, most_held: int = MOST_HELD) -> None:
        self._path = path
        self._most_held = most_held
        self._held = io.BytesIO()
        self._target: IO[bytes] = self._held

    @property
    def file(self) -> IO[bytes]:
        return cast(IO[bytes], self)

    def holds(self, more: int = 0) -> bool:
        return self._target is self._held and self.tell() + more <= self._most_held

    def write(self, data: Any) -> int:
        if self._target is self._held and not self.holds(len(data)):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._target = self._path.open("wb")
            self._target.write(self._held.getvalue())
            self._held.close()
        return self._target.write(data)

    def tell(self) -> int:
        return self._target.tell()

    def close(self) -> None:
        self._target.close()

    def content(self) -> Content:
        self._target.flush()
        return self._held.getvalue() if self._target is self._held else self._path


def spooled(parts: Iterable[bytes], path: Path) -> Content:
    with Spool(path) as spool:
        for part in parts:
            spool.write(part)
        return spool.content()
