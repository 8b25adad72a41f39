"""The numbers that markets are stated in, and their limits."""

from typing import Annotated

from pydantic import AfterValidator, Field

from solvers.core.errors import InputError

MOST_ASSETS = 100
LEAST_PRICE, LARGEST_PRICE = 1e-12, 1e15
HIGHEST_VOLATILITY = 10.0


def _check_volatility(volatility: float) -> float:
    if volatility > HIGHEST_VOLATILITY:
        raise InputError(f"Should be at most {HIGHEST_VOLATILITY:g}. It is a fraction: write 20% as 0.2.")
    return volatility


Price = Annotated[float, Field(ge=LEAST_PRICE, le=LARGEST_PRICE)]
Volatility = Annotated[float, Field(ge=0), AfterValidator(_check_volatility)]
Rate = Annotated[float, Field(ge=-100, le=100)]
Correlation = Annotated[float, Field(ge=-1, le=1)]
