"""Size limits. A solver states each size as soon as it knows it, before doing the work.

The library has no limits of its own; the service sets them with `limited`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from solvers.core.errors import InputError

# transitions: rows of a model; result_values: numbers in an answer (states × periods, say);
# path_dates: paths × dates × assets; lattice_nodes: nodes visited; steps: of a learning run.
Size = Literal["states", "transitions", "result_values", "path_dates", "lattice_nodes", "steps", "rows"]

_limits: ContextVar[Mapping[Size, int] | None] = ContextVar("limits", default=None)


def exceeds(size: Size, amount: float) -> bool:
    limits = _limits.get()
    return bool(limits and amount > limits[size])


def check_size(size: Size, amount: float, pointer: str = "") -> None:
    limits = _limits.get()
    if limits and amount > limits[size]:
        raise InputError(
            f"This needs {amount:,.0f} {size.replace('_', ' ')}, past the limit of {limits[size]:,}. "
            f"Send a smaller problem, or have the operator raise SNELL_MAX_{size.upper()}.",
            pointer,
        )


@contextmanager
def limited(limits: Mapping[Size, int]) -> Iterator[None]:
    token = _limits.set(limits)
    try:
        yield
    finally:
        _limits.reset(token)
