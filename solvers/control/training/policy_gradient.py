"""The pathwise policy gradient, with a network for each period (Han and E).

The total Σ βᵗ r(xₜ, πₜ(xₜ), wₜ) along fixed draws of the noise is a differentiable function of all the
networks' weights. Its mean over a sample of trajectories is maximised directly, with no value function.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from solvers.control.problems.parameterization import Parameterization
from solvers.control.sampling.cross_entropy import RareEvents
from solvers.control.sampling.quadrature import matched
from solvers.control.training.objectives import network
from solvers.core.arrays import FloatArray
from solvers.regression.network import Array, Weights


class Trajectories:
    def __init__(self, coordinates: Parameterization) -> None:
        self._coordinates, self._model = coordinates, coordinates.model

    def draw(self, starts: FloatArray, events: RareEvents, rng: np.random.Generator) -> tuple[Any, ...]:
        """Return initial states, noise and importance weights. Without rare losses, paths are antithetic."""
        horizon, noise = self._model.horizon, self._model.noise
        half = rng.standard_normal(((len(starts) + 1) // 2, horizon * noise.dimension))
        normals = matched(np.vstack([half, -half])).reshape(2 * len(half), horizon, noise.dimension)
        x = self._coordinates.states(np.tile(starts[: len(half)], (2, 1)))
        importance = np.ones(len(x))
        if events.losses:
            normals = events.proposal.draw(len(x), rng)
            importance = events.proposal.weights(normals)
        return x, noise.from_normals(normals), importance / importance.mean()

    def loss(
        self, weights: Weights, sample: Any, centers: Array, spreads: Array, units: Array, size: Array
    ) -> Array:
        """Return minus the weighted mean reward. The arrays of `weights` have a first axis of periods."""
        starts, noise, importance = sample
        model, coordinates = self._model, self._coordinates

        def period(x: Array, given: Any) -> tuple[Array, Array]:
            t, weights, center, spread, w = given
            raw = units * network(weights, (coordinates.features(x, jnp) - center) / spread)
            reward, following = model.step(t, x, coordinates.act(t, x, raw, jnp), w, jnp)
            return following, model.discount**t * reward

        by_period = jax.tree.map(lambda draws: draws.swapaxes(0, 1), noise)
        periods = (jnp.arange(float(model.horizon)), weights, centers, spreads, by_period)
        final, rewards = jax.lax.scan(period, starts, periods)
        totals = rewards.sum(axis=0) + model.discount**model.horizon * model.terminal(final, jnp)
        return -(importance * totals).mean() / size
