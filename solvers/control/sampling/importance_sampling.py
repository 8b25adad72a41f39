"""Distributions of whole paths of noise, for importance sampling.

All noise is a transform of standard normals. The range of each is cut into cells: the outcomes of finite
noise, and bands of half a standard deviation otherwise. A *component* gives every cell of every draw a new
probability, and leaves the draws independent and unchanged within a cell. A proposal q is a mixture of
components, and a path drawn from it has the weight p/q. With the true p as one component, no weight is large
(Hesterberg's defensive mixture).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, ndtr, ndtri, softmax

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.formulas.distributions import Distribution, Finite, JointNoise, Outcomes

# A cell's width, and how far out cells go. Narrower ones follow a threshold better, and need more paths.
_BAND, _DEEPEST = 0.5, 8.0
# A fit is blended with a prior worth this many paths, trusted at most this far, and spread to neighbouring
# cells. Each keeps it from ruling out what a small sample lacks, and slows its approach to the loss.
_PRIOR_PATHS, _MOST_TRUST, _SPILL = 4.0, 0.9, 0.4
# These find a tilt to within 0.004, well inside the noise of its target.
_BISECTIONS, _STEEPEST_TILT = 12, 16.0
# A period's draws get nodes of their own, which cost time, where E[(q/p)²] is above this: a shift of 1.4σ.
_NOTABLE_DIVERGENCE = 7.0
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of one period's normals. Rows are padded with cells that have no probability."""

    edges: FloatArray  # [normal, cell + 1]
    variables: LabelArray  # For each normal, the name of the variable that it belongs to.

    @classmethod
    def of(cls, noise: JointNoise) -> Self:
        rows = [(name, edges) for name, each in noise.variables.items() for edges in _inner_edges(each)]
        edges = np.full((len(rows), max((len(inner) for _, inner in rows), default=0) + 2), np.inf)
        for row, (_, inner) in zip(edges, rows, strict=True):
            row[: len(inner) + 1] = -np.inf, *inner
        return cls(edges, np.array([name for name, _ in rows]))

    @cached_property
    def probabilities(self) -> FloatArray:
        low, high = self.edges[:, :-1], self.edges[:, 1:]
        return np.asarray(np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low)))

    @cached_property
    def centers(self) -> FloatArray:
        """The median normal of each cell."""
        rows, cells = np.arange(len(self.edges))[:, None], np.arange(self.probabilities.shape[1])
        return np.where(self.probabilities > 0, self.normals(rows, cells, np.array(0.5)), 0)

    def normals(self, rows: IntArray, cells: IntArray, quantiles: FloatArray) -> FloatArray:
        """Return the normals at some quantiles of their cells."""
        low, high = self.edges[rows, cells], self.edges[rows, cells + 1]
        size = self.probabilities[rows, cells]
        is_upper = low > 0  # These are counted from the top, which keeps the digits of a tail.
        share = ndtr(np.where(is_upper, -high, low)) + size * np.where(is_upper, 1 - quantiles, quantiles)
        normals = np.where(is_upper, -1, 1) * ndtri(np.clip(share, TINY, 1 - 2**-53))
        return np.asarray(np.clip(normals, np.nextafter(low, np.inf), high))

    def indicators(self, normals: FloatArray) -> sparse.csr_array:
        """Turn `[path, period, normal]` into a row for each path, with a 1 for each cell that it meets."""
        cells = np.empty(normals.shape, dtype=int)
        for row, edges in enumerate(self.edges):
            cells[..., row] = np.searchsorted(edges[1:], normals[..., row])
        count, draws, width = len(normals), normals[0].size, self.probabilities.shape[1]
        columns = (cells.reshape(count, draws) + width * np.arange(draws)).ravel()
        starts = draws * np.arange(count + 1)
        return sparse.csr_array((np.ones(len(columns)), columns, starts), shape=(count, draws * width))

    def stressed(self, share: float, depth: float) -> FloatArray:
        """Return a component in which a `share` of the draws meet all cells likelier than `depth` alike."""
        wide = self.probabilities / (self.probabilities + depth)
        return np.asarray((1 - share) * self.probabilities + share * wide / wide.sum(axis=1, keepdims=True))

    def fitted(self, indicators: sparse.csr_array, weights: FloatArray) -> FloatArray:
        """Return a component like some weighted paths: the cross-entropy update, kept from their noise.

        Each draw is tilted exponentially to its mean. Then all the draws of a variable share one correction
        of their shape, which catches a loss that any one of them may cause.
        """
        weights = weights / weights.sum()
        observed = (weights @ indicators).reshape(-1, *self.probabilities.shape)
        means, squares = ((observed * self.centers**power).sum(axis=2) for power in (1, 2))
        usual = (self.probabilities * self.centers).sum(axis=1)
        size = 1 / (weights @ weights)
        for rows in self._groups:
            shifts = means[:, rows] - usual[rows]
            variance = (squares[:, rows] - means[:, rows] ** 2).mean() + shifts.var() / size
            # What all the draws share, then those of one entry, those of one period, and each alone.
            fitted = np.full(shifts.shape, shifts.mean())
            for axes in (0, 1, ()):
                effects = (shifts - fitted).mean(axis=axes, keepdims=True)
                if effects.size < shifts.size or axes == ():
                    fitted += _shrunk(effects, variance, size * shifts.size / effects.size)
            means[:, rows] = usual[rows] + fitted
        component = self._tilted(means)
        for rows in self._groups:
            seen, expected = (each[:, rows].sum(axis=(0, 1)) for each in (observed, component))
            # A threshold lies inside some cell, which few paths meet, so an excess spills to both sides.
            seen += np.convolve(np.maximum(seen - expected, 0), [_SPILL, 0, _SPILL])[1:-1]
            evidence = size * np.maximum(seen, expected)
            trust = np.minimum(evidence / (evidence + _PRIOR_PATHS), _MOST_TRUST)
            component[:, rows] *= 1 - trust + trust * seen / np.maximum(expected, TINY)
        return _normalised(component)

    def mirrored(self, component: FloatArray) -> FloatArray:
        """Return a component that favours −z as much as this one favours z."""
        opposite = np.array(
            [np.searchsorted(edges[1:], -z) for edges, z in zip(self.edges, self.centers, strict=True)]
        )
        ratios = component / np.maximum(self.probabilities, TINY)
        return _normalised(self.probabilities * np.take_along_axis(ratios, opposite[None], axis=2))

    def pooled(self, component: FloatArray) -> FloatArray:
        """Return a component that treats all the draws of a variable as this one treats them on average."""
        result = np.empty_like(component)
        for rows in self._groups:
            usual, favoured = self.probabilities[rows], component[:, rows].sum(axis=(0, 1))
            result[:, rows] = usual * favoured / np.maximum(usual.sum(axis=0), TINY)
        return _normalised(result)

    @cached_property
    def _groups(self) -> list[BoolArray]:
        return [self.variables == name for name in np.unique(self.variables)]

    def _tilted(self, means: FloatArray) -> FloatArray:
        """Return the distributions p·exp(θz) that have these means, with θ found by bisection."""
        slopes = np.zeros_like(means)
        for step in _STEEPEST_TILT / 2 ** np.arange(1, _BISECTIONS + 1):
            tilted = _normalised(self.probabilities * np.exp(slopes[..., None] * self.centers))
            slopes += step * np.sign(means - (tilted * self.centers).sum(axis=2))
        return tilted


@dataclass(frozen=True, eq=False)
class Proposal:
    cells: Cells
    components: FloatArray  # [component, period, normal, cell]
    shares: FloatArray

    @classmethod
    def mixing(cls, cells: Cells, horizon: int, parts: list[tuple[float, FloatArray]]) -> Self:
        """Mix components in proportion to their shares. One without periods is the same in each."""
        shape = (horizon, *cells.probabilities.shape)
        shares = np.array([share for share, _ in parts])
        components = np.array([np.broadcast_to(part, shape) for _, part in parts])
        return cls(cells, components, shares / shares.sum())

    def parts(self, total: float) -> list[tuple[float, FloatArray]]:
        return list(zip(total * self.shares, self.components, strict=True))

    def draw(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return independent paths of normals, `[path, period, normal]`."""
        return self.quantiles(rng.random(count), rng.random((count, *self.components.shape[1:3])))

    def quantiles(self, choices: FloatArray, uniforms: FloatArray) -> FloatArray:
        """Turn uniforms into normals. `choices` has one more for each path, which picks its component."""
        _, horizon, size, width = self.components.shape
        chosen = np.searchsorted(np.cumsum(self.shares[:-1]), choices)[:, None, None]
        first = width * (chosen * horizon * size + np.arange(horizon * size).reshape(horizon, size))
        cells = np.zeros(uniforms.shape, dtype=int)
        for step in 2 ** np.arange(width.bit_length())[::-1]:  # A binary search in every row at once.
            trial = np.minimum(cells + step, width - 1)
            cells = np.where(self._cumulative[first + trial] <= uniforms, trial, cells)
        within = (uniforms - self._cumulative[first + cells]) / self.components.ravel()[first + cells]
        return self.cells.normals(np.arange(size), cells, np.clip(within, 0, 1))

    def weights(self, normals: FloatArray) -> FloatArray:
        """Return p/q for each path."""
        return self.weights_of(self.cells.indicators(normals))

    def weights_of(self, indicators: sparse.csr_array) -> FloatArray:
        ratios = indicators @ self._log_ratios + np.log(self.shares)
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(-logsumexp(ratios, axis=1)))

    def reshared(self, indicators: sparse.csr_array, weights: FloatArray, least: float) -> Self:
        """Fit the shares to weighted paths by EM, and drop the components that get less than `least`."""
        ratios, shares = indicators @ self._log_ratios, self.shares
        for _ in range(5):
            shares = weights @ softmax(ratios + np.log(shares + TINY), axis=1) / weights.sum()
        return self._only(shares >= min(least, shares.max()), shares)

    def in_period(self, t: int) -> Self:
        return replace(self, components=self.components[:, t : t + 1])

    def notable(self, noise: JointNoise) -> Self | None:
        """Return the components that notably move some variables, for those variables alone."""
        rows = np.isin(self.cells.variables, list(noise.variables))
        cells = Cells(self.cells.edges[rows], self.cells.variables[rows])
        part = type(self)(cells, self.components[:, :, rows], self.shares)
        moments = (part.components**2 / np.maximum(cells.probabilities, TINY)).sum(axis=3)
        is_notable = np.log(moments).sum(axis=(1, 2)) > np.log(_NOTABLE_DIVERGENCE)
        return part._only(is_notable, self.shares) if is_notable.any() else None

    def _only(self, is_kept: BoolArray, shares: FloatArray) -> Self:
        shares = shares[is_kept]
        return replace(self, components=self.components[is_kept], shares=shares / shares.sum())

    @cached_property
    def _cumulative(self) -> FloatArray:
        """The probability below each cell. No uniform reaches the padding."""
        below = np.cumsum(self.components, axis=3) - self.components
        is_padding = np.cumsum(self.components[..., ::-1], axis=3)[..., ::-1] == 0
        return np.where(is_padding, np.inf, below).ravel()

    @cached_property
    def _log_ratios(self) -> FloatArray:
        ratios = np.maximum(self.components, TINY) / np.maximum(self.cells.probabilities, TINY)
        return np.ascontiguousarray(np.log(ratios).reshape(len(ratios), -1).T)


def _normalised(masses: FloatArray) -> FloatArray:
    return np.asarray(masses / masses.sum(axis=-1, keepdims=True))


def _shrunk(effects: FloatArray, variance: float, sample_size: float) -> FloatArray:
    """Pull estimates toward 0, as James and Stein do, but spare those that stand out of the noise."""
    noise = variance / sample_size
    stands_out = effects**2 > 2 * np.log(2 * effects.size) * noise
    rest = effects[~stands_out]
    trust = max(1 - noise * rest.size / max(rest @ rest, TINY), 0)
    return np.asarray(np.where(stands_out, 1, trust) * effects / (1 + 1 / sample_size))


def _inner_edges(variable: Distribution) -> list[FloatArray]:
    if isinstance(variable, Finite):
        return list(map(_outcome_edges, variable.parts))
    return [np.arange(-_DEEPEST, _DEEPEST + _BAND, _BAND)] * variable.dimension


def _outcome_edges(part: Outcomes) -> FloatArray:
    """Neighbours share a cell if they lie in one band, and their probabilities in one power of ten."""
    bands = np.floor(np.append(part.thresholds, np.inf) / _BAND)
    decades = np.floor(np.log10(part.probabilities[part.order]))
    return np.compress((np.diff(bands) != 0) | (np.diff(decades) != 0), part.thresholds)
