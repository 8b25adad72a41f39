"""Short ways to ask for a price."""

from solvers.options import price

AMERICAN = {"type": "american"}
EUROPEAN = {"type": "european"}
CURVE = {"times": [0.25, 1, 3], "rates": [0.03, 0.045, 0.05]}
GREEKS = ("delta", "gamma", "vega", "theta", "rho")


def request(kind="put", strike=40, expiry=1.0, exercise=AMERICAN, **market):
    payoff = kind if isinstance(kind, dict) else {"type": kind, "strike": strike}
    if market.get("type", "black_scholes") == "black_scholes":
        market = {"type": "black_scholes", "spot": 36, "volatility": 0.2, "rate": 0.06} | market
    return {"option": {"payoff": payoff, "expiry": expiry, "exercise": exercise}, "market": market}


def priced(*terms, method=None, greeks=False, **market):
    return price(**request(*terms, **market), method=method or {"type": "auto"}, greeks=greeks)


def stored(result):
    """The result as the service holds it."""
    return type(result).load(*result.dump())


def greek_values(result):
    return [getattr(result.greeks, name).value for name in GREEKS]
