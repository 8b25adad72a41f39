"""Pricing and bounding by simulation, beside the NumPy baseline and QuantLib.

Words on the command line pick rows: put, memory, five, unequal, fifty, basket.
"""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from benchmarks.harness import baseline_lsm, show, timed, unit
from solvers import options

PUT_VALUE = 4.47781
PUT = {
    "option": {
        "payoff": {"type": "put", "strike": 40},
        "expiry": 1,
        "exercise": {"type": "bermudan", "count": 50},
    },
    "market": {"type": "black_scholes", "spot": 36, "volatility": 0.2, "rate": 0.06},
    "seed": 1,
}
BASELINE_WORK = {
    "type": "lsm",
    "paths": 100_000,
    "regressor": {"type": "polynomial", "degree": 3},
    "out_of_sample": False,
    "control_variate": False,
    "quasi_random": False,
}
# The baseline's standard error of 0.006 falls to 0.001 at so many times its paths.
BASELINE_RUNS_TO_TARGET = 37


def max_call(volatilities: list[float]) -> dict[str, Any]:
    payoff = {"type": "call", "strike": 100, "on": "max"}
    return {
        "option": {"payoff": payoff, "expiry": 3, "exercise": {"type": "bermudan", "count": 9}},
        "market": {
            "type": "black_scholes",
            "spot": 100,
            "volatility": volatilities,
            "rate": 0.05,
            "dividend_yield": 0.1,
        },
        "seed": 1,
    }


def quantlib_process(spot: float, rate: float, dividend_yield: float, volatility: float) -> Any:
    import QuantLib as ql  # noqa: N813

    today, days = ql.Settings.instance().evaluationDate, ql.Actual360()
    rates, yields = (
        ql.YieldTermStructureHandle(ql.FlatForward(today, level, days)) for level in (rate, dividend_yield)
    )
    surface = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), volatility, days))
    return ql.BlackScholesMertonProcess(ql.QuoteHandle(ql.SimpleQuote(spot)), yields, rates, surface)


def quantlib_put() -> tuple[float, float]:
    import QuantLib as ql  # noqa: N813

    today = ql.Settings.instance().evaluationDate
    option = ql.VanillaOption(
        ql.PlainVanillaPayoff(ql.Option.Put, 40), ql.AmericanExercise(today, today + 360)
    )
    settings = {
        "timeSteps": 50,
        "antitheticVariate": True,
        "requiredSamples": 50_000,
        "polynomOrder": 3,
        "seed": 1,
    }
    option.setPricingEngine(
        ql.MCAmericanEngine(quantlib_process(36, 0.06, 0, 0.2), "pseudorandom", **settings)
    )
    return option.NPV(), option.errorEstimate()


def quantlib_max_call(pairs: int) -> tuple[float, float]:
    import QuantLib as ql  # noqa: N813

    today = ql.Settings.instance().evaluationDate
    identity = [[float(row == column) for column in range(5)] for row in range(5)]
    assets = ql.StochasticProcessArray([quantlib_process(100, 0.05, 0.1, 0.2)] * 5, identity)
    payoff = ql.MaxBasketPayoff(ql.PlainVanillaPayoff(ql.Option.Call, 100))
    option = ql.BasketOption(payoff, ql.AmericanExercise(today, today + 1080))
    settings = {"timeSteps": 9, "antitheticVariate": True, "requiredSamples": pairs, "seed": 1}
    option.setPricingEngine(ql.MCAmericanBasketEngine(assets, "pseudorandom", **settings))
    return option.NPV(), option.errorEstimate()


def put() -> None:
    show("NumPy baseline (1 unit)", "{:.3f} s, {:.4f} ± {:.4f}".format(unit(), *baseline_lsm()))
    seconds, (value, error) = timed(quantlib_put, repeats=1, warm_up=False)
    show("QuantLib, the same work", f"{seconds:.3f} s, {value:.4f} ± {error:.4f}")

    seconds, priced = timed(partial(options.price, **PUT, method=BASELINE_WORK), repeats=9)
    speed, is_right = unit() / seconds, abs(priced.price - PUT_VALUE) < 0.03
    figure = f"{seconds:.3f} s, {speed:.1f}×, {priced.price:.4f} ± {priced.std_error:.4f}"
    show("LSM, the same work", figure, "5×", speed >= 5 and is_right)

    seconds, priced = timed(
        partial(options.price, **PUT, method={"type": "lsm", "target_std_error": 0.001}), repeats=9
    )
    speed, is_right = BASELINE_RUNS_TO_TARGET * unit() / seconds, abs(priced.price - PUT_VALUE) < 0.003
    figure = f"{seconds:.3f} s, {speed:.0f}×, {priced.price:.4f} ± {priced.std_error:.4f}"
    show("LSM to a standard error of 0.001", figure, "50×", speed >= 50 and is_right and priced.converged)

    bounded("Put bounds", PUT, width=0.005, units=8, overlaps=(PUT_VALUE, PUT_VALUE), repeats=5)


def bounded(
    name: str,
    request: dict[str, Any],
    width: float,
    units: int,
    overlaps: tuple[float, float],
    repeats: int = 1,
) -> None:
    options.bounds(**request, target_width=1.0)  # Loads the kernels.
    seconds, result = timed(partial(options.bounds, **request, target_width=width), repeats, warm_up=False)
    low, high = result.interval
    is_right = result.converged and low - width / 2 <= overlaps[1] and high + width / 2 >= overlaps[0]
    figure = f"{seconds:.2f} s, {seconds / unit():.1f} units, [{low:.4f}, {high:.4f}]"
    show(f"{name}, {width} wide", figure, f"{units} units", is_right and seconds <= units * unit())


def basket() -> None:
    seconds, (value, error) = timed(partial(quantlib_max_call, 200_000), repeats=1, warm_up=False)
    show("QuantLib, five-asset max-call", f"{seconds:.2f} s, {value:.3f} ± {error:.3f}")
    method = {"type": "lsm", "target_std_error": error}
    ours, priced = timed(partial(options.price, **max_call([0.2] * 5), method=method))
    is_right = priced.converged and abs(priced.price - 26.155) < 4 * error
    figure = f"{ours:.3f} s, {seconds / ours:.0f}×, {priced.price:.3f} ± {priced.std_error:.3f}"
    show("LSM to the same standard error", figure, "20×", seconds / ours >= 20 and is_right)


def peak_megabytes(task: str, request: dict[str, Any]) -> float:
    getattr(options, task)(**request)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def memory() -> None:
    daily = PUT | {"option": PUT["option"] | {"exercise": {"type": "bermudan", "count": 250}}}
    runs = [
        ("A million paths by 250 dates", "price", daily | {"method": {"type": "lsm", "paths": 10**6}}, 500),
        ("The same, in sample", "price", daily | {"method": BASELINE_WORK | {"paths": 10**6}}, 500),
        ("Fifty-asset bounds", "bounds", max_call([0.2] * 50) | {"target_width": 0.02}, 2000),
    ]
    for name, task, request, most in runs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            peak = fresh.submit(peak_megabytes, task, request).result()
        show(name, f"{peak:.0f} MB at the peak of the whole process", f"{most} MB", peak < most)


# The intervals to overlap are Becker, Cheridito and Jentzen's (2019); with unequal volatilities, any will do.
ROWS = {
    "put": put,
    "memory": memory,
    "five": partial(bounded, "Five-asset max-call", max_call([0.2] * 5), 0.004, 80, (26.138, 26.174)),
    "unequal": partial(
        bounded, "Volatilities 0.08 to 0.40", max_call([0.08, 0.16, 0.24, 0.32, 0.4]), 0.02, 200, (0, 1e3)
    ),
    "fifty": partial(bounded, "Fifty-asset max-call", max_call([0.2] * 50), 0.02, 320, (69.560, 69.945)),
    "basket": basket,
}


def main() -> None:
    for name in sys.argv[1:] or ROWS:
        ROWS[name]()


if __name__ == "__main__":
    main()
