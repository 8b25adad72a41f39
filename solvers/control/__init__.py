"""Continuous control: policies for problems stated in formulas, and certified bounds on their optimum.

JAX and CVXPY are imported when a task first runs; a stored policy acts in NumPy alone.
"""

from solvers.control.bounding import ControlBoundsRequest, FormulaPolicy, bounds
from solvers.control.problems.portfolio import InvestmentProblem
from solvers.control.results import ControlBounds, ControlSolution
from solvers.control.solving import ControlRequest, solve
from solvers.control.training.methods import AutoControl, ControlRegression, PolicyGradient, TwoNetworks

__all__ = [
    "AutoControl",
    "ControlBounds",
    "ControlBoundsRequest",
    "ControlRegression",
    "ControlRequest",
    "ControlSolution",
    "FormulaPolicy",
    "InvestmentProblem",
    "PolicyGradient",
    "TwoNetworks",
    "bounds",
    "solve",
]
