"""The optimisers, and the schedules by which their steps shrink."""

from typing import Annotated, ClassVar, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.spec import Spec

_MOST_DRAWS = 200_000_000


class _Schedule(Spec):
    initial: float | None = Field(
        default=None,
        gt=0,
        le=1e12,
        description="The first step size. Left out, it suits the curvature of the loss (`adam`: 0.01).",
    )


class ConstantSchedule(_Schedule):
    """Every step has the initial size."""

    type: Literal["constant"] = "constant"

    def factors(self, steps: int) -> FloatArray:
        return np.ones(steps)


class HarmonicSchedule(_Schedule):
    """Step n, from 0, has the size initial × scale / (scale + n)."""

    type: Literal["harmonic"] = "harmonic"
    scale: float = Field(default=100, gt=0, le=1e12, description="Steps after which the size has halved.")

    def factors(self, steps: int) -> FloatArray:
        return self.scale / (self.scale + np.arange(steps, dtype=float))


class PolynomialSchedule(_Schedule):
    """Step n, from 1, has the size initial / n^power."""

    type: Literal["polynomial"] = "polynomial"
    power: float = Field(default=0.51, gt=0, le=1, description="How fast the size falls.")

    def factors(self, steps: int) -> FloatArray:
        return np.arange(1.0, steps + 1) ** -self.power


class CosineSchedule(_Schedule):
    """The size falls from the initial one to nothing, along half a cosine wave."""

    type: Literal["cosine"] = "cosine"

    def factors(self, steps: int) -> FloatArray:
        return np.asarray((1 + np.cos(np.pi * np.arange(steps) / steps)) / 2)


Schedule: TypeAlias = Annotated[
    ConstantSchedule | HarmonicSchedule | PolynomialSchedule | CosineSchedule, Field(discriminator="type")
]
_BatchSize = Annotated[int, Field(ge=1, le=100_000, description="Draws behind each step.")]


class _Optimizer(Spec):
    usual_steps: ClassVar[int]
    steps: int | None = Field(
        default=None, ge=1, le=1_000_000, description="Steps in one fit. Left out, the solver chooses."
    )


class _GradientMethod(_Optimizer):
    step_size: Schedule = Field(default_factory=CosineSchedule, description="The size of each step.")


class SampleAverage(_Optimizer):
    """Fixes the sample, and minimises its mean loss with a deterministic optimiser (L-BFGS)."""

    usual_steps = 200
    type: Literal["sample_average"] = "sample_average"


class BatchGradient(_GradientMethod):
    """Steps along the mean gradient of all the draws."""

    usual_steps = 300
    type: Literal["batch"] = "batch"


class StochasticGradient(_GradientMethod):
    """Steps along the gradient of one draw."""

    usual_steps = 10_000
    type: Literal["stochastic"] = "stochastic"


class _BatchMethod(_GradientMethod):
    batch_size: _BatchSize

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.steps or self.usual_steps) * self.batch_size > _MOST_DRAWS:
            raise InputError(f"`steps` × `batch_size` should be at most {_MOST_DRAWS:,}.", "/batch_size")
        return self


class MiniBatchGradient(_BatchMethod):
    """Steps along the mean gradient of a few draws."""

    usual_steps = 2_000
    type: Literal["mini_batch"] = "mini_batch"
    batch_size: _BatchSize = 32


class Adam(_BatchMethod):
    """Mini-batch steps with momentum, scaled for each parameter by the size of its gradients."""

    usual_steps = 2_000
    type: Literal["adam"] = "adam"
    batch_size: _BatchSize = 128


Optimizer: TypeAlias = Annotated[
    SampleAverage | BatchGradient | StochasticGradient | MiniBatchGradient | Adam, Field(discriminator="type")
]
