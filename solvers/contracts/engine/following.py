"""Follows a rule along fresh paths, and finds the best schedule when nothing is random."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from solvers.contracts.engine.deal import Deal, Payments, State
from solvers.contracts.engine.fitting import Rule, block_paths
from solvers.contracts.engine.settlement import decide, settle_bounds
from solvers.core.arrays import FloatArray
from solvers.core.random_normals import PathIds, Singles, Stream, path_ids
from solvers.core.threads import blocks, parallel_map
from solvers.markets.process import Variant

# Gives a figure for each path from the date, the state, the level and the move.
Probe = Callable[[int, State, FloatArray, FloatArray], FloatArray]
_BLOCK_PATHS = 4096
# Dates whose cash flows, by move and by level, are worked out at once.
_BLOCK_DATES = 32


class History(NamedTuple):
    """Each is `[date, path]`."""

    # Whether the contract reached the date, and how it ended there, as in `Decision`.
    is_live: Singles
    endings: Singles
    # All that the date paid, what was left to come, and the value now of 1 paid then.
    paid: Singles
    worth: Singles
    deflators: Singles
    # The level after the date, and the probe's figure.
    levels: Singles
    probed: Singles


def follow(rule: Rule, count: int, stream: Stream, probe: Probe) -> History:
    parts = blocks(count, min(block_paths(rule.deal, 1), _BLOCK_PATHS))
    found = parallel_map(lambda part: _follow(rule, stream, path_ids(part), probe), parts)
    return History(*(np.hstack(each) for each in zip(*found, strict=True)))


def _follow(rule: Rule, stream: Stream, ids: PathIds, probe: Probe) -> History:
    deal, size = rule.deal, (rule.deal.last + 1, len(ids))
    kinds = bool, np.int8, np.float32, np.float32, np.float32, np.int32, np.float32
    history = History(*(np.zeros(size, kind) for kind in kinds))
    amounts = deal.levels.values if deal.levels else np.zeros(1)
    state, levels = deal.start(len(ids)), np.full(len(ids), deal.initial_level)
    deflators, first = np.ones(len(ids)), 0
    with np.errstate(all="ignore"):
        for date in range(deal.last + 1):
            count = deal.process.shock_count(date)
            deflators *= deal.process.discount(date, state.market)
            state = deal.step(date, state, stream.normals(first, count, ids).astype(float))
            first += count
            payments, going = rule.outlook(date, state)
            decision = decide(payments, deal.moves(date), going, levels)
            history.probed[date] = probe(
                date, state, amounts[levels], amounts[decision.level] - amounts[levels]
            )
            history.endings[date], history.paid[date], history.worth[date] = decision.ending, *decision[1::2]
            history.deflators[date], history.levels[date] = deflators, (levels := decision.level)
    # Paths run on after their end, which is quicker than leaving them out. Here that part is dropped.
    history.is_live[0], history.is_live[1:] = True, np.logical_and.accumulate(history.endings[:-1] == 0)
    ends = history.endings != 0
    ends[-1] = True
    history.paid[...] = np.where(history.is_live, history.paid + np.where(ends, history.worth, 0), 0)
    history.worth[ends | ~history.is_live] = 0
    history.endings[~history.is_live] = 0
    last_levels = history.levels[history.is_live.sum(axis=0) - 1, np.arange(len(ids))]
    history.levels[...] = np.where(history.is_live, history.levels, last_levels)
    return history


def intrinsic_value(deal: Deal) -> float:
    """Return the best schedule's value if every price equals its forward, or all noise its mean."""
    assert deal.levels is not None
    still = deal.varied(Variant(is_still=True))
    states, discounts = [still.start(1)], []
    for date in range(deal.last + 1):
        discounts.append(still.process.discount(date, states[-1].market))
        states.append(still.step(date, states[-1], np.zeros((still.process.shock_count(date), 1))))
    path = State(*map(np.hstack, zip(*states[1:], strict=True)))
    values = np.array([still.redeemed(still.seen(deal.last, states[-1]), 1)] * 2)
    for block in reversed(blocks(deal.last + 1, _BLOCK_DATES)):
        dates = np.arange(block.start, block.stop)
        payments = still.payments(dates, still.seen(dates, path.take(block)))
        parts = [
            p if p is None else np.broadcast_to(p, (*np.shape(p)[:-1], len(dates))) for p in payments[:3]
        ]
        for column, date in reversed(list(enumerate(dates.tolist()))):
            cash, floor, cap = (part if part is None else part[..., column : column + 1] for part in parts)
            values = settle_bounds(Payments(cash, floor, cap, False), deal.moves(date), values[1], values)
            values *= discounts[date]
    return float(values[1, deal.levels.initial, 0])
