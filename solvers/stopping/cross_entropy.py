"""Finds the drifts of a `Tilt` by the cross-entropy method (Rubinstein), as an EM iteration on a mixture.

Let h be a path's best reward. The mean of hᵖ comes from the paths where hᵖ times their density is large. For
p = 1 that is where the value lies, for p = 2 its variance, and for p = 4 the error of that variance. A scan
along rays from the origin gives first drifts. Each round then samples the mixture, and moves each drift to
the mean of the paths that it answers for, weighted by those three products.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.paths import PathSource
from solvers.core.random_normals import Singles, Stream, path_ids
from solvers.stopping.tilting import Tilt

_POWERS = np.array([1.0, 2.0, 4.0])
# The shares of the paths that serve each power, and of those with no drift.
# The fourth power is needed only for the kurtosis.
_SEARCH_SHARES, _FINAL_SHARES, _PLAIN_SHARE = np.array([0.6, 0.3, 0.1]), np.array([0.8, 0.2, 0]), 0.25
# In standard deviations. Past the last, a probability is below 1e-260.
RADII = np.array([1, 2, 3, 4, 5, 6, 7.5, 9, 11, 14, 18, 23, 29, 35])
# More rays, paths or drifts would find stranger rewards, and slow the search before every formula.
_RANDOM_RAYS, _PATHS_PER_POINT, _MOST_DRIFTS = 16, 8, 400
# A ray is dropped if its best product is this far below the best of all, in logarithms.
_NEGLIGIBLE = 25.0
# The search is done after so many rounds whose weighted paths are worth so many plain ones.
_GOOD_ROUNDS, _EFFECTIVE_PATHS, _EFFECTIVE_PER_DRIFT, _MOST_ROUNDS = 2, 32, 2, 20
# Until then the paths of a round double, within these limits and that on the numbers it takes.
_PATHS, _PATHS_PER_DRIFT, _MOST_WORK = (2**12, 2**19), 48, 2**24
# A drift that found nothing grows so much: faster could step over a narrow reward.
_OUTWARD = 1.1
# Drifts this near are merged, and one with less than this part of an equal share is dropped.
_SAME_DRIFT, _LEAST_SHARE = 0.7, 1e-4
# Each drift is given this part of an equal share on top, so that one unlucky round cannot starve it.
_SPARE_SHARE = 0.3

# What stopping pays at a date, in double precision and never negative.
Payoff = Callable[[int, Singles], FloatArray]


class Search(NamedTuple):
    tilt: Tilt
    # False if a few paths still carry all the weight, or if the reward lies in more places than have drifts.
    is_settled: bool


class _Best(NamedTuple):
    """Each path's best reward, with W and the time there."""

    log_rewards: FloatArray
    motion: FloatArray
    times: FloatArray


def search(
    source: PathSource, payoff: Payoff, can_stop: BoolArray, rays: FloatArray, stream: Stream
) -> Search | None:
    """Return None if no path is paid. `rays` are the unit drifts in which a reward is likeliest to hide."""

    def sample(tilt: Tilt, stream: Stream, paths: int) -> _Best:
        ids = path_ids(slice(0, paths))
        best, motion, times = np.zeros(paths), np.zeros((source.factor_count, paths)), np.ones(paths)
        for reached in tilt.walk(source, stream, ids, source.start(ids)):
            if can_stop[reached.step]:
                paid = payoff(reached.step, reached.states)
                is_better = paid > best
                np.copyto(motion, reached.motion, where=is_better)
                best, times = np.maximum(best, paid), np.where(is_better, reached.time, times)
        with np.errstate(divide="ignore"):
            return _Best(np.log(best), motion, times)

    tilt = _scan(sample, rays, stream.child(0))
    if tilt is None:
        return None
    paths, good_rounds = _PATHS[0], 0
    for attempt in range(_MOST_ROUNDS):
        best = sample(tilt, stream.child(1, attempt), max(paths, _PATHS_PER_DRIFT * len(tilt.shares)))
        effective_paths = 0.0
        if np.isfinite(best.log_rewards).any():
            sampled, (tilt, effective_paths) = (tilt, best), _improved(tilt, best, _SEARCH_SHARES)
        if effective_paths < max(_EFFECTIVE_PATHS, _EFFECTIVE_PER_DRIFT * len(tilt.shares)):
            work = max(len(can_stop) * source.factor_count, len(tilt.shares))
            paths = int(min(2 * paths, np.clip(_MOST_WORK // work, *_PATHS)))
        elif (good_rounds := good_rounds + 1) == _GOOD_ROUNDS:
            break
    if not good_rounds:
        return Search(tilt, False)
    tilt = _improved(*sampled, _FINAL_SHARES)[0]
    return Search(tilt, len(tilt.shares) <= _MOST_DRIFTS)


def _scan(sample: Callable[[Tilt, Stream, int], _Best], rays: FloatArray, stream: Stream) -> Tilt | None:
    """Keep, for each ray and power, the drift at which a few paths show the greatest product."""
    random = np.random.default_rng(stream.seed).standard_normal((_RANDOM_RAYS, rays.shape[1]))
    rays = np.vstack([rays, random / np.linalg.norm(random, axis=1, keepdims=True)])
    rays = np.unique(np.vstack([rays, -rays]).round(6), axis=0)
    points = (rays[:, None] * RADII[:, None]).reshape(-1, rays.shape[1])
    scan = Tilt(drifts=points, shares=np.full(len(points), 1 / len(points)))
    paths = max(_PATHS_PER_POINT * len(points), _PATHS[0])
    best = sample(scan, stream, paths)
    owners = scan.components(stream, path_ids(slice(0, paths)))
    products = np.full((len(_POWERS), len(points)), -np.inf)
    for row, power in zip(products, _POWERS, strict=True):
        np.logaddexp.at(row, owners, power * best.log_rewards)
    if np.isinf(products).all():
        return None
    products = products.reshape(len(_POWERS), len(rays), len(RADII)) - RADII**2 / 2
    by_ray = products.max(axis=2)
    powers, kept = np.nonzero(by_ray >= by_ray.max(axis=1, keepdims=True) - _NEGLIGIBLE)
    drifts = rays[kept] * RADII[products.argmax(axis=2)[powers, kept], None]
    # The scan is too noisy to give shares, but its order says which drifts to keep.
    scores = (by_ray - by_ray.max(axis=1, keepdims=True))[powers, kept]
    return _mixture(drifts, 1 + np.exp(scores / _NEGLIGIBLE))


def _improved(tilt: Tilt, best: _Best, power_shares: FloatArray) -> tuple[Tilt, float]:
    """Take one step of EM. Also return how many plain paths the sample is worth for the mean and variance."""
    densities = tilt.log_densities(best.motion, best.times)
    log_weights = -logsumexp(densities, axis=0)
    products = _POWERS[:, None] * best.log_rewards + log_weights
    by_power, moments = softmax(products, axis=1), logsumexp(products, axis=1) - np.log(len(log_weights))
    weights = np.exp(densities + log_weights) * (power_shares @ by_power)
    totals = weights.sum(axis=1) + 1e-100
    means = weights @ best.motion.T / (weights @ best.times + 1e-100)[:, None]
    # The mean of few paths in many dimensions is mostly noise.
    counts = totals**2 / (np.square(weights).sum(axis=1) + 1e-200)
    trust = counts / (counts + tilt.drifts.shape[1])
    measured = {
        "paid_probability": float(
            np.exp(log_weights[np.isfinite(best.log_rewards)]).sum() / len(log_weights)
        ),
        "kurtosis": float(np.exp(min(moments[2] - 2 * moments[1], 700))),
    }
    # A drift whose own paths were not paid may yet be near a reward: it keeps a share, and looks farther out.
    is_idle = np.exp(densities + log_weights) @ np.isfinite(best.log_rewards) < 1
    drifts = np.where(
        is_idle[:, None], _OUTWARD * tilt.drifts, tilt.drifts + trust[:, None] * (means - tilt.drifts)
    )
    is_drift = tilt.drifts.any(axis=1)
    totals = np.where(is_idle & is_drift, np.maximum(totals, _SPARE_SHARE * totals.mean()), totals)
    moved = _mixture(drifts, totals)
    return moved.model_copy(update=measured), float(1 / np.square(by_power[:2]).sum(axis=1).max())


def _mixture(drifts: FloatArray, masses: FloatArray) -> Tilt:
    """Merge the drifts that are near each other, drop those that serve nothing, and add the drift 0."""
    kept: list[int] = []
    masses = masses.copy()
    for index in np.argsort(-masses, kind="stable"):
        distances = np.linalg.norm(drifts[kept] - drifts[index], axis=1)
        if kept and distances.min() < _SAME_DRIFT:
            masses[kept[distances.argmin()]] += masses[index]
        else:
            kept.append(int(index))
    kept = [index for index in kept if masses[index] > _LEAST_SHARE * masses[kept].mean()][:_MOST_DRIFTS]
    masses = masses[kept] + _SPARE_SHARE * masses[kept].mean()
    shares = np.append((1 - _PLAIN_SHARE) * masses / masses.sum(), _PLAIN_SHARE)
    return Tilt(drifts=np.vstack([drifts[kept], np.zeros(drifts.shape[1])]), shares=shares)
