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

Regressor = Annotated[
    PolynomialRegressor | LaguerreRegressor | KernelBasisRegressor | RecursiveRegressor,
    Field(discriminator="type"),
]
Fitted = LinearFit

__all__ = [
    "Fitted",
    "KernelBasisRegressor",
    "LaguerreRegressor",
    "LinearFit",
    "LinearRegressor",
    "PolynomialRegressor",
    "Predictor",
    "RecursiveRegressor",
    "Regressor",
    "gram",
    "train_logistic",
]
