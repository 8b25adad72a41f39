"""Values a contract: the interval, and what its rule does."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from solvers.contracts.engine.following import intrinsic_value
from solvers.contracts.engine.sizing import Valuer
from solvers.contracts.engine.tails import check_moments, tail_allowance
from solvers.contracts.greeks import ContractGreeks, check_greeks, greeks_of
from solvers.contracts.profile import Endings, Exposure, LevelRange, Regions, profile_of
from solvers.contracts.request import ValueRequest, resolve
from solvers.contracts.rule import StoredRule
from solvers.core import progress
from solvers.core.arrays import Floats
from solvers.core.estimates import Bounds, Estimate
from solvers.core.result import Columns, Decisions
from solvers.core.task import Task


class ContractValue(Bounds):
    """A contract's value to its holder, today. Figures by date are means over paths that follow the rule."""

    headline = ("price", *Bounds.headline, "intrinsic", "greeks")

    serves_as_parent: ClassVar[bool] = False

    price: float = Field(description="The midpoint of `lower` and `upper`, in money.")
    paths: int = Field(description="The paths behind the two bounds.")
    step_allowance: float = Field(description="What each end of `interval` allows for time steps, in money.")
    intrinsic: float | None = Field(
        default=None, description="With a level: the best schedule's value if every price equals its forward."
    )
    greeks: ContractGreeks | None = Field(default=None, description="Sensitivities, if they were asked for.")
    times: Floats = Field(description="The contract's dates, in years from now.")
    dates: list[str] | None = Field(description="The day of each, if the request has a `valuation_date`.")
    cash_flows: Floats = Field(
        description="By date, the mean of all that the holder gets, in that date's money."
    )
    present_values: Floats = Field(description="The same, discounted to today.")
    volumes: Floats | None = Field(default=None, description="With a level: the mean move on each date.")
    levels: LevelRange | None = Field(default=None, description="With a level: its range on each date.")
    endings: Endings = Field(description="The chance of each ending, by date.")
    exposure: Exposure = Field(description="What the holder stands to lose by a default, by date.")
    regions: Regions = Field(description="Where the rule acts, by date.")
    rule: StoredRule = Field(exclude=True)

    def table(self) -> Columns:
        columns: dict[str, Any] = {"time": self.times} | ({"date": self.dates} if self.dates else {})
        columns |= {"cash_flow": self.cash_flows, "present_value": self.present_values}
        if self.levels:
            columns |= {"volume": self.volumes, "level_mean": self.levels.mean}
            columns |= {"level_low": self.levels.low, "level_high": self.levels.high}
        columns |= {f"ends_by_{name}": chances for name, chances in self.endings}
        return columns | {f"exposure_{name}": values for name, values in self.exposure}

    def act(self, states: Sequence[Any], time: Any = None) -> Decisions:
        return self.rule.act(states, time)


@Task
def value(request: ValueRequest, parent: ContractValue | None = None) -> ContractValue:
    """Value a contract with decisions, with an interval that holds its true value."""
    deal = resolve(request)
    with np.errstate(all="ignore"):
        check_moments(deal)
        valuer, share = Valuer(deal, request.target_width, request.confidence, request.seed), 0.9
        if request.greeks:
            check_greeks(valuer)
            share = 0.2
        with progress.portion(0, share):
            run = valuer.solve()
        with progress.portion(share, 0.9):
            greeks = greeks_of(valuer, run) if request.greeks else None
        unseen = tail_allowance(deal, run.sample.size * run.effort.draws, valuer.stream.child(9))
        progress.report(0.9, "following the rule")
        by_date = profile_of(run.rule, valuer.stream.child(3), request.exposure_quantile)
        intrinsic = intrinsic_value(deal) if deal.levels else None
    (lower, upper), (below, above) = run.estimates, (run.allowances(run.sample.size) + unseen).tolist()
    days = request.days_at(deal.times)
    return ContractValue.between(
        lower,
        upper,
        Estimate.of(run.sample.bounds[1] - run.sample.bounds[0]),
        confidence=request.confidence,
        target_width=valuer.target(run),
        sample_count=run.sample.size,
        allowances=(below, above),
        price=(lower.value + upper.value) / 2,
        paths=run.sample.size,
        step_allowance=run.step_bias,
        intrinsic=intrinsic,
        greeks=greeks,
        times=deal.times,
        dates=None if days is None else days.astype(str).tolist(),
        rule=StoredRule.of(run.rule),
        **by_date,
    )
