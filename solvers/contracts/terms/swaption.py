"""A Bermudan swaption. A payer's period is worth bond(start) − (1 + rate × accrual) × bond(end)."""

from typing import Literal

import numpy as np
from pydantic import Field

from solvers.contracts.terms.formula import Contract, FormulaContract, Positive
from solvers.contracts.terms.schedules import Times, years_of
from solvers.core.errors import InputError
from solvers.formulas.building import LONGEST_VECTOR
from solvers.markets.dates import SAME_TIME, DatedRequest


class Swaption(Contract):
    """The right to enter the periods of a swap that start at the time of exercise or later."""

    type: Literal["swaption"] = "swaption"
    side: Literal["payer", "receiver"] = Field(description="Whether the holder would pay the fixed rate.")
    notional: Positive = Field(description="The swap's principal, in money.")
    fixed_rate: float = Field(description="The fixed rate a year (0.03 is 3%).")
    schedule: Times = Field(description="The swap's start, and then each payment.")
    accruals: list[Positive] | None = Field(
        default=None, description="Each period's year fraction. Left out, the schedule's differences."
    )
    exercise_times: Times | None = Field(default=None, description="Left out, each period's start.")

    @property
    def market_needs(self) -> tuple[str, str]:
        return "type", "bond"

    def in_formulas(self, calendar: DatedRequest) -> FormulaContract:
        if abs(self.fixed_rate) >= 1:
            raise InputError("It is a fraction: write 3% as 0.03.", "/fixed_rate")
        schedule = years_of(self.schedule, calendar, "/schedule")
        if not 2 <= len(schedule) <= LONGEST_VECTOR:
            raise InputError(
                f"Should hold the start, and from 1 to {LONGEST_VECTOR - 1} payments", "/schedule"
            )
        starts = times = schedule[:-1]
        accruals = np.diff(schedule) if self.accruals is None else np.array(self.accruals)
        if len(accruals) != len(starts):
            raise InputError(f"Should hold one for each of the {len(starts)} periods", "/accruals")
        if self.exercise_times is not None:
            times = years_of(self.exercise_times, calendar, "/exercise_times")
        if times[-1] > starts[-1] + SAME_TIME:
            raise InputError(
                f"Exercise {calendar.spoken(times[-1])} would enter no period: the last starts "
                f"{calendar.spoken(starts[-1])}.",
                "/exercise_times",
            )
        # By the first period entered: the swap as amounts of the schedule's bonds.
        is_entered = np.triu(np.ones((len(starts), len(starts))))
        amounts = np.pad(is_entered, [(0, 0), (0, 1)])
        amounts[:, 1:] -= is_entered * (1 + self.fixed_rate * accruals)
        parameters = {
            "amounts": (amounts * self.notional * (1 if self.side == "payer" else -1)).tolist(),
            "first": np.searchsorted(starts, times - SAME_TIME).tolist(),
            "schedule": schedule.tolist(),
        }
        holder = {"payoff": "amounts[first[i]] @ bond(schedule)"}
        return FormulaContract.parse({"times": times.tolist(), "parameters": parameters, "holder": holder})
