"""How much more an American option can be worth than the same option on a grid of dates.

Let the payoff be the greatest of 0 and some linear terms Σcᵢ·Sᵢ − k. Whoever would take such a term at τ can
wait for the next date, δ later and with no dividend between, and is as well off on average if then paid

    Σ cᵢ(e^(qᵢδ) − 1)·Sᵢ − k(e^(fδ) − 1)

on top, for the forward rate f and yields q, at the worst that their curves reach.
Each part of that is convex or concave in δ, and 0 at 0. So within a step Δ
it stays below δ/Δ times the greater of its end and its tangent's end, and the whole stays below the positive
part of their sum. That is the bonus: K(e^(rΔ) − 1) for a put without a yield. The American option is worth at
most the one on the grid that pays the bonus too, so only paths that exercise are charged for it.

A geometric mean is one lognormal asset. Other payoffs are not convex, or depend on the path, and have no such
proof.
"""

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.random_normals import Singles
from solvers.options.deal import Deal
from solvers.options.simulation.rewards import StrikeReward
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.options.terms import Call, FormulaPayoff, Put


def convex_payoff(deal: Deal) -> Put | Call:
    """Return the payoff if it has an allowance, and refuse it otherwise."""
    payoff = deal.payoff
    if not deal.is_modelled:
        reason = "your paths say nothing of the prices between their times"
    elif isinstance(payoff, FormulaPayoff):
        reason = "a formula may pay anything between two dates"
    elif deal.is_asian or (deal.asset_count > 1 and payoff.on == ("min" if payoff.sign > 0 else "max")):
        reason = f"no limit is proven on what a {payoff.type} on the `{payoff.on}` gains between two dates"
    else:
        return payoff
    raise InputError(
        f"Bounds on a grid of dates would not hold the American value: {reason}. Ask for `bermudan` dates.",
        "/option/exercise",
    )


class WaitingBonus:
    """The bonus for having waited since the last exercise date, discounted, in the units of a reward."""

    def __init__(self, deal: Deal, scaled: ScaledDeal) -> None:
        payoff = convex_payoff(deal)
        self._reward, self._is_sum = StrikeReward(scaled, payoff), payoff.on in ("mean", "weighted_sum")
        dates, waits = scaled.can_stop > 0, np.zeros((len(scaled.times), 1))
        waits[dates, 0] = np.diff(scaled.times[dates], prepend=deal.exercise_times[0])
        forwards = np.array(deal.curve.forward_range(deal.expiry))
        cash = _most_gain(-payoff.sign * payoff.strike / scaled.money_unit, forwards * waits).max(axis=1)
        is_geometric = payoff.on == "geometric_mean" and scaled.asset_count > 1
        yields = _geometric_yields(deal) if is_geometric else _forward_yields(deal)
        amounts = payoff.sign * self._reward.weights if self._is_sum else payoff.sign
        slopes = _most_gain(amounts, yields[:, None] * waits).max(axis=0)
        if not self._is_sum:
            # Only the leader counts, and it may be any of the assets.
            slopes = slopes.max(axis=1, keepdims=True)
        escrowed = slopes.sum(axis=1) * scaled.escrows / scaled.price_unit
        self._slopes = (slopes * scaled.discounts[:, None]).astype(np.float32)
        self._levels = ((cash + escrowed) * scaled.discounts).astype(np.float32)

    def __call__(self, step: int, states: Singles) -> Singles:
        prices = states[: self._slopes.shape[1]] if self._is_sum else self._reward.underlying(states)[None]
        return np.asarray(np.maximum(self._slopes[step] @ prices + self._levels[step], 0))


def _forward_yields(deal: Deal) -> FloatArray:
    """Return the lowest forward yield of each asset, and in a second row the highest."""
    return np.array([curve.forward_range(deal.expiry) for curve in deal.yield_curves]).T


def _geometric_yields(deal: Deal) -> FloatArray:
    """Return the same for the geometric mean, which falls behind its assets by half the variance it lacks."""
    times = np.union1d([0, deal.expiry], deal.variance_curves[0].times.clip(max=deal.expiry))
    volatilities = np.sqrt(np.diff(deal.variances(times), axis=0).clip(min=0) / np.diff(times)[:, None])
    own = ((volatilities @ deal.correlation) * volatilities).sum(axis=1) / deal.asset_count**2
    lags = (np.mean(volatilities**2, axis=1) - own) / 2
    return np.asarray(
        _forward_yields(deal).mean(axis=1, keepdims=True) + np.array([[lags.min()], [lags.max()]])
    )


def _most_gain(amounts: FloatArray | float, growths: FloatArray) -> FloatArray:
    """Return the least g with amount·(e^(growth·x) − 1) ≤ g·x for all x from 0 to 1."""
    return np.asarray(np.maximum(amounts * np.expm1(growths), amounts * growths))
