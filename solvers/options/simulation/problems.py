"""Turns a deal into the stopping problem that the engine solves, and the engine's answers back into money."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.random_normals import path_ids
from solvers.options.contracts import Call, FormulaPayoff
from solvers.options.deal import SAME_TIME, Deal
from solvers.options.markets import Heston
from solvers.options.payoffs import exercise_values
from solvers.options.simulation.features import Index, OneAsset, Unstructured
from solvers.options.simulation.grid import Grid
from solvers.options.simulation.heston import HestonPaths
from solvers.options.simulation.ranking import Ranked
from solvers.options.simulation.rewards import NetReward, StrikeReward, reward_of
from solvers.options.simulation.scene import Scene, has_heavy_tail
from solvers.options.simulation.sources import Averaged, GivenPaths, Lognormal
from solvers.options.valuation import ExerciseProbabilities
from solvers.stopping.problem import Features, PathSource, StoppingProblem

# Single precision holds prices that drift by up to this logarithm.
_MOST_GROWTH = 25.0
# Past this σ√T, a price's mean comes from paths too rare to sample, and no standard error would show it.
_MOST_DEVIATION = 3.5
# A formula is taken to grow like the price if, at so many times the spot, it pays so many of its units.
_FAR_PRICE, _FAR_PAYOFF = 1e6, 1e4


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
        return cls(deal, scene, _problem_of(deal, scene, features_of(scene)))

    def moved(self, deal: Deal, start: float = 0.0) -> Self:
        """Change the deal, or the time at which it is valued, and keep the features that a policy reads."""
        times = self.scene.times
        grid = Grid(times + start * np.maximum(1 - times / self.first_event, 0), self.problem.can_stop)
        units = {"price_unit": self.scene.price_unit, "money_unit": self.scene.money_unit}
        scene = Scene.of(deal, grid, self.scene.nets_european).model_copy(update=units)
        return type(self)(deal, scene, _problem_of(deal, scene, self.problem.features))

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
            start = self.problem.source.start(path_ids(slice(0, 1))).astype(np.float64)
            # Greeks need the spots in double precision.
            start[: scene.asset_count, 0] = (self.deal.spots - scene.escrows[0]) / scene.price_unit
            returns = returns + reward.netted(0, start)[0]
        return returns * scene.money_unit

    def probabilities(self, stops: FloatArray | None) -> ExerciseProbabilities:
        """Without `stops`, the option is exercised now."""
        shares = np.eye(1, len(self.scene.times))[0] if stops is None else stops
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


def _problem_of(deal: Deal, scene: Scene, features: Features) -> StoppingProblem:
    reward = reward_of(scene)
    gross = StrikeReward(scene, reward.payoff) if isinstance(reward, NetReward) else None
    return StoppingProblem(_source_of(deal, scene), reward, features, scene.chances > 0, gross)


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
    if isinstance(payoff, FormulaPayoff) and has_heavy_tail(deal):
        far = exercise_values(payoff, _FAR_PRICE * deal.spots[None], deal.expiry)[0]
        if far > _FAR_PAYOFF * scene.money_unit:
            raise InputError(
                "Grows with the price, which has an infinite variance by expiry in this Heston market, so no "
                "sample can show its error. Cap it with `min`, and price what is above the cap as a `call`.",
                "/option/payoff/formula",
            )
    is_unbounded = isinstance(payoff, Call | FormulaPayoff) or min(payoff.weights or [0]) < 0
    deviation = scene.volatilities.max() * math.sqrt(deal.expiry)
    if is_unbounded and deviation > _MOST_DEVIATION:
        raise InputError(
            f"The log price has a standard deviation of {deviation:.3g} at expiry. Beyond {_MOST_DEVIATION}, "
            "an unbounded payoff owes its value to paths too rare to simulate. Check that the volatility "
            "is a fraction, or use a method that does not sample.",
            "/market",
        )
