import jax
import jax.numpy as jnp
import numpy as np
import pytest

from solvers.control import ControlRequest
from solvers.control.problems.scale_detection import parameterize
from tests.solvers.control.cases import one_stock

RNG = np.random.default_rng(0)


def parameterization_for(problem):
    return parameterize(ControlRequest.parse({"problem": problem}).problem, np.random.default_rng(0))


def allocation(constraints, limits=None, reward="-sum(a**2)"):
    return {
        "type": "formula",
        "horizon": 2,
        "state": {"x": {"initial": 2}},
        "actions": {"a": {"size": 4} | (limits or {})},
        "next": {"x": "x"},
        "reward": reward,
        "constraints": constraints,
    }


CONSTRAINED = {
    "moving limits": (allocation(["abs(a) <= x", "a >= -1"]), lambda x, a: np.maximum(abs(a) - x, -1 - a)),
    "simplex": (allocation(["sum(a) <= x"], {"min": 0}), lambda x, a: np.c_[a.sum(1)[:, None] - x, -a]),
    "ball in a box": (
        allocation(["sum(a**2) <= x"], {"min": -0.2, "max": 1}),
        lambda x, a: np.c_[(a**2).sum(1)[:, None] - x, a - 1, -0.2 - a],
    ),
    "diamond": (allocation(["sum(abs(a)) <= x"]), lambda x, a: abs(a).sum(1)[:, None] - x),
    "several rows": (
        allocation(["sum(a) >= 1", "a[0] + x * a[1] <= 0.5", "a[2] <= a[3]"], {"min": 0}),
        lambda x, a: np.c_[1 - a.sum(1), a[:, 0] + x[:, 0] * a[:, 1] - 0.5, a[:, 2] - a[:, 3], -a],
    ),
    "a thin slab": (allocation(["x <= sum(a) <= x"], {"min": 0}), lambda x, a: abs(a.sum(1)[:, None] - x)),
    "logarithms": (
        allocation(["sum(a) <= x"], {"min": 0}, "sum(log(a))"),
        lambda x, a: np.c_[a.sum(1)[:, None] - x, (a <= 0) * 1.0],
    ),
}


@pytest.mark.parametrize("name", CONSTRAINED)
def test_any_raw_output_gives_a_feasible_action(name):
    problem, excess = CONSTRAINED[name]
    coordinates = parameterization_for(problem)
    x = RNG.uniform(0.5, 4, (500, 1))
    a = coordinates.act(0, x, 3 * RNG.standard_normal((500, 4)))
    assert excess(x, a).max() <= 1e-9
    assert not coordinates.feasible.violated(0, x, a).any()
    assert coordinates.repair(0, x, a) == pytest.approx(a, abs=1e-9)


def test_training_and_acting_take_the_same_action():
    coordinates = parameterization_for(CONSTRAINED["ball in a box"][0])
    x, raw = RNG.uniform(0.5, 2, (50, 1)), RNG.standard_normal((50, 4))
    with jax.enable_x64(True):
        traced = np.asarray(jax.jit(lambda x, raw: coordinates.act(0.0, x, raw, jnp))(x, raw))
    assert traced == pytest.approx(coordinates.act(0, x, raw), abs=1e-6)


def test_limits_of_the_state_bind_the_action_that_moves_it():
    problem = allocation([]) | {
        "state": {"x": {"initial": 2, "min": 0, "max": 3}},
        "next": {"x": "x + 2 * a[0]"},
    }
    a = parameterization_for(problem).act(0, np.array([[1.0], [1.0]]), np.array([[9.0] * 4, [-9.0] * 4]))
    assert a == pytest.approx(np.array([[1, 9, 9, 9], [-0.5, -9, -9, -9]]))


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize(
    "returns",
    [
        {"type": "lognormal", "size": 3, "mean": 1.08, "log_std": 0.1},
        {"type": "discrete", "values": [[1.3, 0.8, 1.0], [0.7, 1.2, 1.1], [1.0, 0.9, 0.8]]},
    ],
)
def test_any_raw_output_gives_an_affordable_portfolio(returns, is_free):
    problem = one_stock(
        returns=returns,
        trading_cost=0.02,
        position_limit=0.8,
        allow_borrowing=is_free,
        allow_shorting=is_free,
    )
    coordinates = parameterization_for(problem)
    wealth = RNG.uniform(1, 1e6, 500)
    positions = wealth[:, None] * RNG.uniform(0, 0.33, (500, 3))
    x = np.column_stack([wealth, positions])
    a = coordinates.act(0, x, RNG.standard_normal((500, 7)) * [1, 1, 1, 1, 0.1, 0.1, 0.1])
    holdings = a[:, 1:4]
    assert a.sum(axis=1) + 0.02 * abs(holdings - positions).sum(axis=1) == pytest.approx(wealth)
    assert (abs(holdings) <= 0.8 * wealth[:, None]).all()
    assert (a.min() < 0) == is_free
    assert not coordinates.feasible.violated(0, x, a).any()
    draws = coordinates.model.noise.from_normals(
        4 * RNG.standard_normal((500, coordinates.model.noise.dimension))
    )
    assert coordinates.model.step(0, x, a, draws)[1][:, 0].min() > 0
