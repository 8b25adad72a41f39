"""Values by other methods than the one under test: closed forms, and backward induction on a grid."""

import numpy as np
from scipy.signal import fftconvolve
from scipy.special import ndtr


def black(forward, strike, deviation, sign=1):
    d1 = np.log(forward / strike) / deviation + deviation / 2
    return sign * (forward * ndtr(sign * d1) - strike * ndtr(sign * (d1 - deviation)))


def smoothed(values, deviation, spacing):
    """Return the mean of values on an even grid after a normal shock, along the last axis."""
    if deviation == 0:
        return values
    reach = int(9 * deviation / spacing) + 1
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) * spacing / deviation) ** 2)
    padded = np.pad(values, [(0, 0), (reach, reach)], mode="edge")
    return fftconvolve(padded, weights[None] / weights.sum(), "valid", axes=1)


def on_grid(times, step, settle, reach, points=40_001):
    """Roll `settle(date, x, going)` back. `step(span)` gives the next x's slope, shift and deviation."""
    x, going = np.linspace(-reach, reach, points), None
    for date, span in reversed(list(enumerate(np.diff(times, prepend=0.0)))):
        slope, shift, deviation, discount = step(span)
        mean = smoothed(np.atleast_2d(settle(date, x, going)), deviation, x[1] - x[0])
        going = discount * np.array([np.interp(slope * x + shift, x, row) for row in mean])
    return going[:, points // 2]


def lognormal(times, settle, spot=100, volatility=0.3, rate=0.04, dividend_yield=0.02, points=200_001):
    def step(span):
        drift = (rate - dividend_yield - volatility**2 / 2) * span
        return 1, drift, volatility * np.sqrt(span), np.exp(-rate * span)

    reach = 8 * volatility * np.sqrt(times[-1])
    return on_grid(times, step, lambda date, x, going: settle(date, spot * np.exp(x), going), reach, points)


def with_level(times, forwards, volatility, speed, cash, levels, moves, final, rate=0.0):
    """Return the value from each level, where `cash(move, s)` is paid and `moves(level)` are allowed."""

    def variance(span):
        return volatility**2 * (1 - np.exp(-2 * speed * span)) / (2 * speed)

    def settle(date, x, going):
        s = forwards[date] * np.exp(x - variance(times[date]) / 2)
        # A finite stand-in for what cannot be, since the convolution would spread an infinity.
        going = (
            np.array([[0 if final(level) else -1e6] for level in range(levels)]) if going is None else going
        )
        return [
            np.max(
                [cash(move, s) + going[level + move] for move in moves(level) if 0 <= level + move < levels],
                0,
            )
            for level in range(levels)
        ]

    def step(span):
        return np.exp(-speed * span), 0, np.sqrt(variance(span)), np.exp(-rate * span)

    return on_grid(times, step, settle, 8 * np.sqrt(variance(times[-1])), 4001)


def bond_option(rate, speed, volatility, expiry, maturity, strike, sign):
    """Jamshidian's value of an option on a zero-coupon bond, on a flat curve."""
    duration = (1 - np.exp(-speed * (maturity - expiry))) / speed
    deviation = volatility * duration * np.sqrt((1 - np.exp(-2 * speed * expiry)) / (2 * speed))
    return np.exp(-rate * expiry) * black(np.exp(-rate * (maturity - expiry)), strike, deviation, sign)
