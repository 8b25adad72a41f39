"""Repeats passes, each on states drawn under the last one's policy, until the value stops rising."""

from typing import NamedTuple

import numpy as np

from solvers.control.charts import Chart
from solvers.control.exploration import explore
from solvers.control.methods import ControlMethod, PolicyGradient
from solvers.control.paths import fresh_paths
from solvers.control.policy import Policy
from solvers.control.rare_events import RareEvents, find_rare_events
from solvers.control.simulation import affordable_paths, is_listable, listed_paths, reweighted, sampled_totals
from solvers.control.survey import first_guess
from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.estimates import Estimate
from solvers.core.limits import check_size

# A pass that changes the value by less than this share of it, or by less than its noise, is the last.
_SETTLED = 1e-4
_VALIDATION_SHARE, _VALIDATION_PATHS = 1 / 16, (32, 2048)
# Each pass explores this much less than the one before, down to a floor.
_COOLING, _COOLEST = 0.6, 0.3
# An action that hardly varies keeps at least this share of its last unit.
_SMALLEST_SHRINK = 0.1


class Training(NamedTuple):
    policy: Policy  # The best of the passes.
    history: list[Estimate | None]  # Each pass's reward on the same paths; None for one that diverged.
    is_settled: bool
    restarts: int


def train(
    chart: Chart, method: ControlMethod, seed: np.random.SeedSequence, start: Policy | None, effort: int
) -> Training:
    """Fit a policy on `effort` times the usual states. `start`, if any, has the same chart and layers."""
    from solvers.control.passes import Trainer

    model = chart.model
    training_seed, validation_seed = seed.spawn(2)
    rng = np.random.default_rng(training_seed)
    count = effort * (method.training_states or _state_count(chart, method))
    check_size("path_dates", count * model.horizon * model.states.size)
    guess, _ = first_guess(chart, rng)
    trainer = Trainer(chart, method, guess, start, rng)

    events = find_rare_events(chart, start.unsearched if start else lambda t, x: chart.act(t, x, guess), rng)
    best: tuple[Policy, FloatArray] | None = None
    # The policies under which to draw the next sample. A worse one joins the best, to learn where it erred.
    guides = [start]
    history: list[Estimate | None] = []
    center = guess
    units, is_settled = chart.units, False
    for number in range(method.passes):
        # The usual number of passes is three, so each takes a share of what is left.
        with progress.portion(1 - 0.6**number, 1 - 0.6 ** (number + 1)):
            if guides[0] is not None and chart.is_direct:
                actions = fresh_paths(model, guides[0].act, 64, rng).actions
                units = np.fmax(actions.std(axis=(0, 1)), _SMALLEST_SHRINK * units)
            jitter = chart.exploration * max(_COOLING**number, _COOLEST) * units
            if events.losses and guides[0] is not None:
                # A policy that is still on its way to safety must be able to go as far again, and further.
                earlier, center = center, _mean_outputs(guides[0], rng)
                jitter = np.fmax(jitter, np.abs(center - earlier).max(axis=0))
            counts = [count] if len(guides) == 1 else [count - count // 4, count // 4]
            parts = [
                explore(chart, guide or guess, jitter, events.losses, n, rng)
                for guide, n in zip(guides, counts, strict=True)
            ]
            policy = trainer.run([np.vstack(period) for period in zip(*parts, strict=True)], units, events)
        guides = [best[0], policy] if best else [policy]
        # A policy moves the losses that it insures against, and the first one may make common ones rare.
        if events.losses or not number:
            events = find_rare_events(chart, policy.unsearched, rng).joined(events)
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
            best, guides = (policy, totals), [policy]
        is_settled = abs(gain.value) <= noise + settled
        if is_settled and trainer.is_refined:
            break
    assert best is not None
    return Training(best[0], history, is_settled, trainer.restarts)


def _mean_outputs(policy: Policy, rng: np.random.Generator) -> FloatArray:
    """Return the mean of the clipped raw outputs in each period."""
    states = fresh_paths(policy.model, policy.act, 64, rng).states[:-1]
    return np.array([policy.chart.clip(t, x, policy.raw(t, x)).mean(axis=0) for t, x in enumerate(states)])


def _totals(policy: Policy, events: RareEvents, count: int, seed: np.random.SeedSequence) -> FloatArray:
    """Return a sample of a policy's total, on paths that depend only on the other arguments."""
    if is_listable(policy.model):
        paths, weights = listed_paths(policy, policy.act)
        return np.full(count, reweighted(paths.rewards.sum(axis=0), weights).mean())
    corrected, plain, _ = sampled_totals(policy, policy.act, events, count, seed)
    return plain if events.losses and plain.std() < corrected.std() else corrected


def _state_count(chart: Chart, method: ControlMethod) -> int:
    size = chart.features(chart.model.initial).size
    count = max(1024 if size <= 3 or chart.model.scales_noise else 2048, 8 * size)
    # A trajectory is one draw, where a state has several nodes.
    return 4096 if isinstance(method, PolicyGradient) else count
