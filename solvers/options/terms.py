"""What an option pays, and when it may be exercised."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from solvers.core.errors import InputError
from solvers.core.spec import Spec
from solvers.formulas import FormulaText
from solvers.markets.dates import MOST_DATES, Time
from solvers.markets.fields import LARGEST_PRICE, MOST_ASSETS


class AveragingPeriod(Spec):
    """The part of an Asian option's average that is already known, or the time at which it will begin."""

    since: Time = Field(description="When averaging begins, in years from now (negative if past) or a date.")
    value: float | None = Field(
        default=None,
        ge=0,
        le=LARGEST_PRICE,
        description="The average price from `since` until now, in money. Needed when `since` is past.",
    )


class StrikePayoff(Spec):
    """What puts and calls share."""

    strike: float = Field(
        ge=-LARGEST_PRICE, le=LARGEST_PRICE, description="In money. Negative only on a `weighted_sum`."
    )
    on: Literal["max", "min", "mean", "geometric_mean", "weighted_sum", "running_average"] | None = Field(
        default=None,
        description="What is compared with the strike: a function of several assets, or one asset's "
        "continuous `running_average`. Left out, it is the price of the only asset.",
    )
    weights: list[Annotated[float, Field(ge=-1e9, le=1e9)]] | None = Field(
        default=None,
        min_length=1,
        max_length=MOST_ASSETS,
        description="For `weighted_sum`: units of each asset, of any sign.",
    )
    average: AveragingPeriod | None = Field(
        default=None, description="For `running_average`, when averaging does not begin now."
    )

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if (self.on == "weighted_sum") != (self.weights is not None):
            raise InputError('`weights` and "on": "weighted_sum" go together. Give both.', "/weights")
        if self.average is not None and self.on != "running_average":
            raise InputError('Needs "on": "running_average". Add that, or remove this.', "/average")
        if self.strike < 0 and self.on != "weighted_sum":
            raise InputError("Should be 0 or more, unless the payoff is on a `weighted_sum`", "/strike")
        return self


class Put(StrikePayoff):
    """Pays the strike less the underlying, if that is positive."""

    type: Literal["put"] = "put"
    sign: ClassVar[float] = -1.0


class Call(StrikePayoff):
    """Pays the underlying less the strike, if that is positive."""

    type: Literal["call"] = "call"
    sign: ClassVar[float] = 1.0


class FormulaPayoff(Spec):
    """Pays the value of a formula. The holder may always let the option lapse for nothing."""

    type: Literal["formula"] = "formula"
    formula: FormulaText = Field(
        description="Money paid on exercise, in terms of the time `t` in years and the price `s` "
        "(a vector when there are several assets): `max(s - 90, 0) - max(s - 110, 0)`.",
    )


class European(Spec):
    """Exercise at expiry only."""

    type: Literal["european"] = "european"


class American(Spec):
    """Exercise at any time up to expiry, now included."""

    type: Literal["american"] = "american"
    earliest: Time = Field(default=0.0, description="When exercise opens, in years from now or as a date.")


class Bermudan(Spec):
    """Exercise on given dates, and at expiry."""

    type: Literal["bermudan"] = "bermudan"
    count: int | None = Field(
        default=None, ge=1, le=MOST_DATES, description="Evenly spaced dates after now, the last at expiry."
    )
    times: list[Time] | None = Field(
        default=None,
        min_length=1,
        max_length=MOST_DATES,
        description="The dates, or years from now. Dates before `valuation_date` have passed.",
    )

    @model_validator(mode="after")
    def _check_one_schedule(self) -> Self:
        if (self.count is None) == (self.times is None):
            raise InputError("Give either `count` or `times`.")
        return self


class Option(Spec):
    """An option contract."""

    payoff: Put | Call | FormulaPayoff = Field(discriminator="type", description="What exercise pays.")
    expiry: Time = Field(description="The last time to exercise, in years from now or as a date.")
    exercise: European | American | Bermudan = Field(
        default=American(), discriminator="type", description="When the holder may exercise."
    )
