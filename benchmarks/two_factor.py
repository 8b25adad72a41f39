"""Heston and two-asset options beside QuantLib, at equal error.

python -m benchmarks.two_factor [european] [heston] [pair]
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import QuantLib as ql  # noqa: N813

from benchmarks.harness import show, timed
from benchmarks.vanilla import DAYS, TODAY, peer_market, peer_price
from solvers.options import price

Request = dict[str, Any]

_SEED, _STRIKE = 104, 100.0
# What Snell promises. QuantLib need only reach this, or Snell's own error if that is larger.
_TARGET = 2e-5 * _STRIKE
# QuantLib's grids, as multiples of a usual one.
_SIZES = (0.5, 0.7, 1, 1.4, 2, 2.8, 4)


def heston_request(generator: np.random.Generator, exercise: str) -> Request:
    market = {
        "type": "heston",
        "spot": generator.uniform(90, 110),
        "variance": generator.uniform(0.15, 0.4) ** 2,
        "mean_reversion": generator.uniform(0.5, 4),
        "long_run_variance": generator.uniform(0.15, 0.4) ** 2,
        "vol_of_vol": generator.uniform(0.2, 1),
        "correlation": generator.uniform(-0.9, 0),
        "rate": generator.uniform(0.02, 0.08),
        "dividend_yield": generator.uniform(0, 0.02),
    }
    option = {"payoff": {"type": "put", "strike": _STRIKE}, "expiry": int(generator.integers(60, 731)) / 365}
    return {"option": option | {"exercise": {"type": exercise}}, "market": market}


def pair_request(generator: np.random.Generator) -> Request:
    market = {
        "type": "black_scholes",
        "spot": generator.uniform(90, 110, 2).tolist(),
        "volatility": generator.uniform(0.15, 0.45, 2).tolist(),
        "dividend_yield": generator.uniform(0.02, 0.08, 2).tolist(),
        "correlation": generator.uniform(-0.5, 0.8),
        "rate": generator.uniform(0.02, 0.08),
    }
    kind, on = [("call", "max"), ("put", "min")][generator.integers(2)]
    option = {
        "payoff": {"type": kind, "strike": _STRIKE, "on": on},
        "expiry": int(generator.integers(60, 731)) / 365,
    }
    return {"option": option, "market": market}


def _heston_model(market: Request) -> Any:
    curves = (
        ql.YieldTermStructureHandle(ql.FlatForward(TODAY, market[name], DAYS))
        for name in ("rate", "dividend_yield")
    )
    names = ("variance", "mean_reversion", "long_run_variance", "vol_of_vol", "correlation")
    spot = ql.QuoteHandle(ql.SimpleQuote(market["spot"]))
    return ql.HestonModel(ql.HestonProcess(*curves, spot, *(market[name] for name in names)))


def _last_day(request: Request) -> Any:
    return TODAY + round(request["option"]["expiry"] * 365)


def peer_heston(request: Request, size: float) -> float:
    option = ql.VanillaOption(
        ql.PlainVanillaPayoff(ql.Option.Put, _STRIKE), ql.AmericanExercise(TODAY, _last_day(request))
    )
    # Its error is of first order in time, so more steps than its default's serve it better.
    grid = (round(size * count) for count in (200, 100, 30))
    option.setPricingEngine(ql.FdHestonVanillaEngine(_heston_model(request["market"]), *grid))
    return float(option.NPV())


def peer_pair(request: Request, size: float) -> float:
    market, payoff = request["market"], request["option"]["payoff"]
    shared = {"type": payoff["type"], "strike": _STRIKE, "expiry": 1, "rate": market["rate"]}
    by_asset = (
        {name: market[name][asset] for name in ("spot", "volatility", "dividend_yield")} for asset in (0, 1)
    )
    (vanilla, first, _), (_, second, _) = (peer_market(shared | each) for each in by_asset)
    basket = (ql.MaxBasketPayoff if payoff["on"] == "max" else ql.MinBasketPayoff)(vanilla.payoff())
    option = ql.BasketOption(basket, ql.AmericanExercise(TODAY, _last_day(request)))
    grid = (round(size * count) for count in (70, 70, 150))
    option.setPricingEngine(ql.Fd2dBlackScholesVanillaEngine(first, second, market["correlation"], *grid))
    return float(option.NPV())


def _figure(times: list[float], ratios: list[float], errors: list[float]) -> str:
    speed = f"{np.median(times) * 1e3:.2g} ms, {np.median(ratios):.1f}×, worst {min(ratios):.1f}×"
    return f"{speed}; apart by {max(errors):.1e}"


def americans(name: str, requests: list[Request], peer: Callable[[Request, float], float]) -> None:
    """The truth is QuantLib's own limit, fitted as a + b/size + c/size² through its sizes of 1, 2 and 4."""
    ratios, times, errors = [], [], []
    for request in requests:
        seconds, result = timed(partial(price, **request), 9)
        runs = {size: timed(partial(peer, request, size), 1, warm_up=False) for size in _SIZES}
        truth = (8 * runs[4][1] - 6 * runs[2][1] + runs[1][1]) / 3
        errors.append(abs(result.price - truth))
        enough = [taken for taken, value in runs.values() if abs(value - truth) <= max(errors[-1], _TARGET)]
        ratios.append(min(enough, default=runs[4][0]) / seconds)
        times.append(seconds)
    figure = _figure(times, ratios, errors)
    show(f"{len(requests)} {name}", figure, "10×", np.median(ratios) >= 10)


def europeans() -> None:
    generator, ratios, times, errors = np.random.default_rng(_SEED), [], [], []
    for request in (heston_request(generator, "european") for _ in range(50)):

        def peer(request: Request = request) -> float:
            option = ql.VanillaOption(
                ql.PlainVanillaPayoff(ql.Option.Put, _STRIKE), ql.EuropeanExercise(_last_day(request))
            )
            option.setPricingEngine(ql.AnalyticHestonEngine(_heston_model(request["market"])))
            return peer_price(option)

        (seconds, result), (peer_seconds, value) = timed(partial(price, **request), 9), timed(peer, 9)
        ratios.append(peer_seconds / seconds)
        times.append(seconds)
        errors.append(abs(result.price - value))
    figure = _figure(times, ratios, errors)
    show("50 Heston Europeans, each from its terms", figure, "2×", np.median(ratios) >= 2)


def main() -> None:
    ql.Settings.instance().evaluationDate = TODAY
    generator = np.random.default_rng(_SEED)
    hestons = [heston_request(generator, "american") for _ in range(6)]
    rows = {
        "european": europeans,
        "heston": partial(americans, "Heston American puts", hestons, peer_heston),
        "pair": partial(
            americans, "Americans on two assets", [pair_request(generator) for _ in range(6)], peer_pair
        ),
    }
    for name in [name for name in rows if name in sys.argv] or rows:
        rows[name]()


if __name__ == "__main__":
    main()
