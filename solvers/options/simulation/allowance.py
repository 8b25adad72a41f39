"""How much more an American option can be worth than the same option on a grid of dates.

Let the payoff be the greatest of 0 and some linear terms Σcᵢ·Sᵢ − k. Whoever would take such a term at τ can
wait for the next date, δ later and with no dividend between, and is as well off on average if then paid

    Σ cᵢ(e^(qᵢδ) − 1)·Sᵢ − k(e^(fδ) − 1)

on top, for the forward rate f. Each part of that is convex or concave in δ, and 0 at 0. So within a step Δ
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
        if self._is_sum:
            slopes = _most_gain(payoff.sign * self._reward.weights, scaled.yields * waits)
        else:
            # Only the leader counts, and it may be any of the assets.
            is_geometric = payoff.on == "geometric_mean" and scaled.asset_count > 1
            yields = scaled.geometric_law[1] if is_geometric else scaled.yields
            slopes = _most_gain(payoff.sign, yields * waits).max(axis=1, keepdims=True)
        escrowed = slopes.sum(axis=1) * scaled.escrows / scaled.price_unit
        self._slopes = (slopes * scaled.discounts[:, None]).astype(np.float32)
        self._levels = ((cash + escrowed) * scaled.discounts).astype(np.float32)

    def __call__(self, step: int, states: Singles) -> Singles:
        prices = states[: self._slopes.shape[1]] if self._is_sum else self._reward.underlying(states)[None]
        return np.asarray(np.maximum(self._slopes[step] @ prices + self._levels[step], 0))


def _most_gain(amounts: FloatArray | float, growths: FloatArray) -> FloatArray:
    """Return the least g with amount·(e^(growth·x) − 1) ≤ g·x for all x from 0 to 1."""
    return np.asarray(np.maximum(amounts * np.expm1(growths), amounts * growths))
