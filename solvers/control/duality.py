"""The gap between a policy and the optimum, by information relaxation.

Let D(x, a) be r + βW(x′) at the noise that came, less an unbiased estimate of its mean, and replace D by its
linearisation around the policy's own (x, a). The slopes have mean 0 given the past, whatever W is, so under
any policy the penalty has mean 0. A decision maker who sees all the noise and pays it does at least as well
as any policy on every path. Hence

    optimum ≤ policy's value + E[max over actions of (total − penalty) − the policy's total].

The same holds for any multiple of the penalty; 0 gives perfect foresight.
"""

from typing import NamedTuple

import numpy as np

from solvers.control.objectives import Objectives
from solvers.control.policy import Policy, QuadraticNetwork
from solvers.control.quadrature import Nodes, unbiased_nodes
from solvers.control.relaxation import Relaxation, UnsolvedError
from solvers.control.simulation import Paths, check_paths, fresh_paths
from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.estimates import Estimate
from solvers.core.limits import check_size

# Multiples of the penalty to try. Where payoffs are piecewise linear, the whole of it leaves directions so
# flat that the least error makes them endless.
_WEIGHTS = (1.0, 0.99, 0.96, 0.9, 0.75, 0.5, 0.0)
# Unknowns in one conic program, and in all of them.
_PROGRAM, _BUDGET = 12_000, 120_000
_FEWEST_PATHS, _MOST_IN_PROGRAM = 32, 256
# Quadrature nodes in one state, entries of the state over those nodes, and nodes on all paths.
_NODES, _MOST_NODE_ENTRIES, _NODE_BUDGET = 400, 20_000, 4_000_000
# The standard error to aim for: a share of the gap, or of the value if that is more.
_GAP_PRECISION, _VALUE_PRECISION = 0.01, 1e-5


class Gap(NamedTuple):
    estimate: Estimate
    paths: int
    weight: float  # The multiple of the penalty.


class Dual:
    """Making one runs a pilot, whose paths choose the multiple of the penalty and are then put aside."""

    def __init__(self, policy: Policy, is_penalised: bool, effort: int, seed: np.random.SeedSequence) -> None:
        self._policy, self._model = policy, policy.model
        self._objectives = Objectives(policy)
        self._nodes = effort * min(_NODES, _MOST_NODE_ENTRIES // self._model.states.size)
        self._rng = np.random.default_rng(seed)
        self._unknowns = self._model.horizon * (self._model.states.size + self._model.actions.size)
        self._size = int(np.clip(_PROGRAM // self._unknowns, 2, _MOST_IN_PROGRAM))
        relaxation, slopes = self._draw(is_penalised)
        pilots: dict[float, FloatArray] = {}
        for weight in _WEIGHTS if is_penalised else (0.0,):
            try:
                pilots[weight] = relaxation.gains(weight * slopes[0], weight * slopes[1])
            except UnsolvedError:
                continue
            if pilots[weight].mean() > min(gains.mean() for gains in pilots.values()) or self._is_tiny(
                pilots[weight]
            ):
                break
        if not pilots:
            raise _endless()
        self._weight = min(pilots, key=lambda weight: pilots[weight].mean())
        self.pilot = pilots[self._weight]

    def measure(self, aim: float) -> Gap:
        """Estimate the gap on fresh paths. `aim` is a standard error that is worth more work than usual."""
        spread, most = self.pilot.std(ddof=1), _BUDGET / self._unknowns
        if self._weight:
            most = min(most, _NODE_BUDGET / (self._model.horizon * self._nodes))
        usual = max(_GAP_PRECISION * self.pilot.mean(), _VALUE_PRECISION * self._scale, 1e-300)
        count = max(_FEWEST_PATHS, min((spread / usual) ** 2, most), min((spread / aim) ** 2, 8 * most))
        programs = int(np.ceil(count / self._size))
        check_size("path_dates", programs * self._size * self._unknowns)
        for weight in (each for each in _WEIGHTS if each <= self._weight):
            try:
                gains = np.concatenate([self._gains(weight, index / programs) for index in range(programs)])
            except UnsolvedError:
                continue  # One endless path makes the bound infinite: start again with a lighter penalty.
            return Gap(Estimate.of(gains), len(gains), weight)
        raise _endless()

    def _gains(self, weight: float, fraction: float) -> FloatArray:
        progress.report(fraction, "solving with foresight")
        relaxation, slopes = self._draw(weight > 0)
        return relaxation.gains(weight * slopes[0], weight * slopes[1])

    def _is_tiny(self, gains: FloatArray) -> bool:
        return bool(gains.mean() < _VALUE_PRECISION * self._scale)

    def _draw(self, is_penalised: bool) -> tuple[Relaxation, list[FloatArray]]:
        paths = fresh_paths(self._model, self._policy.act, self._size, self._rng)
        check_paths(self._policy.chart, paths)
        self._scale = float(np.abs(paths.rewards).sum(axis=0).mean())
        slopes = self._slopes(paths) if is_penalised else [0 * paths.states[1:], 0 * paths.actions]
        return Relaxation(self._model, paths), slopes

    def _slopes(self, paths: Paths) -> list[FloatArray]:
        """Return the discounted gradients of D in the state and in the action, as `[period, path, entry]`."""
        model, value = self._model, self._policy.stages[0].value
        blank = value.network.weights if isinstance(value, QuadraticNetwork) else None
        slopes = []
        for t, (x, a, normals) in enumerate(zip(paths.states, paths.actions, paths.normals, strict=False)):
            mean = unbiased_nodes(model.noise, len(x), self._nodes, self._rng, model.is_continuous)
            came = model.noise.from_normals(normals[:, None])
            noise = {name: np.concatenate([came[name], mean.noise[name]], axis=1) for name in came}
            weights = np.hstack([np.ones((len(x), 1)), -mean.weights]) if came else 0 * mean.weights
            nodes = Nodes(noise, model.discount**t * weights)
            slopes.append(
                self._objectives.lookahead(t, x, a, nodes, self._objectives.continuation(t, blank))[1:]
            )
        stacked = [np.array(each) for each in zip(*slopes, strict=True)]
        if not all(np.isfinite(each).all() for each in stacked):
            raise InputError(
                "A payoff has no finite slope on the policy's paths, so no penalty can be built from it. "
                "Keep the actions away from where it is infinitely steep, or set `penalty` to `none`.",
                "/actions",
            )
        return stacked


def _endless() -> InputError:
    return InputError(
        "With the noise known in advance, no finite optimum could be certified on some path, so there is no "
        "bound to give. Give every action a `min` and a `max`.",
        "/actions",
    )
