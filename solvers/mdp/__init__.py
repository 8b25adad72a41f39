"""Finite Markov decision processes: exact, robust, reduced and learned."""

from solvers.mdp.approximation.aggregation import Aggregation
from solvers.mdp.approximation.approximate_lp import ApproximateLp, KernelValueBasis, PolynomialValueBasis
from solvers.mdp.approximation.clustering import GivenClustering, KMeansClustering, SupportVectorClustering
from solvers.mdp.approximation.result import Approximation
from solvers.mdp.approximation.task import approximate
from solvers.mdp.constrained.limits import Limit
from solvers.mdp.exact.methods import (
    Auto,
    BackwardInduction,
    LinearProgram,
    ModifiedPolicyIteration,
    PolicyIteration,
    ValueIteration,
)
from solvers.mdp.learning.forward_adp import ForwardAdp
from solvers.mdp.learning.result import Learned
from solvers.mdp.learning.task import learn
from solvers.mdp.models.arrays import ArraysModel
from solvers.mdp.models.criteria import Average, Discounted, FiniteHorizon, Reach, Total
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.formula import FormulaModel
from solvers.mdp.models.grid import GridModel
from solvers.mdp.models.scenarios import Scenarios
from solvers.mdp.models.table import TableModel
from solvers.mdp.models.uncertainty_sets import (
    BudgetUncertainty,
    IntervalUncertainty,
    L1Uncertainty,
    SamplingUncertainty,
)
from solvers.mdp.policies.bounds import MdpBounds, bounds
from solvers.mdp.policies.evaluation import Evaluation, evaluate
from solvers.mdp.policies.formula_rule import FormulaRule
from solvers.mdp.policies.outcome.summary import OutcomeRequest
from solvers.mdp.results.solution import Solution
from solvers.mdp.solving import solve

__all__ = [
    "Aggregation",
    "ApproximateLp",
    "Approximation",
    "ArraysModel",
    "Auto",
    "Average",
    "BackwardInduction",
    "BudgetUncertainty",
    "Discounted",
    "Evaluation",
    "FiniteHorizon",
    "FiniteMdp",
    "FormulaModel",
    "FormulaRule",
    "ForwardAdp",
    "GivenClustering",
    "GridModel",
    "IntervalUncertainty",
    "KMeansClustering",
    "KernelValueBasis",
    "L1Uncertainty",
    "Learned",
    "Limit",
    "LinearProgram",
    "MdpBounds",
    "ModifiedPolicyIteration",
    "OutcomeRequest",
    "PolicyIteration",
    "PolynomialValueBasis",
    "Reach",
    "SamplingUncertainty",
    "Scenarios",
    "Solution",
    "SupportVectorClustering",
    "TableModel",
    "Total",
    "ValueIteration",
    "approximate",
    "bounds",
    "evaluate",
    "learn",
    "solve",
]
