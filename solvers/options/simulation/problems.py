"""Turns a deal into the stopping problem that the engine solves, and the engine's answers back into money."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.paths import PathSource
from solvers.core.random_normals import Singles, Stream, path_ids
from solvers.markets.dates import SAME_TIME
from solvers.markets.sources import PRICE_RANGE
from solvers.options.deal import Deal
from solvers.options.payoffs import exercise_values
from solvers.options.simulation.averages import Averaged
from solvers.options.simulation.features import Basis, choose_basis
from solvers.options.simulation.grid import Grid
from solvers.options.simulation.rewards import FormulaReward, NetReward, StrikeReward, reward_of
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.options.valuation import ExerciseProbabilities
from solvers.stopping.problem import Features, StoppingProblem, walk
from solvers.stopping.tilting import Tilt

# States on which a basis is chosen: enough to tell a hundred coordinates apart.
_SAMPLED_STATES = 512
# As a share of the money unit, what single precision may be off by.
_ROUNDING = 5e-7


@dataclass(frozen=True, eq=False)
class Simulated:
    """A deal on one grid."""

    deal: Deal
    scaled: ScaledDeal
    basis: Basis
    problem: StoppingProblem

    @classmethod
    def of(cls, deal: Deal, grid: Grid, controlled: bool, tilt: Tilt | None = None) -> Self:
        scaled = ScaledDeal.of(deal, grid, controlled)
        source = source_of(deal, scaled)
        basis = choose_basis(scaled, source.shock_directions(), lambda: _sampled_states(deal, source, tilt))
        return cls(deal, scaled, basis, problem_of(deal, scaled, basis.on(scaled), tilt))

    def with_basis(self, basis: Basis) -> Self:
        return replace(self, basis=basis, problem=replace(self.problem, features=basis.on(self.scaled)))

    def moved(self, deal: Deal, start: float = 0.0) -> Self:
        """Change the deal, or the time at which it is valued, and keep the features that a policy reads."""
        times = self.scaled.times
        grid = Grid(times + start * np.maximum(1 - times / self.first_event, 0), self.problem.can_stop)
        units = {"price_unit": self.scaled.price_unit, "money_unit": self.scaled.money_unit}
        scaled = ScaledDeal.of(deal, grid, self.scaled.nets_european).model_copy(update=units)
        problem = problem_of(deal, scaled, self.problem.features, self.problem.tilt)
        return type(self)(deal, scaled, self.basis, problem)

    def rounding(self, price: float) -> float:
        """Return what single precision may be off by, in money."""
        deal, scaled, steps = self.deal, self.scaled, self.problem.last
        if deal.expiry == 0:
            return 0.0
        # Without noise, the rounding errors of the steps need not cancel.
        is_still = deal.is_modelled and scaled.volatilities.min() * math.sqrt(deal.expiry / steps) < 1e-5
        share = _ROUNDING + is_still * steps * float(np.finfo(np.float32).eps)
        # Rounding counts only on the paths that are paid.
        chance = 1.0 if self.problem.tilt is None else self.problem.tilt.paid_probability
        return share * max(scaled.money_unit * chance, price)

    @property
    def first_event(self) -> float:
        """Return the first date of the grid that must stay where it is when the present moves."""
        deal = self.deal
        if deal.is_asian:
            return float(self.scaled.times[1])
        exercises = deal.exercise_times[deal.exercise_times > 0]
        return float(min([*exercises[:1], *deal.dividends.times[:1] - 2 * SAME_TIME]))

    def in_money(self, returns: FloatArray) -> FloatArray:
        """Restate the engine's returns as values of holding the option."""
        reward, scaled = self.problem.reward, self.scaled
        if isinstance(reward, NetReward):
            start = self.problem.source.start(path_ids(slice(0, 1))).astype(np.float64)
            # Greeks need the spots in double precision.
            start[: scaled.asset_count, 0] = (self.deal.spots - scaled.escrows[0]) / scaled.price_unit
            returns = returns + reward.netted(0, start)[0]
        return returns * scaled.money_unit

    def probabilities(self, stops: FloatArray | None) -> ExerciseProbabilities:
        """Without `stops`, the option is exercised now."""
        shares = np.eye(1, len(self.scaled.times))[0] if stops is None else stops
        dates = self.problem.can_stop
        return ExerciseProbabilities(times=self.scaled.times[dates], probabilities=shares[dates])


def state_now(deal: Deal) -> FloatArray:
    """Return today's state, as `act` takes it."""
    average = [deal.average_value if deal.average_since < 0 else deal.spots[0]] if deal.is_asian else []
    return np.array([*deal.spots, *deal.market.variances_now(), *average])


def engine_states(scaled: ScaledDeal, step: int, rows: FloatArray) -> Singles:
    """Restate states as `act` takes them, a row for each, in the layout and the units of the engine."""
    states = rows.T.copy()
    states[: scaled.asset_count] -= scaled.escrows[step]
    is_price = np.ones(len(states), bool)
    is_price[scaled.asset_count :][: len(scaled.traits.variances)] = False
    least = 1 / PRICE_RANGE if scaled.traits.is_modelled else -PRICE_RANGE
    states[is_price] = (states[is_price] / scaled.price_unit).clip(least, PRICE_RANGE)
    return states.astype(np.float32)


def payoff_now(deal: Deal, time: float = 0.0) -> float:
    """Return what exercise pays at once, or 0 if that is not allowed."""
    if deal.exercise_times[0] > 0:
        return 0.0
    prices = state_now(deal)[-1:] if deal.is_asian else deal.spots
    return float(exercise_values(deal.payoff, prices[None], time)[0])


def problem_of(deal: Deal, scaled: ScaledDeal, features: Features, tilt: Tilt | None) -> StoppingProblem:
    reward = reward_of(scaled)
    gross = StrikeReward(scaled, reward.payoff) if isinstance(reward, NetReward) else None
    source, has_kinks = source_of(deal, scaled), isinstance(reward, FormulaReward) and reward.has_kinks
    return StoppingProblem(
        source, reward, features, scaled.can_stop > 0, gross, has_kinks=has_kinks, tilt=tilt
    )


def source_of(deal: Deal, scaled: ScaledDeal) -> PathSource:
    source = deal.market.paths(deal, scaled.steps)
    return Averaged(source, deal, scaled) if deal.is_asian else source


def _sampled_states(deal: Deal, source: PathSource, tilt: Tilt | None) -> Singles:
    """Return the states of some paths at expiry or, of the user's own, at any date."""
    stream, last = Stream(0, antithetic=False), len(source.times) - 1
    if deal.path_values is not None:
        ids = np.random.default_rng(0).permutation(len(deal.path_values))[:_SAMPLED_STATES].astype(np.uint32)
        states = source.start(ids)
        # A column may vary only before expiry, or only then.
        seen = [reached.states for reached in walk(source, last, None, stream, ids, states)] or [states]
        return np.array(seen)[np.arange(len(ids)) % len(seen), :, np.arange(len(ids))].T.copy()
    ids = path_ids(slice(0, _SAMPLED_STATES))
    start = source.scatter(stream.child(0), ids)
    ends = deque(walk(source, last, tilt, stream, ids, start), maxlen=1)
    return ends[0].states if ends else start
