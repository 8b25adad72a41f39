"""What exercise pays on a block of states, discounted, in units of the scaled deal's money.

Where the European option has a closed form, its discounted value is a martingale, and is subtracted at
every date. What is left to simulate is the premium for early exercise, whose variance is far smaller; and
the rule never to stop for nothing becomes the rule never to stop for less than the European value.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.kernels import kernel
from solvers.core.random_normals import Singles
from solvers.core.vector_math import log, normal_cdf
from solvers.options.payoffs import exercise_values, payoff_formula
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.options.terms import Call, FormulaPayoff, Put
from solvers.options.vanilla.closed_form import NO_DEVIATION, black
from solvers.regression.formula_basis import parts_of
from solvers.stopping.problem import Reward

# A fit adds up squares in single precision.
_MOST_FORMULA_RANGE = 1e15


def reward_of(scaled: ScaledDeal) -> Reward:
    if isinstance(scaled.payoff, FormulaPayoff):
        return FormulaReward(scaled)
    if scaled.nets_forward:
        return (OverForward if scaled.average_since is None else OverAverageForward)(scaled, scaled.payoff)
    return Premium(scaled, scaled.payoff) if scaled.nets_european else StrikeReward(scaled, scaled.payoff)


class FormulaReward:
    def __init__(self, scaled: ScaledDeal) -> None:
        self._scaled = scaled

    @property
    def has_kinks(self) -> bool:
        """Whether the formula has a comparison, a cap or another kink."""
        payoff = self._scaled.payoff
        assert isinstance(payoff, FormulaPayoff)
        return bool(parts_of([payoff_formula(payoff.formula, self._scaled.asset_count)], ["s"]).kinks)

    def __call__(self, step: int, states: Singles) -> Singles:
        scaled = self._scaled
        prices = states[: scaled.asset_count].T.astype(np.float64) * scaled.price_unit + scaled.escrows[step]
        paid = exercise_values(scaled.payoff, prices, scaled.times[step]) * (
            scaled.discounts[step] / scaled.money_unit
        )
        if paid.max(initial=0) > _MOST_FORMULA_RANGE:
            raise InputError(
                "Pays trillions of times more on some paths than on most, so no sample can show its mean. "
                "Cap it with `min`.",
                "/option/payoff/formula",
            )
        return np.asarray(paid, np.float32)


class StrikeReward:
    """Pays ±(underlying − strike), which is negative out of the money."""

    def __init__(self, scaled: ScaledDeal, payoff: Put | Call) -> None:
        self._on = (
            payoff.on if scaled.asset_count > 1 or payoff.on in ("weighted_sum", "running_average") else None
        )
        self.weights = basket_weights(scaled, payoff)
        # An Asian's average holds the escrow already.
        escrows = 0.0 if self._on == "running_average" else scaled.escrows * np.sum(payoff.weights or 1.0)
        self._slopes = payoff.sign * scaled.discounts
        self._levels = self._slopes * (payoff.strike - escrows) / scaled.money_unit

    def underlying(self, states: Singles) -> Singles:
        prices = states[: len(self.weights)]
        level: Singles
        match self._on:
            case None:
                level = states[0]
            case "running_average":
                level = states[-1]
            case "max":
                level = prices.max(axis=0)
            case "min":
                level = prices.min(axis=0)
            case "geometric_mean":
                level = np.exp(self.weights @ np.log(prices))
            case _:
                level = self.weights @ prices
        return level

    def __call__(self, step: int, states: Singles) -> Singles:
        reward = self.underlying(states) * float(self._slopes[step])
        reward -= float(self._levels[step])
        return reward


class NetReward(StrikeReward, ABC):
    """Pays that less the value of a claim at expiry, which is a martingale once discounted."""

    def __init__(self, scaled: ScaledDeal, payoff: Put | Call, yields_left: FloatArray) -> None:
        super().__init__(scaled, payoff)
        self.payoff = payoff
        self._assets = scaled.discounts * np.exp(-yields_left)
        self._cash = scaled.discounts[-1] * payoff.strike / scaled.money_unit

    @abstractmethod
    def netted(self, step: int, states: FloatArray) -> FloatArray:
        """Return the discounted value that was netted out, in double precision."""


class OverForward(NetReward):
    """A call less the forward, which bears its heavy tail. By parity, what is left at expiry is a put."""

    def __init__(self, scaled: ScaledDeal, payoff: Put | Call) -> None:
        super().__init__(scaled, payoff, scaled.yields_left[:, 0])
        self._slopes = np.append((self._slopes - self._assets)[:-1], -self._assets[-1])
        self._levels = np.append((self._levels - self._cash)[:-1], -self._cash)

    def netted(self, step: int, states: FloatArray) -> FloatArray:
        return np.asarray(self._assets[step] * states[0] - self._cash)


class OverAverageForward(NetReward):
    """A European call on the average, less its forward: a put. It is asked for no reward before expiry."""

    def __init__(self, scaled: ScaledDeal, payoff: Put | Call) -> None:
        super().__init__(scaled, payoff, scaled.yields_left[:, 0])
        self._slopes, self._levels = -self._slopes, -self._levels
        forwards = np.exp(scaled.yields_left[:, 0]) / scaled.discounts
        # By date, what the average so far and the price add to the discounted mean of the final average.
        self._shares = np.tile([scaled.discounts[-1], 0.0], (len(scaled.times), 1))
        for step in reversed(range(len(scaled.times) - 1)):
            kept, opening, closing = scaled.averaging_weights[step]
            average, price = self._shares[step + 1]
            growth = forwards[step + 1] / forwards[step]
            self._shares[step] = average * kept, average * (opening + closing * growth) + price * growth

    def netted(self, step: int, states: FloatArray) -> FloatArray:
        return np.asarray(self._shares[step] @ states[[-1, 0]] - self._cash)


class Premium(NetReward):
    """Net of the European value: by parity, a linear carry less the opposite European option."""

    def __init__(self, scaled: ScaledDeal, payoff: Put | Call) -> None:
        variances_left, yields_left = scaled.geometric_law
        super().__init__(scaled, payoff, yields_left)
        self._sign = payoff.sign
        self._deviations = np.maximum(np.sqrt(variances_left), NO_DEVIATION)

    def netted(self, step: int, states: FloatArray) -> FloatArray:
        asset = self._assets[step] * self.underlying(states)
        value = black(self._sign, asset, self._cash, self._deviations[step])
        return np.asarray(np.maximum(value, 0.0))

    def __call__(self, step: int, states: Singles) -> Singles:
        asset, cash, sign = self._assets[step], self._cash, self._sign
        slope, level = self._slopes[step] - sign * asset, self._levels[step] - sign * cash
        log_ratio = math.log((asset + 1e-300) / (cash + 1e-300))
        constants = np.array(
            [slope, level, -sign, asset, cash, log_ratio, self._deviations[step]], np.float32
        )
        reward = np.empty(states.shape[1], np.float32)
        _net_of_option(constants, self.underlying(states), reward)
        return reward


def basket_weights(scaled: ScaledDeal, payoff: Put | Call) -> Singles:
    """Return the weights that turn states into the underlying: equal ones, unless the payoff has its own."""
    if payoff.weights is None:
        return np.full(scaled.asset_count, 1 / scaled.asset_count, np.float32)
    return np.asarray(np.multiply(payoff.weights, scaled.price_unit / scaled.money_unit), np.float32)


@kernel()
def _net_of_option(constants: Singles, underlying: Singles, reward: Singles) -> None:
    """Write slope·U − level − ±[aU·Φ(±d₊) − c·Φ(±d₋)], with d± = ln(aU/c)/v ± v/2."""
    slope, level, sign, asset, cash, log_ratio, deviation = constants
    gain = sign / deviation
    offset = np.float32(0.5) * sign * deviation
    for path in range(len(reward)):
        price = underlying[path]
        distance = (log(price) + log_ratio) * gain
        option = sign * (asset * price * normal_cdf(distance + offset) - cash * normal_cdf(distance - offset))
        reward[path] = slope * price - level - max(option, np.float32(0))
