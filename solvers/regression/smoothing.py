"""Kernel regression (Nadaraya and Watson) and local polynomials (Stone, Cleveland).

At a query x, with k the similarity, the polynomial p minimises Σ k(x, xᵢ) (yᵢ − p(xᵢ − x))², and the
prediction is p(0). Kernel regression takes a constant for p, which is then the weighted mean.
"""

import math
from abc import abstractmethod
from typing import Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.kernels import inline, kernel
from solvers.core.threads import parallel_map
from solvers.regression import local
from solvers.regression.cells import Cells
from solvers.regression.interface import Predictor, Sample, Trainer
from solvers.regression.normal_equations import accumulate, eliminate
from solvers.regression.polynomials import term_count, terms
from solvers.regression.scaling import as_columns
from solvers.regression.similarity import GAUSSIAN, SHAPES, Shape, weigh

# The bandwidths that are tried, in standard deviations; the distance between points grows as √features.
_BANDWIDTHS = np.geomspace(0.01, 6, 14)
_MOST_TERMS = 120  # Each query costs their square for every cell.
# A term is dropped if the earlier ones explain all but this share of it, in the window at hand.
_REDUNDANT = 1e-7
_LEFT_OUT = 1e100  # A squared distance at which a cell has no weight.


class SmoothingFit(local.LocalFit):
    type: Literal["smoothing"] = "smoothing"
    kernel: Shape = Field(description="How weight falls with distance.")
    bandwidth: float = Field(description="The kernel's width, in standard deviations of the features.")
    degree: int = Field(description="The degree of the local polynomial.")

    def _smooth(self, z: FloatArray) -> FloatArray:
        return _local_values(self.cells, z, np.full(len(z), -1), self.kernel, self.bandwidth, self.degree)


class _Smoother(Trainer):
    kernel: Shape = Field(default="gaussian", description="How weight falls with distance.")
    bandwidth: float | None = Field(
        default=None,
        ge=1e-9,
        le=1e9,
        description="The kernel's width, in standard deviations of the features. By default it is "
        "cross-validated.",
    )

    @abstractmethod
    def _degree(self, count: int, dimension: int) -> int: ...

    def _train(self, sample: Sample, seed: int, start: Predictor | None) -> SmoothingFit:
        scaling, target, sample = sample.standardized()
        cells, degree = local.summary(sample), self._degree(*sample.x.shape)
        return SmoothingFit(
            scaling=scaling,
            target=target,
            cells=cells,
            tabulated=local.is_large(sample),
            kernel=self.kernel,
            bandwidth=self.bandwidth or self._cross_validate(cells, degree),
            degree=degree,
        )

    def _cross_validate(self, cells: Cells, degree: int) -> float:
        """Return the bandwidth under which cells that are left out are best predicted by the others."""
        held = local.held_out(cells)

        def error(bandwidth: float) -> float:
            values = _local_values(cells, cells.centers[held], held, self.kernel, bandwidth, degree)
            return float(cells.weights[held] @ np.abs(values - cells.targets[held]))

        bandwidths = (_BANDWIDTHS * math.sqrt(cells.centers.shape[1])).tolist()
        return float(bandwidths[np.argmin(parallel_map(error, bandwidths))])


class KernelRegressor(_Smoother):
    """The mean of the training targets, weighed by similarity to the query."""

    type: Literal["kernel"] = "kernel"

    def _degree(self, count: int, dimension: int) -> int:
        return 0


class LocalPolynomialRegressor(_Smoother):
    """A polynomial fitted afresh around each query, with points weighed by similarity to it."""

    type: Literal["local_polynomial"] = "local_polynomial"
    degree: int | None = Field(
        default=None,
        ge=0,
        le=5,
        description="The degree of the polynomial. By default 2 in up to three features, and else 1.",
    )

    def _degree(self, count: int, dimension: int) -> int:
        suited = 2 if dimension <= 3 and count >= 10 * term_count(dimension, 2) else 1
        degree = suited if self.degree is None else self.degree
        if term_count(dimension, degree) > _MOST_TERMS:
            raise InputError(
                f"A local polynomial of degree {degree} in {dimension} features has more than "
                f"{_MOST_TERMS} terms. Lower its `degree`."
            )
        return degree


def _local_values(
    cells: Cells, queries: FloatArray, left_out: IntArray, shape: Shape, bandwidth: float, degree: int
) -> FloatArray:
    monomials = terms(queries.shape[1], degree)
    size, count = len(monomials), len(cells.targets)
    columns = np.ones((size + 1, count))
    columns[size] = cells.targets
    values = np.empty(len(queries))
    _fit_each(
        np.ascontiguousarray(queries),
        left_out,
        as_columns(cells.centers),
        np.ascontiguousarray(cells.weights),
        SHAPES.index(shape),
        bandwidth,
        monomials,
        columns,
        np.empty((2, count)),
        np.empty((size + 1, size + 1)),
        np.empty(size),
        values,
    )
    return values


@kernel()
def _fit_each(
    queries: FloatArray,
    left_out: IntArray,
    centers: FloatArray,
    masses: FloatArray,
    shape: int,
    bandwidth: float,
    monomials: IntArray,
    columns: FloatArray,
    scratch: FloatArray,
    products: FloatArray,
    solution: FloatArray,
    values: FloatArray,
) -> None:
    """Solve XᵀWX β = XᵀWy around each query; `columns` holds X's columns, then y."""
    size = len(monomials)
    weights = scratch[0]
    for query in range(len(queries)):
        point = queries[query]
        _window(point, left_out[query], centers, shape, bandwidth, size == 1, weights)
        for term in range(1, size):
            axis = monomials[term, 0]
            coordinate = point[axis]
            parent = columns[monomials[term, 2]]
            for cell in range(len(masses)):
                columns[term, cell] = parent[cell] * (centers[axis, cell] - coordinate)
        for cell in range(len(masses)):
            weights[cell] *= masses[cell]
        products[:] = 0.0
        accumulate(columns, weights, scratch[1], products)
        eliminate(products, _REDUNDANT, solution)
        values[query] = solution[0]


@inline
def _window(
    point: FloatArray,
    left_out: int,
    centers: FloatArray,
    shape: int,
    bandwidth: float,
    is_mean: bool,
    weights: FloatArray,
) -> None:
    """Weigh the cells, so that at least the nearest keeps a weight well above underflow."""
    weights[:] = 0.0
    for axis in range(len(point)):
        coordinate = point[axis]
        for cell in range(len(weights)):
            weights[cell] += (centers[axis, cell] - coordinate) ** 2
    if left_out >= 0:
        weights[left_out] = _LEFT_OUT
    # Positive floats are ordered as their bits are, and a minimum of integers vectorises.
    bits = weights.view(np.int64)
    least = bits[0]
    for cell in range(len(bits)):
        least = min(least, bits[cell])
    nearest = np.int64(least).view(np.float64)
    shift = 0.0
    scale = 1 / bandwidth**2
    if is_mean and shape == GAUSSIAN:
        shift = nearest  # A common factor of all the weights, which cancels.
    elif nearest * scale >= 1 - _REDUNDANT:
        scale = 0.5 / nearest  # The window is empty: widen it.
    for cell in range(len(weights)):
        weights[cell] = (weights[cell] - shift) * scale
    weigh(weights, shape)
