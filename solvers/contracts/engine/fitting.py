"""The backward recursion: a fit C of what going on is worth, for each date and level.

From each fitting state some next states are drawn, settled with the next date's fit, discounted and averaged.
Those averages are regressed on the state. This is fitted value iteration (Tsitsiklis and Van Roy) with the
step's noise integrated out.

A good fit leaves only rare errors, which a sample would miss. So half of the fitting paths have wider shocks,
and some start away from today's market, which also lets the rule act where the market is not now.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from solvers.contracts.engine.basis import Basis, Features, choose_basis
from solvers.contracts.engine.deal import Checked, Deal, Payments, State
from solvers.contracts.engine.quadrature import GOLDEN, draw
from solvers.contracts.engine.settlement import settle
from solvers.contracts.engine.surfaces import Fitter, Shape, Surface
from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.random_normals import PathIds, Stream, path_ids
from solvers.core.threads import blocks, parallel_map

# The widest shocks, by the number of the market's variables. With more, wide paths are too far apart.
_WIDEST = {0: 2.2, 1: 2.2, 2: 2.2, 3: 1.8}
_WIDEST_OF_MANY = 1.3
# One path in so many starts from a state of a later date, up to this share of the dates on.
_SCATTERED, _HEAD_START = 8, 0.5
# A regime with less than this share of the paths borrows the market states of others.
_LEAST_SHARE = 0.25
_SURVEYED_PATHS = 256
# Numbers that one block of points may hold, and the range of its size.
_BLOCK_NUMBERS, _BLOCK_POINTS = 600_000, (32, 16_384)


class Effort(NamedTuple):
    """The size of a fit, and the inner draws of each path and date when its bounds are sampled."""

    paths: int
    terms: int
    fit_draws: int
    draws: int


class Outlook(NamedTuple):
    """A date as the rule sees it, at each point."""

    payments: Payments
    going: Any


@dataclass(frozen=True, eq=False)
class Rule:
    deal: Deal
    basis: Basis
    terms: int
    # By date and by regime. The last date has none: going on is worth the redemption.
    surfaces: list[list[Surface]]

    @cached_property
    def features(self) -> Features:
        return Features(self.basis, self.deal)

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.basis.costs, self.terms)

    def outlook(self, date: int, state: State, checked: Checked = None) -> Outlook:
        deal, count = self.deal, state.market.shape[1]
        seen = deal.seen(date, state)
        payments = deal.payments(date, seen, checked)
        if date == deal.last:
            survives = checked and (lambda: checked() & ~np.asarray(payments.is_triggered))
            return Outlook(payments, deal.redeemed(seen, count, survives))
        features, surfaces = self.features(seen, count), self.surfaces[date]
        if len(surfaces) == 1:
            return Outlook(payments, surfaces[0].at(self.shape, features))
        going, regimes = np.empty((deal.level_count, count), np.float32), self.basis.regime_of(state.memory)
        for regime, surface in enumerate(surfaces):
            if len(points := np.flatnonzero(regimes == regime)):
                going[:, points] = surface.at(self.shape, features.take(points, axis=1))
        return Outlook(payments, going)

    def look_ahead(
        self, date: int, before: State, normals: FloatArray, checked: Checked = None
    ) -> tuple[Outlook, FloatArray]:
        """Step each state by each of `[shock, draw, path]`, and settle the date with the fit."""
        shocks, draws, paths = normals.shape
        repeated = State(*(part[:, None].repeat(draws, axis=1).reshape(-1, draws * paths) for part in before))
        outlook = self.outlook(
            date, self.deal.step(date, repeated, normals.reshape(shocks, draws * paths)), checked
        )
        return outlook, settle(outlook.payments, self.deal.moves(date), outlook.going)


def block_paths(deal: Deal, draws: int) -> int:
    """Return how many paths to take at once, so that their draws' numbers stay in the cache."""
    numbers = deal.level_count + 2 * max(map(deal.process.shock_count, range(min(deal.last + 1, 64))))
    numbers += sum(maturities.width for maturities in deal.scope.maturities.values())
    if deal.levels:
        numbers += len(deal.levels.moves) * (deal.level_count if "level" in deal.cashflow.names else 1)
    return max(int(np.clip(_BLOCK_NUMBERS // numbers, *_BLOCK_POINTS)) // draws, 1)


def survey(deal: Deal, stream: Stream) -> tuple[Basis, list[State]]:
    """Choose the basis on a few paths, and return their states."""
    states = _walk(deal, stream, deal.start(_SURVEYED_PATHS), _widths(deal, _SURVEYED_PATHS))
    return choose_basis(deal, states), states


def fit_rule(deal: Deal, basis: Basis, surveyed: list[State], effort: Effort, stream: Stream) -> Rule:
    if effort.paths > _SURVEYED_PATHS:
        start = _scattered(deal, surveyed, effort.paths)
        states = _walk(deal, stream.child(0), start, _widths(deal, effort.paths))
    else:
        states = surveyed
    rule, inner = Rule(deal, basis, effort.terms, [[]] * deal.last), stream.child(1)
    size, fitters = block_paths(deal, effort.fit_draws), [Fitter(rule.shape) for _ in basis.regimes]
    for date in reversed(range(deal.last)):
        progress.report(1 - date / deal.last, "fitting")
        surfaces, first = [], 0
        samples = _by_regime(basis, State(*(part.astype(float) for part in states[date])))
        for fitter, sample in zip(fitters, samples, strict=True):
            count = sample.market.shape[1]
            ids = path_ids(slice(first, first := first + count))
            expect = partial(_expected, rule, date + 1, effort.fit_draws, inner, sample, ids)
            targets = np.concatenate(parallel_map(expect, blocks(count, size)), axis=1)
            surfaces.append(fitter.fit(rule.features(deal.seen(date, sample), count), targets))
        rule.surfaces[date] = surfaces
    return rule


def _expected(
    rule: Rule, date: int, count: int, stream: Stream, sample: State, ids: PathIds, block: slice
) -> FloatArray:
    """Return the discounted mean of a date's settled fit, from some states of the date before."""
    with np.errstate(all="ignore"):
        before, draws = sample.take(block), draw(rule.deal, date, count, stream, ids[block])
        means = draws.mean(rule.look_ahead(date, before, draws.normals)[1])
        means *= rule.deal.process.discount(date, before.market)
        return means if np.isfinite(means.sum()) else np.nan_to_num(means, posinf=0, neginf=0)


def _widths(deal: Deal, count: int) -> FloatArray:
    widest = _WIDEST.get(len(deal.process.variables), _WIDEST_OF_MANY)
    return np.asarray(1 + (widest - 1) * (np.arange(count) % 2) * (np.arange(count) // 2 * GOLDEN % 1))


def _scattered(deal: Deal, surveyed: list[State], count: int) -> State:
    start, paths = deal.start(count), np.arange(_SCATTERED - 1, count, _SCATTERED)
    later = surveyed[min(int(deal.last * _HEAD_START) + 1, deal.last)].market
    is_random = np.ptp(later, axis=1) > 0
    shares = np.sqrt(np.arange(len(paths)) * GOLDEN % 1)
    moves = later[:, np.arange(len(paths)) % later.shape[1]] - deal.process.start[:, None]
    start.market[:, paths] += is_random[:, None] * shares * moves
    return start


def _walk(deal: Deal, stream: Stream, state: State, widths: FloatArray) -> list[State]:
    """Return each date's states. A path that ends, or is undefined, becomes a copy of one that goes on."""
    ids, states, first = path_ids(slice(0, len(widths))), [], 0
    for date in range(deal.last + 1):
        count = deal.process.shock_count(date)
        deal.process.check_rate(date, state.market[:, ::2], deal.calendar)
        state = deal.step(date, state, stream.normals(first, count, ids) * widths)
        first += count
        has_ended: Any = (
            deal.applies("trigger", date, deal.seen(date, state)) if "trigger" in deal.payoffs else False
        )
        if not abs(state.market.sum() + state.memory.sum()) < 1e30:
            deal.check_state(date, state, lambda: widths == 1)
            has_ended = has_ended | ~(np.abs(np.vstack(state)) < 1e30).all(axis=0)
        if np.ndim(has_ended) and 0 < has_ended.sum() < len(ids):
            sources, live = np.arange(len(ids)), np.flatnonzero(~has_ended)
            sources[has_ended] = live[(np.flatnonzero(has_ended) * 7919 + date) % len(live)]
            state = state.take(sources)
        states.append(State(state.market.astype(np.float32), state.memory.copy()))
    return states


def _by_regime(basis: Basis, state: State) -> list[State]:
    if len(basis.regimes) == 1:
        return [state]
    samples, found = [], basis.regime_of(state.memory)
    for index, regime in enumerate(basis.regimes):
        is_own = found == index
        lacking = max(int(_LEAST_SHARE * len(found)) - is_own.sum(), 0)
        sample = state.take(np.append(np.flatnonzero(is_own), np.flatnonzero(~is_own)[:lacking]))
        sample.memory[basis.regime_rows] = regime[:, None]
        samples.append(sample)
    return samples
