"""The `model` field of a request: any of the specs, or in the library a model that is already built."""

from typing import Annotated, Any

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from solvers.core.errors import located
from solvers.mdp.models.arrays import ArraysModel
from solvers.mdp.models.base import ModelSpec
from solvers.mdp.models.criteria import Criterion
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


def build_model(model: ModelSpec | FiniteMdp, criterion: Criterion) -> FiniteMdp:
    if isinstance(model, FiniteMdp):
        return model
    with located("/model"):
        if isinstance(model, FormulaModel):
            model.check_criterion(criterion)
        return model.build()


def transition_count(model: ModelSpec | FiniteMdp) -> float:
    return len(model.successors) if isinstance(model, FiniteMdp) else model.transition_count()
