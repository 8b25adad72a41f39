"""The request and the result of the `bounds` task."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from solvers.core.errors import InputError
from solvers.core.estimates import Bounds
from solvers.core.result import Decisions
from solvers.core.spec import Confidence, Seed, Spec
from solvers.markets import Binomial
from solvers.markets.dates import DatedRequest
from solvers.options.deal import Deal
from solvers.options.resolve import OptionRequest
from solvers.options.simulation.allowance import convex_payoff
from solvers.options.simulation.fitted_rule import FittedRule
from solvers.options.simulation.methods import ChosenRegressor
from solvers.options.valuation import ExerciseBoundary, ExerciseProbabilities, ResolvedTimes, read_time
from solvers.stopping.refinement import Martingale


class AutoMartingale(Spec):
    """`policy`, unless there are too many dates to nest; then `value_function`."""

    type: Literal["auto"] = "auto"


class PolicyMartingale(Spec):
    """Andersen-Broadie: the fitted rule's own value, by nested simulation. The tightest."""

    type: Literal["policy"] = "policy"


class ValueFunctionMartingale(Spec):
    """Rogers and Haugh-Kogan: the fitted value, with inner paths that end at the next exercise date."""

    type: Literal["value_function"] = "value_function"


class NoMartingale(Spec):
    """Perfect foresight: loose, but it needs no inner paths."""

    type: Literal["none"] = "none"


class OptionBoundsRequest(OptionRequest):
    """An option whose price is to be bounded."""

    target_width: float | None = Field(
        default=None,
        gt=0,
        description="How narrow `interval` should be, in money. By default 0.2% of the price.",
    )
    martingale: AutoMartingale | PolicyMartingale | ValueFunctionMartingale | NoMartingale = Field(
        default=AutoMartingale(),
        discriminator="type",
        description="What the upper bound charges for foresight.",
    )
    regressor: ChosenRegressor = None
    confidence: Confidence
    seed: Seed

    def check(self, deal: Deal) -> None:
        if isinstance(self.market, Binomial):
            raise InputError(
                "A binomial market is solved exactly, and needs no bounds. Use `price`.", "/market/type"
            )
        if not deal.is_modelled and self.martingale.type != "none" and not deal.is_european:
            raise InputError(
                "This martingale needs inner paths, but your own paths cannot be branched. Use "
                '{"type": "none"} for the perfect-foresight bound, or describe the market by a model.',
                "/martingale",
            )
        if deal.is_american:
            convex_payoff(deal)


class OptionBounds(Bounds):
    """Bounds on an option's price, in money, and the exercise rule that earns the lower one."""

    martingale: Martingale = Field(description="The martingale that ran.")
    allowance: float = Field(
        description="For an American option, the most that exercise between the simulated dates can add, "
        "in money. It is part of `upper` and of `gap`."
    )
    paths: int = Field(description="How many paths `lower` is the mean of.")
    outer_paths: int = Field(description="How many paths the dual bound is the mean of.")
    exercise_probabilities: ExerciseProbabilities = Field(
        description="The chance that the fitted rule exercises at each date."
    )
    boundary: ExerciseBoundary | None = Field(
        description="Where it exercises, for a put or call on one asset."
    )
    times: ResolvedTimes = Field(description="The request's times, in years from now.")
    calendar: DatedRequest = Field(exclude=True, description="Turns the dates given to `act` into years.")
    rule: FittedRule = Field(exclude=True, description="Answers `act`.")

    def act(self, states: Sequence[Any], time: Any = None) -> Decisions:
        """Say `stop` or `continue` at a time (years or a date; now by default), with each state's value."""
        return self.rule.act(states, read_time(time, self.calendar, self.times))
