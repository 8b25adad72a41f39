"""The optimisers' steps, on one flat vector θ.

Gradient methods take θ ← θ − αₙ gₙ, where gₙ is the mean gradient of some draws (Robbins and Monro); Adam
(Kingma and Ba) rescales gₙ by its running moments. Sample average approximation runs L-BFGS on all the draws.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.optimize

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.optimize.specs import Adam, BatchGradient, Optimizer, SampleAverage, StochasticGradient

_ADAM_STEP = 0.01  # Longer steps arrive sooner, and settle less closely.
_MOST_RESTARTS, _STEP_CUT = 6, 4  # Each restart costs a run. A deeper cut needs fewer, and may crawl.
_LBFGS_MEMORY = 20  # More past steps give a better direction, and cost time in each.
_LBFGS_TOLERANCE = 1e-11  # A gain below this share of the loss is not worth another step.
_POWER_ITERATIONS = 8  # Each costs a gradient. Too few underrate the curvature, which costs a restart.
_STEADY_BATCH = 16  # Batches smaller than this are noisy enough to need much shorter steps.

Measure: TypeAlias = Callable[[FloatArray], tuple[float, FloatArray]]


class _FlatLoss:
    """A loss as a function of one vector, with the compiled code that evaluates and descends it."""

    def __init__(self, loss: Callable[..., Any], structure: Any, shapes: tuple[tuple[int, ...], ...]) -> None:
        self._structure, self._shapes = structure, shapes
        self._gradient = jax.value_and_grad(lambda flat, *data: loss(self.unflatten(flat), *data))
        self.measure = jax.jit(self._gradient)
        self.run = jax.jit(self._run, static_argnums=0)

    def unflatten(self, flat: Any) -> Any:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes])
        parts = zip([0, *ends], ends, self._shapes, strict=False)
        return jax.tree.unflatten(self._structure, [flat[i:j].reshape(shape) for i, j, shape in parts])

    def _run(self, is_adam: bool, flat: Any, sizes: Any, rows: Any, sample: Any, context: Any) -> Any:
        rule = optax.scale_by_adam(eps=1e-16) if is_adam else optax.identity()

        def step(carried: Any, planned: Any) -> Any:
            (flat, memory), (size, rows) = carried, planned
            draws = sample if rows is None else jax.tree.map(lambda column: column[rows], sample)
            value, gradient = self._gradient(flat, draws, *context)
            direction, memory = rule.update(jnp.where(jnp.isfinite(gradient).all(), gradient, 0), memory)
            return (flat - size * direction, memory), value

        (flat, _), history = jax.lax.scan(step, (flat, rule.init(flat)), (sizes, rows))
        return flat, history


_compiled = lru_cache(maxsize=16)(_FlatLoss)


def descend(
    loss: Callable[..., Any], start: Any, sample: Any, optimizer: Optimizer, seed: int, context: Any
) -> tuple[Any, float, FloatArray, int, float]:
    """Return the fields of a `Minimum`."""
    leaves, structure = jax.tree.flatten(start)
    flat_loss = _compiled(loss, structure, tuple(np.shape(leaf) for leaf in leaves))
    flat = np.concatenate([np.ravel(leaf) for leaf in leaves])
    precision = np.float32 if flat.dtype == np.float32 else np.float64
    steps = optimizer.steps or optimizer.usual_steps
    with jax.enable_x64(precision is np.float64):
        sample, context = jax.device_put((sample, context))

        def measure(point: FloatArray) -> tuple[float, FloatArray]:
            value, gradient = flat_loss.measure(point.astype(precision), sample, *context)
            slope = np.asarray(gradient, dtype=np.float64)
            return float(value) if np.isfinite(value) and np.isfinite(slope).all() else np.inf, slope

        def run(sizes: FloatArray, rows: Any) -> Any:
            is_adam = isinstance(optimizer, Adam)
            return flat_loss.run(
                is_adam, flat.astype(precision), sizes.astype(precision), rows, sample, context
            )

        flat = flat.astype(np.float64)
        if isinstance(optimizer, SampleAverage):
            found, history, restarts = *_quasi_newton(measure, flat, steps), 0
        else:
            draw_count = len(jax.tree.leaves(sample)[0])
            rng = np.random.default_rng(seed)
            if isinstance(optimizer, BatchGradient):
                batch, rows = draw_count, None
            else:
                batch = 1 if isinstance(optimizer, StochasticGradient) else optimizer.batch_size
                rows = _shuffled_rows(draw_count, steps, min(batch, draw_count), rng)
            first = optimizer.step_size.initial or (
                _ADAM_STEP
                if isinstance(optimizer, Adam)
                else 1 / (_curvature(measure, flat, rng) * (1 + _STEADY_BATCH / batch))
            )
            sizes = first * optimizer.step_size.factors(steps)
            found, history, restarts = _restarted(partial(run, rows=rows), measure, flat, sizes)
        value, gradient = measure(found)
    parameters = flat_loss.unflatten(found.astype(precision))
    return parameters, value, history, restarts, float(np.linalg.norm(gradient))


def _at_start(measure: Measure, start: FloatArray) -> tuple[float, FloatArray]:
    value, gradient = measure(start)
    if not np.isfinite(value):
        raise InputError("The loss or its gradient is not finite at the start. Start from another point.")
    return value, gradient


def _quasi_newton(measure: Measure, start: FloatArray, steps: int) -> tuple[FloatArray, FloatArray]:
    first, gradient = _at_start(measure, start)
    # SciPy's stopping rule is absolute for small losses, and its products overflow for large ones.
    unit = max(abs(first), float(np.abs(gradient).max())) or 1.0
    history, least, best = [first], first, start

    def guarded(point: FloatArray) -> tuple[float, FloatArray]:
        nonlocal least, best
        value, gradient = measure(point)
        if value < least:  # On a loss with no minimum, SciPy's last point may have overflowed.
            least, best = value, point.copy()
        # The line search cannot back away from an infinity, and backs too far from a cliff.
        ceiling = first + unit + abs(first)
        return (value / unit, gradient / unit) if value <= ceiling else (ceiling / unit, 0 * point)

    scipy.optimize.minimize(
        guarded,
        start,
        jac=True,
        method="L-BFGS-B",
        callback=lambda intermediate_result: history.append(intermediate_result.fun * unit),
        options={
            "maxiter": steps,
            "maxfun": 2 * steps + 20,
            "maxcor": _LBFGS_MEMORY,
            "ftol": _LBFGS_TOLERANCE,
            "gtol": 0,
        },
    )
    return best, np.array(history)


def _restarted(
    run: Callable[[FloatArray], Any], measure: Measure, start: FloatArray, sizes: FloatArray
) -> tuple[FloatArray, FloatArray, int]:
    """Repeat a run with smaller steps for as long as it blows up. Keep the start if that is better."""
    first, _ = _at_start(measure, start)
    for restarts in range(_MOST_RESTARTS + 1):
        found, history = (np.asarray(part, dtype=np.float64) for part in run(sizes / _STEP_CUT**restarts))
        value, _ = measure(found)
        if value <= first:
            return found, history, restarts
        if value <= first + 0.01 * abs(first):  # The start was as good as noisy steps can get.
            return start, history, restarts
    return start, np.array([first]), _MOST_RESTARTS


def _shuffled_rows(draw_count: int, steps: int, batch: int, rng: np.random.Generator) -> Any:
    """Visit every draw once before any is visited again."""
    rounds = np.tile(np.arange(draw_count, dtype=np.int32), (-(-steps * batch // draw_count), 1))
    return rng.permuted(rounds, axis=1).ravel()[: steps * batch].reshape(steps, batch)


def _curvature(measure: Measure, point: FloatArray, rng: np.random.Generator) -> float:
    """Estimate the Hessian's largest eigenvalue by power iteration on differences of gradients."""
    _, gradient = _at_start(measure, point)
    span = max(1.0, float(np.abs(point).max()))
    reach = 1e-2 * span
    direction = rng.standard_normal(len(point))
    curvature = 0.0
    for _ in range(_POWER_ITERATIONS):
        value, moved = measure(point + reach * direction / np.linalg.norm(direction))
        direction = moved - gradient
        if not np.isfinite(value) or not direction.any():
            break
        curvature = float(np.linalg.norm(direction)) / reach
    # A flat loss gets steps that are small beside the parameters.
    return curvature or 10 * float(np.linalg.norm(gradient)) / span or 1.0
