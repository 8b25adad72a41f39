import json

import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy import stats
from scipy.special import ndtri

from solvers.core.errors import InputError
from solvers.formulas import FormulaProblem, Noise

PROBLEM = {
    "horizon": 5,
    "parameters": {"sigma": 0.5, "top": [1, 2]},
    "state": {"x": {"initial": 1}, "y": {"initial": 0, "max": "top"}},
    "actions": {"a": {"min": 0, "max": "x + t"}},
    "noise": {"w": {"type": "normal", "std": "sigma"}},
    "next": {"x": "x + a + w", "y": "a"},
    "cost": "x**2 + a**2",
    "constraints": ["y + a <= 3"],
}


def test_a_problem_resolves_and_survives_storage():
    problem = FormulaProblem.parse(PROBLEM)
    assert FormulaProblem.parse(json.loads(problem.model_dump_json())) == problem
    system = problem.resolve()
    assert system.state["y"].high.tolist() == [1, 2]
    assert system.limits["a"] == (0, np.inf)
    values = {"x": 1.0, "y": np.array([0.0, 1]), "a": 2.5, "t": 2}
    slacks = [slack.evaluate(values).tolist() for each in system.constraints for slack in each.slacks()]
    assert slacks == [0.5, [0.5, -0.5]]
    assert not system.maximizes
    assert system.terminal_payoff.evaluate(values) == 0


def noise(**fields):
    return {"noise": {"w": fields}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": "x"}, "/cost: Give either"),
        ({"cost": None}, "/cost: Give either"),
        ({"terminal_cost": "a"}, "/terminal_cost: .*'a' is unknown"),
        ({"cost": "y"}, "/cost: Should give a number"),
        ({"next": {"x": "x"}}, "/next/y: .*needs a formula"),
        ({"next": {"x": "x", "y": "y", "z": "1"}}, "/next: 'z' is not a state variable"),
        ({"constraints": ["a <= w"]}, "/constraints/0: .*'w' is unknown"),
        ({"constraints": ["a + 1"]}, "/constraints/0: Should be an inequality"),
        ({"constraints": ["a != x"]}, "/constraints/0: Should be an inequality"),
        ({"parameters": {"lambda": 1}}, "/parameters: 'lambda' cannot be a name"),
        ({"parameters": {"x": 1}}, "/state/x: This already names"),
        ({"parameters": {"m": [[1], [1, 2]]}}, "/parameters/m: .*equal length"),
        ({"actions": {"t": {}}}, "/actions/t: This already names the period"),
        ({"actions": {"a": {"min": 1, "max": 0}}}, "/actions/a/max: Should be at least"),
        (
            {"actions": {"a": {"size": 3, "max": "top"}}},
            "/actions/a/max: Should be a number or a vector of 3",
        ),
        ({"state": {"x": {}, "y": {"initial": 0}}}, "/state/x/initial: Field required"),
        ({"state": {"x": {"initial": 2, "max": 1}, "y": {}}}, "/state/x/initial: Should lie between"),
        (noise(type="normal", std=-1), "/noise/w/std"),
        (noise(type="normal", std="x"), "/noise/w/std: .*'x' is unknown"),
        (noise(type="normal", size=3, correlation=-0.9), "/noise/w/correlation: .*cannot hold at once"),
        (noise(type="normal", correlation=[[1, 0.5], [0, 1]]), "symmetric"),
        (noise(type="normal", size=3, correlation=[[1, 0], [0, 1]]), "3×3 matrix"),
        (noise(type="lognormal", mean=0, log_std=1), "/noise/w/mean"),
        (noise(type="uniform", min=2), "/noise/w/max"),
        (noise(type="poisson", mean=1e308), "/noise/w/mean"),
        (noise(type="poisson", mean=1, max=1.5), "/noise/w/max"),
        (noise(type="discrete", values=[1, 2], probabilities=[0.5, 0.4]), "sum to 0.9"),
        (noise(type="discrete", values=[1, 2], probabilities=[1]), "each of the 2 values"),
        (noise(type="discrete", values=[[1, 2]], size=3), "/noise/w/size"),
    ],
)
def test_a_fault_is_pointed_to(change, message):
    with pytest.raises(InputError, match=message):
        FormulaProblem.parse(PROBLEM | change)


def distribution(**fields):
    return TypeAdapter(Noise).validate_python(fields).resolve({})


@pytest.mark.parametrize(
    ("fields", "truth"),
    [
        ({"type": "normal", "mean": 2, "std": 3}, stats.norm(2, 3)),
        ({"type": "lognormal", "mean": 2, "log_std": 0.4}, stats.lognorm(0.4, scale=2 * np.exp(-0.08))),
        ({"type": "uniform", "low": -1, "high": 3}, stats.uniform(-1, 4)),
        ({"type": "poisson", "mean": 3.5}, stats.poisson(3.5)),
        ({"type": "poisson", "mean": 5000}, stats.poisson(5000)),
        ({"type": "discrete", "values": [0, 5, 1], "probabilities": [0.7, 0, 0.3]}, stats.bernoulli(0.3)),
    ],
)
def test_noise_has_the_stated_quantiles(fields, truth):
    levels, variable = np.linspace(0.013, 0.987, 20), distribution(**fields)
    normals = ndtri(levels)[:, None]
    draws = variable.from_normals(normals)
    assert draws == pytest.approx(truth.ppf(levels))
    assert variable.limits[0] <= draws.min() <= draws.max() <= variable.limits[1]


@pytest.mark.parametrize("correlation", [0.3, 1.0, -0.5])
def test_correlation_holds_even_when_singular(correlation):
    factor = distribution(type="normal", std=[1, 2, 3], correlation=correlation).from_normals(np.eye(3))
    expected = np.where(np.eye(3), 1, correlation) * np.outer([1, 2, 3], [1, 2, 3])
    assert factor.T @ factor == pytest.approx(expected)


def test_the_support_combines_independent_variables():
    variables = {
        "w": {"type": "poisson", "mean": 2, "max": 2},
        "pair": {"type": "discrete", "values": [[1, 10], [2, 20]]},
        "counts": {"type": "poisson", "mean": [0, 1], "max": 1},
    }
    joint = FormulaProblem.parse(PROBLEM | {"noise": variables}).resolve().noise
    values, chances = joint.support()
    assert joint.outcome_count == len(chances) == 12
    assert chances.sum() == pytest.approx(1)
    assert chances @ (values["w"] == 2) == pytest.approx(1 - 3 * np.exp(-2))
    draws = joint.from_normals(np.random.default_rng(0).normal(size=(40_000, joint.dimension)))
    for name, outcomes in values.items():
        assert draws[name].mean(axis=0) == pytest.approx(chances @ outcomes, rel=0.02)
    assert FormulaProblem.parse(PROBLEM).resolve().noise.outcome_count == np.inf
