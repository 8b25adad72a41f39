"""Work that can be cut into parts, for several processes or machines, without changing a digit."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from solvers.core.result import Result

Answer = TypeVar("Answer", bound=Result, covariant=True)


class Divisible(ABC, Generic[Answer]):
    """It consists of `count` units, which the request alone fixes. A part is any range of them."""

    count: int

    @abstractmethod
    def units(self, part: range) -> Iterator[Any]:
        """Work out each unit in turn, as data that JSON can hold."""

    @abstractmethod
    def joined(self, units: Iterable[Any]) -> Answer:
        """Take all the units in order, from whichever processes worked them out."""

    def whole(self) -> Answer:
        return self.joined(self.units(range(self.count)))

    def is_worth_dividing(self, over_machines: bool) -> bool:
        return True
