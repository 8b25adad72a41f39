"""The losses that JAX differentiates, all built on the lookahead Q(x, a) = Ê[r + βW(x′)].

The period is an argument, so each function is compiled once for all of them.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numba
import numpy as np

from solvers.control.policies.policy import Policy, QuadraticNetwork, expanded, with_trust_region
from solvers.control.problems.model import Nodes
from solvers.core.arrays import FloatArray
from solvers.regression.network import Activation, Array, Backend, Weights, last_hidden

ACTIVATION: Activation = "silu"
# A regressor's slope is a difference over this many standard deviations: less shows its noise, more blurs it.
_DIFFERENCE = 0.1
# Where payoffs jump, the network keeps this many units off a limit; the search then tries the limit itself.
_MARGIN = 1e-6
# On an objective with no optimum, outputs stop at this many units, well short of overflowing.
_REACH = 1e15
# Nodes in one block: more would leave the cache, and fewer add steps.
_BLOCK_NODES = 1024

# With one thread in JAX's pool, the call back to a regressor waits for ever for a copy of its input. JAX
# reads the pool's size from the environment as it starts, so the variable is set only for that moment.
if numba.config.NUMBA_DEFAULT_NUM_THREADS == 1 and "PJRT_NPROC" not in os.environ:
    os.environ["PJRT_NPROC"] = "2"
    try:
        jax.devices()
    finally:
        del os.environ["PJRT_NPROC"]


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
    compression: tuple[float, float] = (0.0, 0.0)  # Its unit and its reach.


class Decision(NamedTuple):
    """A period's raw outputs in some states, and the network behind them."""

    raw: Array
    is_own: Array  # False for an output that the search has replaced.
    weights: Weights
    center: Array
    spread: Array


def network(weights: Weights, z: Array) -> Array:
    """The forward pass, with the hidden layers in single precision: the linear term carries the digits."""
    single = jax.tree.map(lambda array: array.astype(jnp.float32), weights)
    bend = last_hidden(single, z.astype(jnp.float32), ACTIVATION, jnp) @ single.matrices[-1]
    return bend + weights.biases[-1] + z @ weights.skip


def quadratic_network(hessian: Array, weights: Weights, z: Array) -> Array:
    return 0.5 * (z @ hessian * z).sum(axis=-1) + network(weights, z)[..., 0]


class Objectives:
    def __init__(self, policy: Policy) -> None:
        """`policy` may still be growing: a regressor's value is looked up in it when needed."""
        self._policy, self._coordinates, self._model = policy, policy.coordinates, policy.model
        self._targets = jax.jit(self._value_and_gradient)
        self._compiled_lookahead = jax.jit(self._lookahead)

    def continuation(self, t: int, untrained: Weights | None, is_restricted: bool = False) -> Continuation:
        """Return the value at t + 1. `untrained` is shaped like a value network, or None for a regressor."""
        zeros = np.zeros(self._coordinates.features(self._model.initial).size)
        if t + 1 == self._model.horizon:
            return Continuation(
                zeros, zeros + 1, zeros[:1], zeros[:1], np.diag(zeros), untrained, zeros, zeros
            )
        stage = self._policy.stages[t + 1]
        scalings = (stage.inputs.center, stage.inputs.spread, stage.output.center, stage.output.spread)
        low, high = (stage.low, stage.high) if is_restricted else (zeros - np.inf, zeros + np.inf)
        compression = stage.compression.unit, stage.compression.reach
        if isinstance(stage.value, QuadraticNetwork):
            value = stage.value.hessian, stage.value.network.weights
            return Continuation(*scalings, *value, low, high, compression)
        return Continuation(*scalings, np.diag(zeros), None, low, high, compression)

    def policy_loss(
        self,
        weights: Weights,
        sample: Any,
        t: Array,
        after: Continuation,
        units: Array,
        size: Array,
        depth: Array,
    ) -> Array:
        """Return −Ê[r + βW(x′)] / `size` under a policy. A `depth` of 0 trains only its linear term.

        An output that is clipped has no gradient, and would stay stuck even where it should come back. So
        it also pays for its excess, at the rate at which coming back would gain.
        """
        x, z, nodes = sample
        matrices, biases = jax.tree.map(
            lambda w: jnp.where(depth, w, jax.lax.stop_gradient(w)), (weights.matrices, weights.biases[:-1])
        )
        raw = units * network(Weights(matrices, [*biases, weights.biases[-1]], weights.skip), z)
        fixed = jax.lax.stop_gradient(raw)
        low, high = self._coordinates.limits(t, x, jnp)
        margin = _MARGIN * units * self._model.has_jumps
        clipped = jnp.clip(jnp.clip(fixed, -_REACH * units, _REACH * units), low + margin, high - margin)
        (a, overshoot), pull = jax.vjp(lambda outputs: self._coordinates.action(t, x, outputs, jnp), clipped)
        values, _, gains = self._lookahead(t, x, a, nodes, after)
        total, slopes = -values.sum(), -_finite(gains)
        regret = (slopes * overshoot).sum(axis=1, keepdims=True)
        slopes = _finite(pull((slopes, jnp.where(regret > 0, slopes, 0)))[0])
        slopes = jnp.where(slopes * (fixed - clipped) >= 0, slopes, 0)
        total += jnp.maximum(regret, 0).sum() + (slopes * (fixed - clipped)).sum()
        return (total + (slopes * (raw - fixed)).sum()) / (len(x) * size)

    def targets(
        self, t: int, features: FloatArray, rule: Decision, nodes: Nodes, after: Continuation
    ) -> list[FloatArray]:
        """Return Ê[r + βW(x′)] and its gradient in the features.

        The gradient follows the policy's own change. The envelope theorem would let it hold the action
        fixed, but not where the best action is at a kink, as when stock must just cover a costly shortage.
        """
        with jax.enable_x64(True):
            return list(map(np.asarray, self._targets(float(t), features, rule, nodes, after)))

    def lookahead(
        self, t: int, x: FloatArray, a: FloatArray, nodes: Nodes, after: Continuation
    ) -> list[FloatArray]:
        """Return Σ weight · (r + βW(x′)) over the nodes, and its gradients in x and in a."""
        with jax.enable_x64(True):
            return list(map(np.asarray, self._compiled_lookahead(float(t), x, a, nodes, after)))

    def _value_and_gradient(
        self, t: Array, features: Array, rule: Decision, nodes: Nodes, after: Continuation
    ) -> Any:
        def decide(features: Array) -> tuple[Array, Array]:
            x = self._coordinates.states(features, jnp)
            own = rule.is_own * network(rule.weights, (features - rule.center) / rule.spread)
            return x, self._coordinates.act(t, x, rule.raw + (own - jax.lax.stop_gradient(own)), jnp)

        (x, a), pull = jax.vjp(decide, features)
        values, in_state, in_action = self._lookahead(t, x, a, nodes, after)
        return values, pull((in_state, in_action))[0]

    def _lookahead(self, t: Array, x: Array, a: Array, nodes: Nodes, after: Continuation) -> Any:
        def standardised(z: Array) -> Array:
            # Slopes are taken on their own: the scale of a payoff could overflow single precision.
            fixed = jax.lax.stop_gradient(z)
            if after.weights is None:
                value, slopes = self._regressed(t + 1, fixed)
            else:
                value, pull = jax.vjp(partial(quadratic_network, after.hessian, after.weights), fixed)
                (slopes,) = pull(jnp.ones_like(value))
            return value + (slopes * (z - fixed)).sum(axis=-1)

        def fitted(following: Array) -> Array:
            z = (self._coordinates.features(following, jnp) - after.center) / after.spread
            value = with_trust_region(standardised, z, after.low, after.high, jnp)
            value = expanded(after.level + after.scale * value, *after.compression, jnp)
            return self._coordinates.value(t + 1, following, value, jnp)

        def differentiated(next_value: Callable[[Array], Array], rows: Any) -> Any:
            x, a, nodes = rows
            values, pull = jax.vjp(lambda x, a: self._model.lookahead(t, x, a, nodes, next_value, jnp), x, a)
            return values, *pull(jnp.ones_like(values))

        # A regressor is called back on the host, which is better done once.
        size = len(x) if after.weights is None else _BLOCK_NODES // nodes.weights.shape[1]
        last, earlier = (
            partial(_in_blocks, partial(differentiated, next_value), size)
            for next_value in (partial(self._model.terminal, xp=jnp), fitted)
        )
        return jax.lax.cond(t + 1 == self._model.horizon, last, earlier, (x, a, nodes))

    def _regressed(self, t: Array, z: Array) -> tuple[Array, Array]:
        """Call a NumPy regressor from compiled code, for its values and its slopes."""

        def predict(t: Array, z: Array) -> Array:
            points = _finite(np.asarray(z, dtype=np.float64), np).reshape(-1, size)
            return self._policy.stages[int(t)].value.predict(points).reshape(z.shape[:-1]).astype(np.float32)

        size = z.shape[-1]
        shifted = z[..., None, :] + _DIFFERENCE * np.vstack([np.eye(size), -np.eye(size), np.zeros(size)])
        # The callback's thread may not have double precision enabled.
        output = jax.ShapeDtypeStruct(shifted.shape[:-1], jnp.float32)
        values = jax.pure_callback(predict, output, t, shifted.astype(jnp.float32)).astype(z.dtype)
        return values[..., -1], (values[..., :size] - values[..., size:-1]) / (2 * _DIFFERENCE)


def _in_blocks(function: Callable[[Any], Any], most: int, rows: Any) -> Any:
    """Apply a function of rows a block at a time, so that on a CPU its arrays stay in cache."""
    count = len(rows[0])
    size = next(size for size in range(max(min(most, count), 1), 0, -1) if count % size == 0)
    if size == count or jax.default_backend() != "cpu":
        return function(rows)
    parts = jax.tree.map(lambda array: array.reshape(-1, size, *array.shape[1:]), rows)
    return jax.tree.map(lambda array: array.reshape(count, *array.shape[2:]), jax.lax.map(function, parts))


def _finite(array: Array, xp: Backend = jnp) -> Array:
    return xp.nan_to_num(array, posinf=0, neginf=0)
