from functools import cache

import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import binom, chi2, poisson

from solvers.control import ControlSolution, bounds, solve
from solvers.control.policies.evaluation import cautious_mean, reweighted
from solvers.control.problems.paths import follow
from solvers.control.problems.scale_detection import parameterize
from solvers.control.sampling.cross_entropy import find_rare_events
from solvers.control.training.objectives import Objectives
from solvers.formulas import FormulaProblem
from tests.solvers.control.cases import (
    failures,
    final_loss,
    insurance,
    linear_quadratic,
    normal_excess,
    regulator,
    reserve,
    riccati,
    spares,
    suppliers,
)


def normals(size=None):
    return {"w": {"type": "normal", "size": size}}


COUNTS = np.arange(200)
LOSSES = {
    "three suppliers": suppliers(),
    "a reserve": reserve(),
    "two in a million each": insurance({"f": failures(1e-6, 30)}, "sum(f) >= 2", binom.sf(1, 30, 1e-6)),
    "a product": insurance({"f": failures(0.05, 6)}, "prod(f)", 0.05**6),
    "many fair coins": insurance({"f": failures(0.5, 40)}, "sum(f) >= 36", binom.sf(35, 40, 0.5)),
    "uniforms": insurance({"u": {"type": "uniform", "size": 10}}, "sum(u) > 9", 1 / 3_628_800),
    "a long sum": insurance(normals(100), "sum(w) > 50", ndtr(-5)),
    "either side": insurance(normals(25), "abs(sum(w)) > 25", 2 * ndtr(-5)),
    "any one of many": insurance(normals(100), "max(w) > 5.5", 100 * ndtr(-5.5)),
    "any direction": insurance(normals(8), "sum(w**2) > 45", chi2.sf(45, 8)),
    "two things at once": insurance(
        normals(4) | {"f": failures(0.01, 15)},
        "sum(w) > 6 and sum(f) >= 3",
        ndtr(-3) * binom.sf(2, 15, 0.01),
        horizon=2,
    ),
    "a step": insurance({"f": failures(0.4, 30)}, "floor(sum(f) / 26)", binom.sf(25, 30, 0.4)),
    "claims": final_loss(
        10,
        {"n": {"type": "poisson", "mean": 3}},
        "x + n",
        "max(x - 60, 0)",
        poisson.pmf(COUNTS, 30) @ np.maximum(COUNTS - 60, 0),
    ),
    "a slow crash": final_loss(
        16,
        {"r": {"type": "lognormal", "log_std": 0.1}},
        "x * r",
        "x < 0.15",
        ndtr((np.log(0.15) + 0.08) / 0.4),
        1,
    ),
    "a smooth heavy tail": final_loss(9, normals(), "x + w", "exp(1.3 * x)", np.exp(1.3**2 * 4.5)),
}


def half(t, x):
    return np.full((len(x), 1), 0.5)


def searched(problem, seed):
    rng = np.random.default_rng(seed)
    coordinates = parameterize(FormulaProblem.parse(problem), rng)
    return coordinates.model, find_rare_events(coordinates, half, rng), rng


@pytest.mark.parametrize("name", LOSSES)
def test_the_search_leads_to_a_loss_that_takes_several_draws(name):
    problem, optimum = LOSSES[name]
    model, events, rng = searched(problem, 1)
    drawn = events.proposal.draw(20_000, rng)
    totals = model.sign * follow(model, half, drawn).rewards.sum(axis=0)
    value = cautious_mean(reweighted(totals, events.proposal.weights(drawn)))
    assert events.is_resolved
    assert value.value == pytest.approx(optimum, abs=3.5 * value.std_error)
    assert value.std_error < 0.03 * abs(optimum)


def test_an_ordinary_problem_has_no_rare_losses():
    _, events, _ = searched(regulator(cost="sum(abs(x) + max(x + w, 0) + 5 * (x > 40))"), 1)
    assert (events.losses, events.breach_probability, events.is_resolved) == (None, 0, True)


def test_a_search_that_is_cut_short_does_not_converge(monkeypatch):
    monkeypatch.setattr("solvers.control.sampling.cross_entropy._MOST_ROUNDS", 1)
    found = solve(
        problem=reserve()[0], method={"type": "auto", "passes": 1}, paths=500, target_width=1e9, seed=1
    )
    assert not found.rare_events_resolved
    assert not found.converged


def test_a_policy_insures_against_three_suppliers_failing():
    problem, optimum = suppliers()
    solution = ControlSolution.load(*solve(problem=problem, paths=500, seed=1).dump())
    assert solution.act([0]).actions[0]["a"] == pytest.approx(0.5, abs=0.03)
    found = bounds(problem=problem, policy=solution, paths=10_000, confidence=0.999, seed=1)
    assert found.interval[0] <= optimum <= found.interval[1]
    assert found.converged


def test_enough_spares_are_bought():
    problem, optimum = spares()
    found = solve(problem=problem, paths=5000, seed=1)
    assert found.first_action["a"] == pytest.approx(5, abs=0.01)
    assert found.value.value == pytest.approx(optimum, rel=2e-3)


def test_a_policy_that_is_far_from_the_optimum_has_not_converged():
    problem, optimum = spares()
    method = {"type": "two_networks", "passes": 2, "optimizer": {"type": "adam", "steps": 1}}
    found = solve(problem=problem, method=method, paths=5000, seed=1)
    assert found.value.value > 1.5 * optimum
    assert found.value.value - found.shortfall.value - 3 * found.shortfall.std_error < optimum
    assert not found.converged
    assert not bounds(problem=problem, policy=found, paths=5000, seed=1).converged


def test_few_paths_are_summed_exactly():
    problem, optimum = final_loss(3, {"down": failures(0.005)}, "x + down", "max(x - 2, 0)", 0.005**3)
    found = bounds(problem=problem, seed=2)
    assert found.interval == pytest.approx([optimum] * 2, rel=1e-8)
    assert (found.paths, found.dual_paths, found.converged) == (8, 8, True)


def test_a_rare_gain_counts_although_the_usual_action_would_hide_it():
    problem = final_loss(4, normals() | {"f": failures(0.01)}, "x + f", "0", 1)[0]
    problem |= {"reward": "1 + 2e3 * a * (x >= 3) - a**2 + w"}
    found = bounds(problem=problem, policy={"formulas": {"a": "0"}}, paths=5000, seed=1)
    # Three failures in three periods, once in a million, let the last action gain a million.
    assert found.lower.value == pytest.approx(4, abs=4 * found.lower.std_error)
    assert found.upper.value == pytest.approx(5, abs=4 * found.upper.std_error)
    assert found.upper.std_error < 0.1


def test_a_loss_that_no_action_changes_leaves_the_policy_exact_and_is_in_its_values():
    problem = linear_quadratic()
    loss = 3e5 * normal_excess(7, 3**0.5)
    problem |= {
        "state": problem["state"] | {"reserve": {"initial": 7}},
        "noise": problem["noise"] | {"claims": {"type": "normal"}},
        "next": problem["next"] | {"reserve": "reserve - claims"},
        "terminal_cost": "sum(x**2) + 3e5 * max(-reserve, 0)",
    }
    cost, gains = riccati()
    found = ControlSolution.load(*solve(problem=problem, paths=10_000, seed=1).dump())
    assert found.first_action["a"] == pytest.approx(-gains[0][0], rel=1e-3)
    assert found.value.value == pytest.approx(cost + loss, abs=3 * found.value.std_error)
    assert found.act([[0, 2]], time=2).values[0] == pytest.approx(3e5 * normal_excess(2, 1), rel=0.25)


def test_a_path_that_breaks_a_limit_is_counted_and_reported():
    problem, optimum = final_loss(4, normals(), "x + w", "x < -10", ndtr(-5))
    problem["state"]["x"]["min"] = -9.6
    found = bounds(problem=problem, paths=100_000, target_width=1e3, confidence=0.999, seed=1)
    assert found.interval[0] <= optimum <= found.interval[1] < 0.9 * optimum
    assert found.breach_probability == pytest.approx(ndtr(-4.8), rel=0.4)
    assert not found.converged


def test_an_undefined_payoff_on_rare_paths_is_reported():
    problem = final_loss(4, normals(), "x + w", "sqrt(x)", 10, initial=10)[0]
    found = solve(problem=problem, paths=2000, seed=1)
    assert found.breach_probability == pytest.approx(ndtr(-5), rel=0.4)
    assert not found.converged


@pytest.mark.slow
@pytest.mark.parametrize("case", [suppliers, reserve, spares])
def test_intervals_hold_the_optimum_as_often_as_they_say(case, monkeypatch):
    problem, optimum = case()
    solution = solve(problem=problem, paths=500, seed=1)
    relaxation = "solvers.control.duality.information_relaxation"
    monkeypatch.setattr(f"{relaxation}._BUDGET", 2_000)
    monkeypatch.setattr(f"{relaxation}._MOST_IN_PROGRAM", 64)
    monkeypatch.setattr(f"{relaxation}._NODES", 32)
    monkeypatch.setattr(f"{relaxation}.Objectives", cache(Objectives))  # Compile only once.
    intervals = [
        bounds(problem=problem, policy=solution, paths=2000, seed=seed).interval for seed in range(200)
    ]
    low, high = np.transpose(intervals)
    assert ((low <= optimum) & (optimum <= high)).sum() >= 183
    assert np.median(high - low) < 0.15 * abs(optimum)
