"""Words for the answers to control problems."""

from typing import Any

from app.pages.summaries.bounds import policy_bracket
from app.pages.summary import Summary, SummaryTable, estimate_text, interval_text, number, percent, spoken
from solvers.control import ControlBounds, ControlSolution


def solution(result: ControlSolution, request: Any) -> Summary:
    error = number(result.value.std_error, 2)
    certificate = [
        f"That is its mean on {result.paths:,} fresh paths, with a standard error of {error}.",
        f"The policy was fitted by {spoken(result.method)}.",
    ]
    if result.shortfall is not None:
        certificate.append(f"No policy does better by more than {estimate_text(result.shortfall)}.")
    elif result.target_width is None:
        certificate.append("To learn how much better any policy could do, run control.bounds.")
    answer = f"The policy's expected {objective(result)} is {estimate_text(result.value)}."
    if result.certainty_equivalent is not None:
        certificate.insert(0, answer)
        answer = f"The policy is as good as a sure {number(result.certainty_equivalent)} in each period."
    return Summary(
        answer=answer,
        warnings=[] if result.converged else _doubts(result) + _shortcomings(result),
        certificate=certificate,
        tables=[_first_action(result)],
    )


def bounds(result: ControlBounds, request: Any) -> Summary:
    summary = policy_bracket(result, objective(result), request["penalty"])
    summary.tables.append(_first_action(result))
    if doubts := _doubts(result):
        summary.warnings[:] = doubts
    remarks = summary.certificate
    if sure := result.certainty_equivalents:
        remarks.insert(0, summary.answer)
        amount = f"a sure amount {interval_text(*sure)} in each period"
        summary.answer = (
            f"The best policy is as good as {amount}, with {percent(result.confidence)} confidence."
        )
    if result.frictionless:
        remarks.append("The bound is that of the same portfolio without trading costs.")
    if result.repaired_share:
        share = percent(result.repaired_share)
        remarks.append(f"Of the policy's actions, {share} broke a constraint and were moved to meet it.")
    return summary


def _doubts(result: ControlSolution | ControlBounds) -> list[str]:
    """Say what the estimates may lack, beyond their stated errors."""
    doubts = []
    if result.breach_probability:
        doubts.append(
            f"With a probability of {number(result.breach_probability, 2)}, a path breaks a limit or has an "
            "undefined payoff. Say in the formulas what happens there, by min(…), max(…) or where(…)."
        )
    if not result.rare_events_resolved:
        doubts.append("A rare event was seen but could not be sampled well, so the errors may be too small.")
    return doubts


def _shortcomings(result: ControlSolution) -> list[str]:
    reasons = []
    if result.target_width is not None and result.shortfall is None:
        reasons.append(
            "How near the optimum this is could not be proven, and it may be a local one. "
            "control.bounds gives a bound, or says what stands in the way."
        )
    elif result.target_width is not None and not _doubts(result):
        reasons.append(
            f"The optimum could not be placed within the target of {number(result.target_width, 2)}."
        )
    if not result.settled:
        reasons.append(
            "The last pass of training still changed the value. More passes may find a better policy."
        )
    return reasons


def objective(result: ControlSolution | ControlBounds) -> str:
    return "reward" if result.policy.policy.model.sign > 0 else "cost"


def _first_action(result: ControlSolution | ControlBounds) -> SummaryTable:
    runs = [run for run in result.trajectories if run.role == "action"]
    columns = {"action": [run.name for run in runs], "amount": [run.mean[0] for run in runs]}
    return SummaryTable.of("The policy's first action", columns)
