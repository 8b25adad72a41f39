"""Payments that lie beyond the reach of a run's draws.

A stress path shows a rare payment only if it comes by way of rare states. One that a single step can reach
from usual states is left to the inner draws, which may never meet it. So the cross-entropy method searches
for where a path's payments are large, and those that are rarer than the draws reach widen the interval.
"""

import numpy as np

from solvers.contracts.engine.deal import Deal, State
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.paths import PathSource
from solvers.core.random_normals import PathIds, Singles, Stream, path_ids
from solvers.markets.base import Market
from solvers.markets.moments import tail_powers
from solvers.regression.formula_basis import parts_of
from solvers.stopping import cross_entropy

# Dates × factors. Past this a search would outlast the run, and a far state takes many steps to reach.
_MOST_SEARCHED = 128
# Below this kurtosis, what no draw meets is slight beside the noise of what they do.
_LEAST_KURTOSIS = 1000
# An event counts as seen if it is expected on so many draws.
_LEAST_DRAWS = 8
# The weighted paths that measure the tail, and a factor for the error of that.
_PATHS, _CAUTION = 2**14, 2.0


class _Payable(PathSource):
    """A state is the market, the memory, whether the contract goes on, and all that it could have paid."""

    def __init__(self, deal: Deal) -> None:
        self._deal, self._start = deal, np.vstack([*deal.start(1), [[1.0], [0.0]]])
        self.width, self.factor_count = len(self._start), deal.process.factor_count
        self.times = np.append(0.0, deal.times)

    def start(self, ids: PathIds) -> Singles:
        return np.repeat(self._start, len(ids), axis=1)

    def scatter(self, stream: Stream, ids: PathIds) -> Singles:
        return self.start(ids)

    def advance(self, step: int, states: Singles, noise: Singles) -> Singles:
        deal, (goes_on, total) = self._deal, states[-2:]
        normals = np.zeros((deal.process.shock_count(step), states.shape[1]))
        normals[: len(noise)] = noise[: len(normals)]
        state = deal.step(step, State(*np.split(states[:-2], [len(deal.process.start)])), normals)
        size, is_triggered = _payable(deal, step, state)
        return np.vstack([*state, goes_on * ~is_triggered, total + goes_on * size])


def tail_allowance(deal: Deal, draws: int, stream: Stream) -> float:
    """Return the most that could be paid, on average, where so many draws in all would not see it."""
    process = deal.process
    state = [*process.shapes, *deal.contract.memory]
    is_long = len(deal.times) * process.factor_count > _MOST_SEARCHED
    # One shock is integrated out to ten standard deviations.
    if is_long or not deal.times[-1] or process.factor_count < 2 or not parts_of(deal.formulas, state).kinks:
        return 0.0
    source = _Payable(deal)
    is_last = np.arange(len(source.times)) == len(deal.times)
    found = cross_entropy.search(
        source, lambda _, states: states[-1], is_last, process.tail_directions(), stream
    )
    if found is None or found.tilt.kurtosis < _LEAST_KURTOSIS:
        return 0.0
    ids = path_ids(slice(0, _PATHS))
    *_, ends = found.tilt.walk(source, stream.child(2), ids, source.start(ids))
    order = np.argsort(-ends.states[-1], kind="stable")
    totals, weights = ends.states[-1][order], found.tilt.weights(ends.motion, ends.time)[order] / _PATHS
    # Totals within a factor of two are one event, however many paths share them.
    probabilities = np.cumsum(weights)[np.searchsorted(-totals, -totals / 2, side="right") - 1]
    return _CAUTION * float(totals @ (weights * (probabilities < _LEAST_DRAWS / draws)))


def check_moments(deal: Deal) -> None:
    """Refuse payments that grow like a power of the price that has no variance."""
    if not isinstance(deal.market, Market) or not deal.market.traits.variances:
        return

    def paid_at(multiples: FloatArray) -> FloatArray:
        state = deal.start(len(multiples))
        state.market[0] *= multiples
        return _payable(deal, deal.last, state)[0]

    for power in tail_powers(paid_at):
        if deal.market.has_infinite_moment(float(deal.times[-1]), 2 * power):
            raise InputError(
                f"Pays like the price to the power {power:g}, which has an infinite variance by the last "
                "date in this market, so no sample can show its error. Cap it with `min`.",
                "/contract",
            )


def _payable(deal: Deal, date: int, state: State) -> tuple[FloatArray, np.ndarray]:
    """Return, by point, the summed sizes of all that a date could pay, and whether its trigger holds."""
    count, seen = state.market.shape[1], deal.seen(date, state)
    cash, floor, cap, is_triggered = deal.payments(date, seen)
    amounts = [cash, floor, cap]
    if date == deal.last:
        amounts.append(np.where(is_triggered, 0.0, deal.redeemed(seen, count)))
    sizes = (
        np.nan_to_num(np.abs(amount), posinf=0.0) + np.zeros(count)
        for amount in amounts
        if amount is not None
    )
    total = sum(size.reshape(-1, count).max(axis=0) for size in sizes)
    return np.asarray(total), np.broadcast_to(is_triggered, count)
