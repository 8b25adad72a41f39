"""The ways to fit a policy."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from solvers.core.spec import Spec
from solvers.optimize import Optimizer, SampleAverage
from solvers.regression import PolynomialRegressor, Regressor


class _ControlMethod(Spec):
    optimizer: Optimizer = Field(
        default_factory=SampleAverage, description="What trains the policy's network."
    )
    layers: list[Annotated[int, Field(ge=1, le=512)]] = Field(
        default=[32, 32], min_length=1, max_length=8, description="The units in each hidden layer."
    )
    training_states: int | None = Field(
        default=None,
        ge=16,
        le=200_000,
        description="States in each period's sample. Left out, it suits the size of the problem.",
    )
    passes: int = Field(
        default=6, ge=1, le=100, description="The most passes. They end sooner once the value stops rising."
    )


class TwoNetworks(_ControlMethod):
    """From the last period back, train a policy network and then a value network."""

    type: Literal["two_networks"] = "two_networks"


class ControlRegression(_ControlMethod):
    """The same backward scheme, with each period's value fitted by a regressor."""

    type: Literal["regression"] = "regression"
    regressor: Regressor = Field(default_factory=PolynomialRegressor, description="Fits each period's value.")


class PolicyGradient(_ControlMethod):
    """Train the policies of all periods together, by differentiating whole trajectories."""

    type: Literal["policy_gradient"] = "policy_gradient"


class AutoControl(_ControlMethod):
    """`two_networks`, with Adam taking over any fit in which the optimiser stalls at a kink."""

    type: Literal["auto"] = "auto"


ControlMethod: TypeAlias = Annotated[
    AutoControl | TwoNetworks | ControlRegression | PolicyGradient, Field(discriminator="type")
]
