"""The exercise rules of the methods that do not sample, as stored with a result."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from solvers.core.arrays import FloatArray, Floats, FloatTable, Ints
from solvers.core.errors import InputError
from solvers.core.result import Decisions, Record
from solvers.markets import Binomial
from solvers.markets.dates import SAME_TIME
from solvers.markets.fields import LEAST_PRICE
from solvers.options.deal import Deal
from solvers.options.grids.binomial_tree import Tree
from solvers.options.grids.rollback import interpolated
from solvers.options.grids.solution import GridSolution
from solvers.options.grids.two_factor.scope import scope_of
from solvers.options.grids.two_factor.states import values_at
from solvers.options.payoffs import exercise_values, plain_payoff
from solvers.options.resolve import OptionRequest, resolve
from solvers.options.valuation import ExerciseBoundary, decisions, read_states
from solvers.options.vanilla import heston
from solvers.options.vanilla.american import EUROPEAN, FIXED_TIME, as_puts
from solvers.options.vanilla.boundary_equation import boundary_at, quadrature
from solvers.options.vanilla.boundary_kernels import premium_rate
from solvers.options.vanilla.closed_form import PRICE, Vanillas, at_best_fixed_time, european

# More quadrature points, or stored nodes, would make `act` finer, and it slower or its rule larger.
_PREMIUM_POINTS = 64
_MOST_STORED_NODES = 200


class _Rule(Record):
    terms: OptionRequest

    @cached_property
    def deal(self) -> Deal:
        return resolve(self.terms)

    def _payoffs(self, spots: FloatArray, time: float) -> FloatArray:
        """Return what exercise pays, or 0 if it is not allowed."""
        return exercise_values(self.deal.payoff, spots[:, None], time) * self.deal.allows_exercise(time)


class PlainRule(_Rule):
    """The rule of a put or call that a closed form or the integral equation priced."""

    type: Literal["plain"] = "plain"
    route: int
    # Of the boundary, when there is an integral equation.
    series: Floats

    def boundary(self, options: Vanillas, times: FloatArray) -> ExerciseBoundary:
        put, time_left = as_puts(options), options.expiries - times
        lower, upper = np.zeros(len(times)), np.full(len(times), np.nan)
        rate, carry = put.rates[0], put.yields[0]
        if self.route >= 0:
            upper = boundary_at(put, self.series, time_left)
        elif self.route == FIXED_TIME and rate > min(carry, 0):
            # With no volatility, exercise is best wherever it earns: where r·K > q·S.
            lower[:], upper[:] = (rate / carry, 1.0) if rate < 0 else (0.0, np.exp(put.log_ceilings()[0]))
        lower[time_left <= 0], upper[time_left <= 0] = 0.0, 1.0
        lower[np.isnan(upper)] = np.nan
        if options.signs[0] > 0:
            with np.errstate(all="ignore"):
                return ExerciseBoundary.of(times, options.strikes / upper, options.strikes / lower)
        return ExerciseBoundary.of(times, options.strikes * lower, options.strikes * upper)

    def act(self, states: Sequence[Any], time: float) -> Decisions:
        spots, deal = _read_spots(states)[:, 0], self.deal
        row = Vanillas.of(deal)
        time_left = deal.expiry - time
        accrued = deal.curve.interest, deal.yield_curves[0].interest, deal.variance_curves[0].variances
        rate, carry, variance = (
            (total(deal.expiry) - total(time)) / max(time_left, 1e-100) for total in accrued
        )
        options = row.take(np.zeros(len(spots), dtype=int))._replace(
            spots=spots,
            expiries=np.full(len(spots), time_left),
            rates=np.full(len(spots), rate),
            yields=np.full(len(spots), carry),
            volatilities=np.full(len(spots), np.sqrt(max(variance, 0.0))),
            escrows=np.minimum(deal.pending_dividends(time), spots),
        )
        values = (at_best_fixed_time if self.route == FIXED_TIME else european)(options, False)[PRICE]
        if self.route > EUROPEAN and time_left > 0:
            values += self._premiums(row, options, time_left)
        payoffs = self._payoffs(spots, time)
        stops = (payoffs > 0) & self.boundary(row, np.array([time])).contains(spots, time)
        return decisions(stops, np.where(stops, payoffs, np.maximum(values, payoffs)))

    def _premiums(self, row: Vanillas, options: Vanillas, time_left: float) -> FloatArray:
        put, moneyness = as_puts(row), as_puts(options).spots[:, None]
        shares, weights = quadrature(_PREMIUM_POINTS)
        lags = time_left * shares
        deviations = put.volatilities * np.sqrt(lags)
        heights = np.log(moneyness / boundary_at(put, self.series, time_left - lags))
        d_plus = (heights + (put.rates - put.yields) * lags) / deviations + deviations / 2
        rates = premium_rate(moneyness, put.rates, put.yields, lags, d_plus, deviations)
        return np.asarray(
            rates @ weights * time_left * np.where(options.signs > 0, options.spots, options.strikes)
        )


class GridRule(_Rule):
    """Part of a grid's values, to interpolate in, and its boundary where the payoff has one."""

    type: Literal["grid"] = "grid"
    boundary: ExerciseBoundary | None
    ratios: Floats
    times: Floats
    centres: Floats
    escrows: Floats
    may_stop: Ints
    holding: FloatTable

    @classmethod
    def of(cls, terms: OptionRequest, solution: GridSolution) -> "GridRule":
        solution = solution.thinned()
        line, mesh, points = solution.line, solution.mesh, solution.recorded
        stride = mesh.stride * -(-len(mesh.ratios) // (_MOST_STORED_NODES * mesh.stride))
        nodes = slice(mesh.middle % stride, None, stride)
        return cls.model_construct(
            terms=terms,
            boundary=solution.boundary(),
            ratios=mesh.ratios[nodes],
            times=line.times[points],
            centres=mesh.centres[points],
            escrows=line.escrows[points],
            may_stop=line.may_stop[points].astype(np.int64),
            holding=solution.holding[:, nodes].copy(),
        )

    def act(self, states: Sequence[Any], time: float) -> Decisions:
        spots = _read_spots(states)[:, 0]
        row = max(int(np.searchsorted(self.times, time, side="right")) - 1, 0)
        self._check_reach(row, spots)
        held = self._held(row, spots)
        if row + 1 < len(self.times):
            later = self._held(row + 1, spots)
            if self.may_stop[row + 1]:
                later = np.maximum(
                    later, exercise_values(self.deal.payoff, spots[:, None], self.times[row + 1])
                )
            held += (later - held) * (time - self.times[row]) / (self.times[row + 1] - self.times[row])
        payoffs = self._payoffs(spots, time)
        is_best = payoffs >= held if self.boundary is None else self.boundary.contains(spots, time)
        stops = (payoffs > 0) & (is_best | (time >= self.deal.expiry))
        return decisions(stops, np.where(stops, payoffs, np.maximum(held, payoffs)))

    def _check_reach(self, row: int, spots: FloatArray) -> None:
        """Past its ends the grid goes on in a straight line, which is right only if the payoff does."""
        if plain_payoff(self.deal):
            return
        prices = self.centres[row] * self.ratios + self.escrows[row]
        on_grid, paid = (
            exercise_values(self.deal.payoff, each[:, None], self.deal.expiry) for each in (prices, spots)
        )
        is_bent = ~np.isclose(
            interpolated(prices, on_grid, spots), paid, rtol=1e-3, atol=1e-6 * on_grid.max()
        )
        for index in np.flatnonzero(is_bent & ((spots < prices[0]) | (spots > prices[-1]))):
            raise InputError(
                f"The grid reaches from {prices[0]:.4g} to {prices[-1]:.4g}. Price at a nearer spot.",
                f"/states/{index}",
            )

    def _held(self, row: int, spots: FloatArray) -> FloatArray:
        wanted = (spots - self.escrows[row]) / self.centres[row]
        return interpolated(self.ratios, self.holding[row], wanted).clip(min=0.0)


class HestonRule(_Rule):
    """A European put or call under Heston, which is priced afresh in the states that are asked about."""

    type: Literal["heston"] = "heston"

    def act(self, states: Sequence[Any], time: float) -> Decisions:
        rows = _read_factors(self.deal, states)
        payoffs = self._payoffs(rows[:, 0], time)
        if self.deal.allows_exercise(time):
            return decisions(payoffs > 0, payoffs)
        values = [heston.measures(self.deal, spot, variance, time)[0][PRICE] for spot, variance in rows]
        return decisions(np.zeros(len(rows), dtype=bool), np.array(values))


class PlaneRule(_Rule):
    """The rule on a grid in two factors, which is solved afresh around the states that are asked about."""

    type: Literal["plane"] = "plane"

    def act(self, states: Sequence[Any], time: float) -> Decisions:
        deal, rows = self.deal, _read_factors(self.deal, states)
        if not len(rows) or deal.expiry - time < 2 * SAME_TIME:
            paid = exercise_values(deal.payoff, rows[:, : deal.asset_count], deal.expiry)
            return decisions(paid > 0, paid)
        scope = scope_of(deal)
        assert scope is not None
        return decisions(*values_at(deal, scope, rows, time))


class TreeRule(_Rule):
    """A binomial market's rule: the tree is rolled back afresh to the states that are asked about."""

    type: Literal["tree"] = "tree"

    def act(self, states: Sequence[Any], time: float) -> Decisions:
        market = self.deal.market
        assert isinstance(market, Binomial)
        tree = Tree.of(self.deal, market)
        period = round(time / market.period)
        if abs(time / market.period - period) > 0.01:
            raise InputError(f"Should be a whole number of periods of {market.period:g} years", "/time")
        count = len(tree.moves)
        is_observed = count > 1 and market.scenario_rule == "observed"
        rows = _read_spots(states, ["scenario (from 0)"] if is_observed else [])
        if not len(rows):
            return decisions(np.zeros(0, dtype=bool), np.zeros(0))
        spots, nodes = np.unique(rows[:, 0], return_inverse=True)
        level = tree.level_at(period, spots)[0]
        payoffs, values = level.payoffs[nodes], level.values[nodes]
        if is_observed:
            for index in np.flatnonzero(~np.isin(rows[:, 1], range(count))):
                raise InputError(f"The scenario should be a whole number below {count}", f"/states/{index}")
            values = np.maximum(level.holding[rows[:, 1].astype(int), nodes], payoffs)
        return decisions((payoffs > 0) & (payoffs >= values * (1 - 1e-12)), values)


def _read_factors(deal: Deal, states: Sequence[Any]) -> FloatArray:
    """Read states of two numbers: two spots, or a spot and its variance."""
    variances = deal.market.traits.variances
    rows = read_states(states, ["spot", *variances] if variances else ["spot 1", "spot 2"])
    for index, factor in np.argwhere(rows < 0):
        name = "variance" if factor >= deal.asset_count else "spot"
        raise InputError(f"The {name} should be 0 or more", f"/states/{index}")
    rows[:, : deal.asset_count] = np.maximum(rows[:, : deal.asset_count], LEAST_PRICE)
    return rows


def _read_spots(states: Sequence[Any], others: Sequence[str] = ()) -> FloatArray:
    rows = read_states(states, ["spot", *others])
    for index in np.flatnonzero(rows[:, 0] < 0):
        raise InputError("The spot should be 0 or more", f"/states/{index}")
    rows[:, 0] = np.maximum(rows[:, 0], LEAST_PRICE)
    return rows
