"""The states on which each period is trained: those that the policy reaches, and more around them."""

import numpy as np

from solvers.control.charts import Chart
from solvers.control.policy import Policy
from solvers.control.proposal import Proposal
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError

_WIDENING = 1.2
_RARE_SHARE = 0.4
# Paths start from the initial state, or from one, two or three periods on, so that `act` has a range at 0.
_HEAD_STARTS = np.array([0.5, 0.3, 0.1, 0.1])
# Under a first guess a state may grow by this many times its first move, or its own size, in each period.
_GROWTH = 3.0
# The most that a state is moved toward another, as a share of the way.
_NUDGE = 0.05


def explore(
    chart: Chart,
    guide: Policy | FloatArray,
    jitter: FloatArray,
    losses: Proposal | None,
    count: int,
    rng: np.random.Generator,
) -> list[FloatArray]:
    """Return each period's features under a policy or constant outputs, made erratic, with wider noise.

    Only feasible actions are taken, so the states are ones that the problem can reach. Some of the paths
    lead to the rare `losses`, if there are any.
    """
    model = chart.model
    boldness = rng.random((count, 1)) ** 2

    rare = losses.draw(int(_RARE_SHARE * count), rng) if losses else None

    def advance(t: int, x: FloatArray, rare: FloatArray | None = None) -> FloatArray:
        raw = guide.searched(t, x, guide.raw(t, x)) if isinstance(guide, Policy) else guide
        erratic = chart.clip(t, x, raw) + boldness * jitter * rng.standard_normal((count, len(jitter)))
        normals = _WIDENING * rng.standard_normal((count, model.noise.dimension))
        if rare is not None:
            normals[: len(rare)] = rare[:, t]
        noise = model.noise.from_normals(normals)
        following = np.clip(
            model.step(t, x, chart.act(t, x, erratic), noise)[1], model.states.low, model.states.high
        )
        features = chart.features(following)
        return np.asarray(chart.states(features[usable_rows(np.isfinite(features).all(axis=1), t, "/next")]))

    early = [chart.states(chart.features(np.tile(model.initial, (count, 1))))]
    for t in range(min(len(_HEAD_STARTS) - 1, model.horizon)):
        early.append(advance(t, early[-1]))
    chances = _HEAD_STARTS[: len(early)]
    states = [np.array(early)[rng.choice(len(early), count, p=chances / chances.sum()), np.arange(count)]]
    # An unstable system that is not yet controlled would spread the sample far too wide.
    reach = _GROWTH * (np.abs(early[0][0]) + np.abs(np.array(early) - early[0]).max(axis=(0, 1)))
    for t in range(model.horizon - 1):
        following = advance(t, states[-1], rare)
        limit = np.where((reach > 0) & (not isinstance(guide, Policy)), (t + 1) * reach, np.inf)
        states.append(np.clip(following, early[0] - limit, early[0] + limit))
    if not model.has_corners:
        return [chart.features(x) for x in states]
    # Corners put many states exactly on kinks of the value, where a gradient could be that of either side.
    pull = _NUDGE * rng.random((count, 1)) * (model.is_controlled & model.has_gradient)
    middle = np.mean(states, axis=(0, 1))
    return [
        chart.features(x + pull * (x[rng.permutation(count)] - x) + 1e-3 * pull * (middle - x))
        for x in states
    ]


def usable_rows(is_usable: BoolArray, t: int, pointer: str) -> IntArray:
    """Return row numbers in which usable rows stand in for the others, so that shapes stay as compiled."""
    if not is_usable.any():
        raise InputError(
            f"In period {t} this is undefined or overflows in every state tried. Give the actions a `min`, "
            "a `max` or constraints under which it is finite, or rescale the problem.",
            pointer,
        )
    return np.where(
        is_usable, np.arange(len(is_usable)), np.resize(np.flatnonzero(is_usable), len(is_usable))
    )
