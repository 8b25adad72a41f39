"""Migrates a rule of database schema 0001, which was stored without its basis and its market.

The bases here are those that such rules were fitted in. They must never change.
"""

from typing import Any

import numpy as np

from solvers.options.contracts import Call, FormulaPayoff, Option, Put
from solvers.options.markets import BlackScholes
from solvers.options.resolve import OptionRequest
from solvers.options.simulation.features.choice import Basis
from solvers.options.simulation.features.index import IndexBasis
from solvers.options.simulation.features.one_asset import OneAssetBasis
from solvers.options.simulation.features.parts import PartsBasis, payoff_text, state_names
from solvers.options.simulation.features.ranking import RankedBasis
from solvers.options.simulation.scene import Scene
from solvers.regression.formula_basis import Coordinate
from solvers.stopping.problem import Layout, Shock


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    scene = Scene.model_validate(stored["scene"])
    added = {"basis": _basis(scene), "terms": _terms(scene), "tilt": None, "checks_reach": False}
    return stored | added


def _terms(scene: Scene) -> OptionRequest | None:
    """Return a market with the same steps, if the scene tells them."""
    if (
        scene.model != "lognormal"
        or scene.has_dividends
        or scene.average_since is not None
        or len(scene.times) < 2
    ):
        return None
    dates = np.unique(np.linspace(1, len(scene.times) - 1, 1000).astype(int))
    market = {
        "type": "black_scholes",
        "spot": 1.0,
        "volatility": scene.volatilities,
        "dividend_yield": scene.yields,
        "correlation": scene.correlation,
        "rate": {"times": scene.times[dates], "rates": -np.log(scene.discounts[dates]) / scene.times[dates]},
    }
    option = Option.model_construct(payoff=scene.payoff, expiry=float(scene.times[-1]))
    return OptionRequest.model_construct(option=option, market=BlackScholes.parse(market))


def _basis(scene: Scene) -> Basis:
    payoff = scene.payoff
    if scene.model != "given" and scene.asset_count == 1:
        is_heston = scene.model == "heston"
        costs = (1,) + (1,) * (scene.average_since is not None) + (2,) * is_heston
        shocks = (Shock(3, 1),) + (Shock(3, 2), Shock(2, 2, is_spanned=True)) * is_heston
        return OneAssetBasis(layout=Layout(costs, shocks), zoom=1.0, average_zoom=0.5)
    if scene.model == "given" or isinstance(payoff, FormulaPayoff):
        return _summaries(scene)
    return _ranked(scene) if payoff.on in ("max", "min") else _index(scene, payoff)


def _index(scene: Scene, payoff: Put | Call) -> IndexBasis:
    is_mean = payoff.on != "geometric_mean"
    has_drift = is_mean and bool(np.ptp(scene.yields) > 0)
    costs = (1,) + (2,) * (is_mean + (min(payoff.weights or [0]) < 0)) + (3,) * has_drift
    shocks = (Shock(3, 1),) + (Shock(2, 3),) * scene.asset_count * (is_mean and scene.asset_count <= 4)
    return IndexBasis(layout=Layout(costs, shocks), has_drift=has_drift, no_risk=1e-3)


def _ranked(scene: Scene) -> RankedBasis:
    rivals, has_pools = min(scene.asset_count - 1, 3), scene.asset_count > 4
    traits = [name for name in ("volatilities", "yields") if np.ptp(getattr(scene, name)) > 0]
    costs = (1, 1, 2, 3, 2)[: 1 + rivals + has_pools] + (1, 3) * len(traits)
    by_rival = [(2, 1, True), (4, 1), (2, 2, True), (3, 2), (2, 3, True), (3, 3)][: 2 * rivals]
    shocks = [(3, 1), *by_rival, *[(1, 3), (1, 4), (1, 4)] * 3 * has_pools]
    settings = {"rivals": rivals, "pools": 3 * has_pools, "traits": traits, "decay": 0.7, "zoom": 4.0}
    return RankedBasis.model_validate({"layout": (costs, shocks), **settings})


def _summaries(scene: Scene) -> PartsBasis:
    """The reward, and up to four prices or summaries of them."""
    payoff, count, unit = scene.payoff, scene.asset_count, scene.price_unit
    on = None if isinstance(payoff, FormulaPayoff) else payoff.on
    ranks = []
    if count == 1:
        texts = state_names(scene)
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
        coordinates.insert(0, Coordinate(formula=f"{paid} * discount / {scene.money_unit}"))
    shocks = (Shock(2, 1) if count <= 4 else Shock(1, 2),) * count * (scene.model != "given")
    sizes = ", ".join(f"max(abs({name}))" for name in state_names(scene))
    is_bounded = isinstance(payoff, Put) and payoff.weights is None
    return PartsBasis(
        layout=Layout(tuple(coordinate.cost for coordinate in coordinates), shocks),
        coordinates=coordinates,
        directions=np.eye(count)[: len(shocks)],
        scale="1" if is_bounded else f"(max({sizes}) / {unit} + 1) / 2",
        inputs=len(coordinates),
    )
