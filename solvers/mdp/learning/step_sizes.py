"""How far an estimate moves toward its n-th observation."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from solvers.core.kernels import inline
from solvers.core.spec import Spec
from solvers.core.vector_math import exp, log

# Nearer to 1 averages noise better, and nearer to 0.5 forgets the start sooner.
_USUAL_POWER = 0.7
# From this update on, a short series is close enough to spare the time of a logarithm.
_SERIES_FROM = 2000
# The effective horizon, in steps, up to which n^−0.7 forgets its start quickly enough.
SHORT_HORIZON = 10.0


class Decay(NamedTuple):
    """α(n) = initial × (scale / (scale + n − 1))^power."""

    initial: float
    scale: float
    power: float


class ConstantStepSize(Spec):
    """The same step every time: it tracks change, and never averages noise away."""

    type: Literal["constant"] = "constant"
    value: float = Field(default=0.1, gt=0, le=1, description="The share of the way that each update goes.")

    def decay(self) -> Decay:
        return Decay(self.value, 1.0, 0.0)


class HarmonicStepSize(Spec):
    """The n-th update has the step scale / (scale + n − 1)."""

    type: Literal["harmonic"] = "harmonic"
    scale: float = Field(
        default=25.0, ge=1e-6, le=1e15, description="Updates after which the step has halved; 1 gives 1/n."
    )

    def decay(self) -> Decay:
        return Decay(1.0, self.scale, 1.0)


class PolynomialStepSize(Spec):
    """The n-th update has the step n^−power."""

    type: Literal["polynomial"] = "polynomial"
    power: float = Field(default=_USUAL_POWER, gt=0, le=1, description="How fast the step falls.")

    def decay(self) -> Decay:
        return Decay(1.0, 1.0, self.power)


StepSize = (
    Annotated[ConstantStepSize | HarmonicStepSize | PolynomialStepSize, Field(discriminator="type")]
    | Annotated[float, Field(gt=0, le=1)]
)


def decay_of(step_size: StepSize | None, horizon: float) -> Decay:
    """By default n^−0.7, slowed over a long horizon.

    The initial error shrinks like exp(−Σα / horizon), so the scale keeps that sum in step with the horizon.
    """
    if step_size is None:
        return Decay(1.0, max(1.0, horizon / SHORT_HORIZON) ** (1 / _USUAL_POWER), _USUAL_POWER)
    return Decay(step_size, 1.0, 0.0) if isinstance(step_size, float) else step_size.decay()


@inline
def step_at(decay: Decay, count: int) -> float:
    return float(decay.initial * exp(-decay.power * log(1 + (count - 1) / decay.scale)))


@inline
def next_step(decay: Decay, count: int, last: float) -> float:
    """Return `step_at(count)` from the step before it: late in a run, three terms of (1 − x)^power do."""
    if count < _SERIES_FROM or last == 0:
        return step_at(decay, count)
    x = 1 / (decay.scale + count - 1)
    series = 1 + (1 - decay.power) * 0.5 * x * (1 + (2 - decay.power) * (1 / 3) * x)
    return last - last * decay.power * x * series
