"""The states on which each period is trained: those that the policy reaches, and more around them."""

import numpy as np

from solvers.control.policies.policy import Policy
from solvers.control.problems.parameterization import Parameterization
from solvers.control.sampling.importance_sampling import Proposal
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError

# The factor on the noise, and the share of paths led to rare losses. More trades usual states for far ones.
_WIDENING, _RARE_SHARE = 1.2, 0.4
# Shares of the paths that start 0 to 3 periods on. Later ones trade the initial state for a range around it.
_START_SHARES = np.array([0.5, 0.3, 0.1, 0.1])
# Under a first guess a state may grow by this many times its first move, or its own size, in each period.
# More would cover more states, too thinly to fit any.
_GROWTH = 3.0
# The most that a state moves toward another, as a share of the way. More would leave the kinks unsampled.
_NUDGE = 0.05


def explore(
    coordinates: Parameterization,
    behaviour: Policy | FloatArray,
    jitter: FloatArray,
    losses: Proposal | None,
    count: int,
    rng: np.random.Generator,
) -> list[FloatArray]:
    """Return each period's features under a policy or constant outputs, perturbed, with wider noise.

    Only feasible actions are taken, so the states are ones that the problem can reach. Some of the paths
    lead to the rare `losses`, if there are any.
    """
    model = coordinates.model
    strengths = rng.random((count, 1)) ** 2
    rare = losses.draw(int(_RARE_SHARE * count), rng) if losses else None

    def advance(t: int, x: FloatArray, rare: FloatArray | None = None) -> FloatArray:
        raw = (
            behaviour.local_search(t, x, behaviour.raw(t, x)) if isinstance(behaviour, Policy) else behaviour
        )
        perturbed = coordinates.clip(t, x, raw) + strengths * jitter * rng.standard_normal(
            (count, len(jitter))
        )
        normals = _WIDENING * rng.standard_normal((count, model.noise.dimension))
        if rare is not None:
            normals[: len(rare)] = rare[:, t]
        noise = model.noise.from_normals(normals)
        following = model.step(t, x, coordinates.act(t, x, perturbed), noise)[1]
        features = coordinates.features(np.clip(following, model.states.low, model.states.high))
        return np.asarray(
            coordinates.states(features[usable_rows(np.isfinite(features).all(axis=1), t, "/next")])
        )

    early = [coordinates.states(coordinates.features(np.tile(model.initial, (count, 1))))]
    for t in range(min(len(_START_SHARES) - 1, model.horizon)):
        early.append(advance(t, early[-1]))
    shares = _START_SHARES[: len(early)]
    states = [np.array(early)[rng.choice(len(early), count, p=shares / shares.sum()), np.arange(count)]]
    # An unstable system that is not yet controlled would spread the sample far too wide.
    reach = _GROWTH * (np.abs(early[0][0]) + np.abs(np.array(early) - early[0]).max(axis=(0, 1)))
    for t in range(model.horizon - 1):
        following = advance(t, states[-1], rare)
        limit = np.where((reach > 0) & (not isinstance(behaviour, Policy)), (t + 1) * reach, np.inf)
        states.append(np.clip(following, early[0] - limit, early[0] + limit))
    if not model.has_corners:
        return [coordinates.features(x) for x in states]
    # Corners put many states exactly on kinks of the value, where a gradient could be that of either side.
    pull = _NUDGE * rng.random((count, 1)) * (model.is_controlled & model.has_gradient)
    middle = np.mean(states, axis=(0, 1))
    return [
        coordinates.features(x + pull * (x[rng.permutation(count)] - x) + 1e-3 * pull * (middle - x))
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
    count = len(is_usable)
    return np.where(is_usable, np.arange(count), np.resize(np.flatnonzero(is_usable), count))
