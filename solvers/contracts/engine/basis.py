"""What the value of going on is regressed on. It is chosen from the formulas, and kept as data.

Only the state that bears on the future counts. Memory that takes few values, such as a barrier's flag, parts
the states into regimes, each with a surface of its own. The rest of the state gives the coordinates.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from pydantic import Field

from solvers.contracts.engine.deal import Deal, State
from solvers.contracts.engine.scope import Seen
from solvers.core.arrays import FloatArray, FloatTable, IntArray
from solvers.core.random_normals import Singles
from solvers.core.result import Record
from solvers.formulas import Formula
from solvers.formulas.writing import write
from solvers.regression.formula_basis import Coordinate, CoordinateMap, choose_for_state, parts_of

# Beside one other variable, and beside more. Each regime adds to the work of a fit.
_MOST_REGIMES = (16, 4)
_FEW_PRICES, _MOST_PRICES = 3, 10
# Coordinates are chosen on about so many states, from so many dates.
_SAMPLED_STATES, _SAMPLED_DATES = 768, 24


class Basis(Record):
    coordinates: list[Coordinate] = Field(description="One for a spline, and more for polynomials.")
    unsquashed: list[Coordinate] = Field(description="Further terms beside polynomials, as they are.")
    regime_rows: list[int] = Field(description="The entries of the memory that tell the regimes apart.")
    regimes: FloatTable = Field(description="By regime, the values of those entries.")

    @cached_property
    def costs(self) -> tuple[int, ...]:
        return tuple(coordinate.cost for coordinate in self.coordinates)

    def regime_of(self, memory: FloatArray) -> IntArray:
        """A value that no fitted path took counts as the nearest that one did."""
        codes = _codes(self.regimes.T)
        return np.searchsorted((codes[1:] + codes[:-1]) / 2, _codes(memory[self.regime_rows]))


class Features:
    """Evaluates a basis."""

    def __init__(self, basis: Basis, deal: Deal) -> None:
        terms = [*basis.coordinates, *basis.unsquashed]
        self._count, self._map = len(terms), CoordinateMap(terms, deal.scope.shapes)

    def __call__(self, seen: Seen, count: int) -> Singles:
        features = np.empty((self._count, count), np.float32)
        for feature, row in zip(features, self._map(seen), strict=True):
            feature[:] = row
        return features


def choose_basis(deal: Deal, states: Sequence[State]) -> Basis:
    """Take the states of some paths on each date."""
    process, shapes = deal.process, deal.scope.shapes
    dates = np.unique(np.linspace(deal.last, 0, _SAMPLED_DATES).round().astype(int))
    count = min(_SAMPLED_STATES // len(dates), states[0].market.shape[1])
    sample = State(*(np.hstack([states[date][part][:, :count] for date in dates]) for part in (0, 1)))
    seen = deal.seen(dates.repeat(count), State(sample.market.astype(float), sample.memory.astype(float)))

    def varies(text: str) -> bool:
        row = next(CoordinateMap([Coordinate(formula=text)], shapes).plain(seen))
        return bool(np.ptp(row.reshape(len(dates), count), axis=1).any())

    variables = list(filter(varies, process.variables))
    kept = {name for update in deal.updates.values() for name in update.names}
    kept |= {name for maturities in deal.scope.maturities.values() for name in maturities.names}
    entries = deal.memory.entry_names if deal.memory else []
    history = np.array([state.memory for state in states])
    rows = [row for row, entry in enumerate(entries) if entry.partition("[")[0] in kept]
    for row in rows:
        if deal.updates[entries[row].partition("[")[0]].root.is_condition:
            history[-1, row, -2:] = 0, 1  # A flag counts even if none of these paths raised it.
    rows = [row for row in rows if np.ptp(history[:, row], axis=1).any()]
    counts = {row: len(np.unique(history[:, row])) for row in rows}
    is_single = len(variables) + sum(count > _MOST_REGIMES[0] for count in counts.values()) <= 1
    regime_rows: list[int] = []
    for row in sorted(rows, key=counts.__getitem__):
        most = _MOST_REGIMES[not is_single]
        if counts[row] <= most and len(_combinations(history, [*regime_rows, row])) <= most:
            regime_rows.append(row)
    memory = [entries[row] for row in rows if row not in regime_rows]

    coordinates, unsquashed = (
        _terms(deal, variables, memory, seen) if len(variables + memory) > 1 else ([], [])
    )
    if len(coordinates) <= 1:
        # A spline follows the variable as it is, so that its tails are straight in prices.
        only = (variables or memory or process.variables or ["t"])[0]
        coordinates, unsquashed = [Coordinate(formula=only)], []
    regimes = _combinations(history, regime_rows) if regime_rows else np.zeros((1, 0))
    return Basis(coordinates=coordinates, unsquashed=unsquashed, regime_rows=regime_rows, regimes=regimes)


def _terms(
    deal: Deal, variables: list[str], memory: list[str], sample: Seen
) -> tuple[list[Coordinate], list[Coordinate]]:
    """Return the coordinates and the unsquashed terms, which may see only what bears on the future."""
    process, shapes = deal.process, deal.scope.shapes
    state = [entry.partition("[")[0] for entry in [*process.variables, *process.prices, *memory]]
    state += deal.scope.maturities

    def is_known(text: str) -> bool:
        return Formula.parse(text, shapes | {"level": (), "move": ()}, shape=None).names <= {*state, "t", "i"}

    parts = parts_of(deal.formulas, state).where(is_known)
    watching = [
        *deal.updates.values(),
        *(each for name, each in deal.conditions.items() if name == "trigger"),
    ]
    barriers = parts_of(watching, state).where(is_known).kinks
    coordinates = choose_for_state(parts, barriers, memory, process.sums, variables, shapes, sample)
    payoffs = [deal.payoffs[side] for side in ("holder", "issuer") if side in deal.payoffs]
    texts = [write(payoff.root) for payoff in payoffs if payoff.names - {"t", "i"}]
    # Where prices are sorted, a value grows with the leading one.
    leading = [
        Coordinate(formula=each.formula, rank=each.rank) for each in coordinates if abs(each.rank) == 1
    ]
    prices = process.prices[: 0 if leading and len(variables) > _FEW_PRICES else _MOST_PRICES]
    texts = [*prices, *filter(is_known, filter(parts.can_hold, texts))]
    return coordinates, leading + [Coordinate(formula=text) for text in dict.fromkeys(texts)]


def _codes(entries: FloatArray) -> FloatArray:
    """Mix `[entry, point]` with weights that no whole multiples can confuse. Regimes are in this order."""
    return np.asarray(np.dot(np.sqrt(np.pi + np.arange(len(entries))), entries))


def _combinations(history: FloatArray, rows: list[int]) -> FloatArray:
    """Return the distinct values of some rows of `[date, row, path]`, side by side."""
    flat = history[:, rows].transpose(0, 2, 1).reshape(-1, len(rows))
    _, firsts = np.unique(_codes(flat.T), return_index=True)
    return np.asarray(flat[firsts])
