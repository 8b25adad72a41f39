"""Words for a pair of bounds, whatever they bracket."""

from app.pages.summary import Summary, ceiling, estimate_text, interval_text, number, percent
from solvers.core.estimates import Bounds


def bracket(result: Bounds, claim: str, own: str, is_charged: bool, is_cost: bool = False) -> Summary:
    """`claim` leads up to the interval, and `own` says what the bound without foresight is."""
    low, high = result.interval
    width, size = high - low, abs(low + high) / 2
    foresight = "foresight that is paid for" if is_charged else "free foresight"
    dual = f"comes from {foresight}, which no real policy can beat"
    lower, upper = (dual, f"is {own}") if is_cost else (f"is {own}", dual)
    relative = f", or {number(100 * width / size, 2)}%" if 0 < width < size else ""
    return Summary(
        answer=f"{claim} {interval_text(low, high)}, with {percent(result.confidence)} confidence.",
        warnings=[]
        if result.converged
        else ["The interval is wider than its target. It holds all the same."],
        certificate=[
            f"The lower bound, {estimate_text(result.lower)}, {lower}.",
            f"The upper bound, {estimate_text(result.upper)}, {upper}.",
            f"Their gap is {estimate_text(result.gap)}. Any ± is one standard error.",
            f"With sampling error allowed for, the interval's width is {ceiling(width)}{relative}.",
        ],
    )


def policy_bracket(result: Bounds, objective: str, penalty: str) -> Summary:
    """Describe the bounds that information relaxation gives."""
    own = f"the policy's own {objective}"
    return bracket(
        result, f"The optimal expected {objective} is", own, penalty != "none", objective == "cost"
    )
