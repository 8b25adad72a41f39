"""Minimises an expectation E f(θ, W), given draws of W. JAX is imported on the first call."""

from solvers.optimize.minimization import Minimum, minimize
from solvers.optimize.specs import (
    Adam,
    BatchGradient,
    ConstantSchedule,
    CosineSchedule,
    HarmonicSchedule,
    MiniBatchGradient,
    Optimizer,
    PolynomialSchedule,
    SampleAverage,
    Schedule,
    StochasticGradient,
)

__all__ = [
    "Adam",
    "BatchGradient",
    "ConstantSchedule",
    "CosineSchedule",
    "HarmonicSchedule",
    "MiniBatchGradient",
    "Minimum",
    "Optimizer",
    "PolynomialSchedule",
    "SampleAverage",
    "Schedule",
    "StochasticGradient",
    "minimize",
]
