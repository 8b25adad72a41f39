"""Contracts as users state them. Each named type only translates itself into a `FormulaContract`."""

from solvers.contracts.terms.bond import Bond
from solvers.contracts.terms.energy import Storage, Swing
from solvers.contracts.terms.formula import FormulaContract
from solvers.contracts.terms.swaption import Swaption

AnyContract = FormulaContract | Swaption | Bond | Storage | Swing

__all__ = ["AnyContract", "Bond", "FormulaContract", "Storage", "Swaption", "Swing"]
