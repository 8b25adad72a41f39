"""Requests that the service's tests send, with their known answers."""

SOLVE = "/v1/mdp/solve"
PRICE = "/v1/options/price"

MACHINE_CSV = """\
state,action,next_state,probability,cost
good,run,good,0.7,1
good,run,worn,0.3,1
good,maintain,good,0.9,2
good,maintain,worn,0.1,2
worn,repair,good,0.5,5
worn,repair,worn,0.5,5
"""
# From the two linear equations of the policy (run, repair) at a discount of 0.9.
MACHINE_VALUES = [950 / 41, 1150 / 41]


def discounted(transitions, discount=0.9):
    return {
        "model": {"type": "table", "transitions": transitions},
        "criterion": {"type": "discounted", "discount": discount},
    }


def machine():
    header, *rows = (line.split(",") for line in MACHINE_CSV.splitlines())
    return discounted([dict(zip(header, [*row[:3], *map(float, row[3:])], strict=True)) for row in rows])


def annuity(reward, state="s"):
    """One state that pays `reward` for ever, and so is worth twice that at a discount of a half."""
    row = {"state": state, "action": "a", "next_state": state, "probability": 1, "reward": reward}
    return discounted([row], 0.5)


def put(count=4, **method):
    return {
        "option": {
            "payoff": {"type": "put", "strike": 40},
            "expiry": 1,
            "exercise": {"type": "bermudan", "count": count},
        },
        "market": {"type": "black_scholes", "spot": 36, "volatility": 0.2, "rate": 0.06},
        "method": {"type": "lsm", **method},
    }


def lattice(steps):
    """A put whose work, all inside kernels, grows with `steps`."""
    request = put() | {"method": {"type": "lattice", "steps": steps}}
    request["option"]["exercise"] = {"type": "american"}
    return request


def endless():
    """A price that takes minutes and reports its progress."""
    return put(count=500, paths=100_000_000)


def desk_chain(count):
    """American options on a stock with cash dividends, each of which needs a grid."""
    rows = {
        "type": [("put", "call")[row % 2] for row in range(count)],
        "strike": [70 + row % 61 for row in range(count)],
        "expiry": [0.3 + row % 17 / 10 for row in range(count)],
    }
    dividends = [{"time": 0.2 + quarter / 4, "amount": 0.8} for quarter in range(8)]
    return {"rows": rows, "defaults": {"spot": 100, "rate": 0.04, "volatility": 0.25}, "dividends": dividends}
