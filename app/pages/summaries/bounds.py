"""Words for a pair of bounds, whatever they bracket."""

from collections.abc import Sequence

from app.pages.summary import Summary, SummaryTable, ceiling, estimate_text, interval_text, number, percent
from solvers.core.estimates import Bounds


def bracket(
    result: Bounds,
    subject: str,
    own: str,
    dual: str,
    is_cost: bool = False,
    remarks: Sequence[str] = (),
    tables: Sequence[SummaryTable] = (),
) -> Summary:
    """`subject` is what lies in the interval; `own` and `dual` say what the two bounds are the values of."""
    low, high = result.interval
    width, size = high - low, abs(low + high) / 2
    lower, upper = (dual, own) if is_cost else (own, dual)
    relative = f" ({number(100 * width / size, 2)}% of its middle)" if 0 < width < size else ""
    figures = {
        "": ["lower bound", "upper bound", "duality gap"],
        "estimate": [result.lower.value, result.upper.value, result.gap.value],
        "standard error": [result.lower.std_error, result.upper.std_error, result.gap.std_error],
    }
    return Summary(
        answer=f"{subject} lies {interval_text(low, high)}, with {percent(result.confidence)} confidence.",
        warnings=[]
        if result.converged
        else ["The interval is wider than its target. It holds all the same."],
        certificate=[
            f"The lower bound, {estimate_text(result.lower)}, is {lower}.",
            f"The upper bound, {estimate_text(result.upper)}, is {upper}.",
            f"With sampling error allowed for, the interval is {ceiling(width)} wide{relative}.",
            *remarks,
        ],
        tables=[SummaryTable.of("Bounds", figures), *tables],
    )


def policy_bracket(
    result: Bounds,
    objective: str,
    penalty: str,
    remarks: Sequence[str] = (),
    tables: Sequence[SummaryTable] = (),
) -> Summary:
    """Describe the bounds that information relaxation gives."""
    verb = "pays" if objective == "cost" else "earns"
    charge = "" if penalty == "none" else " and is charged for it"
    dual = f"what someone who sees the future{charge} {verb}: no real policy does better"
    own = f"what the policy {verb}"
    return bracket(result, f"The best expected {objective}", own, dual, objective == "cost", remarks, tables)
