"""The settings of the two regression methods."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from solvers.core.errors import InputError
from solvers.core.spec import Spec
from solvers.regression import LinearRegressor, Regressor

MOST_PATHS = 1_000_000_000

ChosenRegressor = Annotated[
    Regressor | None,
    Field(
        description="What fits the value of continuing. By default, a basis chosen from the payoff, "
        "fitted a second time near the exercise boundary."
    ),
]


class Simulation(Spec):
    """What both methods share."""

    paths: int | None = Field(
        default=None, ge=16, le=MOST_PATHS, description="How many paths to price on, in place of a target."
    )
    target_std_error: float | None = Field(
        default=None,
        gt=0,
        description="What the standard error and the rule's shortfall should each stay within, in money. By "
        "default 0.02% of the price, and no less than two millionths of the strike or the underlying.",
    )
    regressor: ChosenRegressor = None
    out_of_sample: bool = Field(
        default=True, description="Price on other paths than those fitted, so that the rule has no foresight."
    )
    control_variate: bool = Field(
        default=True,
        description="Subtract a regressed martingale, and the European value where it has a closed form.",
    )
    antithetic: bool = Field(default=True, description="Draw paths in mirrored pairs.")
    quasi_random: bool = Field(default=True, description="Draw randomly shifted Sobol points.")

    @model_validator(mode="after")
    def _check_one_size(self) -> Self:
        if self.paths is not None and self.target_std_error is not None:
            raise InputError("Give either `paths` or `target_std_error`, not both.", "/paths")
        return self


class Lsm(Simulation):
    """Longstaff-Schwartz: regress realised cash flows, on the paths that are in the money."""

    type: Literal["lsm"] = "lsm"
    exercise_rule: Literal["regression", "logistic"] = Field(
        default="regression",
        description="`regression` compares the payoff with a fitted value. `logistic` fits the decision "
        "itself, as a classifier on the regressor's basis.",
    )

    @model_validator(mode="after")
    def _check_basis(self) -> Self:
        if self.exercise_rule == "logistic" and not isinstance(self.regressor, LinearRegressor | None):
            raise InputError(
                "A logistic rule needs a basis: choose a linear regressor, or none.", "/regressor"
            )
        return self


class TsitsiklisVanRoy(Simulation):
    """Tsitsiklis-Van Roy: regress the greater of the payoff and the fitted value, on all paths."""

    type: Literal["tsitsiklis_van_roy"] = "tsitsiklis_van_roy"
