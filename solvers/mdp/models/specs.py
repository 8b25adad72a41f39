"""The `model` field of a request: any of the specs, or in the library a model that is already built."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from solvers.core.arrays import BoolArray
from solvers.core.errors import InputError, located
from solvers.core.labels import LabelIndex
from solvers.mdp.models.arrays import ArraysModel
from solvers.mdp.models.base import Form, ModelSpec
from solvers.mdp.models.criteria import Criterion, FiniteHorizon, Reach
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.formula import FormulaModel
from solvers.mdp.models.grid import GridModel
from solvers.mdp.models.table import TableModel


def _admit_built(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, FiniteMdp) else validate(value)


Model = Annotated[
    Annotated[TableModel | ArraysModel | GridModel | FormulaModel, Field(discriminator="type")],
    WrapValidator(_admit_built),
]


def build_model(model: ModelSpec | FiniteMdp, criterion: Criterion, by_outcome: bool = True) -> FiniteMdp:
    """Unless `by_outcome`, outcomes may be merged, and then keep only their mean reward."""
    if isinstance(model, FiniteMdp):
        return model
    horizon = criterion.horizon if isinstance(criterion, FiniteHorizon) else None
    require_payoff(model, criterion)
    with located("/model"):
        if isinstance(model, FormulaModel):
            model.check_criterion(criterion)
        built = model.build(Form(horizon, by_outcome, not isinstance(criterion, Reach)))
    if horizon is not None:
        refuse_rates(built, "the criterion finite_horizon", "/criterion/type")
    return built


def require_payoff(model: ModelSpec | FiniteMdp | None, criterion: Criterion) -> None:
    if isinstance(model, ModelSpec) and not isinstance(criterion, Reach):
        with located("/model"):
            model.require_payoff()


def with_own_outcomes(
    spec: ModelSpec | FiniteMdp, criterion: Criterion, built: FiniteMdp, is_wanted: BoolArray
) -> FiniteMdp:
    """Return a model that was built with merged outcomes, with those of some pairs apart again.

    Its other pairs are not to be used.
    """
    if not isinstance(spec, FormulaModel) or not is_wanted.any():
        return built

    def wanted(unedited: FiniteMdp) -> BoolArray:
        states = np.repeat(built.state_index.find(unedited.states), np.diff(unedited.first_pair))
        actions = LabelIndex(built.actions).find(unedited.actions)[unedited.pair_actions]
        pairs = built.find_pairs(states, np.where(states < 0, -1, actions), unedited.times)
        return np.asarray(np.append(is_wanted, False)[pairs])

    with located("/model"):
        return spec.build(
            Form(criterion.horizon if isinstance(criterion, FiniteHorizon) else None, wanted=wanted)
        )


def refuse_rates(model: FiniteMdp, what: str, pointer: str) -> None:
    if model.event_rates is not None:
        raise InputError(
            f"A table with `rate` is in continuous time, which does not fit {what}. State it in steps, with "
            "`probability`.",
            pointer,
        )


def refuse_times(model: FiniteMdp, task: str) -> None:
    if model.times is not None:
        raise InputError(
            f"`{task}` needs a model that is the same in every period, with no `time` or `t`. Use `solve`, "
            "or make the period part of the state.",
            "/model",
        )


def transition_count(model: ModelSpec | FiniteMdp) -> float:
    return model.outcome_count if isinstance(model, FiniteMdp) else model.transition_count()
