"""Which plots each MDP task gets."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, NullFormatter

from app.pages.plots import by_state, limits
from app.pages.plots.chart import ORANGE, Chart, count_on, label
from app.pages.plots.maps import Plane
from app.pages.plots.scales import Scale
from app.pages.summaries.mdp import value_name
from app.pages.summaries.states import at_start, losses
from app.pages.summary import counted, spaced
from solvers.core.arrays import FloatArray, LabelArray
from solvers.mdp import Evaluation, Solution
from solvers.mdp.approximation.result import Approximation
from solvers.mdp.learning.result import Learned
from solvers.mdp.results.policy_result import PolicyResult

_MOST_SCENARIOS, _MOST_CLUSTERS, _MOST_MARKED = 5, 500, 40


def solution(result: Solution, request: Any) -> Iterator[Chart]:
    values, policies = {"value": result.values}, {"policy": result.policy}
    if robustness := result.robustness:
        case = f"{request['uncertainty']['stance']} case"
        values = {
            f"this policy, {case}": result.values,
            f"trusting policy, {case}": robustness.nominal_policy_worst_case,
            "this policy, as stated": robustness.values_if_nominal,
            "trusting policy, as stated": robustness.nominal_values,
        }
        policies = {"this policy": result.policy, "trusting policy": robustness.nominal_policy}
    elif result.scenarios:
        shown = result.scenarios[:_MOST_SCENARIOS]
        values = {"mean": result.values} | {f"in {label(each.name)}": each.values for each in shown}
    yield from limits.by_period(result, request)
    yield from _Model(result, request).overview(values, policies)
    yield from _convergence(result)


def evaluation(result: Evaluation, request: Any) -> Iterator[Chart]:
    model = _Model(result, request)
    values = {"this policy": result.values, "the best policy": result.optimal_values}
    policies = {"this policy": result.policy, "the best policy": result.optimal_policy}
    yield from limits.outcome(result)
    yield from limits.by_period(result, request)
    yield from model.overview(values, policies)
    if result.gain is None:
        by_time, unit = losses(result), value_name(result, request)
        by_time[np.isinf(by_time)] = np.nan
        chart = model.amounts("Loss against the best policy", unit, by_time.max(axis=0))
        chart.caption += "For each state, the largest loss from any period." * (len(by_time) > 1)
        yield chart
        if len(by_time) > 1:
            yield _loss_by_period(result, by_time.max(axis=1)[:-1], unit)
    shares = result.long_run_distribution
    if shares is not None and result.reach < 1:  # Or else all of it is spent in terminal states.
        yield model.amounts("Where the policy spends its time", "long-run share", shares)


def _loss_by_period(result: Evaluation, largest: FloatArray, unit: str) -> Chart:
    chart = Chart("Loss by period", "The largest loss of any state, from each period on.", x="period", y=unit)
    shown = np.union1d(spaced(len(largest), _MOST_CLUSTERS), largest.argmax())
    chart.axes.plot(shown, largest[shown], marker="o" if len(shown) < _MOST_MARKED else "")
    if result.differing_counts is not None:
        errs, edges = result.differing_counts[shown] > 0, np.append(shown, len(largest)) - 0.5
        chart.axes.stairs(
            errs * largest.max(), edges, fill=True, color=ORANGE, alpha=0.15, label="the rule errs"
        )
        chart.legend()
    chart.axes.set_ylim(bottom=0)
    count_on(chart.axes.xaxis)
    return chart


def approximation(result: Approximation, request: Any) -> Iterator[Chart]:
    model, values = _Model(result, request), {"approximate": result.values}
    if result.optimal_values is not None:
        values["exact"] = result.optimal_values
    yield from model.overview(values, {"policy": result.policy})
    if result.cluster_count < len(result.states):
        yield _clusters(result, model.layout)
    if result.refinement and len(result.refinement) > 1:
        caption = "Clusters split until the error bound is met. Those of equal value then merge."
        chart = Chart("Refinement", caption, x="round", y="clusters")
        chart.axes.plot(range(1, len(result.refinement) + 1), result.refinement, marker="o")
        chart.axes.set_ylim(bottom=0)
        count_on(chart.axes.xaxis)
        count_on(chart.axes.yaxis)
        yield chart
    else:
        yield from _convergence(result)


def learning(result: Learned, request: Any) -> Iterator[Chart]:
    model, curve, values = _Model(result, request), result.learning_curve, {"learned": result.values}
    steps = "steps" if request["model"] else "replays of a row of the log"
    chart = Chart("Learning curve", "What the start is worth.", x=steps, y=result.objective)
    chart.axes.plot(curve.steps, curve.value, marker="o", label="as the learner believes")
    if curve.policy_value is not None:
        chart.axes.plot(curve.steps, curve.policy_value, "--", label="truly, under its policy")
    chart.axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    chart.legend()
    yield chart
    visits = model.amounts("Visited states", "visits", result.visits.astype(float), is_count=True)
    visits.caption += f"{result.states_visited:,} of {len(result.states):,} states were reached."
    if isinstance(model.layout, Plane):
        visits.caption += " No step was taken from a grey cell."
    yield visits
    if result.policy_values is not None:
        values["truly, under the policy"] = result.policy_values
    yield from model.overview(values, {"policy": result.policy})


class _Model:
    """Draws numbers by state on a map if the states lie in a plane, or else along their list."""

    def __init__(self, result: PolicyResult, request: Any) -> None:
        self._result = result
        is_relative = request["criterion"]["type"] == "average"
        self._unit = f"relative {result.objective}" if is_relative else value_name(result, request)
        self._when = " at time 0" if result.values.ndim == 2 else ""
        plane = Plane.of(result.states, request["model"]) if request["model"] else None
        self.layout = plane or Scale.of(result.states, "state")

    def amounts(self, title: str, unit: str, numbers: FloatArray, is_count: bool = False) -> Chart:
        """Draw numbers that are never negative."""
        if isinstance(self.layout, Plane):
            return self.layout.amounts(title, unit, numbers, is_count)
        return by_state.amounts(title, unit, self.layout, {unit: numbers}, from_zero=True)

    def overview(
        self, values: Mapping[str, FloatArray], policies: Mapping[str, LabelArray]
    ) -> Iterator[Chart]:
        """Draw the result's values and policy, which come first in each mapping, beside any others."""
        layout, policy, when = self.layout, self._result.policy, self._when
        if isinstance(layout, Scale):
            series = {name: at_start(numbers) for name, numbers in values.items()}
            yield by_state.amounts(f"Values{when}", self._unit, layout, series)
            if policy.ndim == 2:
                yield by_state.actions_in_time(layout, policy)
            elif (policy != None).any():  # noqa: E711
                at_first = {name: at_start(each) for name, each in policies.items()}
                yield by_state.actions(f"Policy{when}", layout, at_first)
        elif layout.exits is None:
            yield layout.amounts(f"Values{when}", self._unit, at_start(self._result.values))
            yield layout.actions(f"Policy{when}", at_start(policy))
            for name, other in list(policies.items())[1:]:
                yield layout.actions(f"{name.capitalize()}{when}", at_start(other))
        else:
            yield self._city(layout)
            for name, other in list(policies.items())[1:]:
                worth = next(numbers for each, numbers in values.items() if each.startswith(name))
                chart = layout.amounts(f"{name.capitalize()}{when}", self._unit, at_start(worth))
                layout.add_arrows(chart, at_start(other), at_start(other) != at_start(policy))
                chart.caption += "Its values in the same case. Red arrows differ from this result's policy."
                yield chart

    def _city(self, city: Plane) -> Chart:
        result = self._result
        chart = city.amounts(f"The city{self._when}", self._unit, at_start(result.values))
        chart.caption += "Arrows are the policy and stars the exits. Grey is a wall, or has no way out."
        is_wrong = np.zeros(len(result.states), dtype=bool)
        if isinstance(result, Evaluation):
            is_wrong[result.state_index.find(result.differing_states)] = True
            chart.caption += " Red arrows are not optimal."
        city.add_arrows(chart, at_start(result.policy), is_wrong)
        return chart


def _clusters(result: Approximation, layout: Plane | Scale) -> Chart:
    if isinstance(layout, Plane):
        chart = layout.groups(f"The {counted(result.cluster_count, 'cluster')}", result.clusters)
        chart.caption += "States in one cluster share a colour, though colours repeat."
        return chart
    sizes = np.sort(np.bincount(result.clusters))[::-1]
    shown = spaced(len(sizes), _MOST_CLUSTERS)
    chart = Chart("Cluster sizes", x="clusters, largest first", y="states")
    chart.axes.stairs(sizes[shown], np.append(shown, len(sizes)) + 0.5, fill=True)
    count_on(chart.axes.xaxis)
    count_on(chart.axes.yaxis)
    return chart


def _convergence(result: Solution) -> Iterator[Chart]:
    iterations, residuals = result.convergence.iterations, result.convergence.residuals
    is_shown = residuals > 0
    if np.count_nonzero(is_shown) > 1:
        caption = "How far the values were from meeting Bellman's equation. The error bound follows from it."
        axes = {"x": "iteration", "y": "Bellman residual"}
        if result.interval is not None:
            caption, axes = (
                "The gap between the best mixture so far and the bound.",
                {"x": "solve", "y": "gap"},
            )
        elif residuals[-1] == 0:
            caption += f" At iteration {iterations[-1]:,} it is 0."
        chart = Chart("Convergence", caption, axes["x"], axes["y"])
        shown = residuals[is_shown]
        chart.axes.semilogy(iterations[is_shown], shown, marker="o" if len(shown) < _MOST_MARKED else "")
        chart.axes.set_ylim(shown.min() / 10, shown.max() * 10)  # Room for two ticks at least.
        chart.axes.yaxis.set_major_formatter("{x:g}")
        chart.axes.yaxis.set_minor_formatter(NullFormatter())
        count_on(chart.axes.xaxis)
        yield chart
