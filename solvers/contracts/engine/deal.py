"""A contract and its market, resolved: how a state moves from date to date, and what each date pays."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from solvers.contracts.engine.levels import Levels, Moves
from solvers.contracts.engine.scope import Scope, Seen
from solvers.contracts.terms.formula import FormulaContract
from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.errors import InputError, located
from solvers.formulas import Formula
from solvers.formulas.layout import Layout
from solvers.formulas.names import claim_names
from solvers.markets.dates import DatedRequest
from solvers.markets.formula import fill_rows, resolve_parameters, resolve_variables
from solvers.markets.process import Modelled, Process, Variant

ENDINGS = ("trigger", "holder", "issuer")
# Sums of larger amounts would overflow the single precision of a fit.
_LARGEST = 1e30

# Gives the points at which an undefined amount is an error. At the others, which are contrived, it is 0.
Checked = Callable[[], BoolArray | bool] | None


class State(NamedTuple):
    """Each is `[component, point]`."""

    market: FloatArray
    memory: FloatArray

    def take(self, points: Any) -> "State":
        return State(self.market[:, points], self.memory[:, points])


class Payments(NamedTuple):
    """A date's terms, by point. Going on is worth at least `floor` and at most `cap`; None sets no limit."""

    # With a level: by move, by level (or one row for all) and by point.
    cash: Any
    # The holder's payoff, and the issuer's. A trigger sets both.
    floor: Any
    cap: Any
    is_triggered: Any

    def last(self, count: int) -> "Payments":
        return Payments(*(part[..., -count:] if np.ndim(part) else part for part in self))


class Deal:
    def __init__(
        self,
        contract: FormulaContract,
        market: Modelled,
        calendar: DatedRequest,
        own_names: Mapping[str, str] = {},
    ) -> None:
        self.contract, self.market, self.calendar = contract, market, calendar
        self.times: FloatArray = np.array(contract.times)
        self.last = len(self.times) - 1
        with np.errstate(all="ignore"):
            self.process: Process = market.process(calendar, self.times, Variant())
            with located("/contract"):
                self._parse(contract, own_names)

    def _parse(self, contract: FormulaContract, own_names: Mapping[str, str]) -> None:
        taken = dict.fromkeys(self.process.shapes, "a part of the market")
        taken |= dict.fromkeys(["t", "i"], "the time or the date's number")
        taken |= dict.fromkeys(["level", "move"] if contract.level else [], "the level or its move")
        claim_names({"parameters": contract.parameters, "memory": contract.memory}, taken)
        parameters = resolve_parameters(contract.parameters)
        # A contract sees its market's parameters too, unless it has the name for something of its own.
        shared = resolve_parameters(getattr(self.market, "parameters", {}))
        parameters = {
            n: v for n, v in shared.items() if n not in taken and n not in contract.memory
        } | parameters
        memory = resolve_variables(contract.memory, parameters, "memory")
        shapes = {**self.process.shapes, **{name: variable.shape for name, variable in memory.items()}}
        self.scope = scope = Scope(shapes, parameters, self.process.has_bonds)
        self.memory = Layout(memory) if memory else None
        self._remembered = (
            self.memory.join({n: v.initial for n, v in memory.items()}) if self.memory else np.empty(0)
        )
        self.updates = {
            name: scope.parse(spec.next, f"/memory/{name}/next", shape=shapes[name])
            for name, spec in contract.memory.items()
        }
        of_level = ("level", "move") if contract.level else ()
        self.cashflow = scope.parse(contract.cashflow, "/cashflow", *of_level)
        self.redemption = scope.parse(contract.redemption, "/redemption", *of_level[:1])
        endings = {name: ending for name in ENDINGS if (ending := getattr(contract, name))}
        self.conditions = {name: scope.parse(each.when, f"/{name}/when") for name, each in endings.items()}
        self.payoffs = {name: scope.parse(each.payoff, f"/{name}/payoff") for name, each in endings.items()}
        limits = self._move_limits(contract)
        self._clock = scope.snapped(self.times)
        dates = {"t": self._clock, "i": np.arange(float(len(self.times)))}
        # Conditions on the date alone are settled once, and spare their payoffs on other dates.
        self._calendars = {
            name: np.broadcast_to(condition.evaluate_unchecked(dates), self.times.shape)
            for name, condition in self.conditions.items()
            if condition.names <= dates.keys()
        }
        paid = [self.cashflow, *self.payoffs.values(), *self.conditions.values()]
        self._tabulated = {formula: scope.tabulated(formula, dates) for formula in paid}
        level = contract.level
        self.levels = Levels(level, limits, self._clock, self.calendar, own_names) if level else None
        self.level_count = len(self.levels.values) if self.levels else 1
        self.initial_level = self.levels.initial if self.levels else 0

    def _move_limits(self, contract: FormulaContract) -> dict[str, Formula]:
        for side in ("holder", "issuer"):
            if contract.level and getattr(contract, side):
                raise InputError(
                    f"A contract with a `level` cannot have `{side}` too. Remove one.", f"/{side}"
                )
        if contract.move and not contract.level:
            raise InputError("Field required, since there is a `move`", "/level")
        given = {side: text for side, text in contract.move or () if text is not None}
        limits = {side: self.scope.parse(text, f"/move/{side}", "level") for side, text in given.items()}
        for limit in limits.values():
            for name in sorted(limit.names - {"level", "t", "i"}):
                raise InputError(
                    f"A limit on `move` may use only level, t, i and parameters, not '{name}'. "
                    "Charge for the move in `cashflow` instead.",
                    limit.pointer,
                )
        return limits

    @property
    def formulas(self) -> list[Formula]:
        """All that bears on a payment."""
        endings = [*self.payoffs.values(), *self.conditions.values()]
        return [*endings, self.redemption, self.cashflow, *self.updates.values()]

    def moves(self, date: int) -> Moves | None:
        return self.levels.on(date) if self.levels else None

    def varied(self, variant: Variant) -> Self:
        varied = copy(self)
        varied.process = self.market.process(self.calendar, self.times, variant)
        return varied

    def start(self, count: int) -> State:
        return State(
            *(np.repeat(now[:, None], count, axis=1) for now in (self.process.start, self._remembered))
        )

    def step(self, date: int, state: State, normals: FloatArray) -> State:
        """Move the market to a date, and then all memory at once."""
        if len(normals):
            state = State(self.process.advance(date, state.market, normals), state.memory)
        if self.memory is None:
            return state
        memory = np.empty(state.memory.shape)
        fill_rows(memory, self.memory, self.updates, self.seen(date, state))
        return State(state.market, memory)

    def seen(self, date: Any, state: State) -> Seen:
        """Return what formulas see. Each point may have a date of its own."""

        def work_out(seen: Seen, name: str) -> Any:
            if name in self.scope.tables:
                return self.scope.tables[name][date]
            maturities = self.scope.maturities[name]
            return self.process.bond(
                date, state.market, maturities.evaluate_unchecked(seen), bool(maturities.shape)
            )

        seen = Seen(self.process.values(date, state.market), t=self._clock[date], i=np.float64(date))
        seen.work_out = work_out
        if self.memory:
            seen.update(self.memory.split(state.memory.T))
        return seen

    def payments(self, date: Any, seen: Seen, checked: Checked = None) -> Payments:
        if self.levels:
            seen.update(move=self.levels.moves[:, None, None], level=self.levels.values[:, None])
            allowed = self.levels.allowed
            cash = self._amount(self.cashflow, seen, checked, lambda: _stacked(allowed, date))
            cash = cash.reshape((1,) * (3 - cash.ndim) + cash.shape)
        else:
            cash = self._amount(self.cashflow, seen, checked)
        is_triggered, payoff = self._ending("trigger", date, seen, checked)
        limits = []
        for side, unlimited in (("holder", -np.inf), ("issuer", np.inf)):
            applies, limit = self._ending(side, date, seen, checked)
            if applies is not False and applies is not True:
                limit = np.where(applies, limit, unlimited)
            if is_triggered is not False:
                limit = np.where(is_triggered, payoff, unlimited if limit is None else limit)
            limits.append(limit)
        return Payments(cash, limits[0], limits[1], is_triggered)

    def applies(self, ending: str, date: Any, seen: Seen, checked: Checked = None) -> Any:
        """Return where an ending's condition holds: a plain True or False if the date alone settles it."""
        if ending not in self.conditions:
            return False
        if ending in self._calendars and not np.ndim(date) and np.isfinite(self._calendars[ending][date]):
            return bool(self._calendars[ending][date])
        return self._amount(self.conditions[ending], seen, checked) != 0

    def redeemed(self, seen: Seen, count: int, checked: Checked = None) -> FloatArray:
        """Return what going on is worth on the last date, by level and by point."""
        if self.levels:
            seen.update(level=self.levels.values[:, None])
        is_final = self.levels.viable[-1][:, None] if self.levels else True
        amount = self._amount(self.redemption, seen, checked, lambda: is_final)
        return np.broadcast_to(amount, (self.level_count, count))

    def check_state(self, date: int, state: State, checked: Callable[[], Any]) -> None:
        for part, pointer in zip(state, ("/market", "/contract/memory"), strict=True):
            if part.size and not np.isfinite(part.sum()) and (~np.isfinite(part) & checked()).any():
                where = self.calendar.spoken(self.times[date])
                raise InputError(f"On some paths, a `next` value is undefined or overflows {where}.", pointer)

    def _ending(self, name: str, date: Any, seen: Seen, checked: Checked) -> tuple[Any, Any]:
        applies = self.applies(name, date, seen, checked)
        if applies is False:
            return False, None
        return applies, self._amount(self.payoffs[name], seen, checked, lambda: applies)

    def _amount(
        self, formula: Formula, seen: Seen, checked: Checked, is_paid: Callable[[], Any] = lambda: True
    ) -> FloatArray:
        amount: FloatArray = self._tabulated.get(formula, formula).evaluate_unchecked(seen)
        if abs(amount.sum()) < _LARGEST:
            return amount
        is_sound = np.abs(amount) < _LARGEST
        if checked and (is_bad := ~is_sound & is_paid() & checked()).any():
            time = np.broadcast_to(seen["t"], is_bad.shape)[is_bad].min()
            raise InputError(
                f"Is undefined or too large {self.calendar.spoken(time)}. Check its logarithms, roots, "
                "divisions and indices, or guard them with `where`.",
                f"/contract{formula.pointer}",
            )
        return np.where(is_sound, amount, 0.0)


def _stacked(allowed: Callable[[int], BoolArray], dates: Any) -> BoolArray:
    return np.stack([allowed(date) for date in np.atleast_1d(dates)], axis=-1)
