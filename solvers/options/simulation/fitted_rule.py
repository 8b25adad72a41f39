"""The stored exercise rule, which answers `act`."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import ndtr

from solvers.core.arrays import BoolArray, FloatArray, Floats
from solvers.core.errors import InputError
from solvers.core.result import Decisions, Record
from solvers.markets.dates import SAME_TIME
from solvers.options.deal import Deal
from solvers.options.payoffs import exercise_values, underlying
from solvers.options.resolve import OptionRequest, resolve
from solvers.options.simulation.features import Basis
from solvers.options.simulation.features.parts import state_names
from solvers.options.simulation.problems import Simulated, engine_states, state_now
from solvers.options.simulation.rewards import NetReward, reward_of
from solvers.options.simulation.rollout import held_values
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.options.simulation.schema_0001 import migrated
from solvers.options.terms import Call, FormulaPayoff, Put
from solvers.options.valuation import ExerciseBoundary, decisions, read_states
from solvers.stopping.policy import Policy
from solvers.stopping.problem import Features, Reward
from solvers.stopping.state_block import StateBlock
from solvers.stopping.tilting import Tilt

# More spots and dates would draw a finer boundary, and slow every small price.
_SCANNED_SPOTS = 512
_SCANNED_DATES = 24
# Below this probability of reaching the strike, the ceiling is tighter than a fit.
_REMOTE = 1e-3
# Without a model, values are interpolated between dates that are at most this share of the life apart.
_CLOSE_DATES = 1 / 20
# Holding must beat exercise by more than single precision's rounding.
_TIE = 1e-6


class FittedRule(Record):
    """A state is the spot, or the spots; then Heston's variance; then an Asian's average so far."""

    model_config = ScaledDeal.model_config

    type: Literal["fitted"] = "fitted"
    scaled: ScaledDeal = Field(
        validation_alias="scene",
        serialization_alias="scene",
        description="The deal, on the grid of the simulation.",
    )
    basis: Basis = Field(description="The features that the fits are in.")
    policy: Policy = Field(description="The fits, by date.")
    opens: float | None = Field(description="When an American option's window opens, in years from now.")
    only_start: Floats | None = Field(description="The state now, if every fitted path began there.")
    terms: OptionRequest | None = Field(description="The option and its market, if that is a model.")
    tilt: Tilt | None = Field(description="The change of drift under which the payoff was sampled.")
    checks_reach: bool = Field(description="Whether the fit is kept from states that are far from its paths.")

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        return migrated(data) if isinstance(data, dict) and "basis" not in data else data

    @classmethod
    def of(cls, terms: OptionRequest, simulated: Simulated, policy: Policy, scattered: bool) -> Self:
        deal = simulated.deal
        return cls.model_construct(  # type: ignore[return-value]
            scaled=simulated.scaled,
            basis=simulated.basis,
            policy=policy,
            opens=float(deal.exercise_times[0]) if deal.is_american else None,
            only_start=None if scattered else state_now(deal),
            terms=terms if deal.is_modelled else None,
            tilt=simulated.problem.tilt,
            checks_reach=True,
        )

    def act(self, states: Sequence[Any], time: float) -> Decisions:
        """On a date of the grid the fit answers. Between dates, and far from its paths, a simulation does."""
        scaled, rows = self.scaled, read_states(states, self._names)
        self._check_possible(rows, time)
        step = int(np.searchsorted(scaled.times, time + SAME_TIME / 2)) - 1
        paid = exercise_values(scaled.payoff, self._prices(rows), time)
        if step == len(self.policy.stages) or not len(rows):
            return decisions(paid > 0, paid)
        is_on_date = time - scaled.times[step] <= SAME_TIME / 2
        can_stop = bool(is_on_date and scaled.can_stop[step]) if self.opens is None else time >= self.opens
        is_remote = self._is_remote(rows, step, time)
        if is_on_date:
            stops, held = self._on_date(rows, step, can_stop)
        elif self.terms is None:
            stops, held = self._interpolated(rows, step, time, can_stop)
        else:
            stops, held = np.zeros(len(rows), bool), np.empty(len(rows))
            held[~is_remote] = self._simulated(rows[~is_remote], step, time, step + 1)
        if is_remote.any():
            held[is_remote] = self._simulated(rows[is_remote], step, time, len(self.policy.stages))
        is_simulated = is_remote | (not is_on_date and self.terms is not None)
        stops = np.where(is_simulated, can_stop & (paid > 0) & (paid >= held * (1 - _TIE)), stops)
        return decisions(stops, np.where(stops, paid, np.maximum(held, paid * can_stop)))

    def _on_date(self, rows: FloatArray, step: int, can_stop: bool) -> tuple[BoolArray, FloatArray]:
        """Return where the fit stops, and its value of doing as it does."""
        scaled = self.scaled
        if step == len(self.policy.stages):
            paid = exercise_values(scaled.payoff, self._prices(rows), scaled.times[step])
            return paid > 0, paid
        block = self._block(rows, step)
        stops, values = self.policy.stages[step].decide(block, can_stop)
        if can_stop and (payoff := self._plain_payoff):
            near, far = self._edges(payoff, step)
            stops |= (payoff.sign * (rows[:, 0] - near) >= 0) & ~(payoff.sign * (rows[:, 0] - far) > 0)
        held = values.astype(np.float64)
        if isinstance(self._reward, NetReward):
            held += self._reward.netted(step, block.states.astype(np.float64))
        ceiling = self._ceiling(self._prices(rows), step)
        return stops, np.minimum(held * scaled.money_unit / scaled.discounts[step], ceiling)

    def _interpolated(
        self, rows: FloatArray, step: int, time: float, can_stop: bool
    ) -> tuple[BoolArray, FloatArray]:
        before, after = self.scaled.times[step : step + 2]
        if after - before > _CLOSE_DATES * self.scaled.times[-1]:
            raise InputError(
                f"This rule has no model for the time between its dates. Ask about {before:g} or {after:g}.",
                "/time",
            )
        steps = self._first_fitted(step), step + 1
        (stops, first), (_, second) = (
            self._on_date(rows, each, bool(self.scaled.can_stop[each])) for each in steps
        )
        return stops & can_stop, first + (second - first) * (time - before) / (after - before)

    def _first_fitted(self, step: int) -> int:
        """If all the paths began in one state, the fit of date 0 knows no other."""
        return max(step, int(self.only_start is not None))

    def _simulated(self, rows: FloatArray, step: int, time: float, end: int) -> FloatArray:
        return held_values(
            self._deal, self.scaled, self._features, self.policy, self.tilt, rows, step, time, end
        )

    def _is_remote(self, rows: FloatArray, step: int, time: float) -> BoolArray:
        """Return which states need a simulation. Without a model, refuse those beyond all the paths."""
        if not self.checks_reach or (self.only_start is not None and time == 0):
            return np.zeros(len(rows), bool)
        step = min(self._first_fitted(step), len(self.policy.stages) - 1)
        block, surface = self._block(rows, step), self.policy.stages[step].surface
        is_beyond = surface.is_beyond(block.description)
        if self.terms is None:
            for index in np.flatnonzero(is_beyond):
                raise InputError(
                    "Lies beyond all of your paths at that time, so the rule knows nothing of it.",
                    f"/states/{index}",
                )
            return is_beyond
        # Under a tilt, a fit is too coarse for the small values away from where the option pays.
        is_unpaid = (block.reward <= 0) & (self.tilt is not None)
        return is_beyond | is_unpaid | surface.is_in_tails(block.description)

    def boundary(self) -> ExerciseBoundary | None:
        """Return where the rule exercises a put or a call on one lognormal asset."""
        scaled, payoff = self.scaled, self._plain_payoff
        if payoff is None:
            return None
        steps = np.flatnonzero(scaled.can_stop[:-1])
        steps = steps[steps >= (self.only_start is not None)][:: len(steps) // _SCANNED_DATES + 1]
        at_expiry = payoff.strike, _deepest(payoff)
        near, far = np.array([*(self._edges(payoff, int(step)) for step in steps), at_expiry]).T
        lower, upper = (far, near) if payoff.sign < 0 else (near, far)
        return ExerciseBoundary(times=scaled.times[[*steps, -1]], lower=lower, upper=upper)

    def _edges(self, payoff: Put | Call, step: int) -> tuple[float, float]:
        """Scan from the strike for where exercise begins, and where it ends.

        It can end only if a rate or a yield is negative. Otherwise an end is noise, far from the paths.
        """
        scaled = self.scaled
        depth = 3 * scaled.volatilities[0] * math.sqrt(scaled.times[-1]) + 0.5
        depth = min(depth + abs(math.log(scaled.price_unit / payoff.strike)), 10)
        spots = payoff.strike * np.exp(payoff.sign * depth * np.linspace(0, 1, _SCANNED_SPOTS) ** 2)
        block = self._block(spots[:, None], step)
        stops = (self.policy.stages[step].margins(block) > 0) & (block.reward > 0)
        changes = spots[np.diff(stops, prepend=False)].tolist()
        if not changes:
            return math.nan, math.nan
        can_end = (np.diff(scaled.yields_left[:, 0]) > 0).any() or (np.diff(scaled.discounts) > 0).any()
        return changes[0], changes[1] if can_end and len(changes) > 1 else _deepest(payoff)

    def _ceiling(self, prices: FloatArray, step: int) -> FloatArray | float:
        """Far out of the money, where the fit has no paths, a value is at most about the strike times the
        chance that some asset reaches it: by the reflection principle, 2Φ(−distance/σ√τ) for each.
        """
        scaled, payoff = self.scaled, self.scaled.payoff
        if not scaled.traits.is_lognormal or isinstance(payoff, FormulaPayoff):
            return math.inf
        if payoff.on in ("weighted_sum", "running_average") or scaled.has_dividends or payoff.strike == 0:
            return math.inf
        deviation = math.sqrt(scaled.variances_left[step].max())
        interest = np.abs(np.log(scaled.discounts[step:] / scaled.discounts[step])).max()
        drift = (
            interest + np.abs(scaled.yields_left[step] - scaled.yields_left[step:]).max() + deviation**2 / 2
        )
        distance = -payoff.sign * np.log((underlying(payoff, prices) + 1e-300) / payoff.strike) - drift
        chance = 2 * scaled.asset_count * ndtr(-distance / (deviation + 1e-12))
        return np.where(chance < _REMOTE, chance * payoff.strike * math.exp(drift), math.inf)

    def _check_possible(self, rows: FloatArray, time: float) -> None:
        if self.scaled.traits.is_modelled:
            for index in np.flatnonzero((rows < 0).any(axis=1)):
                raise InputError("Should not be negative", f"/states/{index}")
        if self.only_start is not None and time == 0:
            for index in np.flatnonzero(~np.isclose(rows, self.only_start, rtol=1e-6, atol=0).all(axis=1)):
                raise InputError(
                    "Every path that this rule was fitted on began in today's state, so at time 0 it knows "
                    "no other. Ask about a later time.",
                    f"/states/{index}",
                )

    def _block(self, rows: FloatArray, step: int) -> StateBlock:
        return StateBlock(self._reward, self._features, step, engine_states(self.scaled, step, rows))

    def _prices(self, rows: FloatArray) -> FloatArray:
        """Return what the payoff is on."""
        return rows[:, : self.scaled.asset_count] if self.scaled.average_since is None else rows[:, -1:]

    @cached_property
    def _deal(self) -> Deal:
        assert self.terms is not None
        return resolve(self.terms)

    @cached_property
    def _plain_payoff(self) -> Put | Call | None:
        payoff = self.scaled.payoff
        is_one_price = self.scaled.traits.is_lognormal and self._names == ["spot"]
        if not is_one_price or isinstance(payoff, FormulaPayoff):
            return None
        return payoff if payoff.weights is None and payoff.strike > 0 else None

    @cached_property
    def _names(self) -> list[str]:
        count = self.scaled.asset_count
        spots = [f"spot {asset + 1}" for asset in range(count)] if count > 1 else ["spot"]
        return spots + state_names(self.scaled)[1:]

    @cached_property
    def _reward(self) -> Reward:
        return reward_of(self.scaled)

    @cached_property
    def _features(self) -> Features:
        return self.basis.on(self.scaled)


def _deepest(payoff: Put | Call) -> float:
    """A put may be exercised down to 0, and a call without limit."""
    return 0.0 if payoff.sign < 0 else math.nan
