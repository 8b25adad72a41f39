"""Migrates a rule of database schema 0001, which was stored without its basis and its market.

The bases here are those that such rules were fitted in. They must never change.
"""

from typing import Any

import numpy as np

from solvers.markets import BlackScholes
from solvers.markets.base import Traits
from solvers.options.resolve import OptionRequest
from solvers.options.simulation.features.choice import Basis
from solvers.options.simulation.features.index import IndexBasis
from solvers.options.simulation.features.one_asset import OneAssetBasis
from solvers.options.simulation.features.parts import PartsBasis, payoff_text, state_names
from solvers.options.simulation.features.rainbow import RankedBasis
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.options.terms import Call, FormulaPayoff, Option, Put
from solvers.regression.formula_basis import Coordinate
from solvers.stopping.problem import Layout, Shock

_TRAITS = {
    "lognormal": Traits(is_lognormal=True),
    "heston": Traits(variances=("variance",)),
    "given": Traits(is_modelled=False),
}


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    old = stored["scene"]
    # Heston's correlation, of the price and its variance, stood in place of the one asset's own.
    is_heston = old["model"] == "heston"
    changes = {"traits": _TRAITS[old["model"]], "correlation": [[1.0]] if is_heston else old["correlation"]}
    scaled = ScaledDeal.model_validate(old | changes)
    added = {"scene": scaled, "basis": _basis(scaled), "terms": _terms(scaled)}
    return stored | added | {"tilt": None, "checks_reach": False}


def _terms(scaled: ScaledDeal) -> OptionRequest | None:
    """Return a market with the same steps, if the stored deal tells them."""
    if (
        not scaled.traits.is_lognormal
        or scaled.has_dividends
        or scaled.average_since is not None
        or len(scaled.times) < 2
    ):
        return None
    dates = np.unique(np.linspace(1, len(scaled.times) - 1, 1000).astype(int))
    market = {
        "type": "black_scholes",
        "spot": 1.0,
        "volatility": scaled.volatilities,
        "dividend_yield": scaled.yields,
        "correlation": scaled.correlation,
        "rate": {
            "times": scaled.times[dates],
            "rates": -np.log(scaled.discounts[dates]) / scaled.times[dates],
        },
    }
    option = Option.model_construct(payoff=scaled.payoff, expiry=float(scaled.times[-1]))
    return OptionRequest.model_construct(option=option, market=BlackScholes.parse(market))


def _basis(scaled: ScaledDeal) -> Basis:
    payoff = scaled.payoff
    if scaled.traits.is_modelled and scaled.asset_count == 1:
        is_heston = bool(scaled.traits.variances)
        costs = (1,) + (1,) * (scaled.average_since is not None) + (2,) * is_heston
        shocks = (Shock(3, 1),) + (Shock(3, 2), Shock(2, 2, is_spanned=True)) * is_heston
        # A stored rule only decides and values, which takes no shocks.
        directions = np.zeros((len(shocks), 1 + is_heston))
        return OneAssetBasis(layout=Layout(costs, shocks), directions=directions, zoom=1.0, average_zoom=0.5)
    if not scaled.traits.is_modelled or isinstance(payoff, FormulaPayoff):
        return _summaries(scaled)
    return _ranked(scaled) if payoff.on in ("max", "min") else _index(scaled, payoff)


def _index(scaled: ScaledDeal, payoff: Put | Call) -> IndexBasis:
    is_mean = payoff.on != "geometric_mean"
    has_drift = is_mean and bool(np.ptp(scaled.yields) > 0)
    costs = (1,) + (2,) * (is_mean + (min(payoff.weights or [0]) < 0)) + (3,) * has_drift
    shocks = (Shock(3, 1),) + (Shock(2, 3),) * scaled.asset_count * (is_mean and scaled.asset_count <= 4)
    return IndexBasis(layout=Layout(costs, shocks), has_drift=has_drift, no_risk=1e-3)


def _ranked(scaled: ScaledDeal) -> RankedBasis:
    rivals, has_pools = min(scaled.asset_count - 1, 3), scaled.asset_count > 4
    traits = [name for name in ("volatilities", "yields") if np.ptp(getattr(scaled, name)) > 0]
    costs = (1, 1, 2, 3, 2)[: 1 + rivals + has_pools] + (1, 3) * len(traits)
    by_rival = [(2, 1, True), (4, 1), (2, 2, True), (3, 2), (2, 3, True), (3, 3)][: 2 * rivals]
    shocks = [(3, 1), *by_rival, *[(1, 3), (1, 4), (1, 4)] * 3 * has_pools]
    settings = {"rivals": rivals, "pools": 3 * has_pools, "traits": traits, "decay": 0.7, "zoom": 4.0}
    return RankedBasis.model_validate({"layout": (costs, shocks), **settings})


def _summaries(scaled: ScaledDeal) -> PartsBasis:
    """The reward, and up to four prices or summaries of them."""
    payoff, count, unit = scaled.payoff, scaled.asset_count, scaled.price_unit
    on = None if isinstance(payoff, FormulaPayoff) else payoff.on
    ranks = []
    if count == 1:
        texts = state_names(scaled)
    elif on in ("max", "min"):
        texts, ranks = ["mean(s)"], [rank if on == "max" else -rank for rank in range(2, min(count, 4) + 1)]
    elif count <= 4:
        texts = [f"s[{asset}]" for asset in range(count)]
    else:
        texts = ["mean(s)", "sqrt(mean((s - mean(s))**2))", "max(s)", "min(s)"]
    cost = 2 if on and count > 1 else 1
    coordinates = [Coordinate(formula=f"s / {unit}", rank=rank, cost=cost) for rank in ranks]
    coordinates += [Coordinate(formula=f"{text} / {unit}", cost=cost) for text in texts]
    if count > 1:
        paid = payoff_text(payoff, count) if on else f"max({payoff_text(payoff, count)}, 0)"
        coordinates.insert(0, Coordinate(formula=f"{paid} * discount / {scaled.money_unit}"))
    shocks = (Shock(2, 1) if count <= 4 else Shock(1, 2),) * count * scaled.traits.is_modelled
    sizes = ", ".join(f"max(abs({name}))" for name in state_names(scaled))
    is_bounded = isinstance(payoff, Put) and payoff.weights is None
    return PartsBasis(
        layout=Layout(tuple(coordinate.cost for coordinate in coordinates), shocks),
        coordinates=coordinates,
        directions=np.eye(count)[: len(shocks)],
        scale="1" if is_bounded else f"(max({sizes}) / {unit} + 1) / 2",
        inputs=len(coordinates),
    )
