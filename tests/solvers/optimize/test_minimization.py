import jax.numpy as jnp
import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.optimize import minimize

RNG = np.random.default_rng(0)
INPUTS = RNG.standard_normal((400, 3))
TARGETS = INPUTS @ [1.0, -2.0, 0.5] + 0.3 * RNG.standard_normal(400)
LEAST_SQUARES = np.linalg.lstsq(INPUTS, TARGETS)[0]


def squared_error(weights, draws, scale):
    inputs, targets = draws
    return scale * jnp.mean((inputs @ weights - targets) ** 2)


def fit(optimizer, scale=1.0):
    return minimize(squared_error, np.zeros(3), (INPUTS, TARGETS), optimizer, context=(scale,))


@pytest.mark.parametrize("kind", ["sample_average", "batch", "stochastic", "mini_batch", "adam"])
@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_every_optimiser_finds_least_squares_at_any_scale(kind, scale):
    found = fit({"type": kind}, scale)
    assert found.parameters == pytest.approx(LEAST_SQUARES, abs=5e-3)
    assert found.loss == pytest.approx(scale * np.mean((INPUTS @ LEAST_SQUARES - TARGETS) ** 2), rel=1e-3)


@pytest.mark.parametrize("schedule", ["constant", "harmonic", "polynomial", "cosine"])
def test_every_schedule_converges(schedule):
    found = fit({"type": "batch", "step_size": {"type": schedule}})
    assert found.parameters == pytest.approx(LEAST_SQUARES, abs=1e-6)


def test_a_diverging_run_is_repeated_with_smaller_steps():
    found = fit({"type": "batch", "step_size": {"type": "constant", "initial": 10}})
    assert found.restarts == 2
    assert found.parameters == pytest.approx(LEAST_SQUARES)


def test_the_search_backs_away_from_where_the_loss_is_undefined():
    found = minimize(
        lambda p, draws: jnp.mean(draws * p["x"] - jnp.log(p["x"])), {"x": 0.5}, np.full(4, 20.0)
    )
    assert found.parameters["x"] == pytest.approx(1 / 20, rel=1e-4)


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="not finite at the start"):
        minimize(lambda x, draws: jnp.log(x), -1.0, np.ones(4))
    with pytest.raises(InputError, match="/optimizer/type"):
        fit({"type": "newton"})
