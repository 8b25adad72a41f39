"""Investment and consumption (Samuelson; Merton): the problem in formulas, and in shares of wealth.

It maximises E[Σ βᵗ u(cₜ) + β^T u(wealth)] for u(c) = c^(1−ρ)/(1−ρ). With trading costs, the policy has a
no-trade band around each target holding (Davis and Norman).
"""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.control.problems.model import Model
from solvers.control.problems.parameterization import LOGIT_REACH, Parameterization
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located
from solvers.core.spec import Spec
from solvers.formulas import FormulaProblem, Noise
from solvers.formulas.distributions import Distribution, Finite, Gaussian
from solvers.formulas.problem import LONGEST_HORIZON
from solvers.formulas.quantities import Vector
from solvers.regression.network import Array, Backend

# Normal and lognormal returns are cut at this many standard deviations. More would allow less leverage.
_TAIL = 6.0
# The share of wealth that a policy keeps even in the worst case, so that rounding cannot ruin it.
_RESERVE = 1e-6
_MOST_STOCKS = 200
# Utilities of more powers of ten than this would overflow in a variance.
_MOST_DIGITS = 120


class InvestmentProblem(Spec):
    """Split wealth between consumption, stocks and a bond, for the greatest expected power utility."""

    type: Literal["investment_consumption"] = "investment_consumption"
    horizon: int = Field(ge=1, le=LONGEST_HORIZON, description="Number of periods.")
    wealth: float = Field(default=1.0, ge=1e-9, le=1e15, description="Wealth at the start, in money.")
    discount: float = Field(
        default=1.0, gt=0, le=1, description="Worth now of one unit of utility next period."
    )
    risk_free: float = Field(default=1.0, ge=0.01, le=100, description="The bond's gross return in a period.")
    returns: Noise = Field(description="The stocks' gross returns in a period; `size` is their number.")
    risk_aversion: float = Field(
        ge=0.01,
        le=50,
        description="ρ in the utility c^(1−ρ)/(1−ρ), which is log c at 1; of final wealth too.",
    )
    allow_borrowing: bool = Field(default=False, description="Whether the bond holding may be negative.")
    allow_shorting: bool = Field(default=False, description="Whether a stock holding may be negative.")
    position_limit: float | None = Field(
        default=None, ge=0, le=1e6, description="The largest holding of any one stock, as a share of wealth."
    )
    trading_cost: float = Field(
        default=0.0,
        ge=0,
        le=0.5,
        description="What buying or selling a stock costs, as a share of the amount.",
    )
    positions: float | Vector = Field(
        default=0.0, description="The part of `wealth` that is in each stock at the start, in money."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        returns = self.distribution()
        low, high = _return_range(returns)
        if low.size > _MOST_STOCKS:
            raise InputError(f"Should cover at most {_MOST_STOCKS} stocks.", "/returns")
        if not ((low >= 0) & (high > 0) & (high < 1e9)).all():
            raise InputError("Should be gross returns, such as 1.05, and so never negative.", "/returns")
        if np.shape(self.positions) not in ((), returns.shape):
            raise InputError("Should be a number, or a list with one for each stock.", "/positions")
        if self.trading_cost * np.abs(np.broadcast_to(self.positions, returns.shape)).sum() >= self.wealth:
            raise InputError("Closing these positions would cost all of `wealth`.", "/positions")
        if abs((1 - self.risk_aversion) * np.log10(self.wealth / (self.horizon + 1))) > _MOST_DIGITS:
            raise InputError(
                "At this risk aversion its utility would overflow or vanish. Count money in another unit.",
                "/wealth",
            )
        return self

    def distribution(self) -> Distribution:
        with located("/returns"):
            return self.returns.resolve({})

    def formulas(self) -> FormulaProblem:
        """State the problem in the general form. The bond is an action, so that the dynamics are linear."""
        returns = self.distribution()
        low, high = _return_range(returns)
        size = {"size": returns.shape[0]} if returns.shape else {}
        parameters: dict[str, Any] = {
            "rho": self.risk_aversion,
            "rf": self.risk_free,
            "fee": self.trading_cost,
        }
        grown = "holdings * min(max(returns, low), high)"
        utility = "log({})" if self.risk_aversion == 1 else "{} ** (1 - rho) / (1 - rho)"
        state: dict[str, Any] = {"wealth": {"initial": self.wealth, "min": 0}}
        following = {"wealth": f"rf * bond + sum({grown})"}
        spent = "consumption + bond + sum(holdings)"
        if self.trading_cost:
            state["positions"], following["positions"] = {"initial": self.positions, **size}, grown
            spent += " + fee * sum(abs(holdings - positions))"
        constraints = [f"{spent} <= wealth"]
        if self.position_limit is not None:
            constraints.append(f"abs(holdings) <= {self.position_limit!r} * wealth")
        scenarios = _scenarios(returns)
        if self.allow_borrowing or self.allow_shorting:
            worst = "sum(min(low * (1 - fee) * holdings, high * (1 + fee) * holdings))"
            if scenarios is not None:
                worst = "min(scenarios @ holdings - (fee * scenarios) @ abs(holdings))"
                parameters["scenarios"] = scenarios.tolist()
            constraints.append(f"rf * bond + {worst} >= 0")
        return FormulaProblem.parse(
            {
                "horizon": self.horizon,
                "discount": self.discount,
                "parameters": parameters | {"low": low.tolist(), "high": high.tolist()},
                "state": state,
                "actions": {
                    "consumption": {"min": 0},
                    "holdings": size | ({} if self.allow_shorting else {"min": 0}),
                    "bond": {} if self.allow_borrowing else {"min": 0},
                },
                "noise": {"returns": self.returns},
                "next": following,
                "reward": utility.format("consumption"),
                "terminal_reward": utility.format("wealth"),
                "constraints": constraints,
            }
        )

    def certainty_equivalent(self, value: float) -> float:
        """Return the sure amount that is worth `value`, if it is had in each period and at the horizon."""
        level, power = value / _annuities(self)[0], 1 - self.risk_aversion
        return float(np.exp(level) if power == 0 else max(power * level, 1e-300) ** (1 / power))


class PortfolioParameterization(Parameterization):
    """Scaling all money by λ scales utility by λ^(1−ρ), so only shares of wealth need be fitted.

    The raw outputs are the log-odds of consuming, a target share for each stock and, when trading costs,
    a band around each target within which nothing is traded.
    """

    exploration, is_safe = 0.3, True

    def __init__(self, problem: InvestmentProblem) -> None:
        super().__init__(Model(problem.formulas()))
        self._problem = problem
        self.free_actions -= 1  # The bond.
        returns = problem.distribution()
        self._low, self._high = (each.ravel() for each in _return_range(returns))
        self._scenarios = _scenarios(returns)
        self._stocks = stocks = len(self._low)
        limit = np.inf if problem.position_limit is None else problem.position_limit
        self._shares = (-limit if problem.allow_shorting else 0.0, limit)
        self._counts = [1, stocks, stocks if problem.trading_cost else 0]
        self._range = np.repeat([(-LOGIT_REACH, LOGIT_REACH), self._shares, (0, 1)], self._counts, axis=0).T
        self.units = np.repeat([0.5, 0.5 / np.sqrt(stocks), 0.2 / np.sqrt(stocks)], self._counts)

    def features(self, x: Array, xp: Backend = np) -> Array:
        return x[..., 1:] / x[..., :1] if self._problem.trading_cost else xp.zeros_like(x)

    def states(self, features: Array, xp: Backend = np) -> Array:
        wealth = xp.ones((len(features), 1))
        return xp.concatenate([wealth, features], axis=1) if self._problem.trading_cost else wealth

    def value(self, t: Array, x: Array, fitted: Array, xp: Backend = np) -> Array:
        if self._problem.risk_aversion == 1:
            annuity = xp.asarray(_annuities(self._problem))[xp.asarray(t).astype(int)]
            return fitted + annuity * xp.log(x[..., 0])
        return fitted * x[..., 0] ** (1 - self._problem.risk_aversion)

    def limits(self, t: Array, x: Array, xp: Backend = np) -> tuple[Array, Array]:
        zero = xp.zeros((len(x), 1))
        return zero + self._range[0], zero + self._range[1]

    def action(self, t: Array, x: Array, clipped: Array, xp: Backend = np) -> tuple[Array, Array]:
        odds, shares = xp.exp(clipped[:, 0]), clipped[:, 1 : 1 + self._stocks]
        if self._problem.trading_cost:
            bands = clipped[:, 1 + self._stocks :]
            shares = xp.clip(xp.clip(self.features(x, xp), shares - bands, shares + bands), *self._shares)
        return self._afford(x, odds / (1 + odds) * self._liquid(x, xp), shares * x[:, :1], xp)

    def repair(self, t: float, x: FloatArray, a: FloatArray) -> FloatArray:
        consumption = np.clip(a[:, 0], 0, self._liquid(x, np))
        holdings = np.clip(a[:, 1:-1], *(share * x[:, :1] for share in self._shares))
        return np.asarray(self._afford(x, consumption, holdings, np)[0])

    def first_guesses(self) -> list[FloatArray]:
        return [np.repeat([-np.log(self.model.horizon), 0.3 / self._stocks, 0.01], self._counts)]

    def _liquid(self, x: Array, xp: Backend) -> Array:
        """Return the most that can be consumed."""
        return (1 - 2 * _RESERVE) * (x[:, 0] - self._problem.trading_cost * xp.abs(x[:, 1:]).sum(axis=1))

    def _afford(self, x: Array, consumption: Array, asked: Array, xp: Backend) -> tuple[Array, Array]:
        """Shrink the holdings until the bond and the worst case allow them.

        The margin is concave in the holdings and positive at 0, so its chord's root is feasible. A second
        chord, from that root, leaves almost no cash idle.
        """

        def action(holdings: Array) -> Array:
            traded = xp.abs(holdings - x[:, 1:]).sum(axis=1) if self._problem.trading_cost else 0.0
            bond = x[:, 0] - consumption - holdings.sum(axis=1) - self._problem.trading_cost * traded
            return xp.column_stack([consumption, holdings, bond])

        def margin(scale: Array) -> Array:
            holdings = scale[:, None] * asked
            bond = action(holdings)[:, -1]
            worst = self._problem.risk_free * bond + self._worst_case(holdings, xp) - reserve
            return worst if self._problem.allow_borrowing else xp.minimum(worst, bond)

        reserve = _RESERVE * self._problem.risk_free * self._liquid(x, xp)
        scale = xp.zeros(len(x))
        shortfall = -margin(scale + 1)
        is_short = shortfall > 0
        for _ in range(2):
            spare = margin(scale)
            scale += (1 - scale) * spare / xp.where(is_short, spare + shortfall, 1)
        a = action(xp.where(is_short, scale, 1)[:, None] * asked)
        # Rounding can leave the bond a hair below 0. Its gradient must not see that.
        return (np.maximum(a, self.model.actions.low) if xp is np else a), action(asked) - a

    def _worst_case(self, holdings: Array, xp: Backend) -> Array:
        """Return the least that the holdings could be sold for next period."""
        fee = self._problem.trading_cost
        if self._scenarios is not None:
            return ((holdings - fee * xp.abs(holdings)) @ self._scenarios.T).min(axis=1)
        return (holdings * xp.where(holdings < 0, self._high * (1 + fee), self._low * (1 - fee))).sum(axis=1)


def _return_range(returns: Distribution) -> tuple[FloatArray, FloatArray]:
    if not isinstance(returns, Gaussian):
        return returns.limits
    low, high = returns.center - _TAIL * returns.scale, returns.center + _TAIL * returns.scale
    return (np.exp(low), np.exp(high)) if returns.is_logarithm else (np.maximum(low, 0), high)


def _scenarios(returns: Distribution) -> FloatArray | None:
    """Return the rows of returns, if the stocks are drawn together from a list of them."""
    if isinstance(returns, Finite) and len(returns.parts) == 1 and returns.shape:
        return returns.parts[0].values
    return None


def _annuities(problem: InvestmentProblem) -> FloatArray:
    """Return 1 + β + … + β^(T−t) for each period t."""
    return np.cumsum(problem.discount ** np.arange(problem.horizon + 1))[::-1]
