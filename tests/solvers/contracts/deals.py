"""Unlike contracts, each with its true value."""

from functools import cache

import numpy as np

from tests.solvers.contracts.truths import black, lognormal, with_level

STOCK = {"type": "black_scholes", "spot": 100, "volatility": 0.3, "rate": 0.04, "dividend_yield": 0.02}
RATES = {"type": "hull_white", "rate": 0.03, "mean_reversion": 0.05, "volatility": 0.01}
GAS = {
    "type": "forward_curve",
    "forwards": {"times": [0, 0.5], "prices": [26, 34]},
    "factors": [{"volatility": 0.8, "mean_reversion": 6}],
}
SWAPTION = {
    "type": "swaption",
    "side": "payer",
    "notional": 100,
    "fixed_rate": 0.03,
    "schedule": [*range(1, 11)],
}
QUARTERS, MONTHS = np.arange(1, 9) / 4, np.arange(13) / 12
STORAGE = {
    "type": "storage",
    "times": MONTHS.tolist(),
    "capacity": 6,
    "final": 2,
    "injection_cost": 0.3,
    "withdrawal_efficiency": 0.98,
    "ratchets": [
        {"level": 0, "max_injection": 2, "max_withdrawal": 1},
        {"level": 3, "max_injection": 1, "max_withdrawal": 2},
    ],
}


def formula(times, market=STOCK, **terms):
    return {"market": market, "contract": {"type": "formula", "times": np.asarray(times).tolist(), **terms}}


def put_value(strike=100, times=QUARTERS, **market):
    def settle(date, s, going):
        return np.maximum(strike - s, 0 if going is None else going)

    return lognormal(times, settle, points=20_001, **market)[0]


def storage_value(prices=(26, 34), volatility=0.8, rate=0.0):
    def cash(move, s):
        return -move * (s + 0.3 if move > 0 else 0.98 * s)

    def moves(level):
        return range(-1, 3) if level < 3 else range(-2, 2)

    forwards = np.where(MONTHS < 0.5, *prices)
    return with_level(MONTHS, forwards, volatility, 6, cash, 7, moves, lambda level: level == 2, rate)[0]


def swaption():
    # By convolution in the rate, on two grids. QuantLib's finite differences agree.
    return {"market": RATES, "contract": SWAPTION}, 4.688199


def barrier_note():
    def settle(date, s, going):
        going = (
            np.array([np.full_like(s, 100), np.minimum(s, 100)]) if going is None else np.minimum(going, 100)
        )
        return 2 * (s >= 70) + np.array([np.where(s < 60, going[1], going[0]), going[1]])

    request = formula(
        QUARTERS,
        memory={"hit": {"initial": 0, "next": "hit or s < 60"}},
        cashflow="2 * (s >= 70)",
        issuer={"when": "i < 7", "payoff": 100},
        redemption="where(hit, min(s, 100), 100)",
    )
    return request, lognormal(QUARTERS, settle, points=800_001)[0]


def convertible():
    def call_price(date):
        return 103 + 6 * ((date + 1) % 4) / 4

    def settle(date, s, going):
        capped = np.minimum(
            call_price(date) if date in (1, 2, 4, 5) else np.inf, 100 if going is None else going
        )
        return 6 * (date % 4 == 3) + np.maximum(np.maximum(0.9 * s, 104 * (date == 3)), capped)

    bond = {
        "type": "bond",
        "face": 100,
        "coupon_rate": 0.06,
        "coupon_times": [1, 2],
        "calls": [{"time": time, "price": 103} for time in (0.5, 0.75, 1.25, 1.5)],
        "puts": [{"time": 1, "price": 104}],
        "conversion": {"ratio": 0.9, "times": QUARTERS.tolist()},
    }
    return {"market": STOCK, "contract": bond}, lognormal(QUARTERS, settle)[0]


def knock_out():
    def settle(date, s, going):
        return np.where(s >= 130, 1, np.maximum(s - 100, 0 if going is None else going))

    request = formula(QUARTERS[:4], trigger={"when": "s >= 130", "payoff": 1}, holder={"payoff": "s - 100"})
    return request, lognormal(QUARTERS[:4], settle, points=800_001)[0]


def storage():
    return {"market": GAS, "contract": STORAGE}, storage_value()


def jump_call():
    """Merton's series. Without a yield, a call is never exercised early."""
    jumps, counts = {"intensity": 0.2, "log_mean": -0.5, "log_std": 0.3}, np.arange(30)
    chances = np.exp(-0.2) * 0.2**counts / np.cumprod(counts.clip(min=1), dtype=float)
    growth = -0.5 + 0.3**2 / 2
    forwards = 100 * np.exp(0.04 - 0.2 * np.expm1(growth) + counts * growth)
    truth = np.exp(-0.04) * chances @ black(forwards, 95, np.sqrt(0.15**2 + counts * 0.3**2))
    market = STOCK | {"volatility": 0.15, "dividend_yield": 0, "jumps": jumps}
    return formula(QUARTERS[:4], market, holder={"payoff": "s - 95"}), truth


def geometric_basket():
    """The geometric mean is one lognormal asset."""
    variance = 0.3**2 * (1 + 3 * 0.4) / 4
    truth = put_value(
        100, QUARTERS[:4], volatility=variance**0.5, dividend_yield=0.02 + (0.3**2 - variance) / 2
    )
    market = STOCK | {"spot": [100] * 4, "correlation": 0.4}
    return formula(QUARTERS[:4], market, holder={"payoff": "100 - prod(s) ** 0.25"}), truth


def heston_call():
    """Lewis's integral. Feller's condition fails, so the steps' bias is large."""
    market = {"variance": 0.04, "mean_reversion": 1.5, "long_run_variance": 0.06, "vol_of_vol": 0.8}
    u = (np.arange(40_000) + 0.5) / 200
    b = 1.5 + 0.7 * 0.8 * (1j * u + 0.5)
    d = np.sqrt(b**2 + 0.8**2 * (u**2 + 0.25))
    g, decay = (b - d) / (b + d), np.exp(-d)
    exponent = 1.5 * 0.06 * (b - d - 2 * np.log((1 - g * decay) / (1 - g))) + 0.04 * (b - d) * (1 - decay) / (
        1 - g * decay
    )
    integral = (np.exp(1j * u * 0.04 + exponent / 0.8**2).real / (u**2 + 0.25)).sum() / 200
    market |= {"type": "heston", "spot": 100, "correlation": -0.7, "rate": 0.04}
    return formula([0.5, 1], market, holder={"payoff": "s - 100"}), 100 - 100 * np.exp(
        -0.02
    ) * integral / np.pi


UNLIKE = {
    deal.__name__: cache(deal)
    for deal in (
        swaption,
        barrier_note,
        convertible,
        knock_out,
        storage,
        jump_call,
        geometric_basket,
        heston_call,
    )
}
