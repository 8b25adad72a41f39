"""A formula model's policy, stated in formulas."""

from typing import Annotated

import numpy as np
from pydantic import Field

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError, quote
from solvers.core.limits import check_size
from solvers.core.spec import Spec
from solvers.formulas import FormulaText
from solvers.formulas.layout import Layout
from solvers.mdp.backup.bellman import greedy
from solvers.mdp.models.criteria import FiniteHorizon
from solvers.mdp.models.expansion.variables import OnGrid
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.formula import FormulaModel
from solvers.mdp.models.variables import Variables
from solvers.mdp.problem import Problem

# What rounding may leave of a whole number, or of a point of a grid, beside its size.
_ROUNDING = 1e-9

RepairedShare = Annotated[
    float | None,
    Field(
        default=None,
        description="For a policy in `formulas`, the share of its decisions that asked for an action not on "
        "offer, and took the nearest that is.",
    ),
]


class FormulaRule(Spec):
    """A rule of the user's own, for a formula model."""

    formulas: dict[str, FormulaText] = Field(
        max_length=100,
        description="For each action, a formula of the state, the parameters and, over a finite horizon, "
        "`t`. Where a state does not offer the action asked for, it takes the nearest that it does.",
    )

    def pairs(self, problem: Problem, spec: object) -> tuple[IntArray, float]:
        """Return the policy, and the share of its decisions that had to be moved to an action on offer."""
        if not isinstance(spec, FormulaModel):
            raise InputError(
                "Only a formula model has variables. Give this one a table of actions.", "/formulas"
            )
        model, criterion = problem.model, problem.criterion
        system = spec.system(criterion.horizon if isinstance(criterion, FiniteHorizon) else None)
        formulas = system.parse_rule(self.formulas, "/formulas")
        varies = model.times is not None or any("t" in formula.names for formula in formulas.values())
        period_count = (system.horizon or 1) if varies else 1
        check_size("result_values", period_count * model.state_count)
        states, actions = Layout(system.state).split(model.attributes), Layout(system.actions)
        offered = Variables(actions.entry_names).values(model.actions)
        pairs, moved_count = np.empty((period_count, model.state_count), dtype=np.int32), 0
        for time in range(period_count):
            values = {
                name: formula.evaluate(states | {"t": float(time)}) for name, formula in formulas.items()
            }
            stage = problem.at(time).model
            own, count = _nearest(stage, offered, _checked(stage, actions, actions.join(values)))
            pairs[time], moved_count = problem.pairs_from(time, own), moved_count + count
            progress.report(0, "reading the rule")
        share = moved_count / max(int((pairs >= 0).sum()), 1)
        if not varies:
            return pairs[0], share
        return pairs if problem.scenarios is None else pairs[:, None], share


def _checked(model: FiniteMdp, actions: Layout, asked: FloatArray) -> FloatArray:
    """An action on a real grid may be any number, and the others must be whole."""
    asked = np.where(model.is_terminal[:, None], 0.0, asked)
    is_real = actions.join(
        {name: np.full(each.shape, isinstance(each, OnGrid)) for name, each in actions.variables.items()}
    )
    with np.errstate(invalid="ignore"):
        is_valid = (is_real | (np.abs(asked - np.rint(asked)) <= _ROUNDING)) & (np.abs(asked) < 2**53)
    for state, entry in np.argwhere(~is_valid)[:1]:
        name = actions.entry_names[entry]
        fault = "a finite number." if is_real[entry] else "a whole number. Use `floor` or `ceil`."
        raise InputError(
            f"In the state {quote(model.states[state])} this gives {name} = {asked[state, entry]:.10g}, "
            f"but an action is {fault}",
            f"/formulas/{name.split('[')[0]}",
        )
    return np.where(is_real, asked, np.rint(asked))


def _nearest(model: FiniteMdp, offered: FloatArray, asked: FloatArray) -> tuple[IntArray, int]:
    """Return each state's pair nearest to what it asks for, and how many states do not get just that."""
    # Squares of distances to a far target would round to ties.
    within = np.clip(asked, np.nanmin(offered, axis=0), np.nanmax(offered, axis=0))
    squares = np.zeros(model.pair_count)
    for entry in range(asked.shape[1]):
        squares += (offered[model.pair_actions, entry] - within[model.pair_states, entry]) ** 2
    _, pairs = greedy(model, -squares)
    taken = offered[np.append(model.pair_actions, 0)[pairs]]
    is_moved = (np.abs(taken - asked) > _ROUNDING * np.maximum(np.abs(taken) / 100, 1)).any(axis=1)
    return pairs, int((is_moved & ~model.is_terminal).sum())
