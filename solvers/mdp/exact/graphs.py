"""What can reach what. Only outcomes of positive probability count."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import kernel
from solvers.mdp.backup.rows import Rows, mean_value
from solvers.mdp.models.finite import FiniteMdp


class Arrivals(NamedTuple):
    """The pairs of other states that lead into state s are `pairs[first[s]:first[s + 1]]`."""

    first: IntArray
    pairs: IntArray
    pair_states: IntArray
    moves: BoolArray  # By pair, whether it can leave its state.

    @classmethod
    def of(cls, model: FiniteMdp) -> "Arrivals":
        first = np.zeros(model.state_count + 2, dtype=np.int32)
        pairs, moves = np.empty(len(model.successors), dtype=np.int32), np.zeros(model.pair_count, dtype=bool)
        arrivals = cls(first, pairs, model.pair_states, moves)
        _transpose(Rows.of(model), arrivals)
        return arrivals

    def search(self, sources: IntArray, is_allowed: BoolArray) -> tuple[IntArray, IntArray]:
        """Return the states that may reach `sources`, nearest first, and each state's fewest steps or -1."""
        order, depths = (
            np.empty(len(self.first) - 2, dtype=np.int32),
            np.full(len(self.first) - 2, -1, np.int32),
        )
        order[: len(sources)], depths[sources] = sources, 0
        return order[: _search(self, is_allowed, order, len(sources), depths)], depths


def ending_policy(
    model: FiniteMdp, is_goal: BoolArray | None = None, is_allowed: BoolArray | None = None
) -> tuple[BoolArray, IntArray]:
    """Return the states that can reach a goal with probability 1, and pairs by which they do.

    By default the goals are the terminal states. A goal, or a state that cannot reach one, has pair -1.
    """
    is_goal = model.is_terminal if is_goal is None else is_goal
    arrivals = Arrivals.of(model)
    is_safe = arrivals.moves.copy() if is_allowed is None else arrivals.moves & is_allowed
    while True:
        _, depths = arrivals.search(np.flatnonzero(is_goal), is_safe)
        is_safe &= (depths >= 0)[model.pair_states]
        if (depths >= 0).all() or not _withdraw(arrivals, is_safe, is_goal):
            break
    pairs = np.full(model.state_count, -1, dtype=np.int32)
    _approach(model.first_pair, Rows.of(model), is_safe, depths.astype(np.float64), pairs)
    return depths >= 0, pairs


def with_detours(model: FiniteMdp, pairs: IntArray, choices: Iterable[BoolArray]) -> IntArray:
    """Change a policy where it never ends, to pairs that do: from the first of `choices` that has some."""
    is_chosen = np.zeros(model.pair_count, dtype=bool)
    is_chosen[pairs[pairs >= 0]] = True
    is_ending, _ = ending_policy(model, None, is_chosen)
    for is_allowed in choices:
        if is_ending.all():
            break
        is_ending, detours = ending_policy(model, is_ending, is_allowed)
        pairs = np.where(detours < 0, pairs, detours)
    return pairs


def end_components(model: FiniteMdp, is_allowed: BoolArray) -> tuple[IntArray, BoolArray]:
    """Find the largest sets of states in which the allowed pairs can stay for ever, and visit every member.

    Return each state's set, or -1, and the pairs that stay within theirs.
    """
    stays, arrivals, rows, size = is_allowed.copy(), None, Rows.of(model), model.state_count
    first, targets = np.zeros(size + 1, np.int32), np.empty(len(model.successors), np.int32)
    while True:
        _link(model.first_pair, rows, stays, np.full(size, -1, np.int32), first, targets)
        graph = sparse.csr_array((np.ones(first[-1]), targets[: first[-1]], first), shape=(size, size))
        _, components = csgraph.connected_components(graph, connection="strong")
        if not _drop_leaving(model.pair_states, rows, components, stays):
            is_member = np.bincount(model.pair_states[stays], minlength=size) > 0
            return np.where(is_member, components, -1), stays
        arrivals = arrivals or Arrivals.of(model)
        _withdraw(arrivals, stays, np.zeros(model.state_count, dtype=bool))


def closed_classes(model: FiniteMdp, pairs: IntArray) -> IntArray:
    """Number a policy's closed classes, with -1 for a state that is transient or terminal."""
    chain = model.with_pairs(pairs[pairs >= 0])
    return end_components(chain, np.ones(chain.pair_count, dtype=bool))[0]


def is_recurrent(chain: FiniteMdp) -> BoolArray:
    """Return, for a model with one pair a state, the states that it keeps passing through."""
    return end_components(chain, np.ones(chain.pair_count, dtype=bool))[0] >= 0


def leading_to(model: FiniteMdp, pairs: IntArray, is_goal: BoolArray) -> IntArray:
    """Change a policy wherever it is not sure to reach a goal."""
    _, routes = ending_policy(model, ending_policy(model.with_pairs(pairs[pairs >= 0]), is_goal)[0])
    return np.where(routes >= 0, routes, pairs)


def may_reach(model: FiniteMdp, is_goal: BoolArray) -> BoolArray:
    """Return, by state, whether some path leads from it to a goal."""
    arrivals = Arrivals.of(model)
    return arrivals.search(np.flatnonzero(is_goal), arrivals.moves)[1] >= 0


def risks(model: FiniteMdp, is_bad: BoolArray) -> BoolArray:
    """Return, by pair, whether it can lead to a bad state."""
    return np.asarray(model.matrix() @ is_bad.astype(np.float64) > 0)


@kernel()
def _link(
    first_pair: IntArray,
    rows: Rows,
    is_allowed: BoolArray,
    seen_from: IntArray,
    first: IntArray,
    targets: IntArray,
) -> None:
    """List where each state can move, with no target twice: SciPy's search for components needs that."""
    count = 0
    for state in range(len(seen_from)):
        for pair in range(unsigned(first_pair[state]), unsigned(first_pair[state + 1])):
            if is_allowed[pair]:
                for outcome in range(
                    unsigned(rows.first_outcome[pair]), unsigned(rows.first_outcome[pair + unsigned(1)])
                ):
                    target = unsigned(rows.successors[outcome])
                    if rows.probabilities[outcome] > 0 and seen_from[target] != state:
                        seen_from[target], targets[count] = state, target
                        count += 1
        first[state + 1] = count


@kernel()
def _drop_leaving(pair_states: IntArray, rows: Rows, components: IntArray, is_allowed: BoolArray) -> bool:
    """Disallow the pairs that can leave their state's component. Say if there were any."""
    has_changed = False
    for pair in range(len(is_allowed)):
        own, leaves = components[unsigned(pair_states[pair])], False
        for outcome in range(unsigned(rows.first_outcome[pair]), unsigned(rows.first_outcome[pair + 1])):
            leaves |= (components[unsigned(rows.successors[outcome])] != own) & (
                rows.probabilities[outcome] > 0
            )
        has_changed |= leaves & is_allowed[pair]
        is_allowed[pair] &= not leaves
    return has_changed


@kernel()
def _transpose(rows: Rows, arrivals: Arrivals) -> None:
    """A counting sort, in which `first[s + 1]` moves from the start of state s's run to its end."""
    for is_filling in (False, True):
        for pair in range(len(arrivals.moves)):
            for outcome in range(unsigned(rows.first_outcome[pair]), unsigned(rows.first_outcome[pair + 1])):
                successor = rows.successors[outcome]
                if rows.probabilities[outcome] > 0 and successor != arrivals.pair_states[pair]:
                    if is_filling:
                        arrivals.pairs[unsigned(arrivals.first[unsigned(successor + 1)])] = pair
                        arrivals.moves[pair] = True
                    arrivals.first[unsigned(successor + (1 if is_filling else 2))] += 1
        if not is_filling:
            for slot in range(1, len(arrivals.first)):
                arrivals.first[slot] += arrivals.first[slot - 1]


@kernel()
def _search(arrivals: Arrivals, is_allowed: BoolArray, order: IntArray, count: int, depths: IntArray) -> int:
    position = 0
    while position < count:
        state = order[position]
        position += 1
        for arrival in range(unsigned(arrivals.first[state]), unsigned(arrivals.first[state + 1])):
            pair = unsigned(arrivals.pairs[arrival])
            source = unsigned(arrivals.pair_states[pair])
            if depths[source] < 0 and is_allowed[pair]:
                depths[source] = depths[state] + 1
                order[count] = source
                count += 1
    return count


def _withdraw(arrivals: Arrivals, is_allowed: BoolArray, is_goal: BoolArray) -> bool:
    """Disallow the pairs that lead into a state with no way on, and so on back. Say if there were any."""
    ways = np.bincount(arrivals.pair_states[is_allowed & arrivals.moves], minlength=len(is_goal))
    ways[is_goal] += 1
    stuck = np.flatnonzero(ways == 0)
    return _cascade(arrivals, is_allowed, ways, np.resize(stuck, len(ways)), len(stuck))


@kernel()
def _cascade(arrivals: Arrivals, is_allowed: BoolArray, ways: IntArray, stuck: IntArray, count: int) -> bool:
    has_changed = False
    while count:
        count -= 1
        state = stuck[count]
        for pair in arrivals.pairs[arrivals.first[state] : arrivals.first[state + 1]]:
            if is_allowed[pair]:
                is_allowed[pair], has_changed = False, True
                source = arrivals.pair_states[pair]
                ways[source] -= 1
                if ways[source] == 0:
                    stuck[count] = source
                    count += 1
    return has_changed


@kernel()
def _approach(
    first_pair: IntArray, rows: Rows, is_safe: BoolArray, depths: FloatArray, pairs: IntArray
) -> None:
    """Of the pairs that can get nearer, take the nearest on average: any other might drift away for ages."""
    for state in range(len(pairs)):
        nearest = np.inf
        for pair in range(first_pair[state], first_pair[state + 1]):
            can_approach = False
            for outcome in range(unsigned(rows.first_outcome[pair]), unsigned(rows.first_outcome[pair + 1])):
                is_nearer = depths[unsigned(rows.successors[outcome])] < depths[state]
                can_approach |= is_nearer & (rows.probabilities[outcome] > 0)
            if can_approach and is_safe[pair]:
                depth = mean_value(rows, pair, depths)
                if depth < nearest:
                    pairs[state], nearest = pair, depth
