"""Words and a table for the distribution of a policy's total."""

from collections.abc import Iterator

from app.pages.summary import SummaryTable, ceiling, number, percent
from solvers.mdp import Evaluation


def remarks(result: Evaluation) -> Iterator[str]:
    if (outcome := result.outcome) is None:
        return
    is_cost = result.objective == "cost"
    worst = outcome.levels.index((max if is_cost else min)(outcome.levels))
    share = percent(1 - outcome.levels[worst] if is_cost else outcome.levels[worst])
    yield (
        f"From the start, the total {result.objective} has a mean of {number(outcome.mean)} and a standard "
        f"deviation of {number(outcome.std, 4)}. In the worst {share} of runs it is "
        f"{number(outcome.quantiles[worst], 4)} or {'more' if is_cost else 'less'}, and "
        f"{number(outcome.cvar[worst], 4)} on average."
    )
    if outcome.error_bound is not None:
        yield f"Every quantile and CVaR is proven to be within {ceiling(outcome.error_bound)}."
    elif outcome.bands:
        yield (
            f"The model is too large to prove those, so they come from {outcome.bands.paths:,} sampled runs. "
            f"Their bands all hold with {percent(outcome.bands.confidence)} confidence."
        )


def warnings(result: Evaluation) -> list[str]:
    if result.outcome is None or result.outcome.converged:
        return []
    return [
        f"The quantiles and CVaR are not within their tolerance of {number(result.outcome.tolerance, 3)}."
    ]


def tables(result: Evaluation) -> Iterator[SummaryTable]:
    if (outcome := result.outcome) is None:
        return
    columns = {"level": outcome.levels, "quantile": outcome.quantiles, "CVaR": outcome.cvar}
    if outcome.bands:
        for name, ends in ("quantile", outcome.bands.quantiles), ("CVaR", outcome.bands.cvar):
            columns |= {f"{name}, low": ends[:, 0].tolist(), f"{name}, high": ends[:, 1].tolist()}
    side = "above" if result.objective == "cost" else "below"
    yield SummaryTable.of("The total", columns, f"CVaR is the mean of the runs from the quantile and {side}.")
