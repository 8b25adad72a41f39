"""Any dated contract with decisions: `value` gives its price, with an interval that holds the true value."""

from solvers.contracts.request import ValueRequest
from solvers.contracts.task import ContractValue, value
from solvers.contracts.terms import Bond, FormulaContract, Storage, Swaption, Swing
from solvers.markets import BlackScholes, FormulaMarket, ForwardCurve, Heston, HullWhite

__all__ = [
    "BlackScholes",
    "Bond",
    "ContractValue",
    "FormulaContract",
    "FormulaMarket",
    "ForwardCurve",
    "Heston",
    "HullWhite",
    "Storage",
    "Swaption",
    "Swing",
    "ValueRequest",
    "value",
]
