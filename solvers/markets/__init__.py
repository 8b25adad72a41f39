"""Dates, curves, and one file for each market: its spec, its paths, and what it knows in closed form.

For options, a new market subclasses `base.Market` and joins `AnyMarket`. For contracts, it subclasses
`process.Modelled` and joins `ContractMarket`.
"""

from solvers.markets.binomial import Binomial
from solvers.markets.black_scholes import BlackScholes
from solvers.markets.curves import ZeroCurve
from solvers.markets.dividends import Dividend
from solvers.markets.formula import FormulaMarket
from solvers.markets.forward_curve import ForwardCurve
from solvers.markets.heston import Heston
from solvers.markets.hull_white import HullWhite
from solvers.markets.user_paths import Paths

AnyMarket = BlackScholes | Heston | Binomial | Paths
ContractMarket = BlackScholes | Heston | HullWhite | ForwardCurve | FormulaMarket

__all__ = [
    "AnyMarket",
    "Binomial",
    "BlackScholes",
    "ContractMarket",
    "Dividend",
    "FormulaMarket",
    "ForwardCurve",
    "Heston",
    "HullWhite",
    "Paths",
    "ZeroCurve",
]
