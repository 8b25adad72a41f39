"""The binomial market, with one or more volatility scenarios.

Scenario w has the factors u and d and the probability p = (e^(rΔ) − d)/(u − d) of an up move, and

    V(x, w) = max(payoff(x), e^(−rΔ)·[p·V̄(ux) + (1 − p)·V̄(dx)]),

where V̄ is the mean, the least or the greatest of V over w. A level of the tree is the sorted list of
its distinct log prices, so the tree recombines wherever it can. A level that grows too long is replaced
by an even grid, between whose nodes V̄ is taken as linear; thresholds come from such a grid too.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.errors import InputError
from solvers.core.limits import check_size
from solvers.markets import Binomial
from solvers.options.bumping import rho, vega
from solvers.options.deal import Deal
from solvers.options.grids.rollback import find_exercise_ranges
from solvers.options.grids.solution import slopes
from solvers.options.payoffs import exercise_values, plain_payoff
from solvers.options.terms import Call, Put

MOST_PERIODS = 10_000
# Nodes of an even grid: its share of this much work (nodes × periods × scenarios), within these limits.
_GRID_WORK, _FEWEST_NODES, _MOST_NODES = 6e7, 2**12, 2**17
# In standard deviations: nodes farther out than this weigh less than rounding.
_REACH = 8.5
# Wider would overflow a payoff.
_WIDEST_LOG_RANGE = 250.0
# Log prices this close differ only by rounding.
_SAME_NODE = 1e-11
# A time may be off a whole number of periods by this share of one, as a date is.
_SNAP = 0.01
# A share of a move: longer bumps are biased, and shorter ones drown in rounding.
_BUMP = 1e-6
_COMBINE: dict[str, Callable[..., FloatArray]] = {"observed": np.mean, "lowest": np.min, "highest": np.max}


class Level(NamedTuple):
    period: int
    prices: FloatArray
    payoffs: FloatArray
    # By scenario and node.
    holding: FloatArray
    values: FloatArray


@dataclass(frozen=True, eq=False)
class Tree:
    deal: Deal
    market: Binomial
    # By scenario, the logarithms of the up and the down factor.
    moves: FloatArray
    may_stop: BoolArray

    @classmethod
    def of(cls, deal: Deal, market: Binomial) -> "Tree":
        """Fit the option to the market's periods, refusing a market that allows arbitrage."""
        positions = deal.exercise_times / market.period
        if positions[-1] > MOST_PERIODS:
            raise InputError(f"Makes more than {MOST_PERIODS:,} periods. Lengthen it.", "/market/period")
        periods = np.rint(positions).astype(int)
        for time in deal.exercise_times[np.abs(positions - periods) > _SNAP]:
            if not (deal.is_american and time < deal.expiry):
                raise InputError(
                    f"The option can be exercised at {time:g}, which is not a whole number of periods. "
                    "Change the period, or the option's expiry or exercise times.",
                    "/market/period",
                )
        may_stop = np.isin(np.arange(periods[-1] + 1), periods)
        if deal.is_american:
            may_stop = np.arange(periods[-1] + 1) >= positions[0] - _SNAP
        tree = cls(deal, market, np.log(market.factors()).T, may_stop)
        probabilities = tree.probabilities()
        for period, scenario in np.argwhere(~((probabilities > 0) & (probabilities < 1))):
            raise InputError(
                f"Allows arbitrage: the forward grows by e^{tree.growths()[period]:.6g} in a period, which "
                f"should lie strictly between the down and up factors, {np.exp(tree.moves[scenario, ::-1])}.",
                f"/market/up/{scenario}" if isinstance(market.up, list) else "/market/up",
            )
        check_size("lattice_nodes", tree.period_count * len(tree.moves) * _FEWEST_NODES, "/market/period")
        return tree

    @property
    def period_count(self) -> int:
        return len(self.may_stop) - 1

    def times(self) -> FloatArray:
        return np.arange(self.period_count + 1, dtype=np.float64) * self.market.period

    def interest(self) -> FloatArray:
        return np.diff(np.asarray(self.deal.curve.interest(self.times())))

    def growths(self) -> FloatArray:
        return np.diff(np.asarray(self.deal.growths(self.times())))

    def probabilities(self) -> FloatArray:
        """Return the probability of an up move, by period and scenario."""
        ups, downs = np.expm1(self.moves.T)
        return np.asarray((np.expm1(self.growths().clip(max=100))[:, None] - downs) / (ups - downs))

    def level_at(self, period: int, spots: FloatArray, coarsening: int = 1) -> tuple[Level, bool]:
        """Value some prices, in rising order, at one period. Also say whether the tree was kept whole."""
        nodes = [np.log(spots)]
        grid = self._grid(nodes[0][0], nodes[0][-1], coarsening)
        for _ in range(period, self.period_count):
            if nodes[-1] is not grid:
                reached = np.sort((nodes[-1] + self.moves.reshape(-1, 1)).ravel())
                is_new = np.append(True, np.diff(reached) > _SAME_NODE)
                reached = reached[is_new & (reached >= grid[0]) & (reached <= grid[-1])]
            nodes.append(reached if 1 < len(reached) < len(grid) else grid)
        return deque(self._roll_back(period, nodes), maxlen=1)[0], nodes[-1] is not grid

    def thresholds(self, payoff: Put | Call) -> FloatArray:
        """Return, by period and scenario, the price nearest the strike at which to exercise."""
        grid = self._grid(math.log(payoff.strike), math.log(payoff.strike), coarsening=4)
        ranges = np.full((self.period_count + 1, len(self.moves), 2), np.nan)
        ones, strikes = np.ones(len(self.moves)), np.full(len(self.moves), payoff.strike)
        for level in self._roll_back(0, [grid] * (self.period_count + 1)):
            if self.may_stop[level.period]:
                find_exercise_ranges(
                    level.holding, level.prices, ones, payoff.sign, strikes, ranges[level.period]
                )
        ranges[-1] = payoff.strike
        return ranges[..., int(payoff.sign < 0)]

    def averaged(self) -> "Tree":
        """Return the tree of one scenario with the mean of u, and the mean of u·d."""
        ups, downs = self.market.factors()
        return replace(self, moves=np.log([[ups.mean(), np.average(downs, weights=ups)]]))

    def measures(self, price: float) -> FloatArray:
        """Return the price and its Greeks. Those in the spot and in time compare neighbouring nodes."""
        spot = self.deal.spots
        spread = float(np.mean(self.moves[:, 0] - self.moves[:, 1]))
        now = self.level_at(0, spot * np.exp([-spread, 0, spread]))[0]
        delta, gamma = slopes(now.prices, now.values)
        later = min(2, self.period_count)
        theta = (self.level_at(later, spot)[0].values[0] - price) / (max(later, 1) * self.market.period)

        def revalue(deal: Deal) -> float:
            assert isinstance(deal.market, Binomial)
            return replace(self, deal=deal, moves=np.log(deal.market.factors()).T).price()

        by_volatility = vega(self.deal, revalue, _BUMP * spread / math.sqrt(self.market.period))
        by_rate = rho(self.deal, revalue, _BUMP * spread / self.market.period)
        return np.array([price, delta, gamma, by_volatility.value, theta, by_rate.value])

    def price(self, coarsening: int = 1) -> float:
        return float(self.level_at(0, self.deal.spots, coarsening)[0].values[0])

    def grid_error(self, price: float) -> float:
        """Return the distance to coarser grids. Where the payoff may jump, one could agree by chance."""
        coarsenings = (2,) if plain_payoff(self.deal) else (2, 3, 5)
        return max(abs(price - self.price(coarsening)) for coarsening in coarsenings)

    def _grid(self, lowest: float, highest: float, coarsening: int) -> FloatArray:
        """Return even log prices that cover all that matters from between these two."""
        count, longest = self.period_count + 1, float(np.abs(self.moves).max())
        spread = float((self.moves[:, 0] - self.moves[:, 1]).max()) / 2
        likely = _REACH * spread * math.sqrt(count) + count * spread**2 + np.abs(self.interest()).sum()
        reach = min(count * longest, likely + 2 * longest, _WIDEST_LOG_RANGE)
        nodes = np.clip(_GRID_WORK / (count * len(self.moves)), _FEWEST_NODES, _MOST_NODES) / coarsening
        spacing = max((highest - lowest + 2 * reach) / nodes, 10 * _SAME_NODE)
        # Moves of a whole number of cells need no interpolation, which would add to the variance.
        if longest > spacing:
            spacing = longest / math.ceil(longest / spacing)
        return lowest + spacing * np.arange(-(reach // spacing) - 1, (highest - lowest + reach) / spacing + 1)

    def _roll_back(self, first: int, nodes: list[FloatArray]) -> Iterator[Level]:
        """Yield the levels from expiry back to the period `first`, whose log prices are `nodes[0]`."""
        probabilities, discounts = self.probabilities(), np.exp(-self.interest())
        factors = np.exp(self.moves)
        later = None
        for period in range(self.period_count, first - 1, -1):
            prices = np.exp(nodes[period - first])
            holding = np.zeros((len(factors), len(prices)))
            if later is not None:
                up, down = (_linear(later.prices, later.values, np.outer(side, prices)) for side in factors.T)
                holding = discounts[period] * (down + probabilities[period, :, None] * (up - down))
            payoffs = np.zeros(len(prices))
            if self.may_stop[period]:
                payoffs = exercise_values(self.deal.payoff, prices[:, None], period * self.market.period)
            values = _COMBINE[self.market.scenario_rule](np.maximum(holding, payoffs), axis=0)
            later = Level(period, prices, payoffs, holding, values)
            progress.report(1 - period / len(self.may_stop), "rolling back")
            yield later


def _linear(prices: FloatArray, values: FloatArray, at: FloatArray) -> FloatArray:
    """Interpolate, and go on in a straight line past the ends."""
    found: FloatArray = np.interp(at, prices, values)
    if len(prices) > 1:
        found += np.minimum(at - prices[0], 0) * ((values[1] - values[0]) / (prices[1] - prices[0]))
        found += np.maximum(at - prices[-1], 0) * ((values[-1] - values[-2]) / (prices[-1] - prices[-2]))
    return found
