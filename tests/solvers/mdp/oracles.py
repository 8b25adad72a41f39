"""Small awkward models, and their answers by trying every policy."""

import itertools

import numpy as np
from scipy.optimize import linprog

METHODS = [
    {"type": "auto"},
    {"type": "value_iteration"},
    {"type": "policy_iteration", "evaluation": "direct"},
    {"type": "policy_iteration", "evaluation": "iterative"},
    {"type": "modified_policy_iteration", "sweeps": 3},
    {"type": "linear_program"},
]
COLUMNS = ["state", "action", "next_state", "probability"]
MACHINE = [
    ("good", "run", "good", 0.7, 1, 0.2),
    ("good", "run", "worn", 0.3, 1, 0.2),
    ("good", "maintain", "good", 0.9, 2, 0.05),
    ("good", "maintain", "worn", 0.1, 2, 0.05),
    ("worn", "repair", "good", 0.5, 5, 0.1),
    ("worn", "repair", "worn", 0.5, 5, 0.1),
]


def discounted(discount=0.9):
    return {"type": "discounted", "discount": discount}


def table(rows, amount="cost", **fields):
    names = [*COLUMNS, amount, "deviation"]
    return {"type": "table", "transitions": [dict(zip(names, row, strict=False)) for row in rows], **fields}


class Small:
    """Dense arrays by state and action. Whole rewards and sparse rows give ties, loops and traps."""

    def __init__(
        self, seed, rewards=(-2, -1, 0, 0, 1), terminal_count=None, size=4, actions=2, widths=(1, 1, 2, 3)
    ):
        generator = np.random.default_rng(seed)
        self.size, self.actions = size, actions
        self.count = size + (seed % 3 if terminal_count is None else terminal_count)
        self.probabilities = np.zeros((self.count, actions, self.count))
        self.rewards = np.zeros((self.count, actions))
        self.rewards[:size] = generator.choice(rewards, (size, actions))
        for state, action in itertools.product(range(size), range(actions)):
            successors = generator.choice(self.count, generator.choice(widths), replace=False)
            weights = generator.integers(1, 4, len(successors))
            self.probabilities[state, action, successors] = weights / weights.sum()
        for state in range(size, self.count):
            self.probabilities[state, :, state] = 1
        self.deviations = self.probabilities * generator.random(self.probabilities.shape)

    def spec(self, sign=1):
        rows = [
            (s, a, t, self.probabilities[s, a, t], sign * self.rewards[s, a], self.deviations[s, a, t])
            for s, a, t in np.argwhere(self.probabilities[: self.size]).tolist()
        ]
        return table(
            rows, "reward" if sign > 0 else "cost", terminal_states=list(range(self.size, self.count))
        )

    def chain(self, policy):
        shares = policy if np.ndim(policy) == 2 else np.eye(self.actions)[[action or 0 for action in policy]]
        return np.einsum("sa,sat->st", shares, self.probabilities), (shares * self.rewards).sum(axis=1)

    def policies(self):
        ends = (0,) * (self.count - self.size)
        return [policy + ends for policy in itertools.product(range(self.actions), repeat=self.size)]

    def discounted(self, policy, discount=0.9):
        moves, rewards = self.chain(policy)
        return np.linalg.solve(np.eye(self.count) - discount * moves, rewards)

    def limit(self, policy):
        limit = (np.eye(self.count) + self.chain(policy)[0]) / 2
        for _ in range(30):
            limit = limit @ limit
            limit /= limit.sum(axis=1, keepdims=True)
        return np.where(limit > 1e-30, limit, 0)

    def gains(self, policy):
        return self.limit(policy) @ self.chain(policy)[1]

    def ends(self, policy):
        return ~self.limit(policy)[:, : self.size].any(axis=1)

    def total(self, policy, may_rest):
        """−∞ unless the policy ends, or rests for nothing among the states that may."""
        (moves, rewards), limit = self.chain(policy), self.limit(policy)
        is_closed = np.diag(limit) > 0
        is_bad = is_closed & ((rewards != 0) | ~may_rest)
        is_bad[self.size :] = False
        values = np.linalg.solve(np.eye(self.count) - moves * ~is_closed[:, None], rewards * ~is_closed)
        return np.where(limit @ is_bad > 0, -np.inf, values)

    def best(self, value_of, *arguments):
        return np.max([value_of(policy, *arguments) for policy in self.policies()], axis=0)


def natures_mean(probabilities, deviations, scores, uncertainty):
    """Solve nature's problem for one row as a linear program, in the rises and the falls."""
    direction, count = 1 if uncertainty.get("stance") == "best" else -1, len(scores)
    if uncertainty["type"] == "l1":
        units, limit, bounds = np.ones(count), uncertainty["radius"], np.append(np.ones(count), probabilities)
    else:
        units, limit, bounds = deviations, uncertainty.get("budget", count), np.ones(2 * count)
    shifts = np.append(units, -units)
    answer = linprog(
        -direction * shifts * np.tile(scores, 2),
        A_ub=np.ones((1, 2 * count)),
        b_ub=[limit],
        A_eq=shifts[None],
        b_eq=[0],
        bounds=[(0, bound) for bound in bounds],
    )
    return probabilities @ scores - direction * answer.fun
