"""Paths under a rule, and the check that they keep the problem's limits."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from solvers.control.problems.model import Model
from solvers.control.problems.parameterization import Parameterization
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError

Rule: TypeAlias = Callable[[int, FloatArray], FloatArray]

# Breaches that are likelier than this are refused. Less would refuse normal noise for its remote tails.
MOST_BREACHES = 2e-4
_ROUNDING = 1e-9
_SHOWN_ENTRIES = 6

_INFEASIBLE = (
    "no action was found that keeps this within its limits. Loosen them, or add constraints that keep the "
    "state from getting there."
)
_ESCAPE = (
    "Keep it finite and within its `min` and `max`: by constraints on the actions, or by min(…) and max(…) "
    "in this formula."
)
_UNDEFINED = (
    "this is undefined or overflows. Give the actions limits or constraints under which it is finite."
)


class Paths(NamedTuple):
    states: FloatArray  # [period, path, entry], the horizon included
    actions: FloatArray  # [period, path, entry]
    rewards: FloatArray  # [period, path], discounted to period 0; the last is the terminal one
    normals: FloatArray  # [period, path, entry]

    def only(self, chosen: BoolArray | IntArray) -> "Paths":
        return Paths(*(array[:, chosen] for array in self))


class _Breaches(NamedTuple):
    """The paths that break one kind of limit in one period."""

    t: int
    fails: BoolArray  # [path, entry]
    describe: Callable[[int, int], tuple[str, str]]  # For a path and an entry: the fault, and its pointer.
    is_fatal: bool = True  # Whether the path has no total that a feasible policy could earn.


def fresh_paths(model: Model, rule: Rule, count: int, rng: np.random.Generator) -> Paths:
    return follow(model, rule, rng.standard_normal((count, model.horizon, model.noise.dimension)))


def follow(model: Model, rule: Rule, normals: FloatArray) -> Paths:
    """Run a rule on normals `[path, period, entry]`."""
    states, actions, rewards = [np.tile(model.initial, (len(normals), 1))], [], []
    normals = np.ascontiguousarray(normals.swapaxes(0, 1))
    with np.errstate(all="ignore"):
        for t, draws in enumerate(normals):
            actions.append(rule(t, states[t]))
            reward, following = model.step(t, states[t], actions[t], model.noise.from_normals(draws))
            rewards.append(model.discount**t * reward)
            states.append(following)
        rewards.append(model.discount**model.horizon * model.terminal(states[-1]))
    return Paths(np.array(states), np.array(actions), np.array(rewards), normals)


def breached(coordinates: Parameterization, paths: Paths) -> BoolArray:
    """Return on which paths a payoff is undefined, or a constraint or a limit is not kept."""
    return np.asarray(np.any([each.fails.any(axis=1) for each in _breaches(coordinates, paths)], axis=0))


def check_paths(
    coordinates: Parameterization,
    paths: Paths,
    weights: FloatArray | float = 1.0,
    most: float = MOST_BREACHES,
) -> BoolArray:
    """Refuse a problem with more than a share `most` of breaches. Return which paths have a total."""
    model, count = coordinates.model, paths.states.shape[1]
    is_breached, is_counted = np.zeros(count, dtype=bool), np.ones(count, dtype=bool)
    for t, fails, describe, is_fatal in _breaches(coordinates, paths):
        is_failed = fails.any(axis=1)
        is_breached |= is_failed
        is_counted &= ~(is_failed & is_fatal)
        if (weights * is_breached).mean() > most:
            path = int(np.argmax(weights * is_failed))
            detail, pointer = describe(path, int(np.argmax(fails[path])))
            entries = zip(model.states.entry_names[:_SHOWN_ENTRIES], paths.states[t, path], strict=False)
            shown = [f"{name} = {entry:.6g}" for name, entry in entries]
            more = ", …" * (model.states.size > _SHOWN_ENTRIES)
            raise InputError(f"In period {t}, from {', '.join(shown)}{more}, {detail}", pointer)
    return is_counted


def _breaches(coordinates: Parameterization, paths: Paths) -> Iterator[_Breaches]:
    model, (states, actions, rewards, _) = coordinates.model, paths

    def undefined(t: int, pointer: str) -> _Breaches:
        return _Breaches(t, ~np.isfinite(rewards[t, :, None]), lambda *_: (_UNDEFINED, pointer))

    def escapes(t: int) -> Iterator[_Breaches]:
        following = states[t + 1]

        def describe(path: int, entry: int) -> tuple[str, str]:
            name = model.states.entry_names[entry]
            detail = f"{name} moves to {following[path, entry]:.6g}. {_ESCAPE}"
            return detail, f"/next/{name.partition('[')[0]}"

        excess = np.maximum(model.states.low - following, following - model.states.high)
        size = np.nan_to_num(np.abs(states[t : t + 2]), posinf=0).max(axis=(0, 2))
        yield _Breaches(t, ~np.isfinite(following), describe)
        yield _Breaches(
            t, excess > _ROUNDING * (size + np.quantile(size, 0.75))[:, None], describe, is_fatal=False
        )

    no_action = "the action is not a finite number. Give the actions limits.", "/actions"
    for t in range(model.horizon):
        yield _Breaches(t, ~np.isfinite(actions[t]), lambda *_: no_action)
        violated = coordinates.feasible.violated(t, states[t], actions[t])
        yield _Breaches(t, violated, lambda _, row: (_INFEASIBLE, coordinates.feasible.pointers[row]))
        yield from escapes(t)
        yield undefined(t, model.system.payoff.pointer)
    yield undefined(model.horizon, model.system.terminal_payoff.pointer)
