"""Requests of the size that users send, whose reports must hold the answer."""

import numpy as np

from app.catalog import examples
from tests.requests import PRICE, SOLVE, discounted, put

EVALUATE, LEARN, CHAIN = "/v1/mdp/evaluate", "/v1/mdp/learn", "/v1/options/chain"


def wear(name="wear {}".format, discount=0.95):
    """Sixty states. Running costs the wear, and replacing costs 60 and starts afresh."""
    rows = []
    for state in range(60):
        rows += [(state, "run", min(state + 1, 59), state), (state, "replace", 0, 60)]
    table = [
        {"state": name(state), "action": action, "next_state": name(then), "probability": 1, "cost": cost}
        for state, action, then, cost in rows
    ]
    return discounted(table, discount)


def replacement_age(discount):
    """The best age, by comparing the cost of every cycle."""

    def cost(age):
        return (sum(discount**t * t for t in range(age)) + discount**age * 60) / (1 - discount ** (age + 1))

    return min(range(60), key=cost)


LATE_RULE = {f"wear {state}": "run" if state < 40 else "replace" for state in range(60)}


def four_smiles():
    rows = [
        {"underlying": name if strike % 10 else name.lower(), "type": "call", "strike": spot * strike / 100}
        | {"spot": spot, "expiry": expiry, "price": spot * (max(1 - strike / 100, 0) + 0.06 * expiry**0.5)}
        for name, spot in {"ACME": 100, "BOLT": 40, "CRUX": 250, "DYNA": 12}.items()
        for strike in range(90, 125, 5)
        for expiry in (0.25, 0.5, 1)
    ]
    bad = [{"underlying": "BAD", "type": "call", "spot": 50, "expiry": 1, "price": 3} for _ in range(58)]
    for position, row in enumerate(bad):
        row |= [{"strike": -position - 1}, {"strike": 50, "type": "swap"}, {"strike": position / 2}][
            position % 3
        ]
    return {"rows": [*bad, *rows], "defaults": {"rate": 0.01, "exercise": "european"}}


def put_with_dividends(start=0.0, spot=100):
    dividends = [
        {"time": time - start, "amount": 0.7} for time in np.arange(0.2, 2, 0.25).tolist() if time > start
    ]
    return {
        "option": {
            "payoff": {"type": "put", "strike": 100},
            "expiry": 2 - start,
            "exercise": {"type": "american"},
        },
        "market": {
            "type": "black_scholes",
            "spot": spot,
            "volatility": 0.25,
            "rate": 0.06,
            "dividends": dividends,
        },
    }


def city(side, **fields):
    model = {"type": "grid", "rows": side, "columns": side, "exits": [[0, 0], [side - 1, side - 1]]}
    return {"model": model | fields, "criterion": {"type": "total"}}


THIN_WALL = city(300, blocked=[[151, column] for column in range(20, 300)], blocked_states=["299,299"])
ROBUST_CITY = city(12, slip=0.2, deviation=0.05, blocked=[[5, column] for column in range(2, 9)])
LOG = [
    {"state": state, "action": action, "next_state": then, "reward": reward}
    for state, action, then, reward in [("a", "go", "b", 1), ("a", "stay", "a", 0), ("b", "go", "a", 2)] * 3
][:8]
AMERICAN = put_with_dividends() | {"market": put()["market"] | {"spot": 100}}
AGE = replacement_age(0.95)

# The route, the request, perhaps a what-if or a sweep of it, and what the report must say.
CASES = {
    "threshold": (SOLVE, wear(), None, [f"to 'replace' at state 'wear {AGE}'", "Where the action changes"]),
    "rule": (EVALUATE, wear() | {"policy": LATE_RULE}, None, ["The states that lose most", "in 29 states"]),
    "what-if": (
        SOLVE,
        wear(),
        ("derive", {"criterion": {"discount": 0.7}}),
        ["/criterion/discount from 0.95 to 0.7", f"changes in {replacement_age(0.7) - AGE} states of 60"],
    ),
    "rule in time": (
        EVALUATE,
        wear() | {"policy": LATE_RULE, "criterion": {"type": "finite_horizon", "horizon": 30}},
        None,
        ["It errs in periods 0 to 29", "Loss by period"],
    ),
    "long names": (
        SOLVE,
        wear("Rotterdam\xa0plant, compressor line, wear {}".format),
        None,
        [f"Rotterdam\xa0plant, compressor line, wear {AGE}"],
    ),
    "gain": (SOLVE, wear() | {"criterion": {"type": "average"}}, None, ["cost per step", "relative value"]),
    "smiles": (
        CHAIN,
        four_smiles(),
        None,
        [*(f"The smile: {name}" for name in ("acme", "bolt", "crux", "dyna")), "row 58: BAD call -58 1"],
    ),
    "dividends": (PRICE, put_with_dividends(), None, ["Windows of exercise", "ex-dividend"]),
    "robust city": (
        SOLVE,
        ROBUST_CITY | {"uncertainty": {"type": "interval"}, "criterion": wear()["criterion"]},
        None,
        ["Trusting policy"],
    ),
    "thin wall": (SOLVE, THIN_WALL, None, ["The city"]),
    "log": (
        LEARN,
        {"experience": LOG, "criterion": wear()["criterion"]},
        None,
        ["replays one of the log's rows"],
    ),
    "unsettled": (
        LEARN,
        wear() | {"steps": 20, "seed": 1},
        None,
        ["Learning has not settled after 20 steps"],
    ),
    "thresholds": (PRICE, examples()["put_volatility_scenarios"].request, None, ["Exercise now at or below"]),
    "bounds": ("/v1/options/bounds", examples()["put_bounds"].request, None, ["The bounds"]),
    "ladder": (
        PRICE,
        put(paths=2000) | {"seed": 1},
        ("sweep", {"vary": {"/market/spot": [-1, *range(30, 46)]}}),
        ["Over 16 variants, the price runs from", "/market/spot -1"],
    ),
    "heat map": (
        PRICE,
        AMERICAN,
        (
            "sweep",
            {"vary": {"/market/spot": list(range(70, 130)), "/market/volatility": [0.1, 0.2, 0.3, 0.5]}},
        ),
        ["Over 240 variants", "The price"],
    ),
    "policy ranges": (
        SOLVE,
        wear(),
        ("sweep", {"vary": {"/criterion/discount": np.linspace(0.7, 0.99, 59).round(3).tolist()}}),
        ["Where each policy holds", f"wear {AGE} → replace"],
    ),
}


def report_path(server, name):
    route, request, then, _ = CASES[name]
    job = server.submit(route, request, wait=300, result=False)
    if then:
        job = server.submit(f"/v1/jobs/{job['id']}/{then[0]}", then[1], wait=300, result=False)
    assert job["status"] == "succeeded", job
    return f"/v1/jobs/{job['id']}/report"
