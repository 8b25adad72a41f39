"""Words for the answers to control problems."""

from typing import Any

from app.pages.summaries.bounds import policy_bracket
from app.pages.summary import Summary, SummaryTable, estimate_text, interval_text, number, percent, spoken
from solvers.control import ControlBounds, ControlSolution


def solution(result: ControlSolution, request: Any) -> Summary:
    certificate = [
        f"That is its mean on {result.paths:,} fresh paths, ± one standard error.",
        f"The policy was fitted by {spoken(result.method)}.",
        "The best policy does at least as well; control.bounds proves by how much at most.",
    ]
    if result.certainty_equivalent is not None:
        certificate.append(f"It is as good as a sure {number(result.certainty_equivalent)} in each period.")
    still_learning = (
        "The last pass of training still changed the value. More passes may find a better policy."
    )
    return Summary(
        answer=f"The policy's expected {result.objective} is {estimate_text(result.value)}.",
        warnings=[] if result.converged else [still_learning],
        certificate=certificate,
        tables=[_first_action(result)],
    )


def bounds(result: ControlBounds, request: Any) -> Summary:
    remarks = []
    if result.certainty_equivalents:
        remarks.append(
            f"As a sure amount in each period, it lies {interval_text(*result.certainty_equivalents)}."
        )
    if result.frictionless:
        remarks.append("The bound is that of the same portfolio without trading costs.")
    if result.repaired_share:
        share = percent(result.repaired_share)
        remarks.append(f"Of the policy's actions, {share} broke a constraint and were moved to meet it.")
    return policy_bracket(result, result.objective, request["penalty"], remarks, [_first_action(result)])


def _first_action(result: ControlSolution | ControlBounds) -> SummaryTable:
    runs = [run for run in result.trajectories if run.role == "action"]
    columns = {"action": [run.name for run in runs], "amount": [run.mean[0] for run in runs]}
    return SummaryTable.of("What to do now", columns)
