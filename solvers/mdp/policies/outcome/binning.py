"""The distribution of the total, with a proof: carry the probability of (state, total so far) forward.

Each discounted payoff is rounded to a multiple of h, and after the last step the mean of the rest is added.
No path's total moves by more than those roundings and the range of that rest, so no quantile or CVaR does.

Totals of negligible probability ε in all are dropped, and so are the paths that then have not ended. That
moves a quantile only between the levels α ± ε, and a CVaR by at most √ε × std / the tail's share.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import kernel
from solvers.mdp.models.finite import EPSILON
from solvers.mdp.models.rows import Rows, in_blocks, offsets
from solvers.mdp.policies.outcome.process import Process
from solvers.mdp.policies.outcome.totals import Totals

# Products in all, and bins at one time: a few seconds, and 130 MB.
_MOST_WORK, _MOST_BINS = 1.5e10, 8e6
# A bin, an outcome and a step each cost as much as so many products.
_BIN_COST, _OUTCOME_COST, _STEP_COST = 2, 100, 3e5
_MOST_SHIFT, _FAR = 2**46, 2**62  # In bins: no total of such shifts gets that far.
# The probability of not having ended at which the paths stop, and the least that a bin at an edge keeps.
_UNENDED, _LEAST_KEPT = 1e-20, 1e-28
# A pilot with bins this much wider measures the work. Wider still, too many payoffs would round to 0.
_PILOT = 32.0
_HEADROOM = 1.2  # For the pilot's error.
# The share of the tolerance that goes to the rest after the last step. Less adds steps, and more bins.
_CUT_SHARE = 0.15


class Binned(NamedTuple):
    totals: Totals
    movement: float  # The most by which the total of any path has moved.
    lost: float  # The probability that was dropped.
    precision: float  # The relative error of any sum of probabilities.
    steps: int
    finest: float  # The narrowest bins that the limits would have allowed.

    def error_bound(self, levels: FloatArray, std: float) -> float:
        totals, slack = self.totals, self.lost + self.precision
        own = totals.quantiles(levels)
        spread = np.maximum(totals.quantiles(levels + slack) - own, own - totals.quantiles(levels - slack))
        rms = std + self.movement + np.abs(own - totals.probabilities @ totals.amounts)
        tails = (2 * math.sqrt(self.lost) + self.precision) * rms / totals.tail_shares(levels)
        return self.movement + float(np.maximum(spread, tails).max())


def binned(process: Process, tolerance: float, loosest: float) -> Binned | None:
    """Get as near to the tolerance as the limits allow. Return None if that would be beyond `loosest`."""
    cut, lattice = process.cut(_CUT_SHARE * tolerance), process.lattice
    steps = cut or -math.log(_UNENDED) * max(process.duration, 1)
    coarse = max(2 * max(_PILOT * tolerance, loosest) / (steps + 1), lattice)
    if (pilot := _carried(process, coarse, cut)) is None or coarse == lattice:
        return pilot
    if lattice >= pilot.finest:
        return _carried(process, lattice, cut)
    least = pilot.finest * (pilot.steps + 1) / 2
    if least > max(tolerance, loosest):
        return None
    movement = max(0.98 * tolerance - process.cut_error(pilot.steps), least)
    return _carried(process, 2 * movement / (pilot.steps + 1), cut)


def _carried(process: Process, spacing: float, cut: int | None) -> Binned | None:
    """Return None as soon as the limits are passed."""
    if (cut or 0) * _STEP_COST > _MOST_WORK:
        return None
    carrier, time, rest = _Carrier(process.start, spacing), 0, 0.0
    while time != cut and (unended := carrier.probability(process.may_act)) > _UNENDED:
        moves = process.moves(time)
        if not carrier.step(moves.rows, process.discount**time * moves.paid):
            return None
        time += 1
        progress.report(time / cut if cut else math.log(unended) / math.log(_UNENDED), "binning the totals")
    size = len(process.start)
    if time == cut:
        final, rest = process.discount**time * process.values_at(time), process.cut_error(time)
    else:
        final, carrier.lost = np.zeros(size), carrier.lost + unended
    if not carrier.step(Rows.of(np.arange(size + 1), np.zeros(size), np.ones(size)), final):
        return None
    first, last, lowest, probabilities = carrier.bins
    kept = np.flatnonzero(probabilities[first[0] : last[0]])
    # Dividing by 100 gives the nearest number to 0.07, where multiplying by 0.01 would not.
    amounts = (lowest[0] + kept) / (1 / spacing) if spacing < 1 else (lowest[0] + kept) * spacing
    totals = Totals(amounts, probabilities[first[0] + kept], process.problem.model.sign < 0, spacing)
    movement = carrier.movement + rest + 2 * EPSILON * float(np.abs(amounts).max())
    precision = EPSILON * (carrier.term_count + len(kept)) / 2
    return Binned(totals, movement, carrier.lost, precision, time, _HEADROOM * spacing * carrier.load)


class _Bins(NamedTuple):
    """State s has `probabilities[first[s]:last[s]]`, of the totals from `lowest[s]` bins upward."""

    first: IntArray
    last: IntArray
    lowest: IntArray
    probabilities: FloatArray


class _Arrivals(NamedTuple):
    """The outcomes that lead into state s are `outcomes[first[s]:first[s + 1]]`. Threads share out states."""

    first: IntArray
    outcomes: IntArray
    sources: IntArray
    probabilities: FloatArray

    @classmethod
    def of(cls, rows: Rows) -> "_Arrivals":
        outcomes = np.argsort(rows.successors, kind="stable")
        sources = np.repeat(np.arange(rows.row_count), np.diff(rows.first_outcome))
        first = offsets(np.bincount(rows.successors, minlength=rows.row_count))
        return cls(first, outcomes, sources[outcomes], rows.probabilities[outcomes])


class _Carrier:
    """The probability of each state and total so far, with the errors and the work that it has cost."""

    def __init__(self, start: FloatArray, spacing: float) -> None:
        first = np.arange(len(start), dtype=np.int64)
        self.bins, self._spacing = _Bins(first, first + (start > 0), 0 * first, start.copy()), spacing
        self.movement = self.lost = self.term_count = 0.0
        self._products = self._overhead = self._most_bins = 0.0
        self._rows: Rows | None = None
        self._by_state = start.copy()

    @property
    def load(self) -> float:
        """The share of the limits that is used, as far as it grows with the number of bins."""
        return max(self._most_bins / _MOST_BINS, self._products / max(_MOST_WORK - self._overhead, 1))

    def probability(self, is_counted: BoolArray) -> float:
        return float(self._by_state @ is_counted)

    def step(self, rows: Rows, paid: FloatArray) -> bool:
        """Return False, and give up, if it would pass the limits."""
        if rows is not self._rows:
            self._rows, self._arrivals = rows, _Arrivals.of(rows)
        arrivals, bins, size = self._arrivals, self.bins, rows.row_count
        widths = (bins.last - bins.first).take(arrivals.sources)
        paid = paid.take(arrivals.outcomes) * (widths > 0)
        if (largest := float(np.abs(paid).max())) > _MOST_SHIFT * self._spacing:
            return False
        shifts = np.rint(paid / self._spacing).astype(np.int64)
        following = _Bins._make([*np.empty((3, size), dtype=np.int64), np.empty(0)])
        bin_count, products = _lay_out(arrivals, shifts, bins, following), float(widths.sum())
        self._products += products + _BIN_COST * bin_count
        self._overhead += _OUTCOME_COST * len(widths) + _STEP_COST
        self._most_bins = max(self._most_bins, bin_count)
        if self.load > 1:
            return False
        self.bins = following._replace(probabilities=np.empty(int(bin_count)))
        arrive = partial(_arrive, arrivals, shifts, bins, self.bins, self._by_state)
        self.lost += _LEAST_KEPT * sum(in_blocks(arrive, size, int(products) // 4))
        self.movement += float(np.abs(paid - shifts * self._spacing).max()) + 4 * EPSILON * largest
        self.term_count += 2 * int(np.diff(arrivals.first).max()) + 4
        return True


@kernel(reorder=False)
def _lay_out(arrivals: _Arrivals, shifts: IntArray, bins: _Bins, following: _Bins) -> float:
    """Give each state room for all the totals that can arrive in it. Return the number of bins."""
    bin_count = 0.0
    for state in range(len(following.first)):
        low, high = _FAR, -_FAR
        for entry in range(arrivals.first[state], arrivals.first[state + 1]):
            source = unsigned(arrivals.sources[entry])
            width = bins.last[source] - bins.first[source]
            if width:
                lowest = bins.lowest[source] + shifts[entry]
                low, high = min(low, lowest), max(high, lowest + width)
        following.first[state], following.lowest[state] = bin_count, low
        bin_count += (high - low) * (high > low)
        following.last[state] = bin_count
    return bin_count


@kernel()
def _arrive(
    arrivals: _Arrivals,
    shifts: IntArray,
    bins: _Bins,
    following: _Bins,
    by_state: FloatArray,
    first: int,
    last: int,
) -> int:
    """Fill some states' bins, and trim their edges. Return how many bins that held anything were dropped."""
    dropped = 0
    for state in range(first, last):
        own = following.probabilities[following.first[state] : following.last[state]]
        own[:] = 0.0
        for entry in range(arrivals.first[state], arrivals.first[state + 1]):
            source, chance = unsigned(arrivals.sources[entry]), arrivals.probabilities[entry]
            earlier = bins.probabilities[bins.first[source] : bins.last[source]]
            moved = own[bins.lowest[source] + shifts[entry] - following.lowest[state] :]
            for position in range(len(earlier)):
                moved[position] += chance * earlier[position]
        start, stop = 0, len(own)
        while start < stop and own[start] < _LEAST_KEPT:
            dropped, start = dropped + (own[start] > 0), start + 1
        while start < stop and own[stop - 1] < _LEAST_KEPT:
            dropped, stop = dropped + (own[stop - 1] > 0), stop - 1
        by_state[state], following.last[state] = own.sum(), following.first[state] + stop
        following.first[state] += start
        following.lowest[state] += start
    return dropped
