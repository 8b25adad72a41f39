"""An option's payoff and exercise rule, and a chain's smile."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from app.pages.plots.bounds import bracket
from app.pages.plots.chart import BLUE, COLORS, GREY, INK, ORANGE, Chart, label
from app.pages.summaries.options import underlying_name
from app.pages.summary import number, spaced, spoken
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.labels import encode
from solvers.options.chains.result import ChainColumns, ChainPrices
from solvers.options.payoffs import payoff_formula
from solvers.options.pricing import OptionPrice
from solvers.options.simulation import OptionBounds
from solvers.options.valuation import ExerciseProbabilities, ExerciseThresholds

_CURVE_POINTS, _MOST_TIMES, _MOST_MARKED, _MOST_ROWS = 121, 500, 30, 1500
_YEARS = "years from now"


def price(result: OptionPrice, request: Any) -> Iterator[Chart]:
    yield from _payoff(result, request)
    yield from _boundary(result, request)
    if result.thresholds:
        yield _thresholds(result.thresholds, request)
    if result.exercise_probabilities:
        yield _exercises(result.exercise_probabilities)


def bounds(result: OptionBounds, request: Any) -> Iterator[Chart]:
    yield bracket(result, "price", "the fitted rule")
    yield from _boundary(result, request)
    yield _exercises(result.exercise_probabilities)


def chain(result: ChainPrices, request: Any) -> Iterator[Chart]:
    """Plot the underlying that has the most rows, since the strikes of two are not comparable."""
    rows = result.rows
    underlyings = encode(rows.underlying)
    commonest = np.bincount(underlyings.codes).argmax()
    name = underlyings.labels[commonest]
    suffix = "" if name is None else f": {label(name)}"
    for title, column in (("The smile", "implied_volatility"), ("Prices", "price")):
        figures = getattr(rows, column)
        known = np.flatnonzero(~np.isnan(figures) & (underlyings.codes == commonest))
        if len(known):
            shown = known[spaced(len(known), _MOST_ROWS)]
            caption = "▼ is a put and ▲ a call."
            if len(shown) < len(rows):
                caption += f" {len(shown):,} of the {len(rows):,} rows are shown."
            chart = Chart(title + suffix, caption, x="strike", y=spoken(column))
            _by_strike(chart, rows, figures, shown[np.argsort(rows.strike[shown])])
            if column == "implied_volatility":
                chart.axes.yaxis.set_major_formatter(PercentFormatter(1))
            yield chart


def _by_strike(chart: Chart, rows: ChainColumns, figures: FloatArray, shown: IntArray) -> None:
    expiries, axes = np.unique(rows.expiry[shown]), chart.axes
    shades = ScalarMappable(Normalize(expiries[0], expiries[-1]))
    for side, marker in (("put", "v"), ("call", "^")):
        of_side = shown[rows.type[shown] == side]
        if len(expiries) > len(COLORS):
            colors = shades.to_rgba(rows.expiry[of_side])
            axes.scatter(rows.strike[of_side], figures[of_side], 14, colors, marker=marker, linewidths=0)
            continue
        for expiry, color in zip(expiries, COLORS, strict=False):
            group = of_side[rows.expiry[of_side] == expiry]
            is_curve = np.diff(rows.strike[group]).all()
            axes.plot(
                rows.strike[group], figures[group], marker, color=color, ls="-" if is_curve else "", lw=1
            )
    if len(expiries) > len(COLORS):
        chart.figure.colorbar(shades, ax=axes, label="years to expiry")
    else:
        names = [f"{number(expiry, 3)} years" for expiry in expiries]
        chart.legend([Line2D([], [], color=color) for color in COLORS[: len(names)]], names)


def _spot(request: Any) -> float | None:
    """Return the price now of what the payoff is on, if that is one asset with a stated spot."""
    market = request["market"]
    is_single = all(np.size(market.get(name, 0)) == 1 for name in ("spot", "volatility", "dividend_yield"))
    is_plain = request["option"]["payoff"].get("on") not in ("weighted_sum", "running_average")
    return float(np.ravel(market["spot"])[0]) if is_single and is_plain and "spot" in market else None


def _payoff(result: OptionPrice, request: Any) -> Iterator[Chart]:
    payoff, spot = request["option"]["payoff"], _spot(request)
    marks = [mark for mark in (spot, payoff.get("strike")) if mark is not None]
    if not marks:  # A formula over several assets has no one axis.
        return
    reach = 0.4 * max(map(abs, marks)) or 4 * result.price or 1.0
    low = min(marks) - reach if payoff.get("on") == "weighted_sum" else max(min(marks) - reach, reach / 100)
    prices = np.union1d(np.linspace(low, max(marks) + reach, _CURVE_POINTS), marks)
    if payoff["type"] == "formula":
        paid = payoff_formula(payoff["formula"], 1).evaluate(
            {"s": prices, "t": np.asarray(result.times.expiry)}
        )
    else:
        paid = (prices - payoff["strike"]) * (1 if payoff["type"] == "call" else -1)
    chart = Chart("Payoff and value", x=underlying_name(payoff), y="money")
    chart.axes.plot(prices, np.maximum(paid, np.zeros_like(prices)), color=GREY, label="payoff at expiry")
    if spot is None:
        chart.axes.axhline(result.price, color=ORANGE, linestyle="--", linewidth=1.2, label="price now")
    else:
        if result.std_error is None and request["market"]["type"] == "black_scholes":
            with suppress(InputError):  # A grid need not reach every spot.
                chart.axes.plot(prices, result.act(prices.tolist()).values, color=BLUE, label="value now")
        chart.axes.plot(spot, result.price, "o", color=ORANGE, markersize=6, label="price at the spot")
    chart.legend()
    yield chart


def _boundary(result: OptionPrice | OptionBounds, request: Any) -> Iterator[Chart]:
    if (boundary := result.boundary) is None:
        return
    times, edges = boundary.times, np.array([boundary.lower, boundary.upper])
    is_open = ~np.isnan(edges).all(axis=0)
    if len(times) < 2 or not is_open.any():
        return
    edges[edges <= 0] = np.nan  # A region that reaches down to 0 has no lower edge to draw.
    # A time that stands alone, such as the eve of a dividend, has no width to shade.
    is_bermudan = request["option"]["exercise"]["type"] == "bermudan"
    is_sparse = is_bermudan and len(result.times.exercise) <= _MOST_MARKED
    neighbours = np.pad(is_open, 1)
    alone = np.flatnonzero(is_open & (is_sparse | ~(neighbours[:-2] | neighbours[2:])))[:_MOST_TIMES]
    curve = spaced(len(times), 0 if is_sparse else _MOST_TIMES)

    chart = Chart("Exercise boundary", "Exercise while the spot is in the shaded region.", x=_YEARS, y="spot")
    axes = chart.axes
    axes.plot(times[curve], edges.T[curve], "-", times[alone], edges.T[alone], "o", color=BLUE)
    _mark_strike(chart, request)
    if (spot := _spot(request)) is not None:
        axes.plot(0, spot, "o", color=ORANGE, markersize=6, label="spot now")
    axes.margins(y=0.2)
    limits = np.array(axes.set_ylim(max(axes.get_ylim()[0], 0), None))
    low, high = np.where(np.isnan(edges) & is_open, limits[:, None], edges)
    axes.fill_between(times[curve], low[curve], high[curve], color=BLUE, alpha=0.15, lw=0, label="exercise")
    axes.vlines(times[alone], low[alone], high[alone], color=BLUE, alpha=0.2, linewidth=5)
    chart.legend()
    yield chart


def _thresholds(thresholds: ExerciseThresholds, request: Any) -> Chart:
    side = "above" if request["option"]["payoff"]["type"] == "call" else "below"
    caption = (
        f"Exercise at or {side} the line of the scenario that you see. The average model ignores scenarios."
    )
    chart = Chart("Exercise thresholds", caption, x=_YEARS, y="spot")
    kept = spaced(len(thresholds.times), _MOST_TIMES)
    times, marker = thresholds.times[kept], "o" if len(kept) <= _MOST_MARKED else ""
    ups = np.ravel(request["market"]["up"])
    for scenario in spaced(thresholds.by_scenario.shape[1], len(COLORS)):
        name = f"up {number(ups[scenario], 4)}"
        chart.axes.plot(times, thresholds.by_scenario[kept, scenario], marker=marker, label=name)
    chart.axes.plot(times, thresholds.average_model[kept], color=INK, linestyle="--", label="average model")
    _mark_strike(chart, request)
    chart.legend()
    return chart


def _mark_strike(chart: Chart, request: Any) -> None:
    if (strike := request["option"]["payoff"].get("strike")) is not None:
        chart.axes.axhline(strike, color=GREY, linestyle=":", linewidth=1.2, label="strike")


def _exercises(exercises: ExerciseProbabilities) -> Chart:
    caption = "The risk-neutral chance that the fitted rule has exercised by each time."
    chart = Chart("When it is exercised", caption, x=_YEARS, y="exercised so far")
    kept = spaced(len(exercises.times), _MOST_TIMES)
    times, shares = np.append(0, exercises.times[kept]), np.append(0, exercises.probabilities.cumsum()[kept])
    chart.axes.step(times, shares, where="post")
    chart.axes.fill_between(times, shares, step="post", alpha=0.15, linewidth=0)
    chart.axes.set_ylim(0, 1)
    chart.axes.yaxis.set_major_formatter(PercentFormatter(1))
    return chart
