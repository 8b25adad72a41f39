"""The best or the worst probability of ever reaching a target (as in Baier and Katoen's book).

Graph searches find where it is 0 and where it is 1. Elsewhere it is the total of the probability of stepping
to a state of 1. No policy gains there by staying for ever, so the best that ends is the best of all.
"""

from dataclasses import replace

import numpy as np

from solvers.core.arrays import BoolArray, IntArray
from solvers.mdp.backup.bellman import alternatives, greedy
from solvers.mdp.exact.criteria.topological import solve_topologically
from solvers.mdp.exact.criteria.total import solve_with_loops
from solvers.mdp.exact.graphs import Predecessors, avoiding_pairs, proper_policy
from solvers.mdp.exact.methods import Auto, Method
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.finite import FiniteMdp


def solve_reach(model: FiniteMdp, is_target: BoolArray, method: Method, tolerance: float) -> Optimum:
    """The model pays nothing. Its `sign` is -1 for the least probability, which is then negated."""
    is_never, is_sure, pairs = (_most if model.sign > 0 else _least)(model, is_target)
    is_open, values = ~(is_never | is_sure), np.where(is_sure, model.sign, 0.0)
    found = None if is_open.any() else Optimum(values, pairs, 0.0, method="graph_search")
    if found is None and isinstance(method, Auto):
        found = solve_topologically(model, is_open, values, pairs, tolerance)
    if found is None:
        kept = np.flatnonzero(is_open[model.pair_states])
        inner = model.with_pairs(kept)
        found = solve_with_loops(inner.with_rewards(inner.means(values)), method, tolerance, None)
        found = replace(
            found,
            values=np.where(is_open, found.values, values),
            pairs=np.where(is_open, kept.take(found.pairs), pairs),
            # A mean of ones rounds in proportion to itself, and those of a path add up to at most 1.
            error_bound=found.error_bound + inner.precision,
        )
    values = found.values.clip(min(model.sign, 0), max(model.sign, 0))
    runners_up, margins = alternatives(model, values, found.pairs)
    return replace(found, values=values, runners_up=runners_up, margins=margins)


def _most(model: FiniteMdp, is_target: BoolArray) -> tuple[BoolArray, BoolArray, IntArray]:
    """Return the states of probability 0, those of 1, and pairs that attain both."""
    predecessors = Predecessors.of(model)
    is_sure, pairs = proper_policy(model, is_target, predecessors=predecessors)
    pairs = np.where((pairs < 0) & ~model.is_terminal, model.first_pair[:-1], pairs)
    return predecessors.search(is_sure)[1] < 0, is_sure, pairs


def _least(model: FiniteMdp, is_target: BoolArray) -> tuple[BoolArray, BoolArray, IntArray]:
    predecessors = Predecessors.of(model)
    is_never, avoids = avoiding_pairs(model, is_target, predecessors)
    return is_never, predecessors.search(is_never)[1] < 0, greedy(model, avoids.astype(np.float64))[1]
