"""The formula language, and problems stated in it: parsed once, evaluated on NumPy, JAX or CVXPY.

`solvers.formulas.convex` is left to be imported where it is needed, since it loads CVXPY.
"""

from solvers.formulas.formula import Formula, FormulaText
from solvers.formulas.noise import (
    DiscreteNoise,
    LognormalNoise,
    Noise,
    NormalNoise,
    PoissonNoise,
    UniformNoise,
)
from solvers.formulas.problem import ActionVariable, FormulaProblem, StateVariable
from solvers.formulas.system import System, Variable

__all__ = [
    "ActionVariable",
    "DiscreteNoise",
    "Formula",
    "FormulaProblem",
    "FormulaText",
    "LognormalNoise",
    "Noise",
    "NormalNoise",
    "PoissonNoise",
    "StateVariable",
    "System",
    "UniformNoise",
    "Variable",
]
