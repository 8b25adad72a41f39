"""Storage and swing contracts: each has a level, which the holder moves against the price `s`."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Discriminator, Field, Tag

from solvers.contracts.terms.formula import Contract, FormulaContract, NotNegative, Number, Positive, Range
from solvers.contracts.terms.schedules import Times, rows_or_table, years_of
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located
from solvers.core.spec import Spec
from solvers.core.tables import TableField
from solvers.formulas.building import LONGEST_VECTOR
from solvers.markets.dates import DatedRequest
from solvers.markets.sheets import read_sheet

# As a share of a lot, what rounding may leave.
LOT_SLACK = 1e-7
_RATCHET_COLUMNS = {
    "level": "inventory from_level",
    "max_injection": "injection injection_rate",
    "max_withdrawal": "withdrawal withdrawal_rate",
}

Efficiency = Annotated[float, Field(gt=0, le=1)]


class Ratchet(Spec):
    """Limits that hold from a level up."""

    level: NotNegative = Field(description="The inventory from which they hold.")
    max_injection: NotNegative = Field(description="The most that goes in on one date.")
    max_withdrawal: NotNegative = Field(description="The most that comes out on one date.")


class Storage(Contract):
    """A store to buy into and to sell from. All quantities are in the units that `s` is the price of."""

    own_names: ClassVar[Mapping[str, str]] = {"max": "capacity", "step": "lot", "move": "capacity"}

    type: Literal["storage"] = "storage"
    times: Times = Field(description="The dates on which the holder may inject or withdraw.")
    capacity: Positive = Field(description="The most that it holds, in whole lots.")
    initial: NotNegative = Field(default=0.0, description="The inventory now, in whole lots.")
    final: NotNegative | Range | None = Field(default=None, description="Where the inventory must end.")
    lot: Positive = Field(default=1.0, description="The quantity that every move is a multiple of.")
    max_injection: NotNegative | None = Field(default=None, description="The most that goes in on one date.")
    max_withdrawal: NotNegative | None = Field(
        default=None, description="The most that comes out on one date."
    )
    ratchets: (
        Annotated[
            Annotated[list[Ratchet], Field(min_length=1), Tag("as rows")]
            | Annotated[TableField, Tag("as a table")],
            Discriminator(rows_or_table),
        ]
        | None
    ) = Field(default=None, description="Limits by `level`, in place of the two flat ones.")
    injection_cost: Number = Field(default=0.0, description="Money for each unit that goes in.")
    withdrawal_cost: Number = Field(default=0.0, description="Money for each unit that comes out.")
    injection_efficiency: Efficiency = Field(default=1.0, description="A unit in costs `s` over this.")
    withdrawal_efficiency: Efficiency = Field(default=1.0, description="A unit out earns `s` times this.")

    @property
    def market_needs(self) -> tuple[str, str]:
        return "type", "s"

    def in_formulas(self, calendar: DatedRequest) -> FormulaContract:
        floors, injections, withdrawals = self._limits(calendar)
        parameters = {
            "floors": (floors - LOT_SLACK * self.lot).tolist(),
            "injections": injections.tolist(),
            "withdrawals": withdrawals.tolist(),
        }
        row = "sum(level >= floors) - 1"
        sold = f"where(move > 0, {1 / self.injection_efficiency!r}, {self.withdrawal_efficiency!r}) * -move"
        costs = f"where(move > 0, {self.injection_cost!r}, {-self.withdrawal_cost!r}) * move"
        return FormulaContract.parse(
            {
                "times": years_of(self.times, calendar, "/times").tolist(),
                "parameters": parameters,
                "level": {
                    "max": self.capacity,
                    "initial": self.initial,
                    "step": self.lot,
                    "final": self.final,
                },
                "move": {"min": f"-withdrawals[{row}]", "max": f"injections[{row}]"},
                "cashflow": f"{sold} * s - {costs}",
            }
        )

    def _limits(self, calendar: DatedRequest) -> FloatArray:
        """Return the ratchets' levels, injections and withdrawals."""
        for name in ("max_injection", "max_withdrawal"):
            if (getattr(self, name) is None) == (self.ratchets is None):
                raise InputError("Field required, or else `ratchets`, but not both", f"/{name}")
            if 0 < (getattr(self, name) or 0) < self.lot * (1 - LOT_SLACK):
                raise InputError(f"Is less than one `lot`, {self.lot:g}. Give a smaller `lot`.", f"/{name}")
        if self.ratchets is None:
            return np.array([[0.0], [self.max_injection], [self.max_withdrawal]])
        with located("/ratchets"):
            if isinstance(self.ratchets, list):
                rows = np.array(sorted(tuple(dict(row).values()) for row in self.ratchets)).T
            else:
                rows = np.array(list(read_sheet(self.ratchets, calendar, _RATCHET_COLUMNS).values()))
            if rows.min() < 0 or rows[0, 0] > 0 or rows.shape[1] > LONGEST_VECTOR:
                raise InputError(
                    f"Should begin at the `level` 0, hold nothing negative, "
                    f"and have at most {LONGEST_VECTOR:,} rows."
                )
            for level in rows[0, 1:][np.diff(rows[0]) == 0]:
                raise InputError(f"Two rows have the `level` {level:g}. Keep one.")
            for level in rows[0][rows[0] > self.capacity]:
                raise InputError(f"The `level` {level:g} is above the `capacity`, {self.capacity:g}.")
        return rows


class Swing(Contract):
    """The right to take a quantity on each date at a fixed price, within limits on the total."""

    own_names: ClassVar[Mapping[str, str]] = {
        "max": "max_total",
        "step": "lot",
        "final": "min_total",
        "move": "min_take",
    }

    type: Literal["swing"] = "swing"
    times: Times = Field(description="The dates on which the holder may take.")
    strike: Number = Field(description="The price of each unit taken, in money.")
    max_take: Positive = Field(description="The most to take on one date.")
    min_take: NotNegative = Field(default=0.0, description="The least to take on each date.")
    max_total: Positive = Field(description="The most to take on all dates together, in whole lots.")
    min_total: NotNegative = Field(default=0.0, description="The least to take on all dates together.")
    lot: Positive = Field(default=1.0, description="The quantity that every take is a multiple of.")

    @property
    def market_needs(self) -> tuple[str, str]:
        return "type", "s"

    def in_formulas(self, calendar: DatedRequest) -> FormulaContract:
        times = years_of(self.times, calendar, "/times")
        most = np.floor(self.max_take / self.lot + LOT_SLACK) * self.lot
        if most < max(self.min_take, self.lot) * (1 - LOT_SLACK):
            raise InputError(
                "No whole `lot` lies between `min_take` and this. Change one of them.", "/max_take"
            )
        if self.min_total > self.max_total:
            raise InputError("Should be at most `max_total`", "/min_total")
        if len(times) * self.min_take > self.max_total * (1 + LOT_SLACK):
            raise InputError(f"On all {len(times)} dates, this passes `max_total`.", "/min_take")
        return FormulaContract.parse(
            {
                "times": times.tolist(),
                "level": {
                    "max": min(self.max_total, len(times) * most),
                    "initial": 0,
                    "step": self.lot,
                    "final": {"min": self.min_total},
                },
                "move": {"min": self.min_take, "max": self.max_take},
                "cashflow": f"move * (s - {self.strike!r})",
            }
        )
