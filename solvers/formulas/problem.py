"""A decision problem, stated in formulas."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core.errors import InputError, located, quote
from solvers.core.spec import Spec
from solvers.formulas.distributions import Distribution, JointNoise
from solvers.formulas.formula import Formula, FormulaText
from solvers.formulas.names import claim_names
from solvers.formulas.nodes import Shape
from solvers.formulas.noise import Noise
from solvers.formulas.quantities import Parameter, Parameters, Quantity, Size, common_shape, resolve
from solvers.formulas.system import System, Variable

MOST_VARIABLES = 50
MOST_PARAMETERS = 200
MOST_CONSTRAINTS = 100
MOST_NOISE_ENTRIES = 2_000
LONGEST_HORIZON = 10_000
_LONGEST_NAME = 60


class _Ranged(Spec):
    size: Size

    def resolve(self, known: Mapping[str, Shape], parameters: Parameters) -> tuple[Variable, dict[str, str]]:
        """Return a variable with its fixed limits, and the text of those that move with the `known` names."""
        arrays, shapes, moving = {"min": np.array(-np.inf), "max": np.array(np.inf)}, {}, {}
        for field in ("initial", "min", "max"):
            quantity = getattr(self, field, None)
            if isinstance(quantity, str):
                formula = Formula.parse(quantity, known, parameters, shape=None, pointer=f"/{field}")
                if formula.names:
                    moving[field], shapes[field] = quantity, formula.shape
            if quantity is not None and field not in moving:
                arrays[field] = resolve(quantity, parameters, f"/{field}")
                shapes[field] = arrays[field].shape
        shape = common_shape(self.size, shapes)
        full = {field: np.broadcast_to(array, shape).copy() for field, array in arrays.items()}
        low, high, initial = full["min"], full["max"], full.get("initial")
        if (low > high).any():
            raise InputError("Should be at least `min`.", "/max")
        if initial is not None and ((initial < low) | (initial > high)).any():
            raise InputError("Should lie between `min` and `max`.", "/initial")
        return Variable(shape, low, high, initial), moving


class StateVariable(_Ranged):
    initial: Quantity | None = Field(default=None, description="The value in period 0, in its own units.")
    min: Quantity | None = Field(default=None, description="The least value, in its own units.")
    max: Quantity | None = Field(default=None, description="The greatest value, in its own units.")


class ActionVariable(_Ranged):
    min: Quantity | None = Field(
        default=None, description="The least value, in its own units. A formula here may use the state."
    )
    max: Quantity | None = Field(
        default=None, description="The greatest value, in its own units. A formula here may use the state."
    )


class Scope(NamedTuple):
    """All that is settled before the noise is drawn."""

    horizon: int | None
    parameters: Parameters
    state: dict[str, Variable]
    actions: dict[str, Variable]
    conditions: dict[str, str]  # By pointer: the constraints, and the actions' limits that move.
    known: dict[str, Shape]  # The state, and the period if there is a horizon.

    @property
    def chosen(self) -> dict[str, Shape]:
        return self.known | _shapes(self.actions)


class Dynamics(Spec):
    """What a control problem and a formula MDP share."""

    parameters: dict[str, Parameter] = Field(
        default={}, max_length=MOST_PARAMETERS, description="Named numbers, vectors and matrices."
    )
    state: dict[str, StateVariable] = Field(
        min_length=1, max_length=MOST_VARIABLES, description="What is known when acting, by name."
    )
    actions: dict[str, ActionVariable] = Field(
        min_length=1, max_length=MOST_VARIABLES, description="What is chosen in each period, by name."
    )
    noise: dict[str, Noise] = Field(
        default={}, max_length=MOST_VARIABLES, description="What is drawn after acting, by name."
    )
    next: dict[str, FormulaText] = Field(description="For each state variable, its value in the next period.")
    cost: FormulaText | None = Field(default=None, description="One period's cost, to be minimised.")
    reward: FormulaText | None = Field(default=None, description="One period's reward, in place of `cost`.")
    terminal_cost: FormulaText | None = Field(default=None, description="Cost of the state at the horizon.")
    terminal_reward: FormulaText | None = Field(
        default=None, description="Reward of the state at the horizon."
    )
    constraints: list[FormulaText] = Field(
        default=[],
        max_length=MOST_CONSTRAINTS,
        description="Inequalities or equalities in the state and the actions, such as `stock + order <= 10`.",
    )

    def system(self, horizon: int | None) -> System:
        """Parse every formula. The period `t` is among their names if there is a `horizon`."""
        scope, noise = self._scope(horizon), {}
        for name, spec in self.noise.items():
            with located(f"/noise/{name}"):
                noise[name] = spec.resolve(scope.parameters)
                check_noise_size(_shapes(noise))
        return self._system(scope, JointNoise(dict(noise)), scope.chosen | _shapes(noise))

    def _scope(self, horizon: int | None) -> Scope:
        self._check_names()
        self._maximizes()
        parameters = {name: resolve(v, {}, f"/parameters/{name}") for name, v in self.parameters.items()}
        state, actions, conditions = {}, {}, {}
        for name, state_spec in self.state.items():
            with located(f"/state/{name}"):
                state[name], _ = state_spec.resolve({}, parameters)
        known = _shapes(state) | ({"t": ()} if horizon else {})
        for name, spec in self.actions.items():
            with located(f"/actions/{name}"):
                actions[name], moving = spec.resolve(known, parameters)
            for field, text in moving.items():
                conditions[f"/actions/{name}/{field}"] = f"{name} {'>=' if field == 'min' else '<='} ({text})"
        conditions |= {f"/constraints/{index}": text for index, text in enumerate(self.constraints)}
        return Scope(horizon, parameters, state, actions, conditions, known)

    def _system(self, scope: Scope, noise: JointNoise, drawn: Mapping[str, Shape]) -> System:
        horizon, parameters, state, actions, conditions, known = scope
        chosen, maximizes = scope.chosen, self._maximizes()

        def parse(text: str | None, names: Mapping[str, Shape], shape: Shape | None, pointer: str) -> Formula:
            return Formula.parse(text or "0", names, parameters, shape=shape, pointer=pointer)

        kind = "reward" if maximizes else "cost"
        return System(
            parameters=parameters,
            state=state,
            actions=actions,
            noise=noise,
            next={
                name: parse(self.next[name], drawn, v.shape, f"/next/{name}")
                for name, v in state.items()
                if name in self.next
            },
            maximizes=maximizes,
            payoff=parse(self.reward or self.cost, drawn, (), f"/{kind}"),
            terminal_payoff=parse(self.terminal_reward or self.terminal_cost, known, (), f"/terminal_{kind}"),
            constraints=[_condition(parse(text, chosen, None, where)) for where, text in conditions.items()],
            horizon=horizon,
        )

    def _check_names(self) -> None:
        groups = {group: getattr(self, group) for group in ("parameters", "state", "actions", "noise")}
        claim_names(groups, {"t": "the period"}, _LONGEST_NAME)
        for name in self.next:
            if name not in self.state:
                raise InputError(f"{quote(name)} is not a state variable. Remove or rename it.", "/next")
        for name, spec in self.state.items():
            if name not in self.next and isinstance(spec, StateVariable):
                raise InputError(f"The state variable {quote(name)} needs a formula here.", f"/next/{name}")

    def _maximizes(self) -> bool:
        has_reward = bool(self.reward or self.terminal_reward)
        has_cost = bool(self.cost or self.terminal_cost)
        if has_reward == has_cost:
            raise InputError(
                "Give either `cost` and `terminal_cost`, to minimise, or `reward` and `terminal_reward`, "
                "to maximise. One of the pair is enough.",
                "/cost",
            )
        return has_reward


class FormulaProblem(Dynamics):
    """Optimise the expected sum of discounted payoffs over a finite horizon."""

    type: Literal["formula"] = "formula"
    horizon: int = Field(ge=1, le=LONGEST_HORIZON, description="Number of periods; `t` counts them from 0.")
    discount: float = Field(default=1.0, gt=0, le=1, description="Worth now of 1 in the next period.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        system = self.resolve()
        for name, variable in system.state.items():
            if variable.initial is None:
                raise InputError("Field required: the value in period 0", f"/state/{name}/initial")
        for constraint in system.constraints:
            constraint.slacks()
        return self

    def resolve(self) -> System:
        return self.system(self.horizon)


def check_noise_size(shapes: Mapping[str, Shape]) -> None:
    if sum(map(math.prod, shapes.values())) > MOST_NOISE_ENTRIES:
        raise InputError(f"All the noise together may have {MOST_NOISE_ENTRIES:,} entries.")


def _shapes(variables: Mapping[str, Variable | Distribution]) -> dict[str, Shape]:
    return {name: variable.shape for name, variable in variables.items()}


def _condition(formula: Formula) -> Formula:
    if not (formula.root.is_condition or formula.root.is_constant):
        raise InputError("Should be an inequality, such as 'a <= x'.", formula.pointer)
    return formula
