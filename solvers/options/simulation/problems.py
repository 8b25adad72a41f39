"""Turns a deal into the stopping problem that the engine solves, and the engine's answers back into money."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.random_normals import Singles, Stream, path_ids
from solvers.options.deal import SAME_TIME, Deal
from solvers.options.markets import Heston
from solvers.options.payoffs import exercise_values
from solvers.options.simulation.features import Basis, choose_basis
from solvers.options.simulation.grid import Grid
from solvers.options.simulation.heston import HestonPaths
from solvers.options.simulation.rewards import FormulaReward, NetReward, StrikeReward, reward_of
from solvers.options.simulation.scene import Scene
from solvers.options.simulation.sources import PRICE_RANGE, Averaged, GivenPaths, Lognormal
from solvers.options.valuation import ExerciseProbabilities
from solvers.stopping.problem import Features, PathSource, StoppingProblem, walk
from solvers.stopping.tilting import Tilt

_SAMPLED_STATES = 512
# As a share of the money unit, what single precision may be off by.
_ROUNDING = 5e-7


@dataclass(frozen=True, eq=False)
class Simulated:
    """A deal on one grid."""

    deal: Deal
    scene: Scene
    basis: Basis
    problem: StoppingProblem

    @classmethod
    def of(cls, deal: Deal, grid: Grid, controlled: bool, tilt: Tilt | None = None) -> Self:
        scene = Scene.of(deal, grid, controlled)
        basis = choose_basis(scene, lambda: _final_states(deal, scene, tilt))
        return cls(deal, scene, basis, problem_of(deal, scene, basis.on(scene), tilt))

    def with_basis(self, basis: Basis) -> Self:
        return replace(self, basis=basis, problem=replace(self.problem, features=basis.on(self.scene)))

    def moved(self, deal: Deal, start: float = 0.0) -> Self:
        """Change the deal, or the time at which it is valued, and keep the features that a policy reads."""
        times = self.scene.times
        grid = Grid(times + start * np.maximum(1 - times / self.first_event, 0), self.problem.can_stop)
        units = {"price_unit": self.scene.price_unit, "money_unit": self.scene.money_unit}
        scene = Scene.of(deal, grid, self.scene.nets_european).model_copy(update=units)
        problem = problem_of(deal, scene, self.problem.features, self.problem.tilt)
        return type(self)(deal, scene, self.basis, problem)

    def rounding(self, price: float) -> float:
        """Return what single precision may be off by, in money."""
        deal, scene, steps = self.deal, self.scene, self.problem.last
        if deal.expiry == 0:
            return 0.0
        # Without noise, the rounding errors of the steps need not cancel.
        is_still = scene.model != "given" and scene.volatilities.min() * math.sqrt(deal.expiry / steps) < 1e-5
        share = _ROUNDING + is_still * steps * float(np.finfo(np.float32).eps)
        # Rounding counts only on the paths that are paid.
        chance = 1.0 if self.problem.tilt is None else self.problem.tilt.paid_chance
        return share * max(scene.money_unit * chance, price)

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


def engine_states(scene: Scene, step: int, rows: FloatArray) -> Singles:
    """Restate states as `act` takes them, a row for each, in the layout and the units of the engine."""
    states = rows.T.copy()
    states[: scene.asset_count] -= scene.escrows[step]
    is_price = np.arange(len(states)) != (1 if scene.model == "heston" else -1)
    least = -PRICE_RANGE if scene.model == "given" else 1 / PRICE_RANGE
    states[is_price] = (states[is_price] / scene.price_unit).clip(least, PRICE_RANGE)
    return states.astype(np.float32)


def payoff_now(deal: Deal, time: float = 0.0) -> float:
    """Return what exercise pays at once, or 0 if that is not allowed."""
    if deal.exercise_times[0] > 0:
        return 0.0
    prices = state_now(deal)[-1:] if deal.is_asian else deal.spots
    return float(exercise_values(deal.payoff, prices[None], time)[0])


def problem_of(deal: Deal, scene: Scene, features: Features, tilt: Tilt | None) -> StoppingProblem:
    reward = reward_of(scene)
    gross = StrikeReward(scene, reward.payoff) if isinstance(reward, NetReward) else None
    source, is_rough = source_of(deal, scene), isinstance(reward, FormulaReward) and reward.is_rough
    return StoppingProblem(source, reward, features, scene.chances > 0, gross, is_rough=is_rough, tilt=tilt)


def source_of(deal: Deal, scene: Scene) -> PathSource:
    source: PathSource
    if deal.path_values is not None:
        source = GivenPaths(deal.path_values, scene)
    elif isinstance(deal.market, Heston):
        source = HestonPaths(deal.market, deal.spots[0], scene)
    else:
        source = Lognormal(deal, scene)
    return Averaged(source, deal, scene) if deal.is_asian else source


def _final_states(deal: Deal, scene: Scene, tilt: Tilt | None) -> Singles:
    """Return the states of some paths at expiry or, of the user's own, at any date."""
    source, stream, last = source_of(deal, scene), Stream(0, antithetic=False), len(scene.times) - 1
    if deal.path_values is not None:
        ids = np.random.default_rng(0).permutation(len(deal.path_values))[:_SAMPLED_STATES].astype(np.uint32)
        states = source.start(ids)
        # A column may vary only before expiry, or only then.
        seen = [arrival.states for arrival in walk(source, last, None, stream, ids, states)] or [states]
        return np.array(seen)[np.arange(len(ids)) % len(seen), :, np.arange(len(ids))].T.copy()
    ids = path_ids(slice(0, _SAMPLED_STATES))
    start = source.scatter(stream.child(0), ids)
    ends = deque(walk(source, last, tilt, stream, ids, start), maxlen=1)
    return ends[0].states if ends else start
