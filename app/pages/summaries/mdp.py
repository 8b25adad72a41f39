"""Words for the answers to finite MDPs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from app.pages.summaries import limits, outcome
from app.pages.summaries.bounds import policy_bracket
from app.pages.summaries.states import at_start, by_state, changes_of_action, largest_losses, losses, per_step
from app.pages.summary import (
    Summary,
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

_MOST_RUNS = 6


def solution(result: Solution, request: Any) -> Summary:
    if result.interval is not None:
        return _within_limits(result, request, *result.interval)
    how = f"Solved by {spoken(result.method)} in {counted(result.iterations, 'iteration')}."
    return Summary(
        answer=_worth(result, request, "The optimal" if result.converged else "The approximate"),
        warnings=_shortfalls(result, request),
        certificate=[*changes_of_action(result), _proof(result), how, *_setting(result, request)],
        tables=[*limits.measures(result), *by_state(result)],
    )


def _within_limits(result: Solution, request: Any, low: float, high: float) -> Summary:
    what = f"long-run {result.objective} {per_step(result)}" if result.gain is not None else None
    what = what or f"expected {result.objective} from the start"
    proof = f"The best that any policy can do within them is proven to be {interval_text(low, high)}."
    return Summary(
        answer=f"Within the limits, the {what} is {number(result.start_value or 0)}.",
        warnings=_shortfalls(result, request),
        certificate=[proof, *limits.remarks(result, request), _proof(result)],
        tables=[*limits.tables(result, request), *limits.measures(result), *by_state(result)],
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
        remarks[:0] = _mistakes(result)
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
        tables=[
            *largest_losses(result),
            *outcome.tables(result),
            *limits.measures(result),
            *by_state(result),
        ],
    )


def _mistakes(result: Evaluation) -> Iterator[str]:
    by_time, share = losses(result), percent(result.accuracy)
    time, state = np.unravel_index(by_time.argmax(), by_time.shape)
    if result.values.ndim == 2 and result.loss is not None:
        yield f"It loses most from state {listed([result.states[state]])} in period {time}."
        if time:
            yield f"From period 0 it loses at most {number(by_time[0].max())}."
    if result.differing_counts is not None:
        yield f"It errs in {_periods(np.flatnonzero(result.differing_counts))}."
    wrong = result.differing_states
    worst_first = np.argsort(-by_time.max(axis=0)[result.state_index.find(wrong)], kind="stable")
    what = "states and periods" if result.values.ndim == 2 else "states"
    yield f"Its action is optimal in {share} of the {what}, and not in {listed(wrong[worst_first])}."


def _periods(periods: np.ndarray) -> str:
    runs = np.split(periods, np.flatnonzero(np.diff(periods) > 1) + 1)
    words = [f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs[:_MOST_RUNS]]
    later = sum(map(len, runs[_MOST_RUNS:]))
    return f"period{'s' * (len(periods) > 1)} {', '.join(words)}" + (
        f" and {later:,} later ones" if later else ""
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
        tables=list(by_state(result)),
    )


def learning(result: Learned, request: Any) -> Summary:
    states, warnings = counted(len(result.states), "state"), []
    steps = counted(result.steps, "step")
    if result.accuracy is None:
        answer = f"A policy for {states} was learned from the log."
        remarks = [
            "Without a model, nothing proves how good it is: its values are estimates.",
            "Each step of learning replays one of the log's rows, so more steps add no evidence.",
        ]
        steps = counted(result.steps, "replay")
    else:
        answer = f"The learned policy is optimal in {percent(result.accuracy)} of the states."
        remarks = [f"Valued exactly on the model, {_loss(result.loss)}."]
    if result.converged is False:
        answer, remarks = (
            f"Learning has not settled after {steps}.",
            [answer.replace("The", "So far, the", 1), *remarks],
        )
    if result.error_bound is not None:
        remarks.append(
            f"Every learned value is proven to be within {ceiling(result.error_bound)} of the best."
        )
    remarks.append(f"In {steps} it reached {result.states_visited:,} of {states}.")
    if result.converged is False:
        warnings.append(
            "Some learned value is further from the optimum than the tolerance. "
            "Take more `steps`, or explore more."
        )
    if result.untried_count:
        warnings.append(f"Never tried: {counted(result.untried_count, 'pair')} of a state and an action.")
    if len(result.assumed_terminal):
        warnings.append(f"The log never leaves {listed(result.assumed_terminal)}: taken to be terminal.")
    return Summary(answer=answer, warnings=warnings, certificate=remarks, tables=list(by_state(result)))


def value_name(result: PolicyResult, request: Any) -> str:
    """Name what the values are."""
    return "probability" if request["criterion"]["type"] == "reach" else result.objective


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
    figure = "Every value in the result"
    if result.gain is not None:
        figure = f"The {result.objective} {per_step(result)}, which is the result's gain,"
    return f"{figure} is proven to be within {ceiling(result.error_bound)} of the exact one."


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
