"""Chooses the basis for a deal. Nothing here affects a rule that is stored already."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray
from solvers.core.random_normals import Singles
from solvers.formulas import Formula
from solvers.options.simulation.features.index import IndexBasis
from solvers.options.simulation.features.one_asset import OneAssetBasis
from solvers.options.simulation.features.parts import (
    PartsBasis,
    RankedVector,
    named_values,
    payoff_text,
    shapes_of,
    state_names,
)
from solvers.options.simulation.features.rainbow import MOST_CONTENDERS, Contenders, RankedBasis
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.options.terms import Call, FormulaPayoff, Put
from solvers.regression.formula_basis import Coordinate, Parts, choose_coordinates, parts_of
from solvers.stopping.problem import Layout, Shock

Basis = Annotated[OneAssetBasis | IndexBasis | RankedBasis | PartsBasis, Field(discriminator="type")]

# Up to so many assets, each has a shock of its own beside their index's.
_FEW_ASSETS = 4
_LEADING_SHOCK, _OWN_SHOCK = Shock(3, 1), Shock(2, 3)
# The price's shock, a variance's, and a mix of the two for their products.
_ONE_ASSETS_SHOCKS = (_LEADING_SHOCK, Shock(3, 2), Shock(2, 2, is_spanned=True))
# More rivals would leave a lower degree for each.
_RIVAL_COSTS = (1, 2, 3)
# A chosen regressor may be a polynomial in all that it is given.
_MOST_INPUTS = 5
# Two directions are one, and a gradient keeps its direction from state to state, above these cosines.
_SAME, _STEADY = 0.999, 0.9
# A move in log price, for gradients. Traits that differ by less are equal.
_NUDGE = 1e-4


def choose_basis(scaled: ScaledDeal, directions: FloatArray, sample: Callable[[], Singles]) -> Basis:
    """`directions` are one asset's shocks, and `sample` returns some states of the paths to be fitted."""
    payoff = scaled.payoff
    if not scaled.traits.is_modelled or isinstance(payoff, FormulaPayoff):
        return _of_parts(scaled, directions, sample())
    if scaled.asset_count > 1:
        return _ranked(Contenders.of(scaled)) if payoff.on in ("max", "min") else _index(scaled, payoff)
    costs = (1,) + (1,) * (scaled.average_since is not None) + (2,) * len(scaled.traits.variances)
    layout = Layout(costs, _ONE_ASSETS_SHOCKS[: len(directions)])
    return OneAssetBasis(layout=layout, directions=directions, zoom=1.0, average_zoom=0.5)


def _index(scaled: ScaledDeal, payoff: Put | Call) -> IndexBasis:
    is_arithmetic, is_spread = payoff.on != "geometric_mean", min(payoff.weights or [0]) < 0
    has_drift = is_arithmetic and bool(np.ptp(scaled.yields) > 0)
    own_shocks = scaled.asset_count * (is_arithmetic and scaled.asset_count <= _FEW_ASSETS)
    costs = (1,) + (2,) * is_arithmetic + (2,) * is_spread + (3,) * has_drift
    layout = Layout(costs, (_LEADING_SHOCK,) + (_OWN_SHOCK,) * own_shocks)
    return IndexBasis(layout=layout, has_drift=has_drift, no_risk=1e-3)


def _ranked(contenders: Contenders) -> RankedBasis:
    rival_costs = _RIVAL_COSTS[: len(contenders.yields) - 1]
    pools = 3 * (len(contenders.yields) - 1 > len(rival_costs))
    traits = [name for name in ("volatilities", "yields") if np.ptp(getattr(contenders, name)) > _NUDGE]
    costs = (1, *rival_costs, *(2,) * (pools > 0), *(1, 3) * len(traits))
    shocks = [_LEADING_SHOCK]
    for cost in rival_costs:
        shocks += [Shock(2, cost, is_spanned=True), Shock(4 if cost == 1 else 3, cost)]
    shocks += [Shock(1, 3), Shock(1, 4), Shock(1, 4)] * pools
    settings = {"rivals": len(rival_costs), "pools": pools, "traits": traits, "decay": 0.7, "zoom": 4.0}
    return RankedBasis.model_validate({"layout": Layout(costs, tuple(shocks)), **settings})


def _of_parts(scaled: ScaledDeal, directions: FloatArray, states: Singles) -> PartsBasis:
    shapes, names, count = shapes_of(scaled), state_names(scaled), scaled.asset_count
    sample = named_values(scaled, len(scaled.times) - 1, states)
    payoff = Formula.parse(payoff_text(scaled.payoff, count), shapes)
    parts = parts_of([payoff], names)
    is_basket = scaled.traits.is_lognormal and count > 1
    # Any of the user's own columns may tell of the future. In a model, the assets that are paid on tell all.
    assets = _assets_used(payoff, parts, sample) if is_basket else list(range(count))
    variables = [f"s[{asset}]" for asset in assets] if count > 1 else names
    coordinates = choose_coordinates(parts, variables, shapes, sample)
    ranked = []
    if is_basket:
        ranked = [each for vector in parts.vectors if (each := _ranked_vector(scaled, *vector, sample))]
        sorted_twice = {vector.formula for vector in ranked}
        coordinates = [each for each in coordinates if abs(each.rank) < 2 or each.formula not in sorted_twice]
        directions, shocks = _basket_shocks(scaled, coordinates, assets, sample, bool(ranked))
    else:
        shocks = _ONE_ASSETS_SHOCKS[: len(directions)]
    costs = tuple(coordinate.cost for coordinate in coordinates)
    for vector in ranked:
        costs, shocks = costs + vector.basis.layout.costs[1:], shocks + vector.basis.layout.shocks
    return PartsBasis(
        layout=Layout(costs, shocks),
        coordinates=coordinates,
        directions=directions,
        scale=_scale(scaled, parts, sample),
        inputs=_MOST_INPUTS,
        ranked=ranked,
    )


def _scale(scaled: ScaledDeal, parts: Parts, sample: dict[str, Any]) -> str:
    """Return a smooth formula that grows as the payoff's first smooth part does."""
    for text in parts.smooth[:1]:
        sizes = np.abs(Formula.parse(text, shapes_of(scaled)).evaluate(sample))
        if 0 < (size := 3 * float(np.quantile(sizes, 0.75))) < np.inf:
            return f"sqrt(1 + ({text} / {size!r})**2)"
    return "1"


def _assets_used(payoff: Formula, parts: Parts, sample: dict[str, Any]) -> list[int]:
    """Return the assets whose shuffling changes the payoff, or any of its parts."""
    texts = [*parts.kinks, *parts.smooth, *parts.sums, *(text for text, _ in parts.vectors)]
    formulas = [payoff, *(Formula.parse(text, payoff.shapes, shape=None) for text in texts)]
    before = [formula.evaluate(sample) for formula in formulas]

    def is_used(asset: int) -> bool:
        prices = sample["s"].copy(order="K")
        prices[:, asset] = prices[::-1, asset]
        after = (formula.evaluate(sample | {"s": prices}) for formula in formulas)
        return not all(np.array_equal(*pair, equal_nan=True) for pair in zip(before, after, strict=True))

    return [asset for asset in range(sample["s"].shape[1]) if is_used(asset)] or [0]


def _gradients(formula: Formula, sample: dict[str, Any]) -> FloatArray:
    """Return the derivatives in the log prices: by state, any axis of the formula's own, and asset."""
    moves = _NUDGE * np.eye(sample["s"].shape[1])
    up, down = (
        np.stack([formula.evaluate(sample | {"s": sample["s"] * (1 + side * move)}) for move in moves], -1)
        for side in (1, -1)
    )
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nan_to_num(up - down, posinf=0, neginf=0) / (2 * _NUDGE))


def _directions(scaled: ScaledDeal, exposures: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the volatilities of these sums of log prices, and their shocks: any normal, if riskless."""
    loadings = exposures * scaled.volatilities
    volatilities = np.linalg.norm(loadings @ scaled.factor, axis=-1, keepdims=True)
    is_risky = volatilities > _NUDGE * np.abs(loadings).sum(axis=-1, keepdims=True)
    directions = np.where(
        is_risky, loadings / np.where(is_risky, volatilities, 1), np.eye(scaled.asset_count)[0]
    )
    return volatilities[..., 0], directions


def _ranked_vector(scaled: ScaledDeal, text: str, sign: int, sample: dict[str, Any]) -> RankedVector | None:
    """An entry a·S + b is the price a·S, counted from b. Other entries are taken as the nearest such."""
    formula = Formula.parse(text, shapes_of(scaled), shape=None)
    few = sample | {"s": sample["s"][:32]}
    entries, gradients = formula.evaluate(few), _gradients(formula, few)
    sizes = np.abs(gradients).sum(axis=2) * (1 if gradients.sum() >= 0 else -1)
    origin, unit = float(np.median(entries - sizes)), float(sizes.mean())
    prices = (entries - origin).mean(axis=0)
    if not 1 < formula.shape[0] <= MOST_CONTENDERS or not (prices * unit > 0).all():
        return None
    exposures = gradients.mean(axis=0) / prices[:, None]
    volatilities, directions = _directions(scaled, exposures)
    yields = exposures @ (scaled.yields + scaled.volatilities**2 / 2) - volatilities**2 / 2
    contenders = Contenders(sign * int(np.sign(unit)), volatilities, yields, directions @ scaled.factor)
    return RankedVector(
        formula=text,
        origin=origin,
        unit=unit,
        sign=contenders.sign,
        volatilities=volatilities,
        yields=yields,
        directions=directions,
        basis=_ranked(contenders),
    )


def _basket_shocks(
    scaled: ScaledDeal,
    coordinates: list[Coordinate],
    assets: list[int],
    sample: dict[str, Any],
    is_ranked: bool,
) -> tuple[FloatArray, tuple[Shock, ...]]:
    """Return the shock of each part that keeps its direction, and then the assets' own."""
    few = sample | {"s": sample["s"][:32]}
    candidates = []
    for coordinate in coordinates:
        if not coordinate.rank and not coordinate.formula.removeprefix("s[").removesuffix("]").isdigit():
            gradients = _gradients(Formula.parse(coordinate.formula, shapes_of(scaled)), few)
            by_state, mean = _directions(scaled, gradients)[1], _directions(scaled, gradients.mean(axis=0))[1]
            if (by_state @ scaled.correlation @ mean).mean() > _STEADY:
                candidates.append((mean, Shock(3, coordinate.cost)))
    if not is_ranked:
        own = Shock(2, 1 + 2 * bool(candidates)) if len(assets) <= _FEW_ASSETS else Shock(1, 3)
        candidates += [(np.eye(scaled.asset_count)[asset], own) for asset in assets]
    kept: list[tuple[FloatArray, Shock]] = []
    for direction, shock in candidates:
        if all(abs(direction @ scaled.correlation @ other) < _SAME for other, _ in kept):
            kept.append((direction, shock))
    directions = np.array([direction for direction, _ in kept]).reshape(-1, scaled.asset_count)
    return directions, tuple(shock for _, shock in kept)
