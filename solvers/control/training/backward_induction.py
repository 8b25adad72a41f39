"""One pass of approximate backward induction, on given samples of states. For t = T − 1 down to 0:

    πₜ maximises the mean over the states of Ê[r(x, π(x)) + βWₜ₊₁(x′)];
    Wₜ is fitted to that lookahead under πₜ.

With a network for Wₜ this is `two_networks` (Bachouch, Huré, Langrené and Pham), and with a regressor it is
fitted value iteration. `policy_gradient` finds all the πₜ first, and only the Wₜ are fitted here.
"""

import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from solvers.control.policies.policy import Compression, Policy, QuadraticNetwork, Stage
from solvers.control.problems.model import Nodes
from solvers.control.problems.parameterization import Parameterization
from solvers.control.problems.scale_detection import merit
from solvers.control.sampling.cross_entropy import RareEvents
from solvers.control.sampling.importance_sampling import Proposal
from solvers.control.sampling.quadrature import training_nodes, unbiased_nodes
from solvers.control.training.exploration import usable_rows
from solvers.control.training.methods import AutoControl, ControlMethod, ControlRegression, PolicyGradient
from solvers.control.training.objectives import ACTIVATION, Decision, Objectives
from solvers.control.training.policy_gradient import Trajectories
from solvers.control.training.value_fitting import fit_value
from solvers.control.training.warm_start import rebased, rebased_value, scaled
from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.optimize import Adam, Minimum, Optimizer, SampleAverage, minimize
from solvers.regression import Predictor
from solvers.regression.network import Network, Weights, forward
from solvers.regression.scaling import Scaling

# Shares of the optimiser's usual steps, trading time for accuracy. Each period starts from the next one's.
_POLICY_SHARE, _LINEAR_SHARE, _ADAM_SHARE, _TRAJECTORY_SHARE = 0.25, 0.1, 0.15, 0.5
# An early end with a gradient above this share of the loss is a kink. Less would run Adam on smooth fits too.
_KINK = 1e-4
# Steps in a value fit, by pass: the first samples are too far from the final ones to deserve many.
_VALUE_STEPS = (60, 200, 400)
# Beyond this many periods, warm starts do more of the work and each fit takes fewer steps.
_SHORT_HORIZON = 10
# Up to this many entries of noise, a rule that is exact for cubics is cheap enough to train with.
_FEW_NORMALS = 16
# Nodes behind each state's target value: more take longer, and leave less noise to fit.
_TARGET_NODES = 16
# Slopes against levels, in states that actions move and in others. Decisions turn on the first kind alone.
_SLOPE_WEIGHTS = (3.0, 0.3)
# Standard deviations beyond its sample to which a value is trusted. More lets a policy move further in a
# pass, and exploit the fit's errors. A concave quadratic has none to exploit.
_TRUST_MARGIN, _QUADRATIC_TRUST_MARGIN = 1.0, 1e6
# An action of this many units that still gains by doubling shows that there is no optimum.
_UNBOUNDED = 1e6


class Trainer:
    """Holds the compiled objectives, and the latest stages, from pass to pass."""

    def __init__(
        self,
        coordinates: Parameterization,
        method: ControlMethod,
        guess: FloatArray,
        start: Policy | None,
        rng: np.random.Generator,
    ) -> None:
        self._coordinates, self._model, self._method, self._rng = coordinates, coordinates.model, method, rng
        self.policy = Policy(coordinates, list(start.stages.values()) if start else [])
        self._objectives, self._trajectories = Objectives(self.policy), Trajectories(coordinates)
        size = coordinates.features(self._model.initial).size
        untrained = Weights.initial([size, *method.layers, len(guess)], rng)
        self._guess = untrained._replace(biases=[*untrained.biases[:-1], guess])
        is_regression = isinstance(method, ControlRegression)
        self._untrained_value = None if is_regression else Weights.initial([size, *method.layers, 1], rng)
        slope_weights = np.where(self._model.is_controlled, *_SLOPE_WEIGHTS) * self._model.has_gradient
        self._slope_weights = slope_weights[-size:]
        self._step_share = max(0.3, min(1.0, math.sqrt(_SHORT_HORIZON / self._model.horizon)))
        self._passes = 1 if start else 0
        self.restarts = 0

    def run(self, samples: list[FloatArray], units: FloatArray, events: RareEvents) -> Policy:
        horizon = self._model.horizon
        inputs = [Scaling.of(features) for features in samples]
        is_joint = isinstance(self._method, PolicyGradient)
        networks = self._fit_trajectories(samples[0], inputs, units, events) if is_joint else []
        for t in reversed(range(horizon)):
            progress.report(1 - (t + 1) / horizon, "training")
            self.policy.draw_search_nodes(t, events.in_period(t), self._rng)
            weights = networks[t] if is_joint else self._fit_policy(t, samples[t], inputs[t], units, events)
            self.policy.stages[t] = self._fit_stage(t, samples[t], inputs[t], weights, events)
        self._passes += 1
        return Policy(self._coordinates, [self.policy.stages[t] for t in range(horizon)])

    @property
    def is_refined(self) -> bool:
        """Whether the last pass fitted the values as closely as any pass would."""
        values = (stage.value for stage in self.policy.stages.values())
        has_network = any(isinstance(value, QuadraticNetwork) and not value.is_quadratic for value in values)
        return not has_network or self._passes >= len(_VALUE_STEPS)

    def _neighbours(self, t: int) -> list[Stage]:
        """Return the next period of this pass and the same period of the last one, where there are such."""
        return [self.policy.stages[each] for each in (t + 1, t) if each in self.policy.stages]

    def _fit_policy(
        self, t: int, features: FloatArray, inputs: Scaling, units: FloatArray, events: RareEvents
    ) -> Weights:
        x, z = self._coordinates.states(features), inputs.apply(features)
        nodes = self._policy_nodes(len(x), events.in_period(t))

        def outcomes(weights: Weights) -> FloatArray:
            a = self._coordinates.act(t, x, forward(weights, z, ACTIVATION))
            return self.policy.lookahead(t, x, a, nodes, is_restricted=True)

        guesses = [rebased(stage.policy.weights, stage.inputs, inputs) for stage in self._neighbours(t)]
        tried = ((each, outcomes(each)) for each in [*guesses, self._guess])
        weights, first = max(tried, key=lambda pair: merit(pair[1]))
        rows = usable_rows(np.isfinite(first), t, self._model.system.payoff.pointer)
        # A state's best action does not depend on its weight, so states of huge loss need not drown the rest.
        shares = 1 / np.fmax(np.abs(first) / events.heavy, 1)
        weighted = nodes._replace(weights=nodes.weights * shares[:, None])
        sample = jax.tree.map(lambda column: column[rows], (x, z, weighted))
        after = self._objectives.continuation(t, self._untrained_value, is_restricted=True)
        context = (float(t), after, units, _size(first * shares))
        weights = scaled(self._descend(scaled(weights, 1 / units), sample, context), units)
        is_far = np.abs(self._coordinates.clip(t, x, forward(weights, z, ACTIVATION))) > _UNBOUNDED * units
        if is_far.any() and np.nanmean(outcomes(scaled(weights, 2 + 0 * units)) - outcomes(weights)) > 0:
            raise InputError(
                f"In period {t} the objective improves without end as the actions grow. Give them a `min` "
                "and a `max`, or check the signs of the payoffs.",
                "/actions",
            )
        return weights

    def _descend(self, weights: Weights, sample: Any, context: tuple[Any, ...]) -> Weights:
        loss, optimizer = self._objectives.policy_loss, self._method.optimizer
        if isinstance(optimizer, SampleAverage):
            # The linear term is quick to fit, and leaves the hidden layers only what it cannot do.
            linear = self._minimize(loss, weights, sample, optimizer, _LINEAR_SHARE, *context, 0.0)
            weights = linear.parameters
        share = _POLICY_SHARE * self._step_share
        found = self._minimize(loss, weights, sample, optimizer, share, *context, 1.0)
        ended_early = len(found.history) < share * optimizer.usual_steps / 2
        is_stalled = ended_early and found.gradient_norm > _KINK * abs(found.loss)
        if is_stalled and isinstance(self._method, AutoControl):
            # A line search stalls at a kink, which noisy steps pass over.
            share = _ADAM_SHARE * self._step_share
            found = self._minimize(loss, found.parameters, sample, Adam(), share, *context, 1.0)
        return found.parameters

    def _fit_trajectories(
        self, starts: FloatArray, inputs: list[Scaling], units: FloatArray, events: RareEvents
    ) -> list[Weights]:
        model, stages = self._model, self.policy.stages
        networks = [
            rebased(stages[t].policy.weights, stages[t].inputs, scaling) if stages else self._guess
            for t, scaling in enumerate(inputs)
        ]
        x, _, _ = sample = self._trajectories.draw(starts, events, self._rng)
        stacked = jax.tree.map(
            lambda *arrays: np.array(arrays), *(scaled(each, 1 / units) for each in networks)
        )
        centers, spreads = np.array([(scaling.center, scaling.spread) for scaling in inputs]).swapaxes(0, 1)
        a = self._coordinates.act(0, x, self._guess.biases[-1])
        size = _size(model.lookahead(0, x, a, self._policy_nodes(len(x), None), model.terminal))
        loss, optimizer = self._trajectories.loss, self._method.optimizer
        found = self._minimize(
            loss, stacked, sample, optimizer, _TRAJECTORY_SHARE, centers, spreads, units, size
        )
        return [scaled(jax.tree.map(itemgetter(t), found.parameters), units) for t in range(model.horizon)]

    def _fit_stage(
        self, t: int, features: FloatArray, inputs: Scaling, weights: Weights, events: RareEvents
    ) -> Stage:
        values, gradients = self._targets(t, features, inputs, weights, events.in_period(t))
        rows = usable_rows(np.isfinite(values + gradients.sum(axis=1)), t, self._model.system.payoff.pointer)
        compression = Compression()
        has_rare_losses = np.abs(values[rows]).max() > events.heavy
        if has_rare_losses and not self._is_quadratic(features[rows], gradients[rows]):
            gradients = gradients / np.hypot(values, events.size)[:, None]
            compression = Compression.of(values[rows], events.size)
            values = compression.apply(values)
        output = Scaling.of(values[rows])
        z, levels = inputs.apply(features[rows]), output.apply(values[rows])
        neighbours = self._neighbours(t)
        value: Predictor
        if isinstance(self._method, ControlRegression):
            start = neighbours[0].value if neighbours else None
            value = self._method.regressor.train(z, levels, seed=int(self._rng.integers(2**31)), start=start)
        else:
            assert self._untrained_value is not None
            guesses = [
                rebased_value(stage.value, stage.inputs, inputs, stage.output.spread / output.spread)
                for stage in neighbours
                if isinstance(stage.value, QuadraticNetwork)
            ]
            slopes = gradients[rows] * inputs.spread / output.spread
            steps = round(_VALUE_STEPS[min(self._passes, len(_VALUE_STEPS) - 1)] * self._step_share)
            value = fit_value(z, levels, slopes, self._slope_weights, self._untrained_value, guesses, steps)
        is_concave = (
            isinstance(value, QuadraticNetwork) and value.is_quadratic and value.hessian.trace() < -1e-9
        )
        margin = _QUADRATIC_TRUST_MARGIN if is_concave else _TRUST_MARGIN
        return Stage(
            inputs=inputs,
            policy=Network.of(weights, ACTIVATION),
            output=output,
            value=value,
            compression=compression,
            nodes=self.policy.nodes[t],
            low=z.min(axis=0) - margin,
            high=z.max(axis=0) + margin,
        )

    def _is_quadratic(self, features: FloatArray, gradients: FloatArray) -> bool:
        design = np.column_stack([features, np.ones(len(features))])
        errors = gradients - design @ np.linalg.lstsq(design, gradients)[0]
        return bool(
            self._slope_weights.all() and (errors.std(axis=0) <= 1e-3 * np.abs(gradients).mean(axis=0)).all()
        )

    def _targets(
        self, t: int, features: FloatArray, inputs: Scaling, weights: Weights, tail: Proposal | None
    ) -> list[FloatArray]:
        """Return each state's value under a period's new policy, and its gradient where that is known."""
        noise, count = self._model.noise, len(features)
        if noise.dimension <= _FEW_NORMALS or self._untrained_value is None:
            nodes = unbiased_nodes(noise, count, _TARGET_NODES, self._rng, self._model.is_continuous, tail)
        else:
            nodes = self._policy_nodes(count, tail)
        x = self._coordinates.states(features)
        own = forward(weights, inputs.apply(features), ACTIVATION)
        raw = self.policy.local_search(t, x, own)
        if self._untrained_value is None or not self._slope_weights.any():
            return [
                self.policy.lookahead(t, x, self._coordinates.act(t, x, raw), nodes),
                np.zeros_like(features),
            ]
        rule = Decision(raw, raw == own, weights, inputs.center, inputs.spread)
        after = self._objectives.continuation(t, self._untrained_value)
        return self._objectives.targets(t, features, rule, nodes, after)

    def _policy_nodes(self, count: int, tail: Proposal | None) -> Nodes:
        model, dimension = self._model, self._model.noise.dimension
        if model.scales_noise and model.is_continuous and 2 < dimension <= _FEW_NORMALS and not tail:
            return unbiased_nodes(model.noise, count, _TARGET_NODES, self._rng, is_smooth=True)
        # Where a payoff has a kink in the noise, as in stock and shortage costs, its slope is noisy.
        nodes = (16 if model.has_corners else 8) if dimension <= 2 else 4 if dimension <= _FEW_NORMALS else 2
        if self._untrained_value is None:  # A regressor is slower to look up.
            nodes = max(2, nodes // 4)
        return training_nodes(model.noise, count, nodes, self._rng, tail)

    def _minimize(
        self,
        loss: Callable[..., Any],
        start: Weights,
        sample: Any,
        optimizer: Optimizer,
        share: float,
        *context: Any,
    ) -> Minimum[Weights]:
        optimizer = optimizer.replace(steps=optimizer.steps or math.ceil(share * optimizer.usual_steps))
        seed = int(self._rng.integers(2**31))
        try:
            found = minimize(loss, start, sample, optimizer, seed=seed, context=context)
        except InputError:
            raise InputError(
                "Training diverged: this or its slope is undefined or overflows under the policy so far. "
                "Limit the actions, rescale the problem, or choose another method.",
                self._model.system.payoff.pointer,
            ) from None
        self.restarts += found.restarts
        return found


def _size(payoffs: FloatArray) -> float:
    """Return what to divide a loss by, so that its gradients fit single precision."""
    return float(np.nan_to_num(np.abs(payoffs), posinf=0).mean()) or 1.0
