"""Action elimination: a backup that skips the actions which provably cannot be best.

This is the temporary kind, as in Hastings and van Nunen. From one backup to the next, a pair's value rises by
at most γ·max(V′ − V). The drift D sums those rises, with their rounding. So a pair that was worth Q when the
drift was D₀ is now worth at most Q − D₀ + D, and while that is below its state's best, its row is not read.
"""

import math

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.backup.kernels import Backup, Ranking, Terms, keep_best, pair_value, ranked
from solvers.mdp.backup.nature import Nature
from solvers.mdp.models.rows import AHEAD, prefetch_row

# States by which prefetching leads: as `AHEAD` does for rows, at two rows for each state.
_STATES_AHEAD = AHEAD // 2


@kernel(reorder=False)
def back_up_eliminating(
    terms: Terms, nature: Nature | None, prefetches: bool, backup: Backup, first: int, last: int
) -> int:
    """Back up a range of states, and return how many change pair. For runners-up, the bar is second best."""
    first_pair, _, _, discount, bounds = terms
    values, drift = backup.values, backup.drift
    ranks, change_count = len(backup.margins) > 0, 0
    for state in range(first, last):
        if prefetches and state + _STATES_AHEAD < last:
            _prefetch_state(terms, backup.pairs, state + _STATES_AHEAD)
        start, stop = first_pair[unsigned(state)], first_pair[unsigned(state + 1)]
        held_pair, held = backup.pairs[unsigned(state)], discount * values[unsigned(state)]
        ranking = Ranking(-1, -math.inf, -1, -math.inf)
        if held_pair >= 0:
            # Good pairs go first, to raise the bar. A bound of −∞ keeps them from a second turn.
            held = pair_value(terms, nature, held_pair, values)
            ranking, bounds[unsigned(held_pair)] = ranked(ranking, held_pair, held), -math.inf
        rival_pair = _most_promising(bounds, start, stop, held_pair) if ranks and prefetches else -1
        rival = -math.inf
        if rival_pair >= 0:
            rival = pair_value(terms, nature, rival_pair, values)
            ranking, bounds[unsigned(rival_pair)] = ranked(ranking, rival_pair, rival), -math.inf
        bar = (ranking.second if ranks else ranking.best) - drift
        for pair in range(start, stop):
            if bounds[unsigned(pair)] > bar:
                value = pair_value(terms, nature, pair, values)
                ranking, bounds[unsigned(pair)] = ranked(ranking, pair, value), value - drift
                bar = (ranking.second if ranks else ranking.best) - drift
        if rival_pair >= 0:
            bounds[unsigned(rival_pair)] = rival - drift
        if held_pair >= 0:
            bounds[unsigned(held_pair)] = held - drift
        change_count += keep_best(backup, unsigned(state), ranking, held, ranks)
    return change_count


@inline
def _prefetch_state(terms: Terms, pairs: IntArray, state: int) -> None:
    """Fetch the rows that are likeliest to be read."""
    start, stop = terms.first_pair[unsigned(state)], terms.first_pair[unsigned(state + 1)]
    prefetch_row(terms.rows, pairs[unsigned(state)])
    prefetch_row(terms.rows, _most_promising(terms.upper_bounds, start, stop, pairs[unsigned(state)]))


@inline
def _most_promising(bounds: FloatArray, start: int, stop: int, held_pair: int) -> int:
    """Return the pair with the highest bound but for the held one, or -1."""
    highest, height = -1, -math.inf
    for pair in range(start, stop):
        bound = -math.inf if pair == held_pair else bounds[unsigned(pair)]
        highest = pair if bound > height else highest
        height = max(height, bound)
    return highest
