"""A rule's value: summed over all paths if they are few, and otherwise measured on fresh, weighted ones.

Each period's D = (r + βW(x′)) − Ê[r + βW(x′)] has mean 0 for any W, and for the rule's own value it is all
of the noise in the total. So the total less ΣD is an unbiased estimate with a far smaller variance: a
martingale control variate (Henderson and Glynn).
"""

from typing import NamedTuple

import numpy as np

from solvers.control.policies.policy import Policy, QuadraticNetwork
from solvers.control.problems.model import Model
from solvers.control.problems.paths import MOST_BREACHES, Paths, Rule, check_paths, follow
from solvers.control.sampling.cross_entropy import NEGLIGIBLE, RareEvents, find_rare_events
from solvers.control.sampling.quadrature import unbiased_nodes
from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.estimates import Estimate, Goal, run_size
from solvers.core.limits import check_size
from solvers.core.threads import blocks, parallel_map
from solvers.regression import LinearFit

# Nodes of Ê in each state: more remove more noise, and leave time for fewer paths.
_NODES = 16
# The standard error to aim for, as a share of the value, and what caps its time: look-ups of W, and paths.
_PRECISION, _BUDGET, _MOST_PATHS = 2e-5, 8_000_000, 200_000
# The pilot's paths, and the least for a run. Fewer would misjudge the spread.
_FEWEST_PATHS = 256
# Up to this many paths of finite noise are summed exactly. More could take longer than sampling.
_MOST_LISTED_PATHS = 4096
# Numbers in one period's nodes, for one block of paths. More would leave the cache, and fewer add overhead.
_BLOCK = 100_000
# A look-up in a regressor that is not linear is charged as this many.
_SLOW_REGRESSOR = 10
_ROUNDING, _SUM_ROUNDING = 1e-9, 1e-10
# An error allows for this many more paths like the most extreme. More would widen honest intervals too.
_UNSEEN_PATHS = 4
# Plain totals are used alone unless ΣD divides their error by this, which pays for its nodes.
_USEFUL_CORRECTION = 1.5
# Where the search has shown that breaches are rare, a small sample may still hold this share of them.
_SAMPLED_BREACHES = 0.1


class Precision(NamedTuple):
    paths: int | None = None  # Fixes the count.
    width: float = np.inf  # Of the interval that is wanted.
    aim: float = np.inf  # The standard error that this calls for, which is worth more work than usual.


class Measurement(NamedTuple):
    reward: Estimate
    paths: int
    size: float  # The mean sum of the payoffs' absolute values.
    events: RareEvents


class Totals(NamedTuple):
    """Samples with a weighted mean as their plain mean."""

    corrected: FloatArray  # Less ΣD.
    plain: FloatArray
    size: float


def weighted_paths(
    policy: Policy, rule: Rule, events: RareEvents, count: int, rng: np.random.Generator
) -> tuple[Paths, FloatArray]:
    """Return checked paths that are rich in rare events, and their weights: 0 for one without a total."""
    normals = events.proposal.draw(count, rng)
    paths, weights = follow(policy.model, rule, normals), events.proposal.weights(normals)
    most = _SAMPLED_BREACHES if 0 < events.breach_probability <= MOST_BREACHES else MOST_BREACHES
    return paths, weights * check_paths(policy.coordinates, paths, weights, most)


def listed_paths(policy: Policy, rule: Rule) -> tuple[Paths, FloatArray]:
    """Return every path of finite noise, checked, and weights in proportion to their probabilities."""
    normals, probabilities = policy.model.noise.listed_normals(policy.model.horizon)

    def once_in_each_state(t: int, x: FloatArray) -> FloatArray:
        states, places = np.unique(x, axis=0, return_inverse=True)
        return rule(t, states)[places]

    paths, weights = follow(policy.model, once_in_each_state, normals), probabilities * len(probabilities)
    return paths, weights * check_paths(policy.coordinates, paths, weights)


def sampled_totals(
    policy: Policy,
    rule: Rule,
    events: RareEvents,
    count: int,
    seed: np.random.SeedSequence,
    is_corrected: bool = True,
) -> Totals:
    """Return the totals of fresh paths under `rule`. The policy's value is W."""
    model = policy.model
    by_nodes = _BLOCK // (_node_count(model, events) * (max(model.states.size, model.noise.dimension) + 8))
    by_length = 50 * _BLOCK // (model.horizon * (model.states.size + model.actions.size))
    parts = blocks(count, max(1, min(by_nodes, by_length)))

    @np.errstate(all="ignore")
    def simulate(index: int) -> FloatArray:
        rng = np.random.default_rng([*seed.generate_state(2), index])
        paths, weights = weighted_paths(policy, rule, events, parts[index].stop - parts[index].start, rng)
        plain = paths.rewards.sum(axis=0)
        corrected = plain.copy()
        for t in range(model.horizon if is_corrected else 0):
            x, a = paths.states[t], paths.actions[t]
            nodes = unbiased_nodes(model.noise, len(x), _NODES, rng, model.is_continuous, events.in_period(t))
            realised = paths.rewards[t] + model.discount ** (t + 1) * policy.value(t + 1, paths.states[t + 1])
            corrected -= realised - model.discount**t * policy.lookahead(t, x, a, nodes)
        return np.array([corrected, plain, np.abs(paths.rewards).sum(axis=0), weights])

    corrected, plain, sizes, weights = np.hstack(parallel_map(simulate, range(len(parts))))
    is_undefined = ~np.isfinite(corrected)  # A node went where a payoff is undefined.
    corrected = np.where(is_undefined | ((weights * is_undefined).mean() > NEGLIGIBLE), plain, corrected)
    size = float(reweighted(sizes, weights).mean())
    return Totals(reweighted(corrected, weights), reweighted(plain, weights), size)


def is_listable(model: Model) -> bool:
    return model.path_count <= _MOST_LISTED_PATHS


def affordable_paths(policy: Policy, events: RareEvents | None) -> int:
    """Return the usual most paths to measure on. Without `events`, that is for plain totals."""
    model = policy.model
    is_fast = isinstance(policy.stages[0].value, QuadraticNetwork | LinearFit)
    look_ups = model.horizon * (1 + policy.search_cost)
    if events:
        # Drawing and weighting a node for a rare loss takes about one look-up for each four normals.
        drawing = model.noise.dimension / 4 if events.losses else 0
        look_ups += int(model.horizon * _node_count(model, events) * (1 + drawing))
    cost = look_ups * (1 + model.states.size / 16) * (1 if is_fast else _SLOW_REGRESSOR)
    return int(np.clip(_BUDGET / cost, _FEWEST_PATHS, _MOST_PATHS))


def measure(policy: Policy, rule: Rule, precision: Precision, seed: np.random.SeedSequence) -> Measurement:
    """Return a rule's expected reward. A pilot, which is not counted, sizes the run."""
    count, _, aim = precision
    progress.report(0, "measuring the policy")
    model, (search_seed, pilot_seed, seed) = policy.model, seed.spawn(3)
    events = find_rare_events(policy.coordinates, rule, np.random.default_rng(search_seed))
    if is_listable(model):
        paths, weights = listed_paths(policy, rule)
        sums = paths.rewards.sum(axis=0), np.abs(paths.rewards).sum(axis=0)
        value, size = (float(reweighted(each, weights).mean()) for each in sums)
        return Measurement(Estimate(value=value, std_error=_SUM_ROUNDING * size), len(weights), size, events)
    corrected, plain, _ = sampled_totals(policy, rule, events, _FEWEST_PATHS, pilot_seed)
    spread = min(corrected.std(), plain.std())
    # Where W is too poor to remove noise, the time is better spent on more paths.
    is_corrected = not (events.losses and plain.std() < _USEFUL_CORRECTION * corrected.std())
    if count is None:
        most = affordable_paths(policy, events if is_corrected else None)
        # A good W errs mostly on rare paths, which a small sample would miss along with their variance.
        is_exact = spread < _ROUNDING * plain.std() and not events.losses
        fewest = _FEWEST_PATHS if is_exact else max(_FEWEST_PATHS, most // 4)
        usual = Goal(_PRECISION * abs(corrected.mean()), most)
        count = run_size(spread, usual, Goal(aim, 8 * most), fewest=fewest)
    check_size("path_dates", count * model.horizon * model.states.size)
    totals = sampled_totals(policy, rule, events, count, seed, is_corrected)
    return Measurement(_better_mean(totals), count, totals.size, events)


def _better_mean(totals: Totals) -> Estimate:
    # An exact W leaves no sampling error, and then rounding must keep an interval honest.
    with_value, without = (cautious_mean(each, _SUM_ROUNDING * totals.size) for each in totals[:2])
    difference = abs(without.value - with_value.value)
    if difference > 4 * (without.std_error + with_value.std_error):  # One has missed what the other saw.
        return Estimate(value=without.value, std_error=difference)
    # A poor W adds noise instead of removing it.
    return without if _USEFUL_CORRECTION * without.std_error < with_value.std_error else with_value


def reweighted(samples: FloatArray, weights: FloatArray) -> FloatArray:
    """Return samples whose plain mean and standard error are those of the weighted mean."""
    shares = weights / weights.mean()
    samples = np.where(shares > 0, samples, 0)
    mean = (shares * samples).mean()
    return np.asarray(mean + shares * (samples - mean))


def cautious_mean(samples: FloatArray, least_error: float = 0.0) -> Estimate:
    """Where one path makes most of the variance, allow that another sample could hold a few more like it."""
    estimate = Estimate.of(samples)
    unseen = _UNSEEN_PATHS * float(np.abs(samples - estimate.value).max()) / len(samples)
    return Estimate(value=estimate.value, std_error=max(estimate.std_error, unseen, least_error))


def _node_count(model: Model, events: RareEvents) -> int:
    """Return the mean size of Ê over the periods."""
    rng = np.random.default_rng(0)
    tails = map(events.in_period, range(model.horizon if events.losses else 1))
    rules = (unbiased_nodes(model.noise, 1, _NODES, rng, model.is_continuous, tail) for tail in tails)
    return int(np.mean([rule.weights.size for rule in rules]))
