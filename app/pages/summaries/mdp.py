"""Words for the answers to finite MDPs."""

from typing import Any

import numpy as np

from app.pages.summaries import limits, outcome
from app.pages.summaries.bounds import policy_bracket
from app.pages.summary import (
    Summary,
    SummaryTable,
    ceiling,
    counted,
    interval_text,
    listed,
    number,
    percent,
    spoken,
)
from solvers.mdp import Evaluation, MdpBounds, Solution
from solvers.mdp.approximation.result import Approximation
from solvers.mdp.learning.result import Learned
from solvers.mdp.results.policy_result import PolicyResult


def solution(result: Solution, request: Any) -> Summary:
    if result.interval is not None:
        return _within_limits(result, request, *result.interval)
    how = f"Solved by {spoken(result.method)} in {counted(result.iterations, 'iteration')}."
    return Summary(
        answer=_worth(result, request, "The optimal" if result.converged else "The approximate"),
        warnings=_shortfalls(result, request),
        certificate=[_proof(result), how, *_setting(result, request)],
        tables=[*limits.measures(result), _by_state(result)],
    )


def _within_limits(result: Solution, request: Any, low: float, high: float) -> Summary:
    what = f"long-run {result.objective} {per_step(result)}" if result.gain is not None else None
    what = what or f"expected {result.objective} from the start"
    proof = f"The best that any policy can do within them is proven to be {interval_text(low, high)}."
    return Summary(
        answer=f"Within the limits, the {what} is {number(result.start_value or 0)}.",
        warnings=_shortfalls(result, request),
        certificate=[proof, *limits.remarks(result, request), _proof(result)],
        tables=[*limits.tables(result, request), *limits.measures(result), _by_state(result)],
    )


def evaluation(result: Evaluation, request: Any) -> Summary:
    measure = f"{value_name(result, request)}{f' {per_step(result)}' if result.gain is not None else ''}"
    if result.loss is None:
        answer = "The policy never ends from some states that could: its loss is infinite."
    elif len(result.differing_states):
        answer = f"The policy is worse than the best by up to {number(result.loss)} in {measure}."
    else:
        answer = "The policy is optimal."
    remarks = [_worth(result, request, "Its"), _proof(result), *outcome.remarks(result)]
    if len(result.differing_states):
        remarks.append(
            f"Its action is optimal in {percent(result.accuracy)} of the states, "
            f"and not in {listed(result.differing_states)}."
        )
    warnings = _shortfalls(result, request) + _stranded(result.reach, request)
    warnings += _moved(result.repaired_share) + outcome.warnings(result)
    if result.long_run_error_bound is not None:
        remarks.append(f"The long-run shares are proven to be within {ceiling(result.long_run_error_bound)}.")
    if result.long_run_reason:
        warnings.append(f"There are no long-run shares. {result.long_run_reason}")
    return Summary(
        answer=answer,
        warnings=warnings,
        certificate=remarks + _setting(result, request),
        tables=[*outcome.tables(result), *limits.measures(result), _by_state(result)],
    )


def bounds(result: MdpBounds, request: Any) -> Summary:
    summary = policy_bracket(result, result.objective, request["penalty"])
    summary.certificate.append(f"For comparison, backward induction gives {number(result.optimal_value)}.")
    summary.warnings.extend(_moved(result.repaired_share))
    return summary


def approximation(result: Approximation, request: Any) -> Summary:
    count, method = len(result.states), spoken(result.method)
    remarks = [_proof(result), f"The method was {method}."]
    if result.cluster_count < count:
        remarks[1] = (
            f"By {method}, {count:,} states were reduced to {counted(result.cluster_count, 'cluster')}."
        )
    if result.accuracy is not None:
        share = percent(result.accuracy)
        remarks.append(f"The policy is optimal in {share} of the states, and {_loss(result.loss)}.")
    if result.time_ratio is not None:
        remarks.append(f"It took {number(result.time_ratio, 2)} times as long as the exact solver.")
    return Summary(
        answer=_worth(result, request, "The optimal" if result.converged else "The approximate"),
        warnings=_shortfalls(result, request) + _stranded(result.reach, request),
        certificate=remarks + _setting(result, request),
        tables=[_by_state(result)],
    )


def learning(result: Learned, request: Any) -> Summary:
    states, warnings = counted(len(result.states), "state"), []
    if result.accuracy is None:
        answer = f"A policy for {states} was learned from the log."
        remarks = ["Without a model, nothing proves how good it is: its values are estimates."]
    else:
        answer = f"The learned policy is optimal in {percent(result.accuracy)} of the states."
        remarks = [f"Valued exactly on the model, {_loss(result.loss)}."]
    if result.error_bound is not None:
        remarks.append(
            f"Every learned value is proven to be within {ceiling(result.error_bound)} of the best."
        )
    remarks.append(f"In {counted(result.steps, 'step')} it reached {result.states_visited:,} of {states}.")
    if result.converged is False:
        warnings.append(
            "Learning has not converged: some value is further from the optimum than the tolerance. "
            "Take more `steps`, or explore more."
        )
    if result.untried_count:
        warnings.append(f"Never tried: {counted(result.untried_count, 'pair')} of a state and an action.")
    if len(result.assumed_terminal):
        warnings.append(f"The log never leaves {listed(result.assumed_terminal)}: taken to be terminal.")
    return Summary(answer=answer, warnings=warnings, certificate=remarks, tables=[_by_state(result)])


def at_start(by_state: np.ndarray) -> np.ndarray:
    """Return a list by state as it stands at time 0, if it varies with time."""
    return by_state[0] if by_state.ndim == 2 else by_state


def value_name(result: PolicyResult, request: Any) -> str:
    """Name what the values are."""
    return "probability" if request["criterion"]["type"] == "reach" else result.objective


def per_step(result: Solution) -> str:
    return "per unit of time" if any("rate" in table.columns for table in result.tables) else "per step"


def _worth(result: Solution, request: Any, opening: str) -> str:
    if result.gain is not None:
        return (
            f"{opening} long-run {result.objective} {per_step(result)} is {_spread(np.ravel(result.gain))}."
        )
    values = at_start(result.values)
    acting = values[(at_start(result.policy) != None) & ~np.isnan(values)]  # noqa: E711
    if not len(acting):
        return "No state has a decision to make that leads to an end."
    if request["criterion"]["type"] == "reach":
        return f"{opening} probability of reaching a target is {_spread(acting)}."
    stance = (request.get("uncertainty") or {}).get("stance")
    kind = f"{stance}-case" if stance else "expected"
    return f"{opening} {kind} {result.objective} is {_spread(acting)}."


def _spread(values: np.ndarray) -> str:
    low, high = number(values.min()), number(values.max())
    return low if low == high else f"{low} to {high}, depending on the state"


def _proof(result: Solution) -> str:
    figure = "value" if result.gain is None else "gain"
    return (
        f"Every {figure} in the result is proven to be within {ceiling(result.error_bound)} of the exact one."
    )


def _loss(loss: float | None) -> str:
    if loss is None:
        return "it never ends from some states that could"
    return f"its largest loss against the best policy is {number(loss, 3)}"


def _shortfalls(result: Solution, request: Any) -> list[str]:
    warnings = []
    if max(result.error_bound, np.ptp(result.interval or 0)) > request["tolerance"]:
        warnings.append(
            f"The tolerance of {number(request['tolerance'])} was not reached. The bound below holds."
        )
    if len(result.unreachable):
        warnings.append(f"No end is reached from {listed(result.unreachable)}: they have no finite value.")
    return warnings


def _moved(share: float | None) -> list[str]:
    words = "of its decisions the rule asks for an action that is not on offer, and takes the nearest."
    return [f"In {percent(share)} {words}"] if share else []


def _stranded(reach: float | None, request: Any) -> list[str]:
    is_stranded = request["criterion"]["type"] == "total" and reach is not None and reach < 1
    return [f"The policy surely ends from only {percent(reach or 0)} of the states."] if is_stranded else []


def _setting(result: Solution, request: Any) -> list[str]:
    remarks = []
    has_start = request.get("start") is not None and not request.get("outcome")
    if has_start and result.start_value is not None and result.gain is None:
        remarks.append(f"From the start, the {value_name(result, request)} is {number(result.start_value)}.")
    if result.robustness and result.gain is None:
        robustness = result.robustness
        changed = np.count_nonzero(at_start(robustness.nominal_policy) != at_start(result.policy))
        remarks.append(
            f"The policy that trusts the stated probabilities differs in {counted(int(changed), 'state')}."
        )
    if (uncertainty := request.get("uncertainty") or {}).get("type") == "sampling":
        side = "worse" if uncertainty["stance"] == "worst" else "better"
        confidence = percent(uncertainty["confidence"])
        remarks.append(f"With {confidence} confidence over the counts, the policy does no {side} than this.")
    if result.scenarios:
        remarks.append(f"Values are means over {counted(len(result.scenarios), 'scenario')}.")
    return remarks


def _by_state(result: PolicyResult) -> SummaryTable:
    present = {name: cells for name, cells in result.columns().items() if cells is not None}
    columns = {"state": result.states} | {spoken(name): at_start(cells) for name, cells in present.items()}
    title = "States, at time 0" if result.values.ndim == 2 else "States"
    note = "The margin is what taking the runner-up once would lose." if "margin" in present else ""
    return SummaryTable.of(title, columns, note)
