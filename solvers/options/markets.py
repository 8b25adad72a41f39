"""How the underlying assets move, and what money earns."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from solvers.core.arrays import FloatArray, user_numbers
from solvers.core.errors import InputError
from solvers.core.spec import Spec
from solvers.core.tables import TableField, is_table
from solvers.options.contracts import LARGEST_PRICE, LEAST_PRICE, MOST_ASSETS, MOST_DATES
from solvers.options.dates import Time

HIGHEST_VOLATILITY = 10.0
MOST_SCENARIOS = 20
LARGEST_DISCOUNT_FACTOR = 2.0
# Rounding in a matrix that was typed or estimated, which is not worth a refusal.
_CORRELATION_SLACK = 1e-8


def _check_volatility(volatility: float) -> float:
    if volatility > HIGHEST_VOLATILITY:
        raise InputError(f"Should be at most {HIGHEST_VOLATILITY:g}. It is a fraction: write 20% as 0.2.")
    return volatility


Price = Annotated[float, Field(ge=LEAST_PRICE, le=LARGEST_PRICE)]
Volatility = Annotated[float, Field(ge=0), AfterValidator(_check_volatility)]
Rate = Annotated[float, Field(ge=-100, le=100)]
Correlation = Annotated[float, Field(ge=-1, le=1)]
Factor = Annotated[float, Field(ge=1e-6, le=1e6)]
_BY_ASSET = Field(min_length=1, max_length=MOST_ASSETS)
_BY_SCENARIO = Field(min_length=1, max_length=MOST_SCENARIOS)


class ZeroCurve(Spec):
    """Zero rates, linear between their times and flat outside them."""

    times: list[Time] = Field(
        min_length=1, max_length=1000, description="Maturities in rising order: years from now, or dates."
    )
    rates: list[Rate] | None = Field(
        default=None, description="The zero rate to each maturity, continuously compounded, a year."
    )
    discount_factors: list[Annotated[float, Field(gt=0, le=LARGEST_DISCOUNT_FACTOR)]] | None = Field(
        default=None,
        exclude_if=lambda factors: factors is None,
        description="In place of `rates`: what 1 paid at each maturity is worth now.",
    )

    @model_validator(mode="before")
    @classmethod
    def _require_one_kind(cls, data: Any) -> Any:
        if isinstance(data, dict) and (data.get("rates") is None) == (data.get("discount_factors") is None):
            raise InputError("Field required, or else `discount_factors`, but not both", "/rates")
        return data

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name, values in (("rates", self.rates), ("discount_factors", self.discount_factors)):
            if values is not None and len(values) != len(self.times):
                raise InputError(
                    f"Should hold one {name[:-1]} for each of the {len(self.times)} times", f"/{name}"
                )
        return self


Interest = Annotated[
    Rate | ZeroCurve,
    Field(description="The risk-free rate a year, continuously compounded (0.05 is 5%), or a zero curve."),
]
DividendModel = Annotated[
    Literal["spot_drop", "escrowed"],
    Field(
        default="spot_drop",
        description="`spot_drop`: the price falls by each dividend. `escrowed`: the price less the present "
        "value of the dividends up to expiry diffuses, and exercise adds that value back.",
    ),
]


class Dividend(Spec):
    """A cash dividend. One that goes ex now or earlier, or after expiry, has no effect."""

    time: Time = Field(description="When the asset goes ex-dividend: years from now, or a date.")
    amount: float = Field(ge=0, le=LARGEST_PRICE, description="Money paid for each unit of the asset.")


class BlackScholes(Spec):
    """One or more assets in geometric Brownian motion. A number in place of a list serves every asset."""

    type: Literal["black_scholes"] = "black_scholes"
    spot: Price | Annotated[list[Price], _BY_ASSET] = Field(description="The price now, in money.")
    volatility: Volatility | Annotated[list[Volatility], _BY_ASSET] = Field(
        description="Standard deviation of the log return over a year (0.2 is 20%)."
    )
    rate: Interest
    dividend_yield: Rate | Annotated[list[Rate], _BY_ASSET] = Field(
        default=0.0, description="Continuous yield a year (0.02 is 2%)."
    )
    correlation: Correlation | Annotated[list[Annotated[list[Correlation], _BY_ASSET]], _BY_ASSET] = Field(
        default=0.0, description="Of log returns: one number for every pair, or a matrix, singular or not."
    )
    dividends: list[Dividend] = Field(default=[], max_length=1000, description="Cash dividends of one asset.")
    dividend_model: DividendModel

    @property
    def asset_count(self) -> int:
        return max(np.size(self.spot), np.size(self.volatility), np.size(self.dividend_yield))

    def correlation_matrix(self) -> FloatArray:
        if isinstance(self.correlation, list):
            return np.array(self.correlation)
        return np.where(np.eye(self.asset_count, dtype=bool), 1.0, self.correlation)

    @model_validator(mode="after")
    def _check_assets(self) -> Self:
        count = self.asset_count
        for name in ("spot", "volatility", "dividend_yield"):
            given = getattr(self, name)
            if isinstance(given, list) and len(given) != count:
                raise InputError(f"Should be a number, or a list for all {count} assets", f"/{name}")
        if self.dividends and count > 1:
            raise InputError("Cash dividends need one asset. Give a basket `dividend_yield`.", "/dividends")
        rows = self.correlation
        if isinstance(rows, list) and {len(rows), *map(len, rows)} != {count}:
            raise InputError(f"Should be {count} by {count}: a row and a column per asset", "/correlation")
        if count > 1 or isinstance(rows, list):
            _check_correlation(self.correlation_matrix())
        return self


def _check_correlation(matrix: FloatArray) -> None:
    if max(np.abs(matrix - matrix.T).max(), np.abs(matrix.diagonal() - 1).max()) > _CORRELATION_SLACK:
        raise InputError("A correlation matrix should be symmetric, with 1 on its diagonal", "/correlation")
    least = np.linalg.eigvalsh(matrix)[0]
    if least < -_CORRELATION_SLACK * len(matrix):
        raise InputError(
            f"No assets can have this correlation: the matrix has the negative eigenvalue {least:.3g}. "
            "Move its entries towards 0 until it is positive semidefinite.",
            "/correlation",
        )


class Heston(Spec):
    """One asset whose variance v follows dv = κ(θ − v)dt + ξ√v dW."""

    type: Literal["heston"] = "heston"
    spot: Price = Field(description="The price now, in money.")
    variance: float = Field(ge=0, le=25, description="v now, a year (0.04 is a volatility of 20%).")
    mean_reversion: float = Field(ge=0, le=1000, description="κ, the speed of reversion, a year.")
    long_run_variance: float = Field(ge=0, le=25, description="θ, the level that v reverts to, a year.")
    vol_of_vol: float = Field(ge=0, le=10, description="ξ, the volatility of the variance, a year.")
    correlation: Correlation = Field(description="Between the shocks to the price and to its variance.")
    rate: Interest
    dividend_yield: Rate = Field(default=0.0, description="Continuous yield a year (0.02 is 2%).")


class Binomial(Spec):
    """One asset that moves up or down by a factor each period, under one or more volatility scenarios."""

    type: Literal["binomial"] = "binomial"
    spot: Price = Field(description="The price now, in money.")
    up: Factor | Annotated[list[Factor], _BY_SCENARIO] = Field(
        description="The factor of an up move (1.1 is +10%), or one for each scenario."
    )
    down: Factor | Annotated[list[Factor], _BY_SCENARIO] | None = Field(
        default=None, description="The factor of a down move, or one for each scenario. Left out, 1/`up`."
    )
    period: float = Field(ge=1e-9, le=1000, description="Years between moves.")
    rate: Interest
    scenario_rule: Literal["observed", "lowest", "highest"] = Field(
        default="observed",
        description="`observed`: each period's scenario is drawn uniformly and seen before deciding. "
        "`lowest`, `highest`: at each node, the scenario that makes the option worth least or most.",
    )

    def factors(self) -> tuple[FloatArray, FloatArray]:
        """Return the up and the down factor of each scenario."""
        ups = np.atleast_1d(self.up)
        return ups, 1 / ups if self.down is None else np.broadcast_to(self.down, ups.shape)

    @model_validator(mode="after")
    def _check_factors(self) -> Self:
        if isinstance(self.down, list) and len(self.down) != np.size(self.up):
            raise InputError("Should be a number, or hold one factor for each in `up`", "/down")
        if np.less_equal(*self.factors()).any():
            raise InputError("Should be above `down`, which is 1/`up` when left out", "/up")
        return self


def _path_form(values: Any) -> str:
    is_rows = isinstance(values, list) and bool(values) and isinstance(values[0], dict)
    return "as_table" if is_rows or isinstance(values, dict) or is_table(values) else "as_array"


class Paths(Spec):
    """Your own risk-neutral simulation. Its paths are taken as independent and equally likely."""

    type: Literal["paths"] = "paths"
    times: list[Time] = Field(
        min_length=1, max_length=MOST_DATES + 1, description="Rising from 0: years from now, or dates."
    )
    values: Annotated[
        Annotated[FloatArray, user_numbers(2, 3), Tag("as_array")] | Annotated[TableField, Tag("as_table")],
        Discriminator(_path_form),
    ] = Field(
        description="Prices in money, as `[path][time]` or `[path][time][asset]`. A table or dataset has a "
        "row for each path and a column for each time, or the columns `path`, `time` and one per asset."
    )
    rate: Interest


Market = BlackScholes | Heston | Binomial | Paths
