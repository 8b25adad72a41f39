"""Options by simulation: path sources, payoffs and features for the stopping engine, and its two uses."""

from solvers.options.simulation.bounding import bounds
from solvers.options.simulation.bounds_specs import OptionBounds, OptionBoundsRequest
from solvers.options.simulation.fitted_rule import FittedRule
from solvers.options.simulation.methods import Lsm, TsitsiklisVanRoy
from solvers.options.simulation.pricing import check, is_quick, price_by_simulation

__all__ = [
    "FittedRule",
    "Lsm",
    "OptionBounds",
    "OptionBoundsRequest",
    "TsitsiklisVanRoy",
    "bounds",
    "check",
    "is_quick",
    "price_by_simulation",
]
