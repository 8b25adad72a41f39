"""One family of regressors: `spec.train(x, y)` returns a record that predicts and can be stored."""

from typing import Annotated

from pydantic import Field

from solvers.regression.fits import gram
from solvers.regression.interface import Predictor
from solvers.regression.linear import (
    KernelBasisRegressor,
    LaguerreRegressor,
    LinearFit,
    LinearRegressor,
    PolynomialRegressor,
    RecursiveRegressor,
)
from solvers.regression.logistic import train_logistic
from solvers.regression.neighbors import NeighborsFit, NeighborsRegressor
from solvers.regression.neural import NeuralFit, NeuralRegressor
from solvers.regression.smoothing import KernelRegressor, LocalPolynomialRegressor, SmoothingFit

Regressor = Annotated[
    PolynomialRegressor
    | LaguerreRegressor
    | KernelBasisRegressor
    | RecursiveRegressor
    | NeighborsRegressor
    | KernelRegressor
    | LocalPolynomialRegressor
    | NeuralRegressor,
    Field(discriminator="type"),
]
Fitted = Annotated[LinearFit | NeighborsFit | SmoothingFit | NeuralFit, Field(discriminator="type")]

__all__ = [
    "Fitted",
    "KernelBasisRegressor",
    "KernelRegressor",
    "LaguerreRegressor",
    "LinearFit",
    "LinearRegressor",
    "LocalPolynomialRegressor",
    "NeighborsRegressor",
    "NeuralRegressor",
    "PolynomialRegressor",
    "Predictor",
    "RecursiveRegressor",
    "Regressor",
    "gram",
    "train_logistic",
]
