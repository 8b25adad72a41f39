"""Small problems for the approximate methods."""

import numpy as np

DISCOUNTED = {"type": "discounted", "discount": 0.9}
CITY = {"type": "grid", "rows": 16, "columns": 16, "exits": [[0, 0], [15, 15]]}


def random_table(seed, size=24, column="cost", low=0.1, ends=True):
    """Each action of state s can step to s + 1, so that every policy ends if the last state is terminal."""
    random, rows = np.random.default_rng(seed), []
    for state in range(size - ends):
        for action in range(random.integers(1, 4)):
            targets = [(state + 1) % size, state, *random.integers(size, size=2).tolist()]
            for target, chance in zip(targets, random.dirichlet(np.full(4, 3)).tolist(), strict=True):
                outcome = {"next_state": target, "probability": chance, "deviation": chance / 2}
                rows.append({"state": state, "action": action, column: random.uniform(low, 2), **outcome})
    attributes = {"state": list(range(size)), "x": np.arange(size) // 2, "y": random.integers(3, size=size)}
    return {
        "type": "table",
        "transitions": rows,
        "terminal_states": [size - 1] * ends,
        "attributes": attributes,
    }


def scenarios_for(model, redraw):
    pairs = sorted({(row["state"], row["action"]) for row in model["transitions"]})[::2]
    column = "cost" if "cost" in model["transitions"][0] else "reward"
    rows = [
        {"state": state, "action": action, "scenario": name, column: scale * (1 + state % 3)}
        for state, action in pairs
        for name, scale in (("calm", 0.2), ("storm", 1.5))
    ]
    return {"table": rows, "redraw": redraw}


def chain(size, **columns):
    """One action, from each state to the next, and from the last to the terminal state `size`."""
    steps = {"state": np.arange(size), "next_state": np.arange(size) + 1, "probability": np.ones(size)}
    return {
        "type": "table",
        "transitions": steps | {"action": ["go"] * size} | columns,
        "terminal_states": [size],
    }
