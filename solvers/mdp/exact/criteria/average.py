"""The average criterion, for multichain models too.

Every policy ends up in an end component. If the model has one, all states share its gain. In general each
component is solved alone, and a state's gain is the total of a second problem: to pick the component to
settle in, for its gain. A third picks the best way there, which gives the relative values.

The third may use any action that keeps the gain, as far as rounding can tell. But a loss too small to see in
one step adds up over very many. So the gain of the way is proven too, and actions that lose it are withdrawn.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.mdp.backup.bellman import Bellman, alternatives
from solvers.mdp.exact.criteria.constant_gain import ComponentOptima, solve_components, solve_one_gain
from solvers.mdp.exact.criteria.enclosure import policy_values
from solvers.mdp.exact.criteria.end_component_quotient import Rewired
from solvers.mdp.exact.criteria.total import solve_total
from solvers.mdp.exact.graphs import end_components, proper_policy
from solvers.mdp.exact.methods import Auto, Method
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.finite import FiniteMdp

# Gains that differ by less than this share of the rewards tie. The bound takes in what that may lose.
_RELATIVE_TIE = 1e-13
# Each way costs two solves. After so many that lose gain, the proven one is taken, for worse relative values.
_MOST_WAYS = 4
# A way may lose this share of the tolerance: more spares solves, and loosens the bound.
_SHORTFALL_SHARE = 1e-3


class _Gains(NamedTuple):
    by_state: FloatArray
    error: float
    # Pairs that are proven to earn them, with -1 where a state settles. None if every way earns the same.
    pairs: IntArray | None


def solve_average(model: FiniteMdp, method: Method, tolerance: float, start: FloatArray | None) -> Optimum:
    components, stays = end_components(model)
    is_inside = (components >= 0) | model.is_terminal
    if len(np.unique(components[components >= 0])) + model.is_terminal.sum() > 1:
        return _by_components(model, components, stays, method, tolerance, start)
    # The way to a small component can be long, and the total criterion finds it more surely.
    found = solve_one_gain(model, method, tolerance, start) if is_inside.mean() > 0.5 else None
    if found is not None and (found.error_bound <= tolerance or is_inside.all()):
        return found
    found = _by_components(model, components, stays, method, tolerance, start)
    return replace(found, values=found.values - found.values[model.is_terminal.argmax()])


def _by_components(
    model: FiniteMdp,
    components: IntArray,
    stays: BoolArray,
    method: Method,
    tolerance: float,
    start: FloatArray | None,
) -> Optimum:
    within = _levelled(solve_components(model, components, stays, method, tolerance / 8), tolerance / 8)
    gains, error, proven = _best_gains(model, components >= 0, within.gains)
    keeps = np.ones(model.pair_count, bool) if proven is None else keeps_gain(model, gains, error, proven)

    tie = 4 * error + min(_RELATIVE_TIE * float(np.abs(model.rewards).max(initial=0)), tolerance / 4)
    is_settled = (components >= 0) & (within.gains + within.errors >= gains - tie)
    is_settled = np.isin(components, components[is_settled])
    relative = replace(model, rewards=model.rewards - gains[model.pair_states])
    settled = np.flatnonzero(is_settled)
    # The proven pairs lose no more than this, on the way or by settling where a tie allows.
    shortfall = error + float((gains - within.gains)[settled].max(initial=0))
    for attempt in range(1, _MOST_WAYS + 2):
        ways = Rewired.of(relative, keeps & ~is_settled[model.pair_states], settled, within.values[settled])
        way = _best_way(ways.model, method, tolerance, None if start is None else np.append(start, 0.0))
        values, pairs = way.values[:-1], ways.original(way.pairs[:-1])
        if proven is None or not (is_unproven := ~is_settled & (pairs != proven)).any():
            break
        shortfalls = gains - _least_gains(model, pairs, settled, within.gains)
        is_losing = ~(shortfalls <= max(shortfall, _SHORTFALL_SHARE * tolerance))
        if not is_losing.any():
            shortfall = max(shortfall, float(shortfalls.max()))
            break
        if attempt < _MOST_WAYS and (is_losing & is_unproven).any():
            keeps[pairs[is_losing & is_unproven]] = False
        else:
            keeps = np.arange(model.pair_count) == proven[model.pair_states]
    pairs, bound = np.where(is_settled, within.pairs, pairs), shortfall + float(within.errors.max())

    keeps[pairs[pairs >= 0]] = True
    runners_up, margins = alternatives(model, values, pairs, keeps)
    spread = float(np.ptp(gains)) / 2
    is_shared = spread <= 2 * bound
    return Optimum(
        values=values,
        pairs=pairs,
        error_bound=bound + spread if is_shared else bound,
        iterations=within.iterations + way.iterations,
        method=way.method,
        history=way.history,
        gain=float(gains.min()) + spread if is_shared else gains,
        runners_up=runners_up,
        margins=margins,
    )


def _levelled(within: ComponentOptima, most: float) -> ComponentOptima:
    """Make gains equal that differ only by their errors, or else those errors would rule actions out."""
    order = np.argsort(within.gains)
    gains, errors = within.gains[order], within.errors[order]
    is_first = np.append(True, np.diff(gains) > min(2 * float(errors.max()), most))
    levels = np.cumsum(is_first) - 1
    surest = gains[np.lexsort((errors, levels))[is_first]]
    levelled = surest[levels][np.argsort(order)]
    return within._replace(gains=levelled, errors=within.errors + np.abs(levelled - within.gains))


def _best_gains(model: FiniteMdp, is_inside: BoolArray, own: FloatArray) -> _Gains:
    """Find each state's gain from the components' `own`."""
    everything, ends = np.ones(model.pair_count, dtype=bool), own[is_inside | model.is_terminal]
    if ends.min() == ends.max():
        return _Gains(np.full(model.state_count, ends[0]), 0.0, None)
    inside = np.flatnonzero(is_inside)
    choice = Rewired.of(model.with_rewards(0.0), everything, inside, own[inside])
    chosen = solve_total(choice.model, Auto(), 0.0, None)
    return _Gains(chosen.values[:-1], chosen.error_bound, choice.original(chosen.pairs[:-1]))


def _least_gains(model: FiniteMdp, pairs: IntArray, settled: IntArray, own: FloatArray) -> FloatArray:
    """Return what following `pairs` to a settled state is proven to earn, which may be −∞."""
    is_taken = np.arange(model.pair_count) == pairs[model.pair_states]
    chain = Rewired.of(model.with_rewards(0.0), is_taken, settled, own[settled]).model
    try:
        earned = solve_total(chain, Auto(), 0.0, None)
    except InputError:
        return np.full(model.state_count, -np.inf)
    return np.where(proper_policy(chain)[0], earned.values - earned.error_bound, -np.inf)[:-1]


def _best_way(ways: FiniteMdp, method: Method, tolerance: float, start: FloatArray | None) -> Optimum:
    """Every way that ends has the same gain, so any will do if the best is too long for floating point."""
    try:
        return solve_total(ways, method, tolerance, start, needs_bound=False)
    except InputError:
        _, pairs = proper_policy(ways)
        values = policy_values(Bellman(ways, 1.0), np.zeros(ways.state_count), pairs, 0.0)
        return Optimum(values, pairs, np.inf, method="policy_iteration")


def keeps_gain(model: FiniteMdp, gains: FloatArray, error: float, chosen: IntArray) -> BoolArray:
    """Return, by pair, whether it keeps its state's gain, as the `chosen` pairs are known to."""
    changes, errors = Bellman(model.with_rewards(0.0), 1.0).shaped(gains)
    keeps = changes.rewards + errors >= -2 * error
    keeps[chosen[chosen >= 0]] = True
    return keeps
