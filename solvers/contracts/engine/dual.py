"""Both bounds by information relaxation (Rogers; Haugh and Kogan; Brown, Smith and Sun), with no nesting.

On a fresh path, each date and level is charged the settled fit at the state reached, less its mean over fresh
inner draws. That penalty has mean zero given the past, whatever the fit, so whoever cannot see ahead pays
nothing on average. Going backward, the path is settled on its own future less the penalties. Seeing ahead can
only help a side, and following a fixed rule can only hurt it: so the two means enclose the value.

What is left of a good fit's error is rare, and Student's t would miss it. So one path in nine is a stress
path, kept out of the means: its shocks are wider, or drift far into a tail. Each end moves out by the
greatest deviation of any path, times that path's weight: 1/n, or less for a drift that is rarer than that.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from solvers.contracts.engine.deal import Deal, State
from solvers.contracts.engine.fitting import Rule, block_paths
from solvers.contracts.engine.quadrature import GOLDEN, draw
from solvers.contracts.engine.settlement import settle_bounds
from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.random_normals import PathIds, Singles, Stream, path_ids
from solvers.core.threads import blocks, parallel_map, thread_count

_STRESS_EVERY, _WIDER = 9, 1.5
# The range of a stress path's drift, in standard deviations of the whole path.
_DRIFTS = (3.0, 8.5)
# The share of its distance at which such a path is weighed.
_NEARER = 0.75
# Numbers that the states and the normals of one block of paths may hold.
_MOST_HELD = 6_000_000
# An undefined amount at a draw with less weight than this is passed over.
_NEGLIGIBLE = 1e-6


class Sample(NamedTuple):
    # The lower and the upper bound, by path.
    bounds: FloatArray
    # The same on the stress paths, and the most weight that each may have.
    stressed: FloatArray
    chances: FloatArray
    # The typical size of the contract's value on its richest date.
    scale: float

    @property
    def size(self) -> int:
        return int(self.bounds.shape[1])

    def tail_allowances(self, count: float, rounding: float) -> FloatArray:
        """Return how far to move each end of the interval for rare errors, in a run of so many paths."""
        center = self.bounds.mean(axis=1, keepdims=True)
        usual = np.abs(self.bounds - center).max(axis=1)
        # If no path met any risk, the fit knows nothing of where it begins: only that it is rare.
        weights = np.minimum(self.chances, 1 / count) if usual.max() > rounding else 1 / count
        return np.asarray(np.maximum(usual / count, (np.abs(self.stressed - center) * weights).max(axis=1)))


def sample_bounds(rule: Rule, draws: int, count: int, stream: Stream, stage: str = "bounding") -> Sample:
    """Sample about `count` paths, and their stress paths."""
    deal, total = rule.deal, -(-count // (_STRESS_EVERY - 1)) * _STRESS_EVERY
    held = sum(map(deal.process.shock_count, range(deal.last + 1))) + (deal.last + 1) * sum(
        map(len, deal.start(0))
    )
    most = max(min(block_paths(deal, draws + 1), _MOST_HELD // held), 1)
    parts, found = blocks(total, -(-total // -(-total // most))), []
    # Progress is reported from this thread alone, between rounds.
    for round_ in blocks(len(parts), max(len(parts) // 20, 4 * thread_count())):
        progress.report(round_.start / len(parts), stage)
        found += parallel_map(lambda part: _block(rule, draws, stream, path_ids(part)), parts[round_])
    bounds, chances, scales = (np.concatenate(each, axis=-1) for each in zip(*found, strict=True))
    is_stress = _is_stress(path_ids(slice(0, total)))
    stressed = np.nan_to_num(bounds[:, is_stress], nan=bounds[0, 0], posinf=1e30, neginf=-1e30)
    return Sample(bounds[:, ~is_stress], stressed, chances[is_stress], float(scales[~is_stress].mean()))


def _is_stress(ids: PathIds) -> BoolArray:
    return np.asarray(ids % _STRESS_EVERY == _STRESS_EVERY - 1)


def _block(rule: Rule, count: int, stream: Stream, ids: PathIds) -> tuple[FloatArray, FloatArray, FloatArray]:
    deal, inner, is_plain = rule.deal, stream.child(1), ~_is_stress(ids)
    normals, chances = _outer_normals(deal, stream.child(0), ids)
    futures, scales = np.zeros((2, deal.level_count, len(ids))), np.zeros(len(ids))
    with np.errstate(all="ignore"):
        for date, (live, before) in reversed(list(enumerate(_walk(deal, normals, is_plain)))):
            paths, actual = before.market.shape[1], normals[date][:, live]
            # The path's own step goes last among the draws, so that one pass settles them all.
            draws = draw(deal, date, count, inner, ids[live], spare=1) if len(actual) else None
            shocks = np.empty((0, 1, paths)) if draws is None else draws.normals
            shocks[:, -1] = actual

            def checked(draws=draws, is_real=is_plain[live]) -> BoolArray:  # type: ignore[no-untyped-def]
                counts = [] if draws is None else (draws.weights > _NEGLIGIBLE) & is_real
                return np.append(counts, is_real).astype(bool)

            (payments, going), values = rule.look_ahead(date, before, shocks, checked)
            fitted, reached = going[:, -paths:], values[:, -paths:]
            future = np.array([fitted, fitted], float) if date == deal.last else futures[:, :, live]
            settled = settle_bounds(payments.last(paths), deal.moves(date), fitted, future)
            if draws is not None:
                settled -= reached - draws.mean(values)
            futures[:, :, live] = settled * deal.process.discount(date, before.market)
            scales[live] = np.maximum(scales[live], np.abs(reached[deal.initial_level]))
    return futures[:, deal.initial_level], chances, scales


def _walk(deal: Deal, normals: list[Singles], is_plain: BoolArray) -> list[tuple[slice | PathIds, State]]:
    """Return, for each date, the paths that no trigger has ended, and their states on the date before."""
    trail, state = [], deal.start(len(is_plain))
    live: slice | PathIds = slice(None)
    for date in range(deal.last + 1):
        trail.append((live, state))
        state = deal.step(date, state, normals[date][:, live].astype(float))
        deal.check_state(date, state, lambda live=live: is_plain[live])  # type: ignore[misc]
        if "trigger" in deal.payoffs:
            goes_on = ~np.broadcast_to(
                deal.applies("trigger", date, deal.seen(date, state)), state.market.shape[1:]
            )
            if not goes_on.any():
                break
            live, state = np.arange(len(is_plain), dtype=np.uint32)[live][goes_on], state.take(goes_on)
    return trail


def _outer_normals(deal: Deal, stream: Stream, ids: PathIds) -> tuple[list[Singles], FloatArray]:
    """Return each date's normals, and for each path a bound on the chance of going so far."""
    process = deal.process
    counts = np.array([process.shock_count(date) for date in range(deal.last + 1)])
    dates, ends = np.flatnonzero(counts), np.cumsum(counts)
    # Each date has its own dimensions, whatever the steps of others: a coarser scheme then shares the first.
    if process.is_exact:
        normals = stream.normals(0, int(ends[-1]), ids)
    else:
        normals = np.vstack([stream.child(date).normals(0, count, ids) for date, count in enumerate(counts)])
    chances, number = np.ones(len(ids)), ids // _STRESS_EVERY
    normals[:, _is_stress(ids) & (number % 2 == 0)] *= _WIDER
    drifting = np.flatnonzero(_is_stress(ids) & (number % 2 == 1))
    if len(dates) and len(drifting):
        turn, directions = number[drifting].astype(int) // 2, process.tail_directions()
        direction = directions[turn // 2 % len(directions)].T * (-1) ** turn
        # The first round goes as far as any, by the last date. Later ones go less far, or by an earlier date.
        rounds = turn // (2 * len(directions))
        sizes = _DRIFTS[1] - np.ptp(_DRIFTS) * (rounds * GOLDEN % 1)
        horizons = np.maximum(deal.times[-1] * (1 - rounds % 2 * (rounds * 2**0.5 % 1)), deal.times[dates[0]])
        by_date = np.sqrt(process.spans[dates, None]) * (deal.times[dates, None] <= horizons)
        pattern = (by_date / np.linalg.norm(by_date, axis=0))[:, None] * direction
        leading = ((ends - counts)[dates, None] + np.arange(process.factor_count))[..., None], drifting
        normals[leading] += sizes * pattern
        # What such a path meets may begin nearer, where no other path went.
        chances[drifting] = ndtr(-_NEARER * (normals[leading] * pattern).sum(axis=(0, 1)))
    return [
        normals[end - count : end] for end, count in zip(ends.tolist(), counts.tolist(), strict=True)
    ], chances
