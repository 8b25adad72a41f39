"""A model stated in formulas over whole numbers, and expanded into sparse rows."""

import math
from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, quote
from solvers.core.limits import check_size
from solvers.formulas import Formula, FormulaText, System, Variable
from solvers.formulas.distributions import Finite
from solvers.formulas.expansion import Combinations, Expansion, check_rows
from solvers.formulas.problem import Dynamics
from solvers.mdp.models.base import ModelSpec
from solvers.mdp.models.criteria import Criterion, FiniteHorizon, discount_of
from solvers.mdp.models.finite import FiniteMdp, offsets


class FormulaModel(Dynamics, ModelSpec):
    """Every combination of the whole-number ranges in `state` is a state, labelled as in `"a=1,b=0"`.

    Actions are combined and labelled in the same way, and the noise is `discrete` or `poisson`.
    """

    type: Literal["formula"] = "formula"
    terminal: FormulaText | None = Field(
        default=None, description="A condition on the state. Where it holds, the process ends, worth 0."
    )
    horizon: int | None = Field(
        default=None, ge=1, description="As in a control problem. If given, it must be the criterion's."
    )
    discount: float | None = Field(
        default=None, ge=0, le=1, description="As in a control problem. If given, it must be the criterion's."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        system = self._timeless_system()
        self._ending(system)
        for name, noise in system.noise.variables.items():
            if not isinstance(noise, Finite):
                raise InputError("A finite model needs `discrete` or `poisson` noise.", f"/noise/{name}/type")
        states = Combinations(system.state, "/state")
        check_size("states", states.count, "/state")
        width = sum(math.prod(noise.shape) for noise in system.noise.variables.values())
        check_rows(system.noise.outcome_count * width, "/noise")
        if not self._moving_limits(system):
            is_pruned = self.constraints or self.terminal
            outcomes = 1 if is_pruned else system.noise.outcome_count
            check_rows(states.count * Combinations(system.actions, "/actions").count * outcomes, "/actions")
        return self

    def check_criterion(self, criterion: Criterion) -> None:
        """Refuse what the model states and the criterion would pass over."""
        horizon = criterion.horizon if isinstance(criterion, FiniteHorizon) else None
        for field, used in (("horizon", horizon), ("discount", discount_of(criterion))):
            if getattr(self, field) not in (None, used):
                detail = f"The criterion's {field} is {'endless' if used is None else used}."
                raise InputError(f"{detail} Make the two agree, or leave this one out.", f"/{field}")
        if horizon is None and self.terminal and (self.terminal_cost or self.terminal_reward):
            kind = "cost" if self.terminal_cost else "reward"
            raise InputError(
                "This is paid only at a finite horizon, and a `terminal` state is worth 0. "
                f"Add it to the `{kind}` of the moves that end the process.",
                f"/terminal_{kind}",
            )

    def transition_count(self) -> float:
        system = self.system(None)
        if self._moving_limits(system):
            return math.inf
        states, actions = Combinations(system.state, "/state"), Combinations(system.actions, "/actions")
        return states.count * actions.count * system.noise.outcome_count

    def unedited(self) -> FiniteMdp:
        system = self.system(None)
        states = Combinations(system.state, "/state")
        check_size("states", states.count, "/state")
        everywhere = states.values(np.arange(states.count))
        is_terminal = _finite(self._ending(system), everywhere, states) != 0
        actions = Combinations(self._widest_actions(system, states, everywhere), "/actions")
        check_rows(states.count * actions.count, "/actions")
        expansion = Expansion(system, states, actions)
        owners, chosen = expansion.feasible_pairs(is_terminal)
        counts = np.bincount(owners, minlength=states.count)
        for state in np.flatnonzero((counts == 0) & ~is_terminal)[:1]:
            raise InputError(
                f"No action meets the constraints in the state {quote(states.label(state))}. "
                "Loosen them, or make the state `terminal`.",
                "/constraints",
            )
        check_rows(len(owners) * system.noise.outcome_count, "/noise")
        successors, amounts = expansion.outcomes(owners, chosen)
        sign = 1.0 if system.maximizes else -1.0
        amounts *= sign
        final = None
        if self.terminal_cost or self.terminal_reward:
            final = np.where(is_terminal, 0.0, sign * _finite(system.terminal_payoff, everywhere, states))
        return FiniteMdp(
            states=states.labels(),
            actions=actions.labels(),
            first_pair=offsets(counts),
            pair_actions=chosen,
            first_outcome=np.arange(len(owners) + 1, dtype=np.int32) * len(expansion.chances),
            successors=successors.ravel(),
            probabilities=np.tile(expansion.chances, len(owners)),
            rewards=amounts[:, 0] if amounts.shape[1] == 1 else amounts @ expansion.chances,
            sign=sign,
            outcome_rewards=None if amounts.shape[1] == 1 else amounts.ravel(),
            attribute_source=lambda: states.entries(np.arange(states.count)),
            horizon_values=final,
        )

    def _timeless_system(self) -> System:
        system = self.system(horizon=1)
        for formula in (*system.next.values(), system.payoff, system.terminal_payoff, *system.constraints):
            if "t" in formula.names:
                raise InputError(
                    "A finite model is the same in every period, so it has no `t`. Add a state variable "
                    "that counts the periods, or solve this as a control problem.",
                    formula.pointer,
                )
        return self.system(None)

    def _ending(self, system: System) -> Formula:
        return system.parse(self.terminal or "0", pointer="/terminal")

    def _moving_limits(self, system: System) -> dict[tuple[str, str], Formula]:
        limits = {
            (name, field): system.parse(text, None, f"/actions/{name}/{field}")
            for name, spec in self.actions.items()
            for field, text in (("min", spec.min), ("max", spec.max))
            if isinstance(text, str)
        }
        return {key: formula for key, formula in limits.items() if formula.names}

    def _widest_actions(
        self, system: System, states: Combinations, everywhere: Mapping[str, FloatArray]
    ) -> dict[str, Variable]:
        """Replace each limit that moves with the state by the farthest that it gets."""
        actions = dict(system.actions)
        for (name, field), formula in self._moving_limits(system).items():
            shape, low, high = actions[name].shape, actions[name].low, actions[name].high
            limits = _finite(formula, everywhere, states)
            if field == "min":
                low = np.broadcast_to(np.ceil(limits.min(axis=0)), shape)
            else:
                high = np.broadcast_to(np.floor(limits.max(axis=0)), shape)
            actions[name] = Variable(shape, low, high)
        return actions


def _finite(formula: Formula, everywhere: Mapping[str, FloatArray], states: Combinations) -> FloatArray:
    values: FloatArray = formula.evaluate(everywhere)
    for state, *_ in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(
            f"In the state {quote(states.label(state))} this has no finite value.", formula.pointer
        )
    return values
