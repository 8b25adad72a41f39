"""An Asian's running average, as one more row of a path source's states."""

import math

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.paths import PathSource
from solvers.core.random_normals import PathIds, Singles, Stream
from solvers.markets.sources import scattering
from solvers.options.deal import Deal
from solvers.options.simulation.scaled_deal import ScaledDeal


class Averaged(PathSource):
    """The last row is the first row's average, by the trapezoid rule."""

    def __init__(self, source: PathSource, deal: Deal, scaled: ScaledDeal) -> None:
        self._source, self.width, self.times = source, source.width + 1, scaled.times
        self.factor_count = source.factor_count
        self._escrows = (scaled.escrows / scaled.price_unit).astype(np.float32)
        elapsed = scaled.times[0] - deal.average_since
        self._weights = scaled.averaging_weights.astype(np.float32)
        self._past_share = -deal.average_since / elapsed if deal.average_since < 0 else 0.0
        self._past = deal.average_value / scaled.price_unit
        self._reach = scaled.volatilities * math.sqrt(deal.expiry / 3)

    def start(self, ids: PathIds) -> Singles:
        states = self._source.start(ids)
        return np.vstack([states, self._opening_average(states)])

    def scatter(self, stream: Stream, ids: PathIds) -> Singles:
        states = self._source.scatter(stream, ids)
        return np.vstack(
            [states, self._opening_average(states) * scattering(stream.child(1), ids, self._reach)]
        )

    def draw(self, step: int, stream: Stream, ids: PathIds, origin: int = 0) -> Singles:
        return self._source.draw(step, stream, ids, origin)

    def noise_from(self, normals: Singles) -> Singles:
        return self._source.noise_from(normals)

    def shock_directions(self) -> FloatArray:
        return self._source.shock_directions()

    def tail_directions(self) -> FloatArray:
        return self._source.tail_directions()

    def advance(self, step: int, states: Singles, noise: Singles) -> Singles:
        moved = self._source.advance(step, states[:-1], noise)
        kept, opening, closing = self._weights[step]
        escrowed = opening * self._escrows[step] + closing * self._escrows[step + 1]
        return np.vstack([moved, kept * states[-1] + opening * states[0] + closing * moved[0] + escrowed])

    def _opening_average(self, states: Singles) -> Singles:
        share = float(self._past_share)
        return np.asarray(share * self._past + (1 - share) * (states[0] + self._escrows[0]))
