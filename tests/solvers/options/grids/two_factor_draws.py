"""Random contracts in two factors, each with its value by a method that shares nothing with their grid."""

import numpy as np
from scipy.special import ndtr

from solvers import options

STRIKE = 100.0


def draw(seed):
    """Return a request, and a function for its true price."""
    rng = np.random.default_rng(seed)
    return (heston_european, steady_heston, rainbow_european, geometric, exchange)[seed % 5](rng)


def _correlation(rng):
    return float(
        rng.choice([rng.uniform(-0.9, 0.9), rng.choice([-1, 1]) * rng.uniform(0.95, 1)], p=[0.7, 0.3])
    )


def _option(rng, payoff, exercise=None):
    styles = [
        {"type": "american"},
        {"type": "american"},
        {"type": "bermudan", "count": int(rng.integers(2, 13))},
    ]
    return {
        "payoff": payoff,
        "expiry": float(np.exp(rng.uniform(-3, 1.1))),
        "exercise": exercise or rng.choice(styles),
    }


def heston_market(rng):
    return {
        "type": "heston",
        "spot": rng.uniform(80, 120),
        "variance": rng.uniform(0.1, 0.5) ** 2,
        "mean_reversion": rng.uniform(0.3, 5),
        "long_run_variance": rng.uniform(0.1, 0.5) ** 2,
        "vol_of_vol": rng.uniform(0.1, 1.2),
        "correlation": _correlation(rng),
        "rate": rng.uniform(0, 0.08),
        "dividend_yield": rng.uniform(0, 0.06),
    }


def two_assets(rng):
    return {
        "type": "black_scholes",
        "spot": rng.uniform(80, 120, 2).tolist(),
        "volatility": rng.uniform(0.1, 0.6, 2).tolist(),
        "dividend_yield": rng.uniform(0, 0.08, 2).tolist(),
        "correlation": _correlation(rng),
        "rate": rng.uniform(0, 0.08),
    }


def _plain(rng):
    return {"type": str(rng.choice(["put", "call"])), "strike": STRIKE}


def heston_european(rng):
    """A formula goes to the grid, and the same put or call to the characteristic function."""
    plain = {"option": _option(rng, _plain(rng), {"type": "european"}), "market": heston_market(rng)}
    formula = "s - 100" if plain["option"]["payoff"]["type"] == "call" else "100 - s"
    option = plain["option"] | {"payoff": {"type": "formula", "formula": formula}}
    return plain | {"option": option}, lambda: options.price(**plain).price


def steady_heston(rng):
    """A variance without noise is a volatility curve."""
    option, market = _option(rng, _plain(rng)), heston_market(rng) | {"vol_of_vol": 0.0}
    paid = [{"time": option["expiry"] * rng.uniform(0.1, 0.9), "amount": rng.uniform(0.5, 4)}]
    market |= {
        "dividends": paid * int(rng.integers(2)),
        "dividend_model": str(rng.choice(["spot_drop", "escrowed"])),
    }
    times, level = np.linspace(0, option["expiry"], 401)[1:], market["long_run_variance"]
    decay = market["mean_reversion"] * times
    curve = {
        "times": times,
        "volatilities": np.sqrt(level - (market["variance"] - level) * np.expm1(-decay) / decay),
    }
    shared = {
        name: market[name] for name in ("spot", "rate", "dividend_yield", "dividends", "dividend_model")
    }
    lognormal = shared | {
        "type": "black_scholes",
        "volatility": {name: each.tolist() for name, each in curve.items()},
    }
    return {"option": option, "market": market}, lambda: options.price(option=option, market=lognormal).price


def rainbow_european(rng):
    payoff = _plain(rng) | {"on": str(rng.choice(["max", "min", "mean"]))}
    option, market = _option(rng, payoff, {"type": "european"}), two_assets(rng)
    return {"option": option, "market": market}, lambda: by_conditioning(option, market)


def by_conditioning(option, market):
    """Integrate over the first price. Given that, the payoff is a sum of calls on the second."""
    expiry, payoff, rho = option["expiry"], option["payoff"], market["correlation"]
    deviations = np.array(market["volatility"]) * np.sqrt(expiry)
    forwards = np.array(market["spot"]) * np.exp(
        (market["rate"] - np.array(market["dividend_yield"])) * expiry
    )
    z, width = np.linspace(-9, 9, 200_001, retstep=True)
    first = forwards[0] * np.exp(deviations[0] * z - deviations[0] ** 2 / 2)
    second = forwards[1] * np.exp(rho * deviations[1] * z - (rho * deviations[1]) ** 2 / 2)
    left, strike = deviations[1] * np.sqrt(1 - rho**2) + 1e-12, payoff["strike"]

    def call(at):
        d = np.log(second / np.maximum(at, 1e-300)) / left + left / 2
        return second * ndtr(d) - at * ndtr(d - left)

    high = np.maximum(first, strike)
    calls, mean = {
        "max": (high - strike + call(high), first + call(first)),
        "min": (call(strike) - call(high), second - call(first)),
        "mean": (call(2 * strike - first) / 2, (first + second) / 2),
    }[payoff["on"]]
    paid = calls if payoff["type"] == "call" else calls - mean + strike
    return np.exp(-market["rate"] * expiry) * paid @ np.exp(-(z**2) / 2) * width / np.sqrt(2 * np.pi)


def geometric(rng):
    """The geometric mean is itself a Black-Scholes price."""
    option, market = _option(rng, _plain(rng)), two_assets(rng)
    first, second = market["volatility"]
    variance = (first**2 + second**2 + 2 * market["correlation"] * first * second) / 4
    single = {
        "type": "black_scholes",
        "spot": np.sqrt(np.prod(market["spot"])),
        "volatility": np.sqrt(variance),
        "rate": market["rate"],
        "dividend_yield": np.mean(market["dividend_yield"]) + (first**2 + second**2) / 4 - variance / 2,
    }
    request = {"option": option | {"payoff": option["payoff"] | {"on": "geometric_mean"}}, "market": market}
    return request, lambda: options.price(option=option, market=single).price


def exchange(rng):
    """With the second asset as the unit of money, this is a call on the first (Margrabe)."""
    option, market = _option(rng, {"type": "formula", "formula": "s[0] - s[1]"}), two_assets(rng)
    first, second = market["volatility"]
    single = {
        "type": "black_scholes",
        "spot": market["spot"][0],
        "volatility": np.sqrt(first**2 + second**2 - 2 * market["correlation"] * first * second),
        "rate": market["dividend_yield"][1],
        "dividend_yield": market["dividend_yield"][0],
    }
    call = option | {"payoff": {"type": "call", "strike": market["spot"][1]}}
    return {"option": option, "market": market}, lambda: options.price(option=call, market=single).price
