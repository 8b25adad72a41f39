"""The kinds of problem, and the model and the parameterization of each."""

from typing import Annotated, TypeAlias

from pydantic import Field

from solvers.control.problems.model import Model
from solvers.control.problems.parameterization import FormulaParameterization, Parameterization, Scales
from solvers.control.problems.portfolio import InvestmentProblem, PortfolioParameterization
from solvers.formulas import FormulaProblem

Problem: TypeAlias = Annotated[FormulaProblem | InvestmentProblem, Field(discriminator="type")]


def model_of(problem: Problem) -> Model:
    return Model(problem.formulas() if isinstance(problem, InvestmentProblem) else problem)


def parameterization_of(problem: Problem, settings: Scales | None) -> Parameterization:
    if isinstance(problem, InvestmentProblem):
        return PortfolioParameterization(problem)
    assert settings is not None
    return FormulaParameterization(Model(problem), settings)
