"""A price does not depend on how its deal is written down."""

import numpy as np
import pytest

from tests.solvers.options.requests import AMERICAN, request
from tests.solvers.options.simulation.deals import bermudan, formula, on, simulated

# Built-in payoffs, and the same on the vector `x`.
PAYOFFS = [
    (on("max"), "max(x) - 100"),
    (on("min", "put"), "max(100 - x)"),
    (on("min", strike=80), "min(x) - 80"),
    (on("mean", "put"), "100 - mean(x)"),
    (on("geometric_mean"), "exp(mean(log(x))) - 100"),
    (on("max", "put", 120), "max(120 - max(x), 0)"),
]
TARGET = 0.01


def random_market(rng, assets):
    loadings = rng.uniform(-0.3, 0.8, assets)
    return {
        "spot": rng.uniform(90, 110, assets),
        "volatility": rng.uniform(0.1, 0.4, assets),
        "dividend_yield": rng.uniform(0, 0.12, assets),
        "correlation": np.where(np.eye(assets), 1, np.outer(loadings, loadings)),
    }


def chosen(market, assets):
    return {
        name: value[np.ix_(assets, assets)] if value.ndim > 1 else value[assets]
        for name, value in market.items()
    }


def same(first, second):
    noise = 4 * np.hypot(first.std_error, second.std_error)
    return abs(first.price - second.price) <= noise + max(first.shortfall.value, second.shortfall.value)


@pytest.mark.parametrize("seed", range(len(PAYOFFS)))
def test_order_scale_unused_assets_and_formulas_change_no_price(seed):
    rng, (payoff, text) = np.random.default_rng(seed), PAYOFFS[seed]
    used = 5 - seed % 4
    whole = random_market(rng, used + 3)

    def priced(payoff, market):
        result = simulated(
            request(payoff, exercise=bermudan(5), **market), seed=seed, target_std_error=TARGET
        )
        assert result.converged
        return result

    market = chosen(whole, np.arange(used))
    plain = priced(payoff, market)
    assert same(plain, priced(payoff, chosen(market, rng.permutation(used))))
    assert same(plain, priced(formula(text.replace("(x", "(s").replace(" x", " s")), market))

    order, scales = rng.permutation(used + 3), 10 ** rng.uniform(-2, 2, used + 3)
    mixed = chosen(whole | {"spot": whole["spot"] * scales}, order)
    entries = ", ".join(f"s[{place}] / {scales[asset]}" for place, asset in enumerate(order) if asset < used)
    assert same(
        plain, priced(formula(text.replace("(x", f"([{entries}]").replace(" x", f" [{entries}]")), mixed)
    )


@pytest.mark.parametrize(
    ("payoff", "assets"),
    [(on("min", strike=90), 2), (on("max"), 3), (formula("where(s[0] > 1.1 * s[1], 10, 0)"), 2)],
    ids=["min", "max", "digital"],
)
def test_an_american_is_never_below_its_own_bermudan(payoff, assets):
    market = random_market(np.random.default_rng(assets), assets)
    american, on_dates = (
        simulated(request(payoff, exercise=exercise, **market), paths=4096)
        for exercise in (AMERICAN, bermudan(64))
    )
    assert american.price > on_dates.price - 2 * np.hypot(american.std_error, on_dates.std_error)
