"""Turns a deal into the stopping problem that the engine solves, and the engine's answers back into money."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.options.contracts import Call, FormulaPayoff
from solvers.options.deal import SAME_TIME, Deal
from solvers.options.markets import Heston
from solvers.options.payoffs import exercise_values, underlying
from solvers.options.simulation.features import Index, OneAsset, Unstructured
from solvers.options.simulation.grid import Grid
from solvers.options.simulation.heston import HestonPaths
from solvers.options.simulation.ranking import Ranked
from solvers.options.simulation.rewards import NetReward, reward_of
from solvers.options.simulation.scene import Scene
from solvers.options.simulation.sources import Averaged, GivenPaths, Lognormal
from solvers.options.valuation import ExerciseProbabilities
from solvers.stopping.problem import Features, PathSource, StoppingProblem

# Single precision holds prices that drift by up to this logarithm.
_MOST_GROWTH = 25.0
# Past this σ√T, a price's mean comes from paths too rare to sample, and no standard error would show it.
_MOST_DEVIATION = 3.5


@dataclass(frozen=True, eq=False)
class Simulated:
    """A deal on one grid."""

    deal: Deal
    scene: Scene
    problem: StoppingProblem

    @classmethod
    def of(cls, deal: Deal, grid: Grid, controlled: bool) -> Self:
        _check_growth(deal)
        scene = Scene.of(deal, grid, controlled)
        _check_tails(deal, scene)
        problem = StoppingProblem(
            _source_of(deal, scene), reward_of(scene), features_of(scene), grid.can_stop
        )
        return cls(deal, scene, problem)

    def moved(self, deal: Deal, start: float = 0.0) -> Self:
        """Change the deal, or the time at which it is valued, and keep the features that a policy reads."""
        times = self.scene.times
        grid = Grid(times + start * np.maximum(1 - times / self.first_event, 0), self.problem.can_stop)
        units = {"price_unit": self.scene.price_unit, "money_unit": self.scene.money_unit}
        scene = Scene.of(deal, grid, self.scene.nets_european).model_copy(update=units)
        problem = replace(self.problem, source=_source_of(deal, scene), reward=reward_of(scene))
        return type(self)(deal, scene, problem)

    @property
    def first_event(self) -> float:
        """Return the first date of the grid that must stay where it is when the present moves."""
        deal = self.deal
        if deal.is_asian:
            return float(self.scene.times[1])
        return float(
            min(
                [*deal.exercise_times[deal.exercise_times > 0][:1], *deal.dividends.times[:1] - 2 * SAME_TIME]
            )
        )

    def in_money(self, returns: FloatArray) -> FloatArray:
        """Restate the engine's returns as values of holding the option."""
        reward, scene = self.problem.reward, self.scene
        if isinstance(reward, NetReward):
            spot = underlying(reward.payoff, self.deal.spots - scene.escrows[0]) / scene.price_unit
            returns = returns + reward.netted(0, np.atleast_1d(spot))[0]
        return returns * scene.money_unit

    def probabilities(self, stops: FloatArray | None) -> ExerciseProbabilities:
        """Without `stops`, the option is exercised now."""
        shares = np.eye(1, len(self.scene.times))[0] if stops is None else stops
        if stops is not None and self.scene.nets_forward:
            # At expiry the engine holds a put, which lapses just when the call pays.
            shares = np.append(stops[:-1], max(1 - stops.sum(), 0.0))
        chances = self.problem.can_stop
        return ExerciseProbabilities(times=self.scene.times[chances], probabilities=shares[chances])


def state_now(deal: Deal) -> FloatArray:
    """Return today's state, as `act` takes it."""
    variance = [deal.market.variance] if isinstance(deal.market, Heston) else []
    average = [deal.average_value if deal.average_since < 0 else deal.spots[0]] if deal.is_asian else []
    return np.array([*deal.spots, *variance, *average])


def payoff_now(deal: Deal) -> float:
    """Return what exercise pays at once, or 0 if that is not allowed."""
    if deal.exercise_times[0] > 0:
        return 0.0
    prices = state_now(deal)[-1:] if deal.is_asian else deal.spots
    return float(exercise_values(deal.payoff, prices[None], 0.0)[0])


def features_of(scene: Scene) -> Features:
    payoff = scene.payoff
    if scene.model != "given" and scene.asset_count == 1:
        return OneAsset(scene)
    if scene.model == "given" or isinstance(payoff, FormulaPayoff):
        return Unstructured(scene)
    return Ranked(scene, payoff) if payoff.on in ("max", "min") else Index(scene, payoff)


def _source_of(deal: Deal, scene: Scene) -> PathSource:
    source: PathSource
    if deal.path_values is not None:
        source = GivenPaths(deal.path_values, scene)
    elif isinstance(deal.market, Heston):
        source = HestonPaths(deal.market, deal.spots[0], scene)
    else:
        source = Lognormal(deal, scene)
    return Averaged(source, deal, scene) if deal.is_asian else source


def _check_growth(deal: Deal) -> None:
    times = np.append(deal.curve.times.clip(max=deal.expiry), deal.expiry)
    growths = {
        "rate": np.abs(deal.curve.interest(times)).max(),
        "dividend_yield": np.abs(deal.yields).max() * deal.expiry,
    }
    for name, growth in growths.items():
        if growth > _MOST_GROWTH / 2:
            raise InputError(
                f"Compounds to e^{growth:.3g} by expiry, which is too much to simulate. "
                "It is a fraction: write 5% as 0.05.",
                f"/market/{name}",
            )


def _check_tails(deal: Deal, scene: Scene) -> None:
    if scene.nets_european and (deal.is_european or scene.geometric_law[1] <= 0):
        # Only the premium for early exercise is sampled, and without a yield it is bounded.
        return
    payoff = deal.payoff
    is_unbounded = isinstance(payoff, Call | FormulaPayoff) or min(payoff.weights or [0]) < 0
    deviation = scene.volatilities.max() * math.sqrt(deal.expiry)
    if is_unbounded and deviation > _MOST_DEVIATION:
        raise InputError(
            f"The log price has a standard deviation of {deviation:.3g} at expiry. Beyond {_MOST_DEVIATION}, "
            "an unbounded payoff owes its value to paths too rare to simulate. Check that the volatility "
            "is a fraction, or use a method that does not sample.",
            "/market",
        )
