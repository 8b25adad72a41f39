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
