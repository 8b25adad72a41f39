"""An option's payoff and exercise rule."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from app.pages.plots.bounds import bracket
from app.pages.plots.chart import BLUE, COLORS, GREEN, GREY, INK, ORANGE, Chart
from app.pages.summaries.options import underlying_name
from app.pages.summary import number, spaced
from solvers.core.errors import InputError
from solvers.options.payoffs import payoff_formula
from solvers.options.pricing import OptionPrice
from solvers.options.simulation import OptionBounds
from solvers.options.valuation import ExerciseProbabilities, ExerciseThresholds

_CURVE_POINTS, _MOST_TIMES, _MOST_MARKED = 121, 500, 30
_YEARS = "years from now"


def price(result: OptionPrice, request: Any) -> Iterator[Chart]:
    if result.thresholds:
        yield _thresholds(result.thresholds, request)
    yield from _payoff(result, request)
    yield from _boundary(result, request)
    if result.exercise_probabilities:
        yield _exercises(result.exercise_probabilities)


def bounds(result: OptionBounds, request: Any) -> Iterator[Chart]:
    yield bracket(result, "price", "the fitted rule")
    yield from _boundary(result, request)
    yield _exercises(result.exercise_probabilities)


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
    if len(ex_dates := result.times.dividends[:_MOST_TIMES]):
        axes.vlines(
            ex_dates, limits[0], limits[1], color=GREEN, linestyle="--", linewidth=1, label="ex-dividend"
        )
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
