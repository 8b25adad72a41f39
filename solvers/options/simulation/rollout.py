"""The value of holding an option in given states, by following its rule on paths from each."""

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.random_normals import Stream, path_ids
from solvers.core.threads import blocks, parallel_map
from solvers.options.deal import Deal
from solvers.options.simulation.problems import engine_states, problem_of
from solvers.options.simulation.rewards import NetReward
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.stopping.policy import Policy, follow_plainly
from solvers.stopping.problem import Features
from solvers.stopping.tilting import Tilt

# The paths from each state are one net of Sobol points, of fewer bits if all would pass the limit on work.
_PATH_BITS = (5, 12)
_MOST_WORK = 2**27


def held_values(
    deal: Deal,
    scaled: ScaledDeal,
    features: Features,
    policy: Policy,
    tilt: Tilt | None,
    rows: FloatArray,
    step: int,
    time: float,
    end: int,
) -> FloatArray:
    """Return values in the money of `time`, which lies in this `step`. At `end` the fit takes over."""
    work = max(len(rows), 1) * (end - step) * rows.shape[1]
    bits = min((_MOST_WORK // work).bit_length() - 1, _PATH_BITS[1])
    if bits < _PATH_BITS[0]:
        most = (_MOST_WORK >> _PATH_BITS[0]) * len(rows) // work
        raise InputError(
            f"{len(rows):,} of these must be valued by simulation, since they lie between the rule's dates "
            f"or far from its paths. Ask about at most {most:,} such states at once.",
            "/states",
        )
    scaled = scaled.with_time(deal, step, time)
    problem, states = problem_of(deal, scaled, features, tilt), engine_states(scaled, step, rows)
    # Every state meets the same noise, so that values are smooth in the state.
    stream, ids = Stream(0).grouped(bits), path_ids(slice(0, 2**bits))

    def run(part: slice) -> FloatArray:
        starts = np.repeat(states[:, part], len(ids), axis=1)
        outcome = follow_plainly(
            problem, policy, stream, np.tile(ids, part.stop - part.start), starts, step, end
        )
        return np.asarray(outcome.returns.reshape(-1, len(ids)).mean(axis=1))

    held = np.concatenate([[], *parallel_map(run, blocks(len(rows), problem.block_size >> bits))])
    if isinstance(problem.reward, NetReward):
        held += problem.reward.netted(step, states.astype(np.float64))
    return np.asarray(np.maximum(held, 0) * scaled.money_unit / scaled.discounts[step])
