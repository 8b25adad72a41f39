"""Solves a chain exactly by substitution, if in the order given each state's equation keeps few unknowns.

The equation x = b + Σ weight·x′ of one state after another is rid of the earlier states, by putting their own
equations in. In an order that follows the chain this suits paths, trees and acyclic chains, however numbered.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.exact.linear.chain import Chain
from solvers.mdp.exact.linear.orders import Ordered
from solvers.mdp.models.rows import gather, outcomes_of

# The unknowns that an equation may hold while it is reduced, and keep on average. More suits more chains,
# and wastes more time on the others.
_MOST_TERMS, _MOST_KEPT = 32, 6
# The work of putting in one term, in outcomes swept: weighed against BiCGStab's.
_TERM_COST = 30.0


class _Equations(NamedTuple):
    """Equation i has the terms `first[i]:first[i + 1]`, whose unknowns are numbered by their places."""

    first: IntArray
    unknowns: IntArray
    weights: FloatArray


def substitute(chain: Chain, order: IntArray, right_side: FloatArray, budget: float) -> FloatArray | None:
    """Return the solution, or None as soon as the work runs ahead of the budget, in outcomes swept."""
    size, system = len(order), Ordered.of(chain, order)
    room = _MOST_KEPT * size + 3 * _MOST_TERMS
    equations = _Equations(np.zeros(size + 1, np.int64), np.empty(room, np.int32), np.empty(room))
    solution = chain.centred(right_side).take(order)
    system = system._replace(rows=gather(chain.rows, system.pairs))
    is_solved = _reduce(system, equations, solution, budget / size, chain.sweep_cost)
    return solution.take(system.places) if is_solved else None


@kernel()
def _reduce(
    system: Ordered, equations: _Equations, solution: FloatArray, allowance: float, reserve: float
) -> bool:
    """The system's rows are gathered in order. Work is allowed for as in Gaussian elimination."""
    rows, _, discount, is_absorbing, places = system
    first, unknowns, weights = equations
    solved, furthest, credit = 0, 0, reserve
    for row in range(len(solution)):
        start = stop = first[row]
        if rows.first_outcome[row + 1] - rows.first_outcome[row] > _MOST_TERMS:
            return False
        stay = discount * (rows.first_outcome[row] == rows.first_outcome[row + 1] and not is_absorbing)
        for outcome in outcomes_of(rows, row):
            place, weight = places[unsigned(rows.successors[outcome])], discount * rows.probabilities[outcome]
            stop = _add(equations, start, stop, place, weight)
        total, credit = solution[row], min(credit + allowance, reserve)
        while stop > start:
            earliest = _earliest(unknowns, start, stop)
            place, weight = unknowns[earliest], weights[earliest]
            if place > row:
                break
            stop -= 1
            unknowns[earliest], weights[earliest] = unknowns[unsigned(stop)], weights[unsigned(stop)]
            if place == row:
                stay += weight
                continue
            total += weight * solution[unsigned(place)]
            if place >= solved:
                for term in range(unsigned(first[unsigned(place)]), unsigned(first[unsigned(place + 1)])):
                    stop = _add(equations, start, stop, unknowns[term], weight * weights[term])
                    credit -= _TERM_COST
                if credit < 0 or stop - start > _MOST_TERMS:
                    return False
        if stop > _MOST_KEPT * row + _MOST_TERMS:
            return False
        scale = 1 / (1 - stay)
        solution[row], first[row + 1] = scale * total, stop
        for term in range(unsigned(start), unsigned(stop)):
            weights[term] *= scale
            furthest = max(furthest, unknowns[term])
        if furthest <= row:
            _work_back(equations, solution, solved, row)
            solved = row + 1
    return True


@inline
def _add(equations: _Equations, start: int, stop: int, place: int, weight: float) -> int:
    """Add a term to the equation that is being reduced, and return where that now stops."""
    for term in range(unsigned(start), unsigned(stop)):
        if equations.unknowns[term] == place:
            equations.weights[term] += weight
            return stop
    equations.unknowns[unsigned(stop)], equations.weights[unsigned(stop)] = place, weight
    return stop + 1


@inline
def _earliest(unknowns: IntArray, start: int, stop: int) -> Any:
    earliest = unsigned(start)
    for term in range(unsigned(start + 1), unsigned(stop)):
        earliest = term if unknowns[term] < unknowns[earliest] else earliest
    return earliest


@inline
def _work_back(equations: _Equations, solution: FloatArray, first: int, last: int) -> None:
    """Solve the rows from `last` back to `first`, none of which waits for a later one."""
    for row in range(last - 1, first - 1, -1):
        for term in range(unsigned(equations.first[row]), unsigned(equations.first[row + 1])):
            solution[row] += equations.weights[term] * solution[unsigned(equations.unknowns[term])]
