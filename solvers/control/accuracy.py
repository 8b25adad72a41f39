"""What `converged` means in control: the optimum is known to within a target, and nothing is in doubt."""

from typing import NamedTuple, Self

from solvers.control.rare_events import NEGLIGIBLE
from solvers.control.simulation import Measurement

# The default target, as a share of the mean sum of the payoffs' absolute values.
_DEFAULT_TARGET = 0.01
# A problem without any payoff still leaves the solver's own tolerance.
_LEAST_TARGET = 1e-7


class Accuracy(NamedTuple):
    """These are fields of both results."""

    target_width: float
    breach_probability: float
    rare_events_resolved: bool

    @classmethod
    def of(cls, target_width: float | None, *measurements: Measurement) -> Self:
        """The first measurement is that of the solved policy."""
        breaches = max(each.events.breach_probability for each in measurements)
        return cls(
            target_width or _DEFAULT_TARGET * measurements[0].size or _LEAST_TARGET,
            breaches if breaches > NEGLIGIBLE else 0.0,
            all(each.events.is_resolved for each in measurements),
        )

    @property
    def is_in_doubt(self) -> bool:
        """Whether the estimates may lack something that their errors do not show."""
        return self.breach_probability > 0 or not self.rare_events_resolved

    def accepts(self, width: float) -> bool:
        return width <= self.target_width and not self.is_in_doubt
