"""The nomadic trucker: why a greedy learner needs an optimistic start.

A trucker moves among 25 cities on a 5 × 5 grid. Arriving in row r and column c finds a load worth 400 with
probability 0.5 + 0.05 (r + c), and each step of the grid costs 20. Starting from Q = 0, the first trip that
pays looks better than every untried one, so the trucker circles among a few cities. Starting from Q = 2000,
more than any city is worth, every untried trip looks best until it has been tried.
"""

from itertools import permutations, product
from typing import Any

import numpy as np

from solvers import mdp

SIDE, LOAD, STEP_COST = 5, 400, 20
CRITERION = {"type": "discounted", "discount": 0.8}


def trucker_model() -> dict[str, Any]:
    cities = list(product(range(SIDE), repeat=2))
    transitions = []
    for here, there in permutations(range(len(cities)), 2):
        (row, column), (next_row, next_column) = cities[here], cities[there]
        cost = STEP_COST * (abs(row - next_row) + abs(column - next_column))
        probability = 0.5 + 0.05 * (next_row + next_column)
        trip = {"state": here, "action": there, "next_state": there}
        transitions.append(trip | {"probability": probability, "reward": LOAD - cost})
        transitions.append(trip | {"probability": 1 - probability, "reward": -cost})
    return {"type": "table", "transitions": transitions}


def study(initial_q: float, seeds: int = 50) -> tuple[float, float]:
    """Return the mean number of cities seen, and the mean share of the optimum that the policy earns."""
    problem = {"model": mdp.TableModel.parse(trucker_model()), "criterion": CRITERION}
    walk = {"steps": 50_000, "start": 0, "episode_length": 25, "exploration": {"type": "greedy"}}
    runs = [mdp.learn(**problem, **walk, initial_q=initial_q, seed=seed) for seed in range(seeds)]
    earned = np.mean([run.policy_values[0] for run in runs])
    return float(np.mean([run.states_visited for run in runs])), earned / mdp.solve(**problem).values[0]


if __name__ == "__main__":
    for initial_q in 0, 2000:
        cities, share = study(initial_q)
        print(f"Greedy from Q = {initial_q:>4}: sees {cities:4.1f} cities, earns {share:.0%} of the optimum")
