"""What every benchmark shares: the timer, the NumPy baseline that serves as a unit, and the printed table."""

import statistics
import time
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import numpy as np

Output = TypeVar("Output")


def timed(function: Callable[[], Output], repeats: int = 5, warm_up: bool = True) -> tuple[float, Output]:
    """Return the median seconds of a call, and its last output."""
    if warm_up:
        function()
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        output = function()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), output


def baseline_lsm(paths: int = 100_000, dates: int = 50, seed: int = 0) -> tuple[float, float]:
    """Price the put S 36, K 40, r 6%, σ 20%, T 1 by plain vectorised LSM: antithetic, cubic, in sample."""
    spot, strike, rate, volatility, step = 36.0, 40.0, 0.06, 0.2, 1 / dates
    normals = np.random.default_rng(seed).standard_normal((dates, paths // 2))
    returns = (rate - volatility**2 / 2) * step + volatility * np.sqrt(step) * np.hstack([normals, -normals])
    prices = spot * np.exp(np.cumsum(returns, axis=0))
    discount = np.exp(-rate * step)
    cash = np.maximum(strike - prices[-1], 0)
    for price in prices[-2::-1]:
        cash *= discount
        live = np.flatnonzero(price < strike)
        moneyness, payoff = price[live] / strike, strike - price[live]
        square = moneyness * moneyness
        basis = np.array([np.ones(len(live)), moneyness, square, square * moneyness])
        # Normal equations take half the time of `vander` and `lstsq`.
        continuation = np.linalg.solve(basis @ basis.T, basis @ cash[live]) @ basis
        stops = payoff > continuation
        cash[live[stops]] = payoff[stops]
    pairs = discount * cash.reshape(2, -1).mean(axis=0)
    return float(pairs.mean()), float(pairs.std(ddof=1) / np.sqrt(len(pairs)))


@cache
def unit() -> float:
    """Seconds of one baseline run, measured in this process."""
    return timed(baseline_lsm)[0]


def show(name: str, figure: str, target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"{name:<52} {figure:<58} {target:<18} {verdict}".rstrip(), flush=True)
