"""Early-exercise options: `price` one, put `bounds` on its price, or price a whole `chain`."""

from solvers.markets import Binomial, BlackScholes, Heston, Paths
from solvers.markets.curves import ZeroCurve
from solvers.markets.dividends import Dividend
from solvers.options.chains.request import ChainDefaults, ChainRequest
from solvers.options.chains.result import ChainPrices
from solvers.options.chains.task import chain
from solvers.options.pricing import AutoPricing, Lattice, OptionPrice, PriceRequest, price
from solvers.options.simulation import Lsm, OptionBounds, OptionBoundsRequest, TsitsiklisVanRoy, bounds
from solvers.options.terms import (
    American,
    AveragingPeriod,
    Bermudan,
    Call,
    European,
    FormulaPayoff,
    Option,
    Put,
)

__all__ = [
    "American",
    "AutoPricing",
    "AveragingPeriod",
    "Bermudan",
    "Binomial",
    "BlackScholes",
    "Call",
    "ChainDefaults",
    "ChainPrices",
    "ChainRequest",
    "Dividend",
    "European",
    "FormulaPayoff",
    "Heston",
    "Lattice",
    "Lsm",
    "Option",
    "OptionBounds",
    "OptionBoundsRequest",
    "OptionPrice",
    "Paths",
    "PriceRequest",
    "Put",
    "TsitsiklisVanRoy",
    "ZeroCurve",
    "bounds",
    "chain",
    "price",
]
