"""A market in formulas: a state, its noise, and the step from one of a contract's dates to the next."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located, quote
from solvers.core.spec import Spec
from solvers.formulas import Formula, FormulaText, Noise
from solvers.formulas.distributions import Distribution, Finite, Gaussian, JointNoise
from solvers.formulas.layout import Layout
from solvers.formulas.names import claim_names
from solvers.formulas.problem import MOST_PARAMETERS, MOST_VARIABLES
from solvers.formulas.quantities import Matrix, Parameters, Quantity, Size, resolve, resolve_alike
from solvers.formulas.system import Variable
from solvers.markets.dates import MOST_CONTRACT_DATES, DatedRequest
from solvers.markets.process import Modelled, Process, Variant, rate_bump

_MOST_ENTRIES = 100

Amount = float | FormulaText


def _as_lists(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in given.items()}


ParameterField = Annotated[
    dict[str, float | Annotated[list[float], Field(min_length=1, max_length=MOST_CONTRACT_DATES)] | Matrix],
    BeforeValidator(_as_lists),
    Field(
        default={},
        max_length=MOST_PARAMETERS,
        description="Named numbers, vectors and matrices. A vector may have an entry for each date.",
    ),
]


class MarketVariable(Spec):
    size: Size
    initial: Quantity = Field(description="The value now, in its own units.")


class FormulaMarket(Modelled):
    """Any Markov market, under the measure to price with. A contract's formulas see its state."""

    type: Literal["formula"] = "formula"
    parameters: ParameterField
    state: dict[str, MarketVariable] = Field(
        min_length=1, max_length=MOST_VARIABLES, description="What is known on each date, by name."
    )
    noise: dict[str, Noise] = Field(
        default={}, max_length=MOST_VARIABLES, description="What is drawn afresh for each step, by name."
    )
    next: dict[str, Amount] = Field(
        description="Each state variable on the next date, from the noise, the old state, its `t`, and `dt`."
    )
    short_rate: Amount = Field(
        default=0.0, description="The rate a year over a step, from the old state, its `t`, and `dt`."
    )

    def process(self, calendar: DatedRequest, times: FloatArray, variant: Variant) -> Process:
        with located("/market"):
            return _FormulaProcess(self, times, variant)


def resolve_parameters(given: Mapping[str, Any]) -> dict[str, FloatArray]:
    return {name: resolve(value, {}, f"/parameters/{name}") for name, value in given.items()}


def resolve_variables(specs: Mapping[str, Any], parameters: Parameters, group: str) -> dict[str, Variable]:
    """Work out the shape and the first value of variables that have a `size` and an `initial`."""
    variables = {}
    for name, spec in specs.items():
        with located(f"/{group}/{name}"):
            (initial,) = resolve_alike(spec.size, parameters, initial=spec.initial)
        unlimited = np.full(initial.shape, np.inf)
        variables[name] = Variable(initial.shape, -unlimited, unlimited, initial)
    if sum(variable.size for variable in variables.values()) > _MOST_ENTRIES:
        raise InputError(f"These may have {_MOST_ENTRIES} entries in all.", f"/{group}")
    return variables


def fill_rows(rows: FloatArray, layout: Layout, formulas: Mapping[str, Formula], values: Any) -> None:
    """Write each variable's next value to its rows of `[component, path]`."""
    for name, formula in formulas.items():
        value = formula.evaluate_unchecked(values)
        rows[layout.slices[name]] = value.reshape(-1, value.shape[-1]).T if formula.root.shape else value


class _FormulaProcess(Process):
    def __init__(self, market: FormulaMarket, times: FloatArray, variant: Variant) -> None:
        super().__init__(times)
        reserved = dict.fromkeys(["t", "i", "dt"], "the time, the date's number or the step")
        claim_names({group: getattr(market, group) for group in ("parameters", "state", "noise")}, reserved)
        for name in market.next.keys() ^ market.state.keys():
            raise InputError(
                f"Should hold a formula for each state variable, but see {quote(name)}.", "/next"
            )
        parameters = resolve_parameters(market.parameters)
        state, noise = resolve_variables(market.state, parameters, "state"), {}
        for name, spec in market.noise.items():
            with located(f"/noise/{name}"):
                noise[name] = spec.resolve(parameters)
        self._noise, self._layout = JointNoise(dict(noise)), Layout(state)
        if self._noise.dimension > _MOST_ENTRIES:
            raise InputError(f"All the noise together may have {_MOST_ENTRIES} entries.", "/noise")
        self._means = {name: _mean(each) for name, each in noise.items()} if variant.is_still else None
        self.factor_count = max(self._noise.dimension, 1)
        self.shapes = {name: variable.shape for name, variable in state.items()}
        known = {**self.shapes, "t": (), "dt": ()}
        drawn = known | {name: each.shape for name, each in noise.items()}
        self._next = {
            name: Formula.parse(
                str(market.next[name]), drawn, parameters, shape=shape, pointer=f"/next/{name}"
            )
            for name, shape in self.shapes.items()
        }
        self._rate = Formula.parse(str(market.short_rate), known, parameters, pointer="/short_rate")
        self._rate_shift, self._earlier = variant.shift("rate")[0], times - self.spans
        self._has_fixed_rates = not self._rate.names & state.keys()
        if self._has_fixed_rates:
            self.discounts = self._discounts({"t": self._earlier, "dt": self.spans})
        initial = self._layout.join({name: variable.initial for name, variable in state.items()})
        self.start = initial + variant.shift("spot", len(initial))
        read = self._rate.names.union(*(formula.names for formula in self._next.values()))
        self.carried = tuple(state)
        self.variables = [entry for entry in self._layout.entry_names if entry.partition("[")[0] in read]
        self.prices = tuple(self.variables)
        self.bumps = {
            "spot": np.where(initial == 0, 1.0, np.abs(initial)) / 100,
            "rate": rate_bump(times[-1]),
        }

    def advance(self, date: int, states: FloatArray, normals: FloatArray) -> FloatArray:
        noise = self._noise.from_normals(normals.T) if self._means is None else self._means
        moved = np.empty(states.shape)
        fill_rows(moved, self._layout, self._next, self._before(date, states) | noise)
        return moved

    def discount(self, date: int, states: FloatArray) -> Any:
        return self.discounts[date] if self._has_fixed_rates else self._discounts(self._before(date, states))

    def check_rate(self, date: int, states: FloatArray, calendar: DatedRequest) -> None:
        if not np.isfinite(self.discount(date, states).sum()):
            where = calendar.spoken(self._earlier[date])
            raise InputError(f"Is undefined or overflows {where}.", "/market/short_rate")

    def values(self, date: Any, states: FloatArray) -> dict[str, Any]:
        return self._layout.split(states.T)

    def states_of(self, date: int, values: Mapping[str, FloatArray]) -> FloatArray:
        return np.asarray(self._layout.join(values).T)

    def _before(self, date: int, states: FloatArray) -> dict[str, Any]:
        earlier = self.times[date - 1] if date else 0.0
        return self._layout.split(states.T) | {"t": earlier, "dt": self.spans[date]}

    def _discounts(self, values: Mapping[str, Any]) -> FloatArray:
        return np.asarray(np.exp(-(self._rate.evaluate_unchecked(values) + self._rate_shift) * values["dt"]))


def _mean(noise: Distribution) -> FloatArray:
    if isinstance(noise, Finite):
        return np.concatenate([part.probabilities @ part.values for part in noise.parts]).reshape(noise.shape)
    if isinstance(noise, Gaussian) and noise.is_logarithm:
        return np.asarray(np.exp(noise.center + noise.scale**2 / 2))
    return noise.from_normals(np.zeros(noise.dimension))
