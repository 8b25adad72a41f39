"""A chain's rows as checked columns of numbers, and their prices at any volatilities."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from solvers.core.arrays import FloatArray, IntArray, LabelArray
from solvers.core.columns import as_list
from solvers.core.errors import InputError
from solvers.core.tables import Table
from solvers.core.threads import blocks, parallel_map
from solvers.markets import BlackScholes
from solvers.markets.dividends import Dividends
from solvers.options.chains.book import Positions
from solvers.options.chains.columns import Faults
from solvers.options.chains.quotes import Quotes
from solvers.options.chains.schedules import Schedules
from solvers.options.chains.term_structures import TermStructures
from solvers.options.deal import Deal
from solvers.options.grids.methods import (
    by_finite_differences,
    finite_difference_greeks,
    finite_difference_price,
)
from solvers.options.terms import Call, Put
from solvers.options.vanilla.american import GRID, measures, routes
from solvers.options.vanilla.closed_form import RHO, Vanillas

# Rows for one thread at a time: fewer cost more calls, and more leave the cache.
_BLOCK = 4096
_NAMING_COLUMNS = ("id", "contract", "underlying", "type", "strike", "expiry")
# The grid methods read no field of a deal's market.
_MARKET = BlackScholes.model_construct()  # type: ignore[call-arg]
_CORRELATION = np.ones((1, 1))


@dataclass(frozen=True, eq=False)
class Sheet:
    table: Table
    ids: LabelArray
    underlyings: LabelArray
    # A row without a volatility holds NaN there.
    options: Vanillas
    quotes: Quotes
    curves: TermStructures
    schedules: Schedules
    is_escrowed: bool
    # The present value of each row's dividends, under either model.
    dividend_values: FloatArray
    faults: Faults
    positions: Positions | None = None

    def measures(self, rows: IntArray, volatilities: FloatArray, greeks: bool = False) -> FloatArray:
        """Return the measures of some rows. One that cannot be priced gets NaN and a fault."""
        found = np.empty((RHO + 1 if greeks else 1, len(rows)))
        route = np.empty(len(rows), dtype=int)

        def by_formula(part: slice) -> None:
            options = self.options.take(rows[part])._replace(volatilities=volatilities[part])
            route[part] = routes(options)
            found[:, part] = measures(options, route[part], greeks)

        def on_grid(index: int) -> None:
            try:
                deal = self._deal(rows[index], volatilities[index])
                if greeks:
                    found[:, index] = finite_difference_greeks(by_finite_differences(deal))[0]
                else:
                    found[:, index] = finite_difference_price(deal)
            except InputError as error:
                found[:, index] = np.nan
                self.faults.add(rows[index : index + 1], error.faults[0].detail)

        parallel_map(by_formula, blocks(len(rows), _BLOCK))
        parallel_map(on_grid, np.flatnonzero(route == GRID).tolist())
        return found

    def as_typed(self, rows: IntArray) -> list[str]:
        """Name some rows as their author would know them, whether or not they could be read."""
        table = self.table.unnoted().take(rows)
        columns = [as_list(table.columns[name]) for name in _NAMING_COLUMNS if name in table]
        is_numbered = "id" not in table
        return [
            " ".join(
                [f"{table.row_name(row)}:"] * is_numbered
                + [str(cells[row]).removesuffix(".0")[:40] for cells in columns if cells[row] is not None]
            )
            for row in range(len(rows))
        ]

    @cached_property
    def with_flat_volatility(self) -> "Sheet":
        """An implied volatility is one number, whatever curve the row is priced on."""
        if not self.curves.on_volatilities.any():
            return self
        curves = self.curves._replace(on_volatilities=np.zeros(len(self.ids), dtype=bool))
        return replace(self, curves=curves, options=curves.applied(self.options))

    @cached_property
    def _dividends(self) -> Callable[[range], Dividends]:
        times, amounts, is_escrowed = self.schedules.times, self.schedules.amounts, self.is_escrowed
        return cache(lambda span: Dividends.of(times[span], amounts[span, None], is_escrowed))

    def _deal(self, row: int, volatility: float) -> Deal:
        option = self.options.take(row)
        expiry = float(option.expiries)
        rates, yields, volatilities = self.curves.of_row(row, option, volatility)
        return Deal(
            payoff=(Call if option.signs > 0 else Put)(strike=float(option.strikes)),
            market=_MARKET,
            expiry=expiry,
            exercise_times=np.array([0.0, expiry] if option.is_american else [expiry]),
            is_american=bool(option.is_american),
            curve=rates,
            spots=np.array([option.spots]),
            variance_curves=(volatilities,),
            dividend_curves=(yields,),
            is_futures=bool(option.is_futures),
            correlation=_CORRELATION,
            dividends=self._dividends(self.schedules.span(row)).until(expiry),
        )
