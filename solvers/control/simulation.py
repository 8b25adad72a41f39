"""Paths under a rule, and the rule's value measured on fresh ones.

Each period's D = (r + βW(x′)) − Ê[r + βW(x′)] has mean 0 for any W, and for the rule's own value it is all
of the noise in the total. So the total less ΣD is an unbiased estimate with a far smaller variance.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import ndtri

from solvers.control.charts import Chart
from solvers.control.model import Model
from solvers.control.policy import Policy, QuadraticNetwork
from solvers.control.quadrature import unbiased_nodes
from solvers.control.tails import cautious_mean, reweighted, tilted_normals
from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.estimates import Estimate
from solvers.core.limits import check_size
from solvers.core.threads import blocks, parallel_map
from solvers.regression import LinearFit

Rule: TypeAlias = Callable[[int, FloatArray], FloatArray]

_NODES = 16
# The standard error to aim for, as a share of the value, and the values of W that it may look up.
_PRECISION = 2e-5
_BUDGET = 8_000_000
_FEWEST_PATHS, _PILOT_PATHS, _MOST_PATHS = 256, 128, 200_000
# Numbers in one period's nodes, for one block of paths.
_BLOCK = 100_000
_SLOW_REGRESSOR = 10
# A path is remote if it has a normal beyond the first, and so far out that few whole paths have one.
_REMOTE_NORMAL, _REMOTE_SHARE = 4.5, 2e-4
_ROUNDING, _SUM_ROUNDING = 1e-9, 1e-10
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

    @property
    def is_remote(self) -> BoolArray:
        draws = max(self.normals[:, 0].size, 1)
        reach = max(_REMOTE_NORMAL, -ndtri(_REMOTE_SHARE / (2 * draws)))
        return np.asarray((np.abs(self.normals) > reach).any(axis=(0, 2)))

    def only(self, chosen: BoolArray | IntArray) -> "Paths":
        return Paths(*(array[:, chosen] for array in self))


class Precision(NamedTuple):
    paths: int | None = None  # Fixes the count.
    width: float = np.inf  # Of the interval that is wanted.
    aim: float = np.inf  # The standard error that this calls for, which is worth more work than usual.


def fresh_paths(model: Model, rule: Rule, count: int, rng: np.random.Generator) -> Paths:
    return _follow(model, rule, rng.standard_normal((model.horizon, count, model.noise.dimension)))


def weighted_paths(
    chart: Chart, rule: Rule, count: int, rng: np.random.Generator
) -> tuple[Paths, FloatArray]:
    """Return checked paths that are rich in rare noise, and their weights: 0 for one that is left out."""
    model = chart.model
    normals, weights = tilted_normals(model.horizon, count, model.noise.dimension, rng)
    paths = _follow(model, rule, normals)
    return paths, weights * check_paths(chart, paths)


def _follow(model: Model, rule: Rule, normals: FloatArray) -> Paths:
    states, actions, rewards = [np.tile(model.initial, (normals.shape[1], 1))], [], []
    with np.errstate(all="ignore"):
        for t, draws in enumerate(normals):
            actions.append(rule(t, states[t]))
            reward, following = model.step(t, states[t], actions[t], model.noise.from_normals(draws))
            rewards.append(model.discount**t * reward)
            states.append(following)
        rewards.append(model.discount**model.horizon * model.terminal(states[-1]))
    return Paths(np.array(states), np.array(actions), np.array(rewards), normals)


def check_paths(chart: Chart, paths: Paths) -> BoolArray:
    """Refuse a problem on whose paths a payoff is undefined, or a constraint or a limit cannot be kept.

    Remote paths are excused. Return which paths are sound.
    """
    model, (states, actions, rewards, _), is_remote = chart.model, paths, paths.is_remote
    is_sound = np.ones(len(is_remote), dtype=bool)

    def failures(fails: BoolArray) -> IntArray:
        """Return the `[path, entry]` of each failure that is not excused."""
        fails = fails.reshape(len(is_sound), -1)
        is_sound[fails.any(axis=1)] = False
        return np.argwhere(fails & ~is_remote[:, None])

    def fault(t: int, path: int | np.integer[Any], detail: str, pointer: str) -> InputError:
        entries = zip(model.states.entry_names[:_SHOWN_ENTRIES], states[t, path], strict=False)
        shown = [f"{name} = {entry:.6g}" for name, entry in entries] + ["…"] * (
            model.states.size > _SHOWN_ENTRIES
        )
        return InputError(f"In period {t}, from {', '.join(shown)}, {detail}", pointer)

    for t in range(model.horizon):
        for path, _ in failures(~np.isfinite(actions[t])):
            raise fault(t, path, "the action is not a finite number. Give the actions limits.", "/actions")
        for path, row in failures(chart.feasible.violated(t, states[t], actions[t])):
            raise fault(t, path, _INFEASIBLE, chart.feasible.pointers[row])
        following = states[t + 1]
        excess = np.maximum(model.states.low - following, following - model.states.high)
        size = np.nan_to_num(np.abs(states[t : t + 2]), posinf=0).max()
        for path, entry in failures(~np.isfinite(following) | (excess > _ROUNDING * size)):
            name = model.states.entry_names[entry]
            detail = f"{name} moves to {following[path, entry]:.6g}. {_ESCAPE}"
            raise fault(t, path, detail, f"/next/{name.partition('[')[0]}")
        for path, _ in failures(~np.isfinite(rewards[t])):
            raise fault(t, path, _UNDEFINED, model.system.payoff.pointer)
    for path, _ in failures(~np.isfinite(rewards[-1])):
        raise fault(model.horizon, path, _UNDEFINED, model.system.terminal_payoff.pointer)
    return is_sound


def corrected_totals(
    policy: Policy, rule: Rule, count: int, seed: np.random.SeedSequence
) -> tuple[FloatArray, FloatArray]:
    """Return the reweighted totals of paths under `rule`, with and without −ΣD. The policy's value is W."""
    model = policy.model
    by_nodes = _BLOCK // (_node_count(model) * (max(model.states.size, model.noise.dimension) + 8))
    by_length = 50 * _BLOCK // (model.horizon * (model.states.size + model.actions.size))
    parts = blocks(count, max(1, min(by_nodes, by_length)))

    @np.errstate(all="ignore")
    def simulate(index: int) -> FloatArray:
        rng = np.random.default_rng([*seed.generate_state(2), index])
        paths, weights = weighted_paths(policy.chart, rule, parts[index].stop - parts[index].start, rng)
        plain = paths.rewards.sum(axis=0)
        corrected = plain.copy()
        for t, (x, a) in enumerate(zip(paths.states, paths.actions, strict=False)):
            nodes = unbiased_nodes(model.noise, len(x), _NODES, rng, model.is_continuous)
            realised = paths.rewards[t] + model.discount ** (t + 1) * policy.worth(t + 1, paths.states[t + 1])
            corrected -= realised - model.discount**t * policy.lookahead(t, x, a, nodes)
        return np.array([corrected, plain, weights * (np.isfinite(corrected) | ~paths.is_remote)])

    corrected, plain, weights = np.hstack(parallel_map(simulate, range(len(parts))))
    if not (weights.any() and np.isfinite(corrected[weights > 0]).all()):
        raise InputError(
            "For some values of the noise this is undefined or overflows. Limit the actions or the noise.",
            model.system.payoff.pointer,
        )
    return reweighted(corrected, weights), reweighted(plain, weights)


def affordable_paths(policy: Policy) -> int:
    model = policy.model
    is_fast = isinstance(policy.stages[0].value, QuadraticNetwork | LinearFit)
    look_ups = model.horizon * (_node_count(model) + policy.search_cost)
    cost = look_ups * (1 + model.states.size / 16) * (1 if is_fast else _SLOW_REGRESSOR)
    return int(np.clip(_BUDGET / cost, _FEWEST_PATHS, _MOST_PATHS))


def measure(
    policy: Policy, rule: Rule, precision: Precision, seed: np.random.SeedSequence
) -> tuple[Estimate, int]:
    """Return a rule's expected reward and the paths used. A pilot, which is not counted, sizes the run."""
    count, _, aim = precision
    progress.report(0, "measuring the policy")
    pilot_seed, seed = seed.spawn(2)
    model = policy.model
    corrected, plain = corrected_totals(policy, rule, _PILOT_PATHS, pilot_seed)
    spread = min(corrected.std(), plain.std())
    if count is None:
        usual = (spread / max(_PRECISION * abs(corrected.mean()), 1e-300)) ** 2 if spread else 0
        most = affordable_paths(policy)
        # A good W errs mostly on rare paths, which a small sample would miss along with their variance.
        is_exact = spread < _ROUNDING * plain.std() and not model.noise.has_rare_outcomes
        fewest = _FEWEST_PATHS if is_exact else max(_FEWEST_PATHS, most // 4)
        count = int(max(fewest, min(usual, most), min((spread / aim) ** 2, 8 * most)))
    check_size("path_dates", count * model.horizon * model.states.size)
    corrected, plain = corrected_totals(policy, rule, count, seed)
    # An exact W leaves no sampling error, and then rounding must keep an interval honest.
    rounding = _SUM_ROUNDING * float(np.abs(plain).mean())
    with_value, without = cautious_mean(corrected, rounding), cautious_mean(plain, rounding)
    # A poor W adds noise instead of removing it. But plain totals may be steady for missing what Ê saw.
    agrees = abs(without.value - with_value.value) < 3 * with_value.std_error
    return without if agrees and 2 * without.std_error < with_value.std_error else with_value, count


def _node_count(model: Model) -> int:
    nodes = unbiased_nodes(model.noise, 1, _NODES, np.random.default_rng(0), model.is_continuous)
    return int(nodes.weights.size)
