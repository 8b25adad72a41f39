"""The gap between a policy and the optimum, by information relaxation (Brown, Smith and Sun).

Let D(x, a) be r + βW(x′) at the realised noise, less an unbiased estimate of its mean. Replace D by its
linearisation around the policy's own (x, a): Brown and Smith's gradient penalty. The slopes have mean 0 given
the past, whatever W is, so under any policy the penalty has mean 0. A decision maker who sees all the noise
and pays it does at least as well as any policy on every path. Hence

    optimum ≤ policy's value + E[max over actions of (total − penalty) − the policy's total].

The same holds for any multiple of the penalty. Where noise moves a kink of the payoff, a part of D is charged
exactly (see `kink_penalty`), and only the rest is linearised.
"""

from typing import NamedTuple

import numpy as np

from solvers.control.duality.inner_problem import Averaging, InnerProblem, UnsolvedError
from solvers.control.duality.kink_penalty import Kinks
from solvers.control.policies.evaluation import (
    cautious_mean,
    is_listable,
    listed_paths,
    reweighted,
    weighted_paths,
)
from solvers.control.policies.policy import Policy, QuadraticNetwork
from solvers.control.problems.model import Model, Nodes
from solvers.control.problems.paths import MOST_BREACHES, Paths
from solvers.control.sampling.cross_entropy import RareEvents
from solvers.control.sampling.quadrature import is_listed, positive_nodes, unbiased_nodes
from solvers.control.training.objectives import Objectives
from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.estimates import Estimate, Goal, run_size
from solvers.core.limits import check_size

# Multiples of the linear penalty to try, at one solve each. Where payoffs are piecewise linear, all of it
# leaves directions so flat that the least error makes them unbounded.
_WEIGHTS = (1.0, 0.99, 0.96, 0.9, 0.75, 0.5, 0.25, 0.0)
# Unknowns and paths in one conic program: more share CVXPY's set-up, but lengthen the pilot and each solve.
_PROGRAM, _MOST_IN_PROGRAM = 12_000, 256
# Unknowns and quadrature nodes on all paths, which cap the time, and the fewest paths that show their error.
_BUDGET, _NODE_BUDGET, _FEWEST_PATHS = 120_000, 4_000_000, 32
# Nodes in one state, and entries of the state over them. Fewer are quicker, and their noise widens the gap.
_NODES, _MOST_NODE_ENTRIES = 400, 20_000
# Nodes over which a kinked payoff is averaged. Each smooths it further, and adds cones to the program.
_KINK_NODES = 8
# The standard error worth its paths: a share of the gap, or of the value if that is more.
_GAP_PRECISION, _VALUE_PRECISION = 0.01, 1e-5
# A pilot this many standard errors from a target settles `converged`. More would call for more full runs.
_CLEAR = 4


class Gap(NamedTuple):
    estimate: Estimate
    paths: int
    weight: float  # The multiple of the linear penalty.


class _Batch(NamedTuple):
    """The paths of one conic program."""

    inner: InnerProblem
    slopes: FloatArray  # Of the linear penalty.
    importance: FloatArray

    def gains(self, weight: float) -> FloatArray:
        return self.inner.gains(weight * self.slopes, self.importance)


def shortfall(
    policy: Policy, events: RareEvents, room: float, seed: np.random.SeedSequence
) -> Estimate | None:
    """Return the most that a policy can lose to the optimum, or None where no bound can be had.

    The pilot is enough unless it leaves open whether that is within `room`.
    """
    if 2 * _unknowns(policy.model) > _BUDGET:
        return None
    try:
        dual = InformationRelaxation(policy, events, True, 1, seed)
        gap = dual.pilot.estimate
        is_open = abs(gap.value - room) < _CLEAR * gap.std_error and room > 0
        return dual.measure(np.inf).estimate if is_open else gap
    except InputError:
        return None


def _unknowns(model: Model) -> int:
    return model.horizon * (model.states.size + model.actions.size)


class InformationRelaxation:
    """Making one runs a pilot, whose paths choose the multiple of the penalty and are then put aside."""

    def __init__(
        self,
        policy: Policy,
        events: RareEvents,
        is_penalised: bool,
        sample_factor: int,
        seed: np.random.SeedSequence,
    ) -> None:
        self._policy, self._model, self._events = policy, policy.model, events
        self._objectives = Objectives(policy)
        self._kinks = Kinks.of(self._model) if is_penalised else None
        self._nodes = sample_factor * min(_NODES, _MOST_NODE_ENTRIES // self._model.states.size)
        self._rng = np.random.default_rng(seed)
        self._unknowns = _unknowns(self._model)
        if self._kinks:
            widths = [self._averaging_nodes(t, 1).weights.size for t in range(self._model.horizon)]
            self._unknowns *= int(np.mean(widths)) // 2 + 1
        self._size = int(np.clip(_PROGRAM // self._unknowns, 2, _MOST_IN_PROGRAM))
        # With few paths, and rules that list the outcomes, nothing is sampled and the pilot is exact.
        self._is_exact = (
            is_listable(self._model)
            and self._model.path_count <= max(_BUDGET / self._unknowns / 4, 1)
            and is_listed(self._model.noise, _KINK_NODES if self._kinks else self._nodes)
        )
        batch = self._draw(is_penalised)
        pilots: dict[float, FloatArray] = {}
        for weight in _WEIGHTS if is_penalised else (0.0,):
            try:
                pilots[weight] = reweighted(batch.gains(weight), batch.importance)
            except UnsolvedError:
                continue
            gap, least = pilots[weight].mean(), min(gains.mean() for gains in pilots.values())
            if gap > least or gap < _VALUE_PRECISION * self._scale:
                break
        if not pilots:
            raise _unbounded()
        self._weight = min(pilots, key=lambda weight: pilots[weight].mean())
        self._pilot = pilots[self._weight]
        exact = Estimate(value=max(self._pilot.mean(), 0), std_error=0)
        gap = exact if self._is_exact else cautious_mean(self._pilot)
        self.pilot = Gap(gap, len(self._pilot), self._weight)

    def measure(self, aim: float) -> Gap:
        """Estimate the gap on fresh paths. `aim` is a standard error that is worth more work than usual."""
        if self._is_exact:
            return self.pilot
        spread, most = self._pilot.std(ddof=1), _BUDGET / self._unknowns
        if self._weight:
            drawing = 2 + self._model.noise.dimension / 2 if self._events.losses else 1
            most = min(most, _NODE_BUDGET / (self._model.horizon * self._nodes * drawing))
        usual = max(_GAP_PRECISION * self._pilot.mean(), _VALUE_PRECISION * self._scale)
        fewest = max(_FEWEST_PATHS, most / 4 if self._events.losses else 0)
        count = run_size(spread, Goal(usual, most), Goal(aim, 8 * most), fewest=fewest)
        programs = int(np.ceil(count / self._size))
        check_size("path_dates", programs * self._size * self._unknowns)
        for weight in (each for each in _WEIGHTS if each <= self._weight):
            try:
                gains, importance = np.hstack(
                    [self._gains(weight, index / programs) for index in range(programs)]
                )
            except UnsolvedError:
                continue  # One unbounded path makes the bound infinite: try a lighter penalty.
            return Gap(cautious_mean(reweighted(gains, importance)), len(gains), weight)
        raise _unbounded()

    def _gains(self, weight: float, fraction: float) -> FloatArray:
        progress.report(fraction, "solving the information relaxation")
        batch = self._draw(weight > 0)
        return np.array([batch.gains(weight), batch.importance])

    def _averaging_nodes(self, t: int, states: int) -> Nodes:
        return positive_nodes(self._model.noise, states, _KINK_NODES, self._rng, self._events.in_period(t))

    def _draw(self, has_slopes: bool) -> _Batch:
        policy = self._policy
        if self._is_exact:
            paths, importance = listed_paths(policy, policy.act)
        else:
            paths, importance = weighted_paths(policy, policy.act, self._events, self._size, self._rng)
        paths, importance = paths.only(importance > 0), importance[importance > 0]
        self._scale = float(importance @ np.abs(paths.rewards).sum(axis=0) / importance.sum())
        averaging = None
        if self._kinks:
            averaging = Averaging(
                self._kinks, [self._averaging_nodes(t, len(x)) for t, x in enumerate(paths.states[1:])]
            )
        inner = InnerProblem(self._model, paths, averaging)
        slopes = 0 * np.dstack([paths.states[1:], paths.actions])
        if has_slopes:
            slopes = self._slopes(paths, averaging)
        is_finite = np.isfinite(slopes)
        if (importance * ~is_finite.all(axis=(0, 2))).mean() > MOST_BREACHES:
            raise InputError(
                "A payoff has no finite slope on the policy's paths, so no penalty can be built from it. "
                "Keep the actions away from where it is infinitely steep, or set `penalty` to `none`.",
                "/actions",
            )
        return _Batch(inner, np.where(is_finite, slopes, 0), importance)

    def _slopes(self, paths: Paths, averaging: Averaging | None) -> FloatArray:
        """Return the discounted gradients of D, less its exact part, in the state and then the action."""
        model, value = self._model, self._policy.stages[0].value
        untrained = value.network.weights if isinstance(value, QuadraticNetwork) else None
        slopes = []
        for t, (x, a, normals) in enumerate(zip(paths.states, paths.actions, paths.normals, strict=False)):
            realised = model.noise.from_normals(normals[:, None])
            mean = unbiased_nodes(
                model.noise, len(x), self._nodes, self._rng, model.is_continuous, self._events.in_period(t)
            )
            after = self._objectives.continuation(t, untrained)
            linear = np.hstack(
                self._objectives.lookahead(t, x, a, _martingale_difference(realised, mean), after)[1:]
            )
            if averaging:
                linear -= np.hstack(
                    averaging.kinks.slopes(t, x, a, _martingale_difference(realised, averaging.nodes[t]))
                )
            slopes.append(model.discount**t * linear)
        return np.array(slopes)


def _martingale_difference(realised: dict[str, FloatArray], mean: Nodes) -> Nodes:
    """Return the rule that takes a function's value at the realised noise, less its mean."""
    noise = {name: np.concatenate([realised[name], mean.noise[name]], axis=1) for name in realised}
    weights = np.hstack([np.ones((len(mean.weights), 1)), -mean.weights])
    return Nodes(noise, weights if realised else 0 * mean.weights)


def _unbounded() -> InputError:
    return InputError(
        "With the noise known in advance, no finite optimum could be certified on some path, so there is no "
        "bound to give. Give every action a `min` and a `max`.",
        "/actions",
    )
