"""Each market's two coordinates: where its grid lies, what prices a node stands for, and how they diffuse.

The first coordinate x is a ratio to a centre that follows the forward, so that little drift is left. Where
the payoff has a ridge, the centre stays put and the ridge is a line of nodes: the holder stops exactly there.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import exprel

from solvers.core.arrays import FloatArray, IntArray
from solvers.markets import Heston
from solvers.markets.fields import LEAST_PRICE
from solvers.options.deal import Deal
from solvers.options.grids.mesh import LEAST_DEVIATION, follow_dividends
from solvers.options.grids.timeline import Timeline
from solvers.options.grids.two_factor.adi import Generator
from solvers.options.grids.two_factor.axes import Axis

# In standard deviations at expiry: how far an axis of prices reaches, and the axis of the volatility.
REACH, _VOLATILITY_REACH = 5.5, 4.0
# In logarithms. Farther, a price might overflow.
_FARTHEST = 30.0
# Cells of the coarsest grid, along x and y.
_HESTON_CELLS, _TWO_ASSET_CELLS = (26, 8), (20, 12)
# At low variances a kink stays sharp, so the close part of the axis is only this share of a deviation.
_HESTON_FOCUS = 0.5
# A grid that stays put lets the drift carry the price so many standard deviations, and no more.
_MOST_DRIFT = 3.0
# Each axis of two assets is at least this share of the livelier one's spread, so that either price can move.
_LEAST_SHARE = 0.05
# Prices that nearly move as one have a mix without risk, but only with weights too large to be of use.
_LARGEST_WEIGHT = 10.0


class Layout(NamedTuple):
    """What all grids for one price share, however fine they are and whatever is bumped for a Greek."""

    x: Axis
    y: Axis
    follows_drift: bool
    # For two assets, the first one's weight in y.
    weight: float = 0.0


@dataclass(frozen=True, eq=False)
class Plane(ABC):
    deal: Deal
    line: Timeline
    layout: Layout
    x: FloatArray
    y: FloatArray
    walls: IntArray
    least_mark: ClassVar[float] = -math.inf

    @classmethod
    def of(cls, deal: Deal, line: Timeline, layout: Layout, parts: int) -> Self:
        logs, walls = layout.x.nodes(parts)
        return cls(deal, line, layout, np.exp(logs), cls.y_of(layout.y.nodes(parts)[0]), walls)

    def moved(self, deal: Deal, line: Timeline) -> Self:
        """Return the same nodes for another deal."""
        return replace(self, deal=deal, line=line)

    @classmethod
    @abstractmethod
    def lay_out(cls, deal: Deal, line: Timeline, ridges: FloatArray, power: float) -> Layout:
        """The payoff has `ridges` at these values of x times its centre, and grows like this `power`."""

    @staticmethod
    @abstractmethod
    def y_of(marks: FloatArray) -> FloatArray:
        """Turn places on the second axis into values of y."""

    @staticmethod
    @abstractmethod
    def marks_of(y: FloatArray) -> FloatArray:
        """Turn values of y into places on the second axis."""

    @abstractmethod
    def prices(self, point: int, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return the prices at these coordinates, with the asset as the last axis."""

    @abstractmethod
    def locate(self, point: int, prices: FloatArray, variances: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the coordinates of prices, and under Heston of the variances beside them."""

    @abstractmethod
    def generator(self) -> Generator: ...


class HestonPlane(Plane):
    """x is the price, less any escrowed dividends, and y is the variance. Its axis is one of volatility."""

    least_mark = 0.0

    @classmethod
    def lay_out(cls, deal: Deal, line: Timeline, ridges: FloatArray, power: float) -> Layout:
        market, life = _heston(deal), line.times[-1] - line.times[0]
        memory = float(exprel(-market.mean_reversion * life))
        mean = market.long_run_variance + (market.variance - market.long_run_variance) * memory
        last = market.long_run_variance + (market.variance - market.long_run_variance) * math.exp(
            -market.mean_reversion * life
        )
        ends = np.sqrt([market.variance, max(last, 0)])
        typical = max(math.sqrt(mean), LEAST_DEVIATION / math.sqrt(life))
        # The volatility diffuses at half the volatility of the variance, for as long as it remembers.
        spread = max(market.vol_of_vol / 2 * math.sqrt(life * memory), _LEAST_SHARE * typical)
        lowest, highest = np.sort(ends) + _VOLATILITY_REACH * spread * np.array([-1, 1])
        width = max(min(spread, typical), np.ptp(ends))
        y = Axis(np.array([max(lowest, 0), highest]), ends[0], width, _HESTON_CELLS[1])
        deviation, widest = typical * math.sqrt(life), (typical + highest) / 2 * math.sqrt(life)
        path, stretch = _forward_path(deal, line, deviation)
        reach = min(REACH * widest * min(stretch, 3) + widest**2 / 2, _FARTHEST)
        strike = max(getattr(deal.payoff, "strike", path[-1]), LEAST_PRICE)
        logs, marks, middle = (np.log(each / path[0]) for each in (path, ridges, strike))
        x, follows_drift = _price_axis(logs, deviation, reach, marks, middle, _HESTON_FOCUS, _HESTON_CELLS[0])
        return Layout(x, y, follows_drift)

    @staticmethod
    def y_of(marks: FloatArray) -> FloatArray:
        return marks**2

    @staticmethod
    def marks_of(y: FloatArray) -> FloatArray:
        return np.sqrt(y)

    @cached_property
    def _centres(self) -> FloatArray:
        path = _forward_path(self.deal, self.line, self.layout.x.width)[0]
        return path if self.layout.follows_drift else np.full(len(path), path[0])

    def prices(self, point: int, x: FloatArray, y: FloatArray) -> FloatArray:
        return np.asarray(self._centres[point] * x + self.line.escrows[point])[..., None]

    def locate(self, point: int, prices: FloatArray, variances: FloatArray) -> tuple[FloatArray, FloatArray]:
        return (prices[..., 0] - self.line.escrows[point]) / self._centres[point], variances

    def generator(self) -> Generator:
        market, durations = _heston(self.deal), self.line.durations
        variances = np.outer(durations, self.y)
        return Generator(
            x_variances=variances,
            x_growths=self.line.growths * (not self.layout.follows_drift),
            covariances=market.correlation * market.vol_of_vol * variances,
            y_variances=market.vol_of_vol**2 * variances,
            y_drifts=market.mean_reversion * np.outer(durations, market.long_run_variance - self.y),
        )


class TwoAssetPlane(Plane):
    """x is S₁/S₂, and y is S₁ʷ·S₂¹⁻ʷ for the weight w that makes the two independent.

    So no correlation is too strong, and where the prices cross, which is the ridge of their `min`, x is 1.
    """

    @classmethod
    def lay_out(cls, deal: Deal, line: Timeline, ridges: FloatArray, power: float) -> Layout:
        covariance = _covariances(deal, line).sum(axis=0)
        (first, shared), (_, second) = covariance
        least = max(_LEAST_SHARE * math.sqrt(max(first, second)), LEAST_DEVIATION)
        weight = (second - shared + 1e-12) / (first + second - 2 * shared + 2e-12)
        mix = _mix(float(np.clip(weight, -_LARGEST_WEIGHT, _LARGEST_WEIGHT)))
        # A cash dividend is a larger share of a low price than of a high one, which spreads the logarithms.
        spreading = np.abs(mix) @ (
            np.minimum(deal.dividends.by_asset.sum(axis=0) / deal.spots, 1) * np.sqrt([first, second])
        )
        deviations = np.maximum(np.sqrt(np.diag(mix @ covariance @ mix.T).clip(min=0)) + 2 * spreading, least)
        reaches = np.minimum(deviations * (REACH + power * math.sqrt(max(first, second))), _FARTHEST)
        path = _mixed_path(deal, line, mix)[:, 0]
        marks = np.log(ridges) - path[0]
        x, follows_drift = _price_axis(
            path - path[0], deviations[0], reaches[0], marks, path[-1] - path[0], 1.0, _TWO_ASSET_CELLS[0]
        )
        y = Axis(reaches[1] * np.array([-1, 1]), 0.0, deviations[1], _TWO_ASSET_CELLS[1])
        return Layout(x, y, follows_drift, mix[1, 0])

    @staticmethod
    def y_of(marks: FloatArray) -> FloatArray:
        return np.exp(marks)

    @staticmethod
    def marks_of(y: FloatArray) -> FloatArray:
        return np.log(y)

    @cached_property
    def _centres(self) -> FloatArray:
        """Return the logarithms of the centres of x and y, by point."""
        centres = _mixed_path(self.deal, self.line, _mix(self.layout.weight))
        if not self.layout.follows_drift:
            centres[:, 0] = centres[0, 0]
        return centres

    def prices(self, point: int, x: FloatArray, y: FloatArray) -> FloatArray:
        x_centre, y_centre = self._centres[point]
        powers = np.array([1 - self.layout.weight, -self.layout.weight])[:, None, None]
        # Each asset's prices lie together in memory, where NumPy is quickest with them.
        return np.asarray(np.exp(powers * (np.log(x) + x_centre) + y_centre) * y).transpose(1, 2, 0)

    def locate(self, point: int, prices: FloatArray, variances: FloatArray) -> tuple[FloatArray, FloatArray]:
        logs = np.log(prices.clip(min=1e-100)) @ _mix(self.layout.weight).T - self._centres[point]
        ratios = np.exp(logs.clip(-600, 600))
        return ratios[..., 0], ratios[..., 1]

    def generator(self) -> Generator:
        mix = _mix(self.layout.weight)
        covariances = mix @ _covariances(self.deal, self.line) @ mix.T
        growths = _mixed_growths(self.deal, self.line, mix)[:, 0]
        return Generator(
            x_variances=np.outer(covariances[:, 0, 0].clip(min=0), np.ones(len(self.y))),
            x_growths=growths * (not self.layout.follows_drift),
            covariances=np.outer(covariances[:, 0, 1], self.y),
            y_variances=np.outer(covariances[:, 1, 1].clip(min=0), self.y**2),
            y_drifts=np.zeros((len(growths), len(self.y))),
            power=1 - self.layout.weight,
        )


def plane_of(deal: Deal) -> type[Plane] | None:
    if isinstance(deal.market, Heston):
        return HestonPlane
    return TwoAssetPlane if deal.market.traits.is_lognormal and deal.asset_count == 2 else None


def _price_axis(
    path: FloatArray,
    deviation: float,
    reach: float,
    ridges: FloatArray,
    strike: float,
    focus: float,
    cell_count: int,
) -> tuple[Axis, bool]:
    """Return the axis of ln x, and whether it follows the `path` of the forward. All are relative to now."""
    ridges = ridges[(ridges > path.min() - reach / 2) & (ridges < path.max() + reach / 2)]
    follows_drift = not len(ridges) or bool(np.abs(path).max() > _MOST_DRIFT * deviation)
    if follows_drift:
        middle, knots = float(np.clip(strike - path[-1], -deviation, deviation)) / 2, [-reach, reach]
    else:
        middle, knots = 0.0, [path.min() - reach, *ridges, path.max() + reach]
    return Axis(np.array(knots), middle, math.hypot(focus * deviation, middle), cell_count), follows_drift


def _heston(deal: Deal) -> Heston:
    assert isinstance(deal.market, Heston)
    return deal.market


def _forward_path(deal: Deal, line: Timeline, deviation: float) -> tuple[FloatArray, float]:
    """Return the forward of the price that diffuses by point, and how far dividends stretch its spread."""
    start = max(deal.spots[0] - line.escrows[0], 1e-15 * deal.spots[0])
    path = start * np.exp(np.append(0.0, line.growths.cumsum()))
    return path, follow_dividends(path, line.drops, deviation)


def _mix(weight: float) -> FloatArray:
    """Return the matrix that takes log prices to ln x and ln y."""
    return np.array([[1, -1], [weight, 1 - weight]])


def _covariances(deal: Deal, line: Timeline) -> FloatArray:
    """Return those of the log prices, by step."""
    deviations = np.sqrt(np.diff(deal.variances(line.times), axis=0).clip(min=0))
    return np.asarray(deviations[:, :, None] * deal.correlation * deviations[:, None])


def _mixed_growths(deal: Deal, line: Timeline, mix: FloatArray) -> FloatArray:
    """Return the rise of the logarithms of the means of x and y, by step."""
    covariances = _covariances(deal, line)
    growths = np.diff(deal.curve.interest(line.times)[:, None] - deal.accrued_yields(line.times), axis=0)
    drifts = growths - np.einsum("kii->ki", covariances) / 2
    return np.asarray(drifts @ mix.T + np.einsum("ai,kij,aj->ka", mix, covariances, mix) / 2)


def _mixed_path(deal: Deal, line: Timeline, mix: FloatArray) -> FloatArray:
    """Return the logarithms of the means of x and y by point, less about what dividends take."""
    falls = np.log(np.maximum(1 - drops_by_asset(deal, line).cumsum(axis=0) / deal.spots, 1e-3))
    steps = _mixed_growths(deal, line, mix).cumsum(axis=0) + falls @ mix.T
    return np.asarray(mix @ np.log(deal.spots) + np.vstack([np.zeros(2), steps]))


def drops_by_asset(deal: Deal, line: Timeline) -> FloatArray:
    """Return the cash dividends by step and asset. Each has a step of no duration to itself."""
    slots = np.flatnonzero(line.durations == 0)
    slots = slots[line.times[slots].searchsorted(deal.dividends.times - 2e-9)]
    return deal.dividends.drops(slots, len(line.durations)) * np.ones(deal.asset_count)
