"""Early-exercise options: `price` one, put `bounds` on its price, or price a whole `chain`."""

from solvers.options.chains.request import ChainDefaults, ChainRequest
from solvers.options.chains.result import ChainPrices
from solvers.options.chains.task import chain
from solvers.options.contracts import American, Average, Bermudan, Call, European, FormulaPayoff, Option, Put
from solvers.options.markets import Binomial, BlackScholes, Dividend, Heston, Paths, ZeroCurve
