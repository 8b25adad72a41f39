"""The models of `formulas.py` in MDPax. It saves their values, and prints the seconds of a solve."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from mdpax.core.problem import Problem
from mdpax.problems.perishable_inventory.de_moor_single_product import DeMoorSingleProductPerishable
from mdpax.solvers.periodic_value_iteration import PeriodicValueIteration
from mdpax.solvers.value_iteration import ValueIteration
from mdpax.utils.spaces import create_range_space
from scipy import stats

jax.config.update("jax_enable_x64", True)
TOLERANCE = 1e-6


class Seasonal(Problem):
    name = "seasonal"

    def __init__(self) -> None:
        means = np.array([2, 2, 3, 3, 4, 5, 6, 6, 5, 4, 3, 2])[:, None]
        self.chances = jnp.array(
            np.hstack([stats.poisson.pmf(np.arange(12), means), stats.poisson.sf(11, means)])
        )
        super().__init__()

    def _construct_state_space(self):
        states, self._index = create_range_space(np.zeros(6, np.int32), np.array([11, 20, 7, 7, 7, 7]))
        return states

    def state_to_index(self, state):
        return self._index(state)

    def _construct_action_space(self):
        return jnp.arange(8).reshape(-1, 1)

    def _construct_random_event_space(self):
        return jnp.arange(13).reshape(-1, 1)

    def random_event_probability(self, state, action, random_event):
        return self.chances[state[0], random_event[0]]

    def transition(self, state, action, random_event):
        left, short = jnp.maximum(state[1] - random_event[0], 0), jnp.maximum(random_event[0] - state[1], 0)
        following = jnp.hstack([(state[0] + 1) % 12, jnp.minimum(left + state[2], 20), state[3:], action[0]])
        return following.astype(jnp.int32), -(left + 9.0 * short + 4.0 * (action[0] > 0))


def main(name: str, file: str) -> None:
    started = time.perf_counter()
    if name == "seasonal":
        solver = PeriodicValueIteration(Seasonal(), period=12, gamma=0.98, epsilon=TOLERANCE, verbose=0)
    else:
        problem = DeMoorSingleProductPerishable(max_useful_life=5, issue_policy="fifo")
        solver = ValueIteration(problem, gamma=0.99, epsilon=TOLERANCE, verbose=0)
    np.save(file, solver.solve().values)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
