"""Dates, curves, and one file for each market: its spec, its paths, and what it knows in closed form.

A new market subclasses `base.Market`, and joins `AnyMarket`.
"""

from solvers.markets.binomial import Binomial
from solvers.markets.black_scholes import BlackScholes
from solvers.markets.curves import ZeroCurve
from solvers.markets.dividends import Dividend
from solvers.markets.heston import Heston
from solvers.markets.user_paths import Paths

AnyMarket = BlackScholes | Heston | Binomial | Paths

__all__ = ["AnyMarket", "Binomial", "BlackScholes", "Dividend", "Heston", "Paths", "ZeroCurve"]
