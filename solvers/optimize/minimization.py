"""The one call that runs any optimiser."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import Field

from solvers.core.arrays import FloatArray
from solvers.core.spec import Spec
from solvers.optimize.specs import Optimizer, SampleAverage

Parameters = TypeVar("Parameters")


@dataclass(frozen=True)
class Minimum(Generic[Parameters]):
    parameters: Parameters  # Shaped like the start, in NumPy arrays.
    loss: float  # The mean over the whole sample. Never above the start's.
    history: FloatArray  # The loss that each step saw.
    restarts: int  # Runs that diverged, and were repeated with smaller steps.
    gradient_norm: float  # At `parameters`. Near 0 at a smooth minimum, but not at a kink.


class _Choice(Spec):
    optimizer: Optimizer = Field(description="The optimiser to run.")


def minimize(
    loss: Callable[..., Any],
    start: Parameters,
    sample: Any,
    optimizer: Optimizer | Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    context: tuple[Any, ...] = (),
) -> Minimum[Parameters]:
    """Minimise `loss(parameters, draws, *context)`, a JAX function that gives the mean loss of some draws.

    `start`, `sample` and `context` are arrays, or tuples, lists and dicts of them; each array of `sample`
    has one row per draw. The work is in double precision unless `start` is in single. Calls with the same
    `loss` object and the same shapes share one compilation, so pass what varies in `context`.
    """
    from solvers.optimize.descent import descend

    chosen = _Choice.parse({"optimizer": optimizer or SampleAverage()}).optimizer
    return Minimum(*descend(loss, start, sample, chosen, seed, context))
