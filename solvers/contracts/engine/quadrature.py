"""Random rules for the mean of a function of one step's normals. Each is unbiased, and new for every path.

- One shock: the trapezoid rule in u, for z = a·sinh(u), under a random offset. It is exact to rounding for a
  smooth function, its error falls as 1/n² at a kink, and it reaches ten standard deviations.
- A shock and a jump: two such combs, without a jump and with one, weighted by their chances.
- A few shocks, and values that are smooth: the centre, and both ends of random orthogonal axes at a random
  radius (Genz and Monahan). It is exact for cubics.
- Otherwise: mirrored Sobol points under a random digital shift.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from solvers.contracts.engine.deal import Deal
from solvers.core.arrays import FloatArray
from solvers.core.kernels import kernel
from solvers.core.random_normals import PathIds, Stream
from solvers.core.vector_math import exp

# On fewer points, the weights' sum is off by more than 1e-8, and dividing by it would leave a bias.
FEWEST_POINTS = 16
_REACH, _BEND = 10.0, 3.2
# With more, Sobol's points do better at what kinks there are.
_MOST_RADIAL_POINTS = 32
GOLDEN = (math.sqrt(5) - 1) / 2


class Draws(NamedTuple):
    # By shock, by draw and by path; and by draw and by path.
    normals: FloatArray
    weights: FloatArray

    def mean(self, values: FloatArray) -> FloatArray:
        """Turn `[level, draw × path]` into `[level, path]`, ignoring any points after the draws."""
        means = np.zeros((len(values), self.weights.shape[1]))
        _add_weighted(values, self.weights, means)
        return means


def draw(deal: Deal, date: int, count: int, stream: Stream, ids: PathIds, spare: int = 0) -> Draws:
    """Return about `count` draws for each path, and room for `spare` more. `stream` is not quasi-random."""
    shocks, chance = deal.process.shock_count(date), deal.process.jump_chance(date)
    # One date's move changes a level's value little, while an ending bends or breaks a value outright.
    is_smooth = deal.levels is not None and not deal.payoffs and not deal.memory
    frames = (count - 1) // (2 * shocks) if is_smooth and count <= _MOST_RADIAL_POINTS else 0
    if shocks == 1 or chance:
        count = max(count, shocks * FEWEST_POINTS)
    elif frames:
        count = 2 * shocks * frames + 1
    normals, weights = np.empty((shocks, count + spare, len(ids))), np.empty((count, len(ids)))
    if shocks == 1:
        _comb(ndtr(stream.normals(date, 1, ids)[0]), normals[0, :count], weights)
    elif chance:
        offsets, half = ndtr(stream.child(date).normals(0, 3, ids)), count // 2
        _comb(offsets[0], normals[0, :half], weights[:half])
        _comb(offsets[1], normals[0, half:count], weights[half:])
        weights[:half] *= 1 - chance
        weights[half:] *= chance
        shares = (offsets[2] + GOLDEN * np.arange(half)[:, None]) % 1
        normals[1, :half], normals[1, half:count] = -np.inf, -ndtri(chance * (1 - shares))
    elif frames:
        gaussians = stream.child(date).normals(0, frames * (shocks**2 + shocks + 2), ids)
        _spherical_radial(gaussians.astype(float).reshape(-1, frames, len(ids)), normals, weights)
    else:
        half = count // 2
        sobol = Stream(stream.seed, antithetic=False, labels=(*stream.labels, date)).grouped(
            half.bit_length() - 1
        )
        points = (ids * np.uint32(half) + np.arange(half, dtype=np.uint32)[:, None]).ravel()
        normals[:, :half] = sobol.normals(0, shocks, points).reshape(shocks, half, len(ids))
        np.negative(normals[:, :half], out=normals[:, half:count])
        weights[:] = 1 / count
    return Draws(normals, weights)


@kernel(allocates=True)
def _comb(offsets: FloatArray, normals: FloatArray, weights: FloatArray) -> None:
    """Set z = a·sinh(u) at evenly spaced u, and weights in proportion to φ(z)·cosh(u)."""
    reach = math.asinh(_REACH / _BEND)
    spacing = 2 * reach / len(normals)
    rises = np.exp(spacing * offsets.astype(np.float64))
    falls, totals = 1 / rises, np.zeros(len(offsets))
    for index in range(len(normals)):
        growth = math.exp(index * spacing - reach)
        points, shares = normals[index], weights[index]
        for path in range(len(offsets)):
            up, down = rises[path] * growth, falls[path] / growth
            z = _BEND / 2 * (up - down)
            points[path] = z
            shares[path] = exp(-z * z / 2) * (up + down)
            totals[path] += shares[path]
    totals = 1 / totals
    for index in range(len(weights)):
        shares = weights[index]
        for path in range(len(offsets)):
            shares[path] *= totals[path]


def _spherical_radial(gaussians: FloatArray, normals: FloatArray, weights: FloatArray) -> None:
    """On each of d axes put ±r, with weight 1/2r², for r² a χ² of d + 2. The centre takes the rest.

    `gaussians` is `[number, frame, path]`, and the axes come from it by Gram and Schmidt.
    """
    size, (_, frames, paths) = len(normals), gaussians.shape
    axes = gaussians[: size * size].reshape(size, size, frames, paths)
    for index, axis in enumerate(axes):
        axis /= np.sqrt((axis * axis).sum(axis=0))
        axes[index + 1 :] -= (axes[index + 1 :] * axis).sum(axis=1, keepdims=True) * axis
    squares = (gaussians[size * size :] ** 2).sum(axis=0)
    ends = (axes * np.sqrt(squares)).swapaxes(0, 1).reshape(size, -1, paths)
    normals[:, : len(weights)] = np.concatenate([np.zeros((size, 1, paths)), ends, -ends], axis=1)
    weights[1:] = np.tile(0.5 / (frames * squares), (2 * size, 1))
    weights[0] = 1 - weights[1:].sum(axis=0)


@kernel()
def _add_weighted(values: FloatArray, weights: FloatArray, means: FloatArray) -> None:
    paths = weights.shape[1]
    for level in range(len(values)):
        total = means[level]
        for index in range(len(weights)):
            shares, found = weights[index], values[level, index * paths :]
            for path in range(paths):
                total[path] += shares[path] * found[path]
