"""The exact methods, and the criteria that each of them fits."""

from typing import Annotated, Literal

from pydantic import Field

from solvers.core.errors import InputError
from solvers.core.spec import Spec
from solvers.mdp.models.criteria import Criterion, FiniteHorizon
from solvers.mdp.models.lookup import StateNumbers


class Auto(Spec):
    """Chooses the work of each step from the model's structure and the convergence so far."""

    type: Literal["auto"] = "auto"


class ValueIteration(Spec):
    """Repeats the Bellman backup."""

    type: Literal["value_iteration"] = "value_iteration"


class PolicyIteration(Spec):
    """Evaluates each policy in full, then improves it."""

    type: Literal["policy_iteration"] = "policy_iteration"
    evaluation: Literal["direct", "iterative"] = Field(
        default="iterative",
        description="`direct` factorises each policy's matrix, which takes cubic time on a model with no "
        "local structure. `iterative` sweeps, and factorises only what is cheap to.",
    )


class ModifiedPolicyIteration(Spec):
    """Follows each improvement with a few sweeps of the improved policy."""

    type: Literal["modified_policy_iteration"] = "modified_policy_iteration"
    sweeps: int = Field(default=20, ge=1, le=100_000, description="Evaluation sweeps per improvement.")


class LinearProgram(Spec):
    """Solves the linear program with HiGHS, and also returns its dual: the occupancy measure."""

    type: Literal["linear_program"] = "linear_program"
    state_weights: StateNumbers | None = Field(
        default=None,
        description="The objective's weights, from which `occupancy` starts: a list in the order of "
        "`states`, an object by label, or a table with `state` and `weight`. By default 1 / states each.",
    )


class BackwardInduction(Spec):
    """Backs up once for each step of a finite horizon."""

    type: Literal["backward_induction"] = "backward_induction"


Method = Annotated[
    Auto | ValueIteration | PolicyIteration | ModifiedPolicyIteration | LinearProgram | BackwardInduction,
    Field(discriminator="type"),
]

_FOR_FINITE = ("auto", "backward_induction", "value_iteration")
_FOR_ENDLESS = ("auto", "value_iteration", "policy_iteration", "modified_policy_iteration", "linear_program")


def check_fit(method: Method, criterion: Criterion) -> None:
    fitting = _FOR_FINITE if isinstance(criterion, FiniteHorizon) else _FOR_ENDLESS
    if method.type not in fitting:
        raise InputError(
            f"The method {method.type} does not fit the criterion {criterion.type}. "
            f"Use one of: {', '.join(fitting)}.",
            "/method/type",
        )
