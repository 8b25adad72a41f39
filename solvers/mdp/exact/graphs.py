"""What can reach what: proper policies, and maximal end components. Only positive probabilities count.

A policy is proper if it reaches a terminal state with probability 1. Both searches drop the pairs that can
leave the candidate set, and repeat until none does (as in de Alfaro's thesis).
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import kernel
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.rows import Rows, check_rows, mean_value, outcomes_of, successor_of


class Predecessors(NamedTuple):
    """The pairs of other states that lead into state s are `pairs[first[s]:first[s + 1]]`."""

    first: IntArray
    pairs: IntArray
    pair_states: IntArray
    moves: BoolArray  # By pair, whether it can leave its state.

    @classmethod
    def of(cls, model: FiniteMdp) -> "Predecessors":
        check_rows(model.outcome_count)
        first = np.zeros(model.state_count + 2, dtype=np.int32)
        pairs, moves = np.empty(model.outcome_count, dtype=np.int32), np.zeros(model.pair_count, dtype=bool)
        predecessors = cls(first, pairs, model.pair_states, moves)
        _transpose(model.rows, predecessors)
        return predecessors

    def search(self, is_goal: BoolArray, is_allowed: BoolArray | None = None) -> tuple[IntArray, IntArray]:
        """Return the states that may reach a goal, nearest first, and each state's fewest steps or -1."""
        goals, order = np.flatnonzero(is_goal), np.empty(len(is_goal), np.int32)
        depths = np.full(len(is_goal), -1, np.int32)
        order[: len(goals)], depths[goals] = goals, 0
        count = _search(self, self.moves if is_allowed is None else is_allowed, order, len(goals), depths)
        return order[:count], depths


def proper_policy(
    model: FiniteMdp,
    is_goal: BoolArray | None = None,
    is_allowed: BoolArray | None = None,
    predecessors: Predecessors | None = None,
) -> tuple[BoolArray, IntArray]:
    """Return the states that can reach a goal with probability 1, and pairs by which they do.

    By default the goals are the terminal states. A goal, or a state that cannot reach one, has pair -1.
    """
    is_goal = model.is_terminal if is_goal is None else is_goal
    predecessors = predecessors or Predecessors.of(model)
    is_safe = predecessors.moves.copy() if is_allowed is None else predecessors.moves & is_allowed
    while True:
        _, depths = predecessors.search(is_goal, is_safe)
        is_safe &= (depths >= 0)[model.pair_states]
        if (depths >= 0).all() or not _withdraw(predecessors, is_safe, is_goal):
            break
    pairs = np.full(model.state_count, -1, dtype=np.int32)
    _approach(model.first_pair, model.rows, is_safe, depths.astype(np.float64), pairs)
    return depths >= 0, pairs


def avoiding_pairs(
    model: FiniteMdp, is_bad: BoolArray, predecessors: Predecessors
) -> tuple[BoolArray, BoolArray]:
    """Return the states that can keep out of the bad ones for ever, and the pairs by which they do."""
    avoids = ~is_bad.take(model.pair_states)
    ways = np.where(is_bad, 0, np.maximum(np.diff(model.first_pair), 1)).astype(np.int64)
    _cascade(predecessors, avoids, ways, np.empty_like(ways))
    return ways > 0, avoids


def made_proper(
    model: FiniteMdp, pairs: IntArray, choices: Iterable[BoolArray | None], is_goal: BoolArray | None = None
) -> IntArray:
    """Change a policy where it may never reach a goal, to pairs that do: the first `choices` that serve."""
    is_ending, _ = proper_policy(model.following(pairs), is_goal)
    for is_allowed in choices:
        if is_ending.all():
            break
        is_ending, ways_out = proper_policy(model, is_ending, is_allowed)
        pairs = np.where(ways_out < 0, pairs, ways_out)
    return pairs


def end_components(model: FiniteMdp, is_allowed: BoolArray | None = None) -> tuple[IntArray, BoolArray]:
    """Find the largest sets of states in which the allowed pairs can stay for ever, and visit every member.

    Return each state's set, or -1, and the pairs that stay within theirs. A chain's are its closed classes.
    """
    check_rows(model.outcome_count)
    stays = np.ones(model.pair_count, dtype=bool) if is_allowed is None else is_allowed.copy()
    predecessors, rows, size = None, model.rows, model.state_count
    first, targets = np.zeros(size + 1, np.int32), np.empty(model.outcome_count, np.int32)
    while True:
        _link(model.first_pair, rows, stays, np.full(size, -1, np.int32), first, targets)
        graph = sparse.csr_array((np.ones(first[-1]), targets[: first[-1]], first), shape=(size, size))
        _, components = csgraph.connected_components(graph, connection="strong")
        if not _drop_leaving(model.pair_states, rows, components, stays):
            is_member = np.bincount(model.pair_states[stays], minlength=size) > 0
            return np.where(is_member, components, -1), stays
        predecessors = predecessors or Predecessors.of(model)
        _withdraw(predecessors, stays, np.zeros(model.state_count, dtype=bool))


def may_reach(model: FiniteMdp, is_goal: BoolArray) -> BoolArray:
    """Return, by state, whether some path leads from it to a goal."""
    return Predecessors.of(model).search(is_goal)[1] >= 0


def may_enter(model: FiniteMdp, is_bad: BoolArray) -> BoolArray:
    """Return, by pair, whether it can lead to a bad state."""
    return model.means(is_bad) > 0


def safe_pairs(model: FiniteMdp, is_bad: BoolArray) -> BoolArray:
    """Return, by pair, whether it neither starts from nor can lead to a bad state."""
    if not is_bad.any():
        return np.ones(model.pair_count, dtype=bool)
    return ~is_bad[model.pair_states] & ~may_enter(model, is_bad)


@kernel()
def _link(
    first_pair: IntArray, rows: Rows, stays: BoolArray, seen: IntArray, first: IntArray, targets: IntArray
) -> None:
    """List where each state can move, with no target twice: SciPy's search for components needs that."""
    count = 0
    for state in range(len(seen)):
        for pair in range(unsigned(first_pair[state]), unsigned(first_pair[state + 1])):
            if stays[pair]:
                for outcome in outcomes_of(rows, pair):
                    target = unsigned(successor_of(rows, pair, outcome))
                    if rows.probabilities[outcome] > 0 and seen[target] != state:
                        seen[target], targets[count] = state, target
                        count += 1
        first[state + 1] = count


@kernel()
def _drop_leaving(pair_states: IntArray, rows: Rows, components: IntArray, is_allowed: BoolArray) -> bool:
    """Disallow the pairs that can leave their state's component. Say if there were any."""
    has_changed = False
    for pair in range(len(is_allowed)):
        own, leaves = components[unsigned(pair_states[pair])], False
        for outcome in outcomes_of(rows, pair):
            is_outside = components[unsigned(successor_of(rows, pair, outcome))] != own
            leaves |= is_outside & (rows.probabilities[outcome] > 0)
        has_changed |= leaves & is_allowed[pair]
        is_allowed[pair] &= not leaves
    return has_changed


@kernel()
def _transpose(rows: Rows, predecessors: Predecessors) -> None:
    """A counting sort, in which `first[s + 1]` moves from the start of state s's run to its end."""
    for is_filling in (False, True):
        for pair in range(len(predecessors.moves)):
            for outcome in outcomes_of(rows, pair):
                successor = successor_of(rows, pair, outcome)
                if rows.probabilities[outcome] > 0 and successor != predecessors.pair_states[pair]:
                    if is_filling:
                        predecessors.pairs[unsigned(predecessors.first[unsigned(successor + 1)])] = pair
                        predecessors.moves[pair] = True
                    predecessors.first[unsigned(successor + (1 if is_filling else 2))] += 1
        if not is_filling:
            for slot in range(1, len(predecessors.first)):
                predecessors.first[slot] += predecessors.first[slot - 1]


@kernel()
def _search(
    predecessors: Predecessors, is_allowed: BoolArray, order: IntArray, count: int, depths: IntArray
) -> int:
    position = 0
    while position < count:
        state = order[position]
        position += 1
        for entry in range(unsigned(predecessors.first[state]), unsigned(predecessors.first[state + 1])):
            pair = unsigned(predecessors.pairs[entry])
            source = unsigned(predecessors.pair_states[pair])
            if depths[source] < 0 and is_allowed[pair]:
                depths[source] = depths[state] + 1
                order[count] = source
                count += 1
    return count


def _withdraw(predecessors: Predecessors, is_allowed: BoolArray, is_goal: BoolArray) -> bool:
    """Disallow the pairs that lead into a state with no way on, and so on back. Say if there were any."""
    ways = np.bincount(predecessors.pair_states[is_allowed & predecessors.moves], minlength=len(is_goal))
    ways[is_goal] += 1
    return _cascade(predecessors, is_allowed, ways, np.empty_like(ways))


@kernel()
def _cascade(predecessors: Predecessors, is_allowed: BoolArray, ways: IntArray, stuck: IntArray) -> bool:
    has_changed, count = False, 0
    for state in range(len(ways)):
        stuck[count] = state
        count += ways[state] == 0
    while count:
        count -= 1
        state = stuck[count]
        for pair in predecessors.pairs[predecessors.first[state] : predecessors.first[state + 1]]:
            if is_allowed[pair]:
                is_allowed[pair], has_changed = False, True
                source = predecessors.pair_states[pair]
                ways[source] -= 1
                if ways[source] == 0:
                    stuck[count] = source
                    count += 1
    return has_changed


@kernel()
def _approach(
    first_pair: IntArray, rows: Rows, is_safe: BoolArray, depths: FloatArray, pairs: IntArray
) -> None:
    """Of the pairs that can get nearer, take the nearest on average: any other might take far longer."""
    for state in range(len(pairs)):
        nearest = np.inf
        for pair in range(first_pair[state], first_pair[state + 1]):
            can_approach = False
            for outcome in outcomes_of(rows, pair):
                is_nearer = depths[unsigned(successor_of(rows, pair, outcome))] < depths[state]
                can_approach |= is_nearer & (rows.probabilities[outcome] > 0)
            if can_approach and is_safe[pair]:
                depth = mean_value(rows, pair, depths)
                if depth < nearest:
                    pairs[state], nearest = pair, depth
