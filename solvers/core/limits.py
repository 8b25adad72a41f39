"""Size limits. A solver states each size as soon as it knows it, before doing the work.

The library has no limits of its own; the service sets them with `limited`.
"""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Literal

from solvers.core.errors import InputError
from solvers.core.threads import setting

# transitions: rows of a model; result_values: numbers in an answer (states × periods, say);
# path_dates: paths × dates × assets; lattice_nodes: nodes visited; steps: of a learning run.
Size = Literal[
    "states", "transitions", "result_values", "path_dates", "lattice_nodes", "steps", "rows", "variants"
]

_limits: ContextVar[Mapping[Size, int]] = ContextVar("limits")


def limit_on(size: Size) -> float:
    return float(_limits.get({}).get(size, math.inf))


def exceeds(size: Size, amount: float) -> bool:
    return bool(amount > limit_on(size))


def check_size(size: Size, amount: float, pointer: str = "") -> None:
    if exceeds(size, amount):
        raise InputError(
            f"This needs {amount:,.0f} {size.replace('_', ' ')}, past the limit of {_limits.get()[size]:,}. "
            f"Send a smaller problem, or have the operator raise SNELL_MAX_{size.upper()}.",
            pointer,
        )


def limited(limits: Mapping[Size, int]) -> AbstractContextManager[None]:
    return setting(_limits, limits)
