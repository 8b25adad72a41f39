"""A contract in formulas: the one form that is valued."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from solvers.contracts.terms.schedules import Times, years_of
from solvers.core.spec import Spec
from solvers.formulas.problem import MOST_VARIABLES
from solvers.formulas.quantities import Quantity, Size
from solvers.markets.dates import DatedRequest
from solvers.markets.fields import LARGEST_PRICE
from solvers.markets.formula import Amount, ParameterField

Number = Annotated[float, Field(ge=-LARGEST_PRICE, le=LARGEST_PRICE)]
Positive = Annotated[float, Field(gt=0, le=LARGEST_PRICE)]
NotNegative = Annotated[float, Field(ge=0, le=LARGEST_PRICE)]


class Contract(Spec):
    # For each name in the formula contract's messages, this type's own.
    own_names: ClassVar[Mapping[str, str]] = {}

    def in_formulas(self, calendar: DatedRequest) -> "FormulaContract":
        """Return the same terms as formulas, with times in years. Errors point into this contract."""
        raise NotImplementedError

    @property
    def market_needs(self) -> tuple[str, str] | None:
        """The field that needs something of the market, and that thing: `bond` or `s`."""
        return None


class Memory(Spec):
    """Something that the contract remembers, such as a barrier's having been hit."""

    size: Size
    initial: Quantity = Field(description="The value before the first date.")
    next: Amount = Field(description="The value on each date, from the new market and the old memory.")


class Ending(Spec):
    """A way in which the contract may end, after the date's cash flow."""

    when: bool | Amount = Field(default=True, description="The condition on which it applies.")
    payoff: Amount = Field(default=0.0, description="What the holder then gets, in money.")


class Range(Spec):
    min: Number | None = Field(default=None, description="The least, in the level's units.")
    max: Number | None = Field(default=None, description="The greatest, in the level's units.")


class Level(Spec):
    """A quantity that the holder moves, such as an inventory or the volume taken so far."""

    min: Number = Field(default=0.0, description="The least level.")
    max: Number = Field(description="The greatest level: `min` plus whole steps.")
    initial: Number = Field(description="The level now: `min` plus whole steps.")
    step: Positive = Field(default=1.0, description="The lot in which it moves: a term of the contract.")
    final: Number | Range | None = Field(default=None, description="Where it must end. Left out, anywhere.")


class Move(Spec):
    """Limits on one date's move, rounded inward to whole steps. They cannot see the market or memory."""

    min: Amount | None = Field(default=None, description="The least move, in the level's units.")
    max: Amount | None = Field(default=None, description="The greatest move, in the level's units.")


class FormulaContract(Contract):
    """Formulas see the market, `parameters`, memory, the time `t` in years, and the date's number `i`."""

    type: Literal["formula"] = "formula"
    times: Times = Field(description="The dates: a rising list, `{start, end, count}`, or a table.")
    parameters: ParameterField
    memory: dict[str, Memory] = Field(default={}, max_length=MOST_VARIABLES, description="By name.")
    cashflow: Amount = Field(default=0.0, description="Paid to the holder on every date, in money.")
    redemption: Amount = Field(default=0.0, description="Paid on the last date, if nothing has ended it.")
    trigger: Ending | None = Field(default=None, description="The contract ends by itself.")
    holder: Ending | None = Field(default=None, description="The holder may end it.")
    issuer: Ending | None = Field(default=None, description="The issuer may end it, if the holder does not.")
    level: Level | None = Field(default=None, description="`cashflow` sees `level`, and its `move`.")
    move: Move | None = Field(default=None, description="How far the level may move on one date.")

    def in_formulas(self, calendar: DatedRequest) -> "FormulaContract":
        return self.model_copy(update={"times": years_of(self.times, calendar, "/times").tolist()})
