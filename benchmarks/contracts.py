"""Contracts to a stated width of their 95% interval, pilot included, with QuantLib's grids beside them."""

import resource
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.harness import show, timed, unit
from solvers import contracts
from solvers.core.threads import using_threads

DAYS = np.arange(365) / 365
SEASONS = {
    "times": DAYS.tolist(),
    "prices": (30 - 5 * np.sin(2 * np.pi * (DAYS + 0.5 / 365))).round(4).tolist(),
}
GAS = {"type": "forward_curve", "forwards": SEASONS, "factors": [{"volatility": 0.8, "mean_reversion": 6}]}
STORE = {
    "type": "storage",
    "times": DAYS.tolist(),
    "capacity": 100,
    "final": 0,
    "ratchets": {"level": [0, 30, 70], "max_injection": [3, 2, 1], "max_withdrawal": [2, 3, 4]},
}
MORNING, AFTERNOON = (
    [45, 42, 40, 39, 40, 46, 62, 80, 85, 70, 55, 45],
    [35, 30, 32, 42, 60, 90, 120, 115, 90, 70, 58, 50],
)
SWAPTION = {
    "market": {"type": "hull_white", "rate": 0.03, "mean_reversion": 0.05, "volatility": 0.01},
    "contract": {
        "type": "swaption",
        "side": "payer",
        "notional": 100,
        "fixed_rate": 0.03,
        "schedule": [*range(1, 11)],
    },
}
CONVERTIBLE = {
    "market": {"type": "black_scholes", "spot": 100, "volatility": 0.3, "rate": 0.04, "dividend_yield": 0.02},
    "contract": {
        "type": "formula",
        "times": {"start": 0.25, "end": 5, "count": 20},
        "cashflow": "3 * (i % 4 == 3)",
        "redemption": 100,
        "holder": {"payoff": "s"},
        "issuer": {"when": "7 <= i < 19", "payoff": 105},
    },
}
MAX_CALL = {
    "market": {"type": "black_scholes", "spot": [100] * 8, "volatility": 0.2, "rate": 0.05},
    "contract": {
        "type": "formula",
        "times": {"start": 3 / 54, "end": 3, "count": 54},
        "trigger": {"when": "max(s) >= 170"},
        "holder": {"payoff": "max(s) - 100"},
    },
}
STORAGE = {"market": GAS, "contract": STORE | {"injection_cost": 0.2, "withdrawal_cost": 0.2}}
THREE_FACTORS = {
    "market": GAS
    | {
        "factors": [{"volatility": v, "mean_reversion": a} for v, a in ((0.9, 12), (0.35, 1.5), (0.2, 0))],
        "correlation": [[1, 0, 0.2], [0, 1, 0.4], [0.2, 0.4, 1]],
    },
    "contract": STORE | {"injection_efficiency": 0.985, "withdrawal_efficiency": 0.995},
}
BATTERY = {
    "market": {
        "type": "formula",
        "state": {"x": {"initial": 0}},
        "noise": {"w": {"type": "normal", "std": 12}},
        "next": {"x": "0.8 * x + w"},
    },
    "contract": {
        "type": "formula",
        "times": {"start": 0, "end": 8759 / 8760, "count": 8760},
        "parameters": {"shape": MORNING + AFTERNOON},
        "level": {"max": 4, "initial": 0},
        "move": {"min": -1, "max": 1},
        "cashflow": "max(-move, 0) * (0.93 * (shape[i % 24] + x) - 2)"
        " - max(move, 0) * (shape[i % 24] + x) / 0.93",
    },
}
SWING = {
    "market": {"type": "black_scholes", "spot": 30, "volatility": 0.8, "rate": 0.03},
    "contract": {"type": "swing", "times": DAYS[1:32].tolist(), "strike": 30, "max_take": 1, "max_total": 10},
}
# The request, its value by a grid (or roughly), the width as a share of that, and the units allowed.
ROWS = {
    "Hull-White swaption, 9 dates": (SWAPTION, 4.688199, 1e-4, 1),
    "Callable convertible, 20 dates": (CONVERTIBLE, 116.2707, 1e-4, 1),
    "Knock-out max-call, 8 assets, 54 dates": (MAX_CALL, 51.44, 2.5e-3, 30),
    "Storage, 365 days with ratchets": (STORAGE, 1453.470, 5e-4, 15),
    "The same, three factors": (THREE_FACTORS, 1746.70, 3e-3, 50),
    "Battery, 8,760 hours": (BATTERY, 124575.7, 1e-4, 50),
}


def value(request: dict[str, Any], width: float) -> contracts.ContractValue:
    with using_threads(1):
        return contracts.value(**request, target_width=width, seed=1)


def widths() -> None:
    for name, (request, truth, share, allowed) in ROWS.items():
        seconds, result = timed(partial(value, request, share * truth), 5 if allowed == 1 else 1)
        (low, high), units = result.interval, seconds / unit()
        figure = (
            f"{low:.7g} to {high:.7g}, {(high - low) / truth:.4%} wide, {seconds:.2f} s, {units:.1f} units"
        )
        show(name, figure, f"{share:.2%} in {allowed}", result.converged and units <= allowed)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    show("Peak memory of them all", f"{megabytes:.0f} MB", "1,000 MB", megabytes < 1000)


def quantlib_swaption(size: int) -> float:
    import QuantLib as ql  # noqa: N813

    today = ql.Settings.instance().evaluationDate = ql.Date(15, 1, 2027)
    days, calendar = ql.Thirty360(ql.Thirty360.BondBasis), ql.NullCalendar()
    curve = ql.YieldTermStructureHandle(ql.FlatForward(today, 0.03, days))
    dates = [today + ql.Period(year, ql.Years) for year in range(1, 11)]
    index = ql.IborIndex(
        "rate", ql.Period("1Y"), 0, ql.EURCurrency(), calendar, ql.Unadjusted, False, days, curve
    )
    schedule = ql.Schedule(dates)
    swap = ql.VanillaSwap(ql.Swap.Payer, 100, schedule, 0.03, days, schedule, index, 0.0, days)
    swaption = ql.Swaption(swap, ql.BermudanExercise(dates[:-1]))
    swaption.setPricingEngine(ql.FdHullWhiteSwaptionEngine(ql.HullWhite(curve, 0.05, 0.01), size, size))
    return float(swaption.NPV())


def quantlib_swing(size: int) -> float:
    import QuantLib as ql  # noqa: N813

    today = ql.Settings.instance().evaluationDate = ql.Date(15, 1, 2027)
    days = ql.Actual365Fixed()
    yields, rates = (ql.YieldTermStructureHandle(ql.FlatForward(today, rate, days)) for rate in (0.0, 0.03))
    volatility = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), 0.8, days))
    process = ql.BlackScholesMertonProcess(ql.QuoteHandle(ql.SimpleQuote(30)), yields, rates, volatility)
    exercise = ql.SwingExercise([today + day for day in range(1, 32)])
    swing = ql.VanillaSwingOption(ql.VanillaForwardPayoff(ql.Option.Call, 30), exercise, 0, 10)
    swing.setPricingEngine(ql.FdSimpleBSSwingEngine(process, size // 4, size))
    return float(swing.NPV())


def beside_quantlib() -> None:
    """Each grid is the coarsest within half of our width of its own finest. It gives no bound."""
    for name, request, grid in (("swaption", SWAPTION, quantlib_swaption), ("swing", SWING, quantlib_swing)):
        finest = grid(1600)
        size = next(size for size in (50, 100, 200, 400, 800, 1600) if abs(grid(size) / finest - 1) < 5e-5)
        theirs, price = timed(partial(grid, size))
        ours, result = timed(partial(value, request, 1e-4 * finest))
        low, high = result.interval
        show(f"QuantLib's {name}, {size} nodes", f"{price:.6f} in {theirs:.4f} s; {finest:.6f} on 1,600")
        show(
            f"Our {name}, to 0.01%", f"{low:.6f} to {high:.6f} in {ours:.4f} s: {ours / theirs:.1f}× its time"
        )


if __name__ == "__main__":
    widths()
    if find_spec("QuantLib"):
        beside_quantlib()
