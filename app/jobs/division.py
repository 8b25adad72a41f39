"""The account of a job that is done in parts: which units are left, and how many to hand out at once."""

import math
from collections.abc import Iterable
from typing import NamedTuple

# Longer parts waste less time between them, repeat more after a loss, and keep other jobs waiting longer.
PART_SECONDS, _SHORTEST_SECONDS, _LONGEST_SECONDS = 1.0, 0.05, 5.0


class Part(NamedTuple):
    units: range
    failures: int = 0  # Units that have failed together are tried one at a time, to find the one at fault.

    @property
    def name(self) -> str:
        return f"part-{self.units.start}-{self.units.stop}"


def stored_parts(names: Iterable[str]) -> list[Part]:
    ends = (name.split("-")[1:] for name in names if name.startswith("part-"))
    return sorted((Part(range(*map(int, each))) for each in ends), key=lambda part: part.units.start)


class Division:
    def __init__(self, count: int, done: list[Part]) -> None:
        self.count = count
        self.done_count = sum(len(part.units) for part in done)
        self.under_way: dict[Part, float] = {}  # With the share of each that is done.
        self.seconds = PART_SECONDS
        starts, stops = (
            [0, *(part.units.stop for part in done)],
            [*(part.units.start for part in done), count],
        )
        self._left = [
            Part(range(start, stop)) for start, stop in zip(starts, stops, strict=True) if start < stop
        ]
        self._units_a_second = 0.0

    @property
    def fraction(self) -> float:
        return (
            self.done_count + sum(len(part.units) * share for part, share in self.under_way.items())
        ) / self.count

    def take(self, lane_count: int) -> Part | None:
        if not self._left:
            return None
        units, failures = self._left.pop(0)
        # Parts shrink towards the end, so that all lanes finish together.
        fair_share = math.ceil((len(units) + sum(len(part.units) for part in self._left)) / (2 * lane_count))
        size = max(
            min(self._units_a_second * self.seconds, fair_share), self._units_a_second * _SHORTEST_SECONDS
        )
        part = Part(units[: 1 if failures else max(int(size), 1)], failures)
        self._put_back(Part(units[len(part.units) :], failures))
        self.under_way[part] = 0.0
        return part

    def finish(self, part: Part, count: int) -> None:
        """Note that the first `count` units of a part are stored."""
        del self.under_way[part]
        self.done_count += count
        self._put_back(Part(part.units[count:]))

    def fail(self, part: Part) -> None:
        del self.under_way[part]
        self._put_back(Part(part.units, part.failures + 1))

    def time(self, count: int, seconds: float, overhead_seconds: float) -> None:
        self._units_a_second = count / max(seconds, 1e-6)
        self.seconds = min(max(PART_SECONDS, 10 * overhead_seconds), _LONGEST_SECONDS)

    def _put_back(self, part: Part) -> None:
        if part.units:
            self._left.insert(0, part)
