"""Detects a problem's scales before any fit: how large its actions are, and where payoffs are undefined."""

from functools import partial

import numpy as np

from solvers.control.problems.feasibility import FeasibleSet
from solvers.control.problems.kinds import Problem, parameterization_of
from solvers.control.problems.model import Model
from solvers.control.problems.parameterization import (
    FormulaParameterization,
    Parameterization,
    Scales,
    neutral_action,
)
from solvers.control.problems.paths import Paths, check_paths, fresh_paths
from solvers.control.problems.portfolio import InvestmentProblem
from solvers.core.arrays import FloatArray

# Paths on which first guesses are compared. Training corrects a poor choice, so few are enough.
_PATHS = 64
# A positive state is seen in logarithms down to this share of its least value on the first paths.
# Less would resolve smaller states, and stretch the range to be fitted.
_WARP = 1e-3


def parameterize(problem: Problem, rng: np.random.Generator) -> Parameterization:
    scales = None if isinstance(problem, InvestmentProblem) else _detect_scales(Model(problem), rng)
    return parameterization_of(problem, scales)


def _detect_scales(model: Model, rng: np.random.Generator) -> Scales:
    feasible = FeasibleSet(model)
    units = _action_units(model, feasible, rng)
    settings = Scales(
        action_units=units, is_soft=_is_soft(model, feasible, units), warps=np.zeros(model.states.size)
    )
    if not settings.is_soft:
        return settings
    states = first_guess(FormulaParameterization(model, settings), rng)[1].states
    least = np.nanmin(states, axis=(0, 1))
    is_index = (states == states.round()).all(axis=(0, 1))  # It must come back from its feature unrounded.
    return settings.model_copy(update={"warps": np.where((least > 0) & ~is_index, _WARP * least, 0.0)})


def first_guess(coordinates: Parameterization, rng: np.random.Generator) -> tuple[FloatArray, Paths]:
    """Return the best of the parameterization's constant raw outputs, and some of its paths."""
    seed = rng.integers(2**63)

    def follow(raw: FloatArray) -> Paths:
        return fresh_paths(
            coordinates.model, partial(coordinates.act, raw=raw), _PATHS, np.random.default_rng(seed)
        )

    with np.errstate(all="ignore"):
        tried = ((raw, follow(raw)) for raw in coordinates.first_guesses())
        guess, paths = max(tried, key=lambda pair: merit(pair[1].rewards.sum(axis=0)))
        is_defined = np.isfinite(paths.rewards.sum(axis=0)).any()
        if not is_defined or coordinates.feasible.violated(0, paths.states[0], paths.actions[0]).any():
            check_paths(coordinates, paths)
    return guess, paths


def merit(rewards: FloatArray) -> tuple[int, float]:
    """Rank a sample of rewards: first by how many are defined, and then by their sum."""
    defined = rewards[np.isfinite(rewards)]
    return len(defined), float(defined.sum())


def _action_units(model: Model, feasible: FeasibleSet, rng: np.random.Generator) -> FloatArray:
    """Return for each action what moves some state by its own size, but no more than half its range."""
    low, high = (limit[0] for limit in feasible.limits(0.0, model.initial[None]))
    half = np.where(high > low, (high - low) / 2, (model.actions.high - model.actions.low) / 2)
    half = np.where(half > 0, half, np.inf)
    neutral = neutral_action(feasible, model)
    probe = np.where(np.isfinite(half), half, 1 + np.abs(model.initial).max())
    trials = neutral + np.vstack([0 * probe, np.diag(np.where(neutral < high, probe, -probe))])
    noise = model.noise.from_normals(rng.standard_normal((8, 1, model.noise.dimension)))
    following = model.step(0.0, np.tile(model.initial, (8, 1, 1)), trials, noise)[1]
    sizes = np.maximum(np.abs(model.initial), np.abs(following[:, 0] - model.initial).mean(axis=0))
    moves = np.abs(following[:, 1:] - following[:, :1]).mean(axis=0)
    needed = np.where((sizes > 0) & (moves > 0), sizes / np.where(moves > 0, moves, 1), np.inf).min(axis=1)
    units = np.fmin(needed * probe, half)
    return np.where(np.isfinite(units) & (units > 0), units, 1.0)


def _is_soft(model: Model, feasible: FeasibleSet, units: FloatArray) -> bool:
    low, high = (limit[0] for limit in feasible.limits(0.0, model.initial[None]))
    inside = np.where(np.isfinite(low), low + 0.01 * units, np.minimum(high - 0.01 * units, 0))
    low, high = np.where(np.isfinite(low), low, inside), np.where(np.isfinite(high), high, inside)
    # Where the actions cannot all be large at once, the edge is where a constraint stops them.
    x = model.initial[None]
    greedy = np.minimum(inside + 1e3 * units, feasible.limits(0.0, x)[1])
    edge = feasible.project(0.0, x, greedy, units, is_soft=False)[0]
    edges = np.array([low, high, edge])
    trials = np.vstack([edges, edges + 1e-6 * (edges - inside)])
    median = model.noise.from_normals(np.zeros(model.noise.dimension))
    reward, following = model.step(0.0, x, trials, median)
    later = model.step(0.0, following, inside, median)[0]
    has_limit = np.isfinite(feasible.limits(0.0, x)).any()
    return bool(has_limit and not np.isfinite(reward + later + model.terminal(following)).all())
