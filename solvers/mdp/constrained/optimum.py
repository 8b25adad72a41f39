"""The best policy within limits: found by column generation, and then proven by evaluating it afresh."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, quote
from solvers.mdp.constrained.column_generation import ROOM_PRECISION, Dual, Primal, Search
from solvers.mdp.constrained.limits import Constraints
from solvers.mdp.constrained.occupancy import mixed_policies
from solvers.mdp.constrained.pricing import Pricer
from solvers.mdp.exact.algorithms.iteration import COARSEST
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.measures import Measured, measure, start_value
from solvers.mdp.models.criteria import Average
from solvers.mdp.problem import Policy

# Shares of the tolerance: the search's own gap, and what evaluations and aiming inside the limits may add.
_GAP_SHARE, _EVALUATION_SHARE = 0.5, 0.02
# A policy that evaluation cannot prove to be within the limits aims further inside, at most so many times.
_MOST_AIMS = 3
# A limit with more room than this share of its scale is slack. A policy further than that from its mixture is
# another policy, not a rounding of it.
_CLEAR = 1e-6
_MOST_NAMED = 12


class Constrained(NamedTuple):
    policy: Policy
    own: Optimum  # Its values, with the work of the whole search.
    measures: dict[str, Measured]
    interval: tuple[float, float]  # It holds the best reward from the start.
    prices: FloatArray  # By constraint.


def solve_constrained(pricer: Pricer, constraints: Constraints, tolerance: float) -> Constrained:
    problem, none = pricer.problem, np.zeros(len(constraints.bounds))
    with progress.portion(0, 0.05):
        free, ceiling = pricer.best(constraints, 1.0, none, _EVALUATION_SHARE * tolerance)
    search = Search(pricer, constraints, [free])
    nearest, room = search.most_room(none)
    if room < 0:
        raise _infeasible(search)
    # With no room, as under a limit of 0, rounding may leave even the nearest mixture just outside.
    outside = -np.maximum(nearest.excess, 0)
    size = max(abs(free.reward), abs(float(nearest.weights @ [column.reward for column in search.columns])))
    target = _GAP_SHARE * min(tolerance, COARSEST * size or tolerance)
    with progress.portion(0.05, 0.9):
        primal, dual = search.best_mixture(outside, target / 2, Dual(ceiling, none, free))
    primal = primal or nearest
    precision = _EVALUATION_SHARE * target / max(float(dual.prices.sum()), target / tolerance)
    precision = min(precision, ROOM_PRECISION * float(search.scales.min()))
    margins, prices = (
        none + 2 * precision,
        np.where(primal.excess < -_CLEAR * search.scales, 0.0, dual.prices),
    )
    for _ in range(_MOST_AIMS):
        with progress.portion(0.9, 0.9):
            if has_room := search.most_room(margins)[0].value >= 0:
                inner, dual = search.best_mixture(margins, target + float(dual.prices @ margins), dual)
                primal = inner or primal
            policy, own, measures = _evaluated(search, primal, dual, target * _EVALUATION_SHARE, precision)
        excess, errors = constraints.excess(measures)
        if not has_room or (excess + errors <= 0).all():
            break
        margins = np.maximum(margins, 2 * (errors + np.abs(excess - primal.excess)))
        margins += np.maximum(excess + errors, 0)
    if not (excess <= tolerance + errors).all():
        raise InputError(
            "The limits leave so little room that floating point cannot tell whether they can be met. Loosen "
            "them slightly, or raise the `tolerance`.",
            "/limits",
        )
    value, error, *_ = start_value(problem, own, pricer.start)
    own = replace(own, iterations=pricer.iterations, method=pricer.method_name, history=search.gaps)
    return Constrained(policy, own, measures, (value - error, max(dual.bound, value + error)), prices)


def _evaluated(
    search: Search, primal: Primal, dual: Dual, tolerance: float, precision: float
) -> tuple[Policy, Optimum, dict[str, Measured]]:
    """Return one policy that does what the mixture does, with its values and measures."""
    pricer, used = search.pricer, np.flatnonzero(primal.weights)
    problem, start, columns = pricer.problem, pricer.start, [search.columns[index] for index in used]
    weights, other = primal.weights[used], pricer.pairs(dual.column)
    rewards = np.array([column.reward for column in columns])
    for policy in mixed_policies(problem, list(map(pricer.pairs, columns)), weights, start, other):
        own, measures = problem.evaluate(policy, tolerance), measure(problem, policy, start, precision)
        value, error, *_ = start_value(problem, own, start)
        excess, errors = search.constraints.excess(measures)
        earns = value + error >= weights @ rewards - _CLEAR * np.abs(rewards).max() - tolerance
        keeps = (excess - errors <= np.maximum(primal.excess, 0) + _CLEAR * search.scales).all()
        if (earns and keeps) or not (isinstance(problem.criterion, Average) or np.isnan(value)):
            return policy, own, measures
    raise InputError(
        "The best way to meet the limits tosses a coin once, and then stays for good in one of several "
        "closed classes of states. No policy that depends only on the state does that. Use a discount or a "
        "finite horizon.",
        "/limits",
    )


def _infeasible(search: Search) -> InputError:
    constraints, names = search.constraints, list(search.pricer.problem.model.measures)
    for side in np.unique(constraints.sides):
        own = constraints.among(constraints.sides == side)
        nearest, room = Search(search.pricer, own, search.columns).most_room(0 * own.bounds, True)
        if room < 0:
            is_most, best = own.signs[0] > 0, own.signs[0] * (own.bounds[0] + nearest.excess.max()) + 0.0
            when = "" if own.periods[0] < 0 else f" in period {own.periods[0]}"
            return InputError(
                f"No policy meets this limit: the {'least' if is_most else 'most'} that "
                f"{quote(names[own.measures[0]])} can come to"
                f"{' in its worst period' if len(own.periods) > 1 else when} is {best:.6g}.",
                f"/limits/{own.limits[0]}/{'max' if is_most else 'min'}",
            )
    nearest, _ = search.most_room(0 * constraints.bounds, True)
    amounts = list(_amounts(constraints, names, nearest.excess))
    return InputError(
        "Each limit can be met alone, but no policy meets them together. The nearest has "
        f"{'; '.join(amounts[:_MOST_NAMED])}{' and more' * (len(amounts) > _MOST_NAMED)}.",
        "/limits",
    )


def _amounts(constraints: Constraints, names: list[str], excess: FloatArray) -> Iterator[str]:
    """Describe each limit where it is furthest from being met."""
    for limit in np.unique(constraints.limits):
        worst = int(np.where(constraints.limits == limit, excess, -np.inf).argmax())
        _, index, period, sign, bound = (column[worst] for column in constraints)
        yield (
            f"{quote(names[index])} at {sign * (bound + excess[worst]) + 0.0:.6g}"
            f"{'' if period < 0 else f' in period {period}'}, for a {'max' if sign > 0 else 'min'} of "
            f"{sign * bound:.6g}"
        )
