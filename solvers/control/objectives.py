"""What JAX differentiates. The period is an argument, so each function is compiled once for all of them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from solvers.control.policy import Policy, QuadraticNetwork
from solvers.control.quadrature import Nodes
from solvers.core.arrays import FloatArray
from solvers.regression.network import Activation, Array, Weights, last_hidden

ACTIVATION: Activation = "silu"
# A regressor's slope is a central difference over this many standard deviations of a feature.
_DIFFERENCE = 0.1
# Where payoffs jump, the network keeps this many units off a limit; the search then tries the limit itself.
_MARGIN = 1e-6


class Continuation(NamedTuple):
    """The next period's value, as arrays. Outside `low` and `high`, in z, nothing was fitted."""

    center: Array
    spread: Array
    level: Array
    scale: Array
    hessian: Array
    weights: Weights | None
    low: Array
    high: Array


def network(weights: Weights, z: Array) -> Array:
    """The forward pass, with the hidden layers in single precision: the linear term carries the digits."""
    single = jax.tree.map(lambda array: array.astype(jnp.float32), weights)
    bend = last_hidden(single, z.astype(jnp.float32), ACTIVATION, jnp) @ single.matrices[-1]
    return bend + weights.biases[-1] + z @ weights.skip


def quadratic_network(hessian: Array, weights: Weights, z: Array) -> Array:
    return 0.5 * (z @ hessian * z).sum(axis=-1) + network(weights, z)[..., 0]


def value_loss(parameters: tuple[Array, Weights], sample: Any, has_gradient: Array) -> Array:
    """The weighted squared error of a value function's levels and slopes."""
    z, values, gradients, importance = sample
    fitted, pull = jax.vjp(partial(quadratic_network, *parameters), z)
    slope_errors = has_gradient * (pull(jnp.ones_like(fitted))[0] - gradients)
    return jnp.mean(importance * ((fitted - values) ** 2 + (slope_errors**2).sum(axis=1)))


class Objectives:
    def __init__(self, policy: Policy) -> None:
        """`policy` may still be growing: a regressor's value is looked up in it when needed."""
        self._policy, self._chart, self._model = policy, policy.chart, policy.model
        self._targets = jax.jit(self._value_and_gradient)
        self._slopes = jax.jit(self._penalty_slopes)

    def continuation(self, t: int, blank: Weights | None, fence: FloatArray | None = None) -> Continuation:
        """Return the value at t + 1. `blank` has the shape of a value network, or is None for a regressor."""
        size = self._chart.features(self._model.initial).size
        low, high = np.full((2, size), [[-np.inf], [np.inf]]) if fence is None else fence
        if t + 1 == self._model.horizon:
            zeros = np.zeros(size)
            return Continuation(zeros, zeros + 1, zeros[:1], zeros[:1], np.diag(zeros), blank, low, high)
        stage = self._policy.stages[t + 1]
        value = stage.value
        fit = (
            (value.hessian, value.network.weights)
            if isinstance(value, QuadraticNetwork)
            else (np.eye(size), None)
        )
        scalings = (stage.inputs.center, stage.inputs.spread, stage.output.center, stage.output.spread)
        return Continuation(*scalings, *fit, low, high)

    def policy_loss(
        self, weights: Weights, sample: Any, t: Array, after: Continuation, units: Array, depth: Array
    ) -> Array:
        """Return −Ê[r + βW(x′)] under a policy. A `depth` of 0 trains only its linear term.

        An output that is clipped has no gradient, and would stay stuck even where it should come back. So
        it also pays for its excess, at the rate at which coming back would gain.
        """
        x, z, nodes = sample
        matrices, biases = jax.tree.map(
            lambda w: jnp.where(depth, w, jax.lax.stop_gradient(w)), (weights.matrices, weights.biases[:-1])
        )
        raw = units * network(Weights(matrices, [*biases, weights.biases[-1]], weights.skip), z)
        fixed = jax.lax.stop_gradient(raw)
        low, high = self._chart.limits(t, x, jnp)
        margin = _MARGIN * units * self._model.has_jumps
        clipped = jnp.clip(fixed, low + margin, high - margin)
        (a, overshoot), pull = jax.vjp(lambda outputs: self._chart.action(t, x, outputs, jnp), clipped)
        total, slopes = jax.value_and_grad(lambda a: -self._lookahead(t, x, a, nodes, after).sum())(a)
        slopes = _finite(slopes)
        regret = (slopes * overshoot).sum(axis=1, keepdims=True)
        slopes = _finite(pull((slopes, jnp.where(regret > 0, slopes, 0)))[0])
        slopes = jnp.where(slopes * (fixed - clipped) >= 0, slopes, 0)
        total += jnp.maximum(regret, 0).sum() + (slopes * (fixed - clipped)).sum()
        return (total + (slopes * (raw - fixed)).sum()) / len(x)

    def trajectory_loss(
        self, weights: Weights, sample: Any, centers: Array, spreads: Array, units: Array
    ) -> Array:
        """Return minus the mean total reward. The arrays of `weights` hold the periods on their first axis."""
        starts, noise = sample
        model, chart = self._model, self._chart

        def period(x: Array, given: Any) -> tuple[Array, Array]:
            t, weights, center, spread, w = given
            raw = units * network(weights, (chart.features(x, jnp) - center) / spread)
            reward, following = model.step(t, x, chart.act(t, x, raw, jnp), w, jnp)
            return following, model.discount**t * reward.mean()

        by_period = jax.tree.map(lambda draws: draws.swapaxes(0, 1), noise)
        periods = (jnp.arange(float(model.horizon)), weights, centers, spreads, by_period)
        final, rewards = jax.lax.scan(period, starts, periods)
        return -rewards.sum() - model.discount**model.horizon * model.terminal(final, jnp).mean()

    def targets(
        self, t: int, features: FloatArray, policy: Any, nodes: Nodes, after: Continuation
    ) -> tuple[FloatArray, FloatArray]:
        """Return Ê[r + βW(x′)] under `policy`, its centre, spread and weights, and the gradient of that."""
        with jax.enable_x64(True):
            values, gradients = self._targets(float(t), features, policy, nodes, after)
        return np.asarray(values), np.asarray(gradients)

    def penalty_slopes(
        self, t: int, x: FloatArray, a: FloatArray, nodes: Nodes, after: Continuation
    ) -> tuple[FloatArray, FloatArray]:
        """Return the gradients in x and in a of Σ weight · (r + βW(x′)) over the nodes."""
        with jax.enable_x64(True):
            in_state, in_action = self._slopes(float(t), x, a, nodes, after)
        return np.asarray(in_state), np.asarray(in_action)

    def _value_and_gradient(
        self, t: Array, features: Array, policy: Any, nodes: Nodes, after: Continuation
    ) -> Any:
        center, spread, weights = policy

        def worth(features: Array) -> Array:
            x = self._chart.states(features, jnp)
            a = self._chart.act(t, x, network(weights, (features - center) / spread), jnp)
            return self._lookahead(t, x, a, nodes, after)

        values, pull = jax.vjp(worth, features)
        return values, pull(jnp.ones_like(values))[0]

    def _penalty_slopes(self, t: Array, x: Array, a: Array, nodes: Nodes, after: Continuation) -> Any:
        return jax.grad(lambda x, a: self._lookahead(t, x, a, nodes, after).sum(), argnums=(0, 1))(x, a)

    def _lookahead(self, t: Array, x: Array, a: Array, nodes: Nodes, after: Continuation) -> Array:
        def fitted(following: Array) -> Array:
            z = (self._chart.features(following, jnp) - after.center) / after.spread
            if after.weights is None:
                value = _regressed(self._predict, t + 1, z.astype(jnp.float32))
            else:
                value = quadratic_network(after.hessian, after.weights, z)
            # A fit that bends the wrong way beyond its sample would lure the policy there.
            value -= ((z - jnp.clip(z, after.low, after.high)) ** 2).sum(axis=-1)
            return self._chart.value(t + 1, following, after.level + after.scale * value, jnp)

        def worth(following: Array) -> Array:
            terminal = partial(self._model.terminal, xp=jnp)
            return jax.lax.cond(t + 1 == self._model.horizon, terminal, fitted, following)

        return self._model.lookahead(t, x, a, nodes, worth, jnp)

    def _predict(self, t: Array, z: Array) -> Array:
        points = np.nan_to_num(np.asarray(z, dtype=np.float64), posinf=0, neginf=0).reshape(-1, z.shape[-1])
        return self._policy.stages[int(t)].value.predict(points).reshape(z.shape[:-1]).astype(np.float32)


def _finite(array: Array) -> Array:
    return jnp.nan_to_num(array, posinf=0, neginf=0)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _regressed(predict: Callable[[Array, Array], Array], t: Array, z: Array) -> Array:
    """Call a NumPy regressor from compiled code."""
    return jax.pure_callback(predict, jax.ShapeDtypeStruct(z.shape[:-1], jnp.float32), t, z)


@_regressed.defjvp
def _regressed_tangent(predict: Callable[[Array, Array], Array], primals: Any, tangents: Any) -> Any:
    t, z = primals
    size = z.shape[-1]
    shifts = _DIFFERENCE * np.vstack([np.eye(size), -np.eye(size), np.zeros(size)]).astype(np.float32)
    values = _regressed(predict, t, z[..., None, :] + shifts)
    slopes = (values[..., :size] - values[..., size:-1]) / (2 * _DIFFERENCE)
    return values[..., -1], (slopes * tangents[1]).sum(axis=-1)
