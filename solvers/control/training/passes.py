"""Repeats backward passes, each on states drawn under the last one's policy, while the value rises.

Passes are compared on common random numbers, and the best is kept.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.control.policies.evaluation import (
    affordable_paths,
    is_listable,
    listed_paths,
    reweighted,
    sampled_totals,
)
from solvers.control.policies.policy import Policy
from solvers.control.problems.parameterization import Parameterization
from solvers.control.problems.paths import fresh_paths
from solvers.control.problems.scale_detection import first_guess
from solvers.control.sampling.cross_entropy import RareEvents, find_rare_events
from solvers.control.training.exploration import explore
from solvers.control.training.methods import ControlMethod, PolicyGradient
from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.estimates import Estimate
from solvers.core.limits import check_size

# A pass that changes the value by less than this share of it, or than its noise, is not worth another.
_SETTLED = 1e-4
# Paths that compare passes, as a share of a final measurement's. More tell smaller gains, and slow each pass.
_VALIDATION_SHARE, _VALIDATION_PATHS = 1 / 16, (32, 2048)
# Each pass explores this much less, down to a floor: a closer fit near the policy, a worse one far from it.
_EXPLORATION_DECAY, _LEAST_EXPLORATION = 0.6, 0.3
# An action that hardly varies keeps at least this share of its last unit, or it could never move again.
_SMALLEST_SHRINK = 0.1


class Training(NamedTuple):
    policy: Policy  # The best of the passes.
    history: list[Estimate | None]  # Each pass's reward on the same paths; None for one that diverged.
    is_settled: bool
    restarts: int


def train(
    coordinates: Parameterization,
    method: ControlMethod,
    seed: np.random.SeedSequence,
    start: Policy | None,
    sample_factor: int,
) -> Training:
    """Fit a policy on `sample_factor` times the usual states. A `start` has the same inputs and layers."""
    from solvers.control.training.backward_induction import Trainer

    model = coordinates.model
    training_seed, validation_seed = seed.spawn(2)
    rng = np.random.default_rng(training_seed)
    count = sample_factor * (method.training_states or _state_count(coordinates, method))
    check_size("path_dates", count * model.horizon * model.states.size)
    guess, _ = first_guess(coordinates, rng)
    trainer = Trainer(coordinates, method, guess, start, rng)
    rule = start.network_action if start else partial(coordinates.act, raw=guess)
    events = find_rare_events(coordinates, rule, rng)
    best: tuple[Policy, FloatArray] | None = None
    # The policies under which to draw the next sample. A worse one joins the best, to learn where it erred.
    behaviours = [start]
    history: list[Estimate | None] = []
    center, units, is_settled = guess, coordinates.units, False
    for number in range(method.passes):
        # The usual number of passes is three, so each takes a share of what is left.
        with progress.portion(1 - 0.6**number, 1 - 0.6 ** (number + 1)):
            if behaviours[0] is not None and coordinates.is_direct:
                actions = fresh_paths(model, behaviours[0].act, 64, rng).actions
                units = np.fmax(actions.std(axis=(0, 1)), _SMALLEST_SHRINK * units)
            jitter = coordinates.exploration * max(_EXPLORATION_DECAY**number, _LEAST_EXPLORATION) * units
            if events.losses and behaviours[0] is not None:
                # A policy that is still on its way to safety must be able to go as far again, and further.
                earlier, center = center, _mean_outputs(behaviours[0], rng)
                jitter = np.fmax(jitter, np.abs(center - earlier).max(axis=0))
            counts = [count] if len(behaviours) == 1 else [count - count // 4, count // 4]
            parts = [
                explore(coordinates, behaviour or guess, jitter, events.losses, n, rng)
                for behaviour, n in zip(behaviours, counts, strict=True)
            ]
            policy = trainer.run([np.vstack(period) for period in zip(*parts, strict=True)], units, events)
        behaviours = [best[0], policy] if best else [policy]
        # A policy moves the losses that it insures against, and the first one may make common ones rare.
        if events.losses or not number:
            events = find_rare_events(coordinates, policy.network_action, rng).joined(events)
        try:
            if events.losses or not number:
                paths = round(_VALIDATION_SHARE * affordable_paths(policy, events))
                paths = int(np.clip(paths, *_VALIDATION_PATHS))
            totals = _totals(policy, events, paths, validation_seed)
            if best and events.losses:
                best = best[0], _totals(best[0], events, paths, validation_seed)
        except InputError:
            if best is None and number >= min(2, method.passes - 1):
                raise
            history.append(None)
            continue
        history.append(Estimate.of(totals))
        gain = Estimate.of(totals - best[1]) if best else Estimate(value=np.inf, std_error=0)
        noise, settled = 2 * gain.std_error, _SETTLED * abs(totals.mean())
        # Of two policies that are as good, the later has the better value function.
        if gain.value >= -noise - 0.1 * settled:
            best, behaviours = (policy, totals), [policy]
        is_settled = abs(gain.value) <= noise + settled
        if is_settled and trainer.is_refined:
            break
    assert best is not None
    return Training(best[0], history, is_settled, trainer.restarts)


def _mean_outputs(policy: Policy, rng: np.random.Generator) -> FloatArray:
    """Return the mean of the clipped raw outputs in each period."""
    states = fresh_paths(policy.model, policy.act, 64, rng).states[:-1]
    return np.array(
        [policy.coordinates.clip(t, x, policy.raw(t, x)).mean(axis=0) for t, x in enumerate(states)]
    )


def _totals(policy: Policy, events: RareEvents, count: int, seed: np.random.SeedSequence) -> FloatArray:
    """Return a sample of a policy's total, on paths that depend only on the other arguments."""
    if is_listable(policy.model):
        paths, weights = listed_paths(policy, policy.act)
        return np.full(count, reweighted(paths.rewards.sum(axis=0), weights).mean())
    corrected, plain, _ = sampled_totals(policy, policy.act, events, count, seed)
    return plain if events.losses and plain.std() < corrected.std() else corrected


def _state_count(coordinates: Parameterization, method: ControlMethod) -> int:
    size = coordinates.features(coordinates.model.initial).size
    count = max(1024 if size <= 3 or coordinates.model.scales_noise else 2048, 8 * size)
    # A trajectory is one draw, where a state has several nodes.
    return 4096 if isinstance(method, PolicyGradient) else count
