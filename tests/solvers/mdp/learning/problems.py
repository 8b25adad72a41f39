"""Small problems for the learners' tests."""

import numpy as np

TOTAL = {"type": "total"}


def discounted(discount):
    return {"type": "discounted", "discount": discount}


def table(*rows, amount="reward", **fields):
    names = ("state", "action", "next_state", "probability", amount)
    return {"type": "table", "transitions": [dict(zip(names, row, strict=True)) for row in rows], **fields}


def random_model(seed, states=6, actions=3, amount="rewards", offset=0.0):
    generator = np.random.default_rng(seed)
    return {
        "type": "arrays",
        "layout": "state_action_next",
        "probabilities": generator.dirichlet(np.full(states, 0.3), (states, actions)),
        amount: offset + generator.uniform(-1, 1, (states, actions)),
    }


# Staying in `a` pays 10 in all at the discount 0.9; moving to `b` and staying there pays 18.
TWO_STATES = table(
    ("a", "stay", "a", 1, 1), ("a", "move", "b", 1, 0), ("b", "stay", "b", 1, 2), ("b", "move", "a", 1, 0)
)
# Waiting is free, so without a discount it ties with walking to the prize.
CORRIDOR = table(
    *[(cell, "wait", cell, 1, 0) for cell in range(4)],
    *[(cell, "walk", cell + 1, 1, int(cell == 3)) for cell in range(4)],
    terminal_states=[4],
)
TRAP = table(
    ("start", "risk", "trap", 0.5, 1),
    ("start", "risk", "end", 0.5, 1),
    ("start", "safe", "end", 1, 5),
    ("trap", "struggle", "trap", 1, 1),
    amount="cost",
    terminal_states=["end"],
)


def lock(length):
    """One action in three goes on, to a prize of 1 at the end. The others give up, for 0.01."""
    rows = [
        (cell, action, cell + 1, 1, int(cell == length - 1))
        if action == cell % 3
        else (cell, action, length, 1, 0.01)
        for cell in range(length)
        for action in range(3)
    ]
    return table(*rows, terminal_states=[length])


# Criteria, and what the start of `lock(30)` is worth under each.
LOCK_VALUES = [(TOTAL, 1), (discounted(0.98), 0.98**29), ({"type": "finite_horizon", "horizon": 30}, 1)]
