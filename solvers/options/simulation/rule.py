"""The stored exercise rule, which answers `act`."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field
from scipy.special import ndtr

from solvers.core.arrays import FloatArray, Floats
from solvers.core.errors import InputError
from solvers.core.result import Decisions, Record
from solvers.options.contracts import Call, FormulaPayoff, Put
from solvers.options.deal import SAME_TIME
from solvers.options.payoffs import exercise_values, underlying
from solvers.options.simulation.problems import Simulated, features_of, state_now
from solvers.options.simulation.rewards import NetReward, reward_of
from solvers.options.simulation.scene import Scene
from solvers.options.simulation.sources import PRICE_RANGE
from solvers.options.valuation import ExerciseBoundary, decisions, read_states
from solvers.stopping.policy import Policy
from solvers.stopping.position import Position
from solvers.stopping.problem import Features, Reward

_SCANNED_SPOTS = 512
_SCANNED_DATES = 24
_REMOTE = 1e-3


class FittedRule(Record):
    """A state is the spot, or the spots; then Heston's variance; then an Asian's average so far."""

    type: Literal["fitted"] = "fitted"
    scene: Scene = Field(description="The deal, on the grid of the simulation.")
    policy: Policy = Field(description="The fits, by date.")
    opens: float | None = Field(description="When an American option's window opens, in years from now.")
    only_start: Floats | None = Field(description="The state now, if every fitted path began there.")

    @classmethod
    def of(cls, simulated: Simulated, policy: Policy, scattered: bool) -> Self:
        deal = simulated.deal
        opens = float(deal.exercise_times[0]) if deal.is_american else None
        return cls(
            scene=simulated.scene,
            policy=policy,
            opens=opens,
            only_start=None if scattered else state_now(deal),
        )

    def act(self, states: Sequence[Any], time: float) -> Decisions:
        """Use the fit of the nearest date. Between Bermudan dates the holder can only continue."""
        scene = self.scene
        rows = read_states(states, self._names)
        self._check_possible(rows, time)
        step, can_stop = self._locate(time)
        prices = rows[:, : scene.asset_count] if scene.average_since is None else rows[:, -1:]
        paid = exercise_values(scene.payoff, prices, time)
        if step == len(self.policy.stages) or not len(rows):
            return decisions(paid > 0, paid)
        position = self._position(rows, step)
        stops, values = self.policy.stages[step].decide(position, can_stop)
        if can_stop and (payoff := self._plain_payoff):
            near, far = self._edges(payoff, step)
            stops |= (payoff.sign * (rows[:, 0] - near) >= 0) & ~(payoff.sign * (rows[:, 0] - far) > 0)
        held = values.astype(np.float64)
        if isinstance(self._reward, NetReward):
            held += self._reward.netted(step, position.states.astype(np.float64))
        held = np.minimum(held * scene.money_unit / scene.discounts[step], self._ceiling(prices, step))
        held = np.maximum(held, paid * can_stop)
        return decisions(stops, np.where(stops, paid, held))

    def boundary(self) -> ExerciseBoundary | None:
        """Return where the rule exercises a put or a call on one lognormal asset."""
        scene, payoff = self.scene, self._plain_payoff
        if payoff is None:
            return None
        steps = np.flatnonzero(scene.chances[:-1])
        steps = steps[steps >= (self.only_start is not None)][:: len(steps) // _SCANNED_DATES + 1]
        at_expiry = payoff.strike, _deepest(payoff)
        near, far = np.array([*(self._edges(payoff, int(step)) for step in steps), at_expiry]).T
        lower, upper = (far, near) if payoff.sign < 0 else (near, far)
        return ExerciseBoundary(times=scene.times[[*steps, -1]], lower=lower, upper=upper)

    def _edges(self, payoff: Put | Call, step: int) -> tuple[float, float]:
        """Scan from the strike for where exercise begins, and where it ends.

        It can end only if a rate or a yield is negative. Otherwise an end is noise, far from the paths.
        """
        scene = self.scene
        depth = 3 * scene.volatilities[0] * math.sqrt(scene.times[-1]) + 0.5
        depth = min(depth + abs(math.log(scene.price_unit / payoff.strike)), 10)
        spots = payoff.strike * np.exp(payoff.sign * depth * np.linspace(0, 1, _SCANNED_SPOTS) ** 2)
        position = self._position(spots[:, None], step)
        stops = (self.policy.stages[step].margins(position) > 0) & (position.reward > 0)
        changes = spots[np.diff(stops, prepend=False)].tolist()
        if not changes:
            return math.nan, math.nan
        can_end = scene.yields[0] < 0 or (np.diff(scene.discounts) > 0).any()
        return changes[0], changes[1] if can_end and len(changes) > 1 else _deepest(payoff)

    def _ceiling(self, prices: FloatArray, step: int) -> FloatArray | float:
        """Far out of the money, where the fit has no paths, a value is at most about the strike times the
        chance that some asset reaches it: by the reflection principle, 2Φ(−distance/σ√τ) for each.
        """
        scene, payoff = self.scene, self.scene.payoff
        if scene.model != "lognormal" or isinstance(payoff, FormulaPayoff):
            return math.inf
        if payoff.on in ("weighted_sum", "running_average") or scene.has_dividends or payoff.strike == 0:
            return math.inf
        deviation, remaining = (
            scene.volatilities.max() * math.sqrt(scene.remaining[step]),
            scene.remaining[step],
        )
        interest = np.abs(np.log(scene.discounts[step:] / scene.discounts[step])).max()
        drift = interest + np.abs(scene.yields).max() * remaining + deviation**2 / 2
        distance = -payoff.sign * np.log((underlying(payoff, prices) + 1e-300) / payoff.strike) - drift
        chance = 2 * scene.asset_count * ndtr(-distance / (deviation + 1e-12))
        return np.where(chance < _REMOTE, chance * payoff.strike * math.exp(drift), math.inf)

    def _locate(self, time: float) -> tuple[int, bool]:
        """Return the date whose fit to use, and whether the holder may exercise."""
        times, last = self.scene.times, len(self.scene.times) - 1
        if time >= times[last] - SAME_TIME:
            return last, True
        is_usable = np.arange(last) >= min(self.only_start is not None and time > 0, last - 1)
        if self.opens is not None and time >= self.opens:
            is_usable &= self.scene.chances[:-1] > 0
        step = int(np.where(is_usable, np.abs(times[:-1] - time), np.inf).argmin())
        if self.opens is None:
            return step, bool(self.scene.chances[step] and abs(times[step] - time) <= SAME_TIME)
        return step, time >= self.opens

    def _check_possible(self, rows: FloatArray, time: float) -> None:
        if self.scene.model != "given":
            for index in np.flatnonzero((rows < 0).any(axis=1)):
                raise InputError("Should not be negative", f"/states/{index}")
        if self.only_start is not None and time == 0:
            for index in np.flatnonzero(~np.isclose(rows, self.only_start, rtol=1e-6, atol=0).all(axis=1)):
                raise InputError(
                    "Every path that this rule was fitted on began in today's state, so at time 0 it knows "
                    "no other. Ask about a later time.",
                    f"/states/{index}",
                )

    def _position(self, rows: FloatArray, step: int) -> Position:
        scene, states = self.scene, rows.T.copy()
        states[: scene.asset_count] -= scene.escrows[step]
        is_price = np.array(self._names) != "variance"
        least = -PRICE_RANGE if scene.model == "given" else 1 / PRICE_RANGE
        states[is_price] = (states[is_price] / scene.price_unit).clip(least, PRICE_RANGE)
        return Position(self._reward, self._features, step, states.astype(np.float32))

    @cached_property
    def _plain_payoff(self) -> Put | Call | None:
        payoff = self.scene.payoff
        if self.scene.model != "lognormal" or self._names != ["spot"] or isinstance(payoff, FormulaPayoff):
            return None
        return payoff if payoff.weights is None and payoff.strike > 0 else None

    @cached_property
    def _names(self) -> list[str]:
        scene = self.scene
        spots = (
            [f"spot {asset + 1}" for asset in range(scene.asset_count)] if scene.asset_count > 1 else ["spot"]
        )
        return (
            spots + ["variance"] * (scene.model == "heston") + ["average"] * (scene.average_since is not None)
        )

    @cached_property
    def _reward(self) -> Reward:
        return reward_of(self.scene)

    @cached_property
    def _features(self) -> Features:
        return features_of(self.scene)


def _deepest(payoff: Put | Call) -> float:
    """A put may be exercised down to 0, and a call without limit."""
    return 0.0 if payoff.sign < 0 else math.nan
