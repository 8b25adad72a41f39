"""Fitted rules on the grids of an extrapolation, and the price that they earn together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.estimates import Estimate
from solvers.core.random_normals import Stream
from solvers.options.simulation.problems import Simulated, payoff_now
from solvers.stopping.policy import Policy
from solvers.stopping.sampling import SampleMean, policy_value

# Exercise now is taken as certain if it beats holding by so many standard errors.
_CERTAIN = 3


class Leg(NamedTuple):
    simulated: Simulated
    policy: Policy


class Priced(NamedTuple):
    """What a simulation found, in money."""

    finest: Leg
    mean: SampleMean
    # The errors of the price that are not sampling's: of steps, of rounding, and of foresight in sample.
    bias: float
    shortfall: Estimate | None
    target: float | None

    @property
    def std_error(self) -> float:
        return float(np.hypot(self.mean.estimate.std_error, self.bias))

    @property
    def has_good_rule(self) -> bool:
        return self.target is None or self.shortfall is None or self.shortfall.value <= self.target

    @property
    def converged(self) -> bool:
        return self.has_good_rule and (self.target is None or self.std_error <= self.target)


def measure(legs: Sequence[Leg], weights: FloatArray, stream: Stream, paths: int) -> SampleMean:
    means = [policy_value(leg.simulated.problem, leg.policy)(stream, paths) for leg in legs]
    return combine(legs, weights, means)


def combine(legs: Sequence[Leg], weights: FloatArray, means: Sequence[SampleMean]) -> SampleMean:
    """On each grid the holder takes the better of holding and exercising now, and only then do grids mix."""
    paid, premiums = payoff_now(legs[0].simulated.deal), []
    for leg, mean in zip(legs, means, strict=True):
        premium = leg.simulated.in_money(mean.samples) - paid
        held = Estimate.of(premium)
        if paid > 0 and held.value < 0:
            premium = (premium - held.value) * (held.value > -_CERTAIN * held.std_error)
        premiums.append(premium)
    mixed = weights @ np.array(premiums)
    return means[0]._replace(samples=paid + mixed[0], biases=mixed[1:])
