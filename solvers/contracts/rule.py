"""The stored rule, and what it does in states that a user asks about."""

import datetime
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import Field

from solvers.contracts.engine.basis import Basis
from solvers.contracts.engine.deal import Deal, State
from solvers.contracts.engine.fitting import Rule, block_paths
from solvers.contracts.engine.settlement import decide
from solvers.contracts.engine.surfaces import Surface
from solvers.contracts.request import ValueRequest, resolve
from solvers.contracts.terms.energy import LOT_SLACK
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError, located, quote
from solvers.core.result import Decisions, Record
from solvers.core.threads import blocks
from solvers.formulas.nodes import Shape, describe
from solvers.markets.dates import read_date

# A time this near a date, in years (about an hour), means that date.
_NEAR = 1e-4
# By `Decision.ending`.
_ACTIONS = np.array(["continue", "triggered", "exercise", "call"], object)


class StoredRule(Record):
    request: dict[str, Any] = Field(description="The market, the contract in formulas, and the calendar.")
    basis: Basis = Field(description="What the surfaces are functions of.")
    terms: int = Field(description="The most knots or products of a surface.")
    surfaces: list[list[Surface]] = Field(description="What going on is worth, by date and by regime.")

    @classmethod
    def of(cls, rule: Rule) -> Self:
        deal = rule.deal
        request = deal.calendar.model_dump(mode="json", include={"valuation_date", "day_count"})
        request |= {
            "market": deal.market.model_dump(mode="json"),
            "contract": deal.contract.model_dump(mode="json"),
        }
        return cls(request=request, basis=rule.basis, terms=rule.terms, surfaces=rule.surfaces)

    @cached_property
    def _rule(self) -> Rule:
        return Rule(resolve(ValueRequest.parse(self.request)), self.basis, self.terms, self.surfaces)

    def act(self, states: Sequence[Any], time: Any) -> Decisions:
        rule, deal = self._rule, self._rule.deal
        with located("/time"):
            date = _date_at(deal, time)
        with located("/states"):
            state, levels = _read_states(deal, date, states)
        actions, values = [], []
        for block in blocks(len(states), block_paths(deal, 1)):
            with np.errstate(all="ignore"):
                payments, going = rule.outlook(date, state.take(block), lambda: True)
            decision = decide(payments, deal.moves(date), going, levels[block])
            steps = decision.level - levels[block]
            actions.append(steps * deal.levels.step if deal.levels else _ACTIONS[decision.ending])
            values.append(decision.cash + decision.worth)
        return Decisions(actions=np.concatenate(actions), values=np.concatenate(values))


def _date_at(deal: Deal, time: Any) -> int:
    if time is None:
        return 0
    moment = read_date(time)
    if isinstance(moment, bool) or not isinstance(moment, datetime.date | int | float | np.number):
        raise InputError("Should be a time in years, or an ISO date")
    years = deal.calendar.years(moment if isinstance(moment, datetime.date) else float(moment), "")
    date = int(np.abs(deal.times - years).argmin())
    if not abs(deal.times[date] - years) <= _NEAR:
        raise InputError(
            f"Is not a date of the contract. The nearest is {deal.calendar.spoken(deal.times[date])}."
        )
    return date


def _read_states(deal: Deal, date: int, states: Sequence[Any]) -> tuple[State, IntArray]:
    """A state names the market, the memory as of that date, and the level before its move."""
    process = deal.process
    shapes = {name: process.shapes[name] for name in process.carried}
    shapes |= (
        {name: variable.shape for name, variable in deal.memory.variables.items()} if deal.memory else {}
    )
    shapes |= {"level": ()} if deal.levels else {}
    rows = [_read_state(state, shapes, f"/{index}") for index, state in enumerate(states)]
    values = {name: np.array([row[name] for row in rows]).reshape(-1, *shapes[name]) for name in shapes}
    with np.errstate(all="ignore"):
        market = process.states_of(date, values)
    for index in np.flatnonzero(~process.is_possible(market)):
        raise InputError("The market cannot be in this state. Check the signs of its values.", f"/{index}")
    memory = deal.memory.join(values).T if deal.memory else np.empty((0, len(rows)))
    if not deal.levels:
        return State(market, memory), np.zeros(len(rows), int)
    amounts, step = deal.levels.values, deal.levels.step
    levels = np.rint((values["level"] - amounts[0]) / step).clip(0, len(amounts) - 1).astype(int)
    for index in np.flatnonzero(np.abs(amounts[levels] - values["level"]) > 100 * LOT_SLACK * step):
        detail = f"Should be from {amounts[0]:g} to {amounts[-1]:g}, in whole steps of {step:g}"
        raise InputError(detail, f"/{index}/level")
    for index in np.flatnonzero(~deal.levels.viable[date, levels]):
        where = deal.calendar.spoken(deal.times[date])
        raise InputError(f"From this level {where}, the final level is out of reach.", f"/{index}/level")
    return State(market, memory), levels


def _read_state(state: Any, shapes: Mapping[str, Shape], pointer: str) -> dict[str, FloatArray]:
    if not isinstance(state, Mapping) and len(shapes) == 1:
        state = dict.fromkeys(shapes, state)
    if not isinstance(state, Mapping) or state.keys() != shapes.keys():
        raise InputError(f"Should be an object with just {', '.join(map(quote, shapes))}", pointer)
    values = {}
    for name, shape in shapes.items():
        try:
            values[name] = np.asarray(state[name], float)
        except (TypeError, ValueError, OverflowError):
            values[name] = np.array(np.nan)
        if values[name].shape != shape or not (np.abs(values[name]) < 1e30).all():
            raise InputError(f"Should be {describe(shape)}", f"{pointer}/{name}")
    return values
