"""Lists the states, actions and outcomes of a problem whose variables are whole numbers."""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError, quote
from solvers.core.limits import check_size
from solvers.core.threads import blocks, parallel_map
from solvers.formulas.formula import Formula
from solvers.formulas.layout import Layout
from solvers.formulas.system import System, Variable

# Numbers in one step of an evaluation: few enough that its temporaries stay in the cache.
_BLOCK = 2**16
_MOST_ROWS = 2**31 - 1
_MOST_ENTRIES = 64
_LARGEST_VALUE = 1e12
_ROUNDING = 1e-9


def check_rows(count: float, pointer: str) -> None:
    check_size("transitions", count, pointer)
    if count > _MOST_ROWS:
        raise InputError(f"The model would have over {_MOST_ROWS:,} rows. Narrow its ranges.", pointer)


def _block_size(cases: int, formulas: list[Formula]) -> int:
    """How many states or pairs to evaluate at once, when each has so many actions or outcomes."""
    return max(_BLOCK // (cases * max((formula.width for formula in formulas), default=1)), 1)


class Combinations(Layout):
    """Numbers every combination of some variables' values. The first variable changes the most slowly."""

    def __init__(self, variables: Mapping[str, Variable], pointer: str) -> None:
        for name, variable in variables.items():
            for field, limit in (("min", variable.low), ("max", variable.high)):
                if not (np.abs(limit) <= _LARGEST_VALUE).all() or (limit % 1 != 0).any():
                    detail = f"A finite model needs a whole number here, of size up to {_LARGEST_VALUE:g}."
                    raise InputError(detail, f"{pointer}/{name}/{field}")
        super().__init__(variables)
        self._sizes = [max(int(size), 1) for size in self.high - self.low + 1]
        if len(self._sizes) > _MOST_ENTRIES or math.prod(self._sizes) > _MOST_ROWS:
            raise InputError(
                f"These variables have over {_MOST_ROWS:,} combinations or {_MOST_ENTRIES} entries. "
                "Narrow their ranges, or solve this as a control problem.",
                pointer,
            )
        self.count = math.prod(self._sizes)
        self._strides = self.count // np.cumprod(self._sizes)

    def entries(self, numbers: IntArray) -> FloatArray:
        """Return the values of all the variables, side by side, in these combinations."""
        return np.stack(np.unravel_index(numbers, self._sizes), axis=-1) + self.low

    def values(self, numbers: IntArray) -> dict[str, FloatArray]:
        return {name: part.copy() for name, part in self.split(self.entries(numbers)).items()}

    def steps(self, name: str, values: FloatArray) -> FloatArray:
        """Return what one variable's values add to the number of a combination."""
        variable, strides = self.variables[name], self._strides[self.slices[name]]
        distances = values - variable.low
        return distances @ strides if variable.shape else distances * strides[0]

    def label(self, number: int) -> str:
        entries = zip(self.entry_names, self.entries(np.array(number)), strict=True)
        return ",".join(f"{name}={int(value)}" for name, value in entries)

    def labels(self) -> LabelArray:
        parts = [
            [f"{name}={value}" for value in range(int(low), int(low) + size)]
            for name, low, size in zip(self.entry_names, self.low, self._sizes, strict=True)
        ]
        return np.fromiter(map(",".join, product(*parts)), dtype=object, count=self.count)


class Expansion:
    def __init__(self, system: System, states: Combinations, actions: Combinations) -> None:
        self._system = system
        self._states = states
        self._actions = actions
        self._noise, self.chances = system.noise.support()

    def feasible_pairs(self, is_terminal: BoolArray) -> tuple[IntArray, IntArray]:
        """Return the state and the action of each pair that meets the constraints, in order of state."""
        live = np.flatnonzero(~is_terminal).astype(np.int32)
        choices = self._actions.values(np.arange(self._actions.count))

        def find(block: slice) -> IntArray:
            values = self._states.values(live[block, None]) | choices
            is_feasible = np.ones((len(live[block]), self._actions.count), dtype=bool)
            for constraint in self._system.constraints:
                holds = constraint.evaluate(values) != 0
                is_feasible &= holds.reshape(*is_feasible.shape, -1).all(axis=-1)
            rows, actions = np.nonzero(is_feasible)
            return np.array([live[block][rows], actions], dtype=np.int32)

        found = parallel_map(
            find, blocks(len(live), _block_size(self._actions.count, self._system.constraints))
        )
        owners, actions = np.hstack([np.empty((2, 0), dtype=np.int32), *found])
        return owners, actions

    def outcomes(self, owners: IntArray, actions: IntArray) -> tuple[IntArray, FloatArray]:
        """Return successors and payoffs by pair and outcome. Payoffs free of noise have one column."""
        is_noisy = self._system.payoff.names & self._noise.keys()
        successors = np.empty((len(owners), len(self.chances)), dtype=np.int32)
        payoffs = np.empty((len(owners), len(self.chances) if is_noisy else 1))

        def expand(block: slice) -> InputError | None:
            try:
                with np.errstate(invalid="ignore"):
                    numbers, amounts = self._expand(owners[block], actions[block])
            except InputError as fault:
                return fault  # So that the first one is reported, whichever thread is faster.
            successors[block], payoffs[block] = numbers.T, amounts[: payoffs.shape[1]].T
            return None

        pairs_in_block = _block_size(len(self.chances), [self._system.payoff, *self._system.next.values()])
        for fault in filter(None, parallel_map(expand, blocks(len(owners), pairs_in_block))):
            raise fault
        return successors, payoffs

    def _expand(self, owners: IntArray, actions: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return successors and payoffs by outcome and pair: NumPy is slow when the last axis is short."""

        def situation(outcome: int, pair: int) -> str:
            state, action = self._states.label(owners[pair]), self._actions.label(actions[pair])
            draws = "".join(f", {name} {quote(each[outcome])}" for name, each in self._noise.items())
            return f"With state {quote(state)}, action {quote(action)}{draws},"

        values = self._states.values(owners[None]) | self._actions.values(actions[None])
        values |= {name: draws[:, None] for name, draws in self._noise.items()}
        numbers = np.zeros((len(self.chances), len(owners)))
        for name, formula in self._system.next.items():
            low, high = self._states.variables[name].low, self._states.variables[name].high
            exact = formula.evaluate(values)
            whole = np.rint(exact)
            is_valid = (np.abs(exact - whole) <= _ROUNDING) & (whole >= low) & (whole <= high)
            if not is_valid.all():
                outcome, pair, *entry = np.argwhere(~is_valid)[0]
                raise InputError(
                    f"{situation(outcome, pair)} this gives {exact[outcome, pair, *entry]:.12g}, not a whole "
                    f"number from {low[*entry]:.0f} to {high[*entry]:.0f}. Widen the range, add a "
                    "constraint, or use min, max and floor.",
                    formula.pointer,
                )
            numbers += self._states.steps(name, whole)
        amounts = self._system.payoff.evaluate(values)
        if not np.isfinite(amounts).all():
            detail = f"{situation(*np.argwhere(~np.isfinite(amounts))[0])} this overflows or is undefined."
            raise InputError(detail, self._system.payoff.pointer)
        return numbers, amounts
