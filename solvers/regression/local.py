"""What the local regressors share. Each answers from the training points near the query.

A small sample is kept whole. A large one is summarised by cells, so a query costs the same at any
sample size; in one or two features the fitted function is then also read off a fine grid.
"""

import math
from abc import abstractmethod
from functools import cached_property

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.threads import blocks, parallel_map
from solvers.regression.cells import Cells
from solvers.regression.interface import Predictor, Sample
from solvers.regression.scaling import Scaling

# More cells resolve finer detail, and every query costs in proportion.
MOST_CELLS = 1024
# More would steady the choice of k or bandwidth, at one query each for every candidate.
_HELD_OUT_CELLS = 512
# Nodes along each axis, by the number of features: each costs a query, and lessens interpolation's error.
_GRID_NODES = {1: 1024, 2: 96}
_GRID_MARGIN = 0.3  # Wider makes the grid coarser, and leaves fewer queries to be answered without it.
# Queries further out than this many standard deviations are moved in, so that no square overflows.
_FARTHEST = 1e6


class LocalFit(Predictor):
    scaling: Scaling = Field(description="Standardises the features.")
    target: Scaling = Field(description="Standardises the target.")
    cells: Cells = Field(description="The standardised sample, or its summary.")
    tabulated: bool = Field(description="Whether the function is smooth enough to be read off a grid.")

    @abstractmethod
    def _smooth(self, z: FloatArray) -> FloatArray:
        """Return the standardised value at each standardised point."""

    def _predict(self, x: FloatArray) -> FloatArray:
        z = self.scaling.apply(x).clip(-_FARTHEST, _FARTHEST)
        on_grid = self.tabulated and z.shape[1] in _GRID_NODES
        return self.target.undo(self._interpolate(z) if on_grid else self._smooth(z))

    def _interpolate(self, z: FloatArray) -> FloatArray:
        from scipy.ndimage import map_coordinates

        low, step, table = self._grid
        positions = (np.arcsinh(z) - low) / step
        values: FloatArray = map_coordinates(table, positions.T, order=1, cval=np.nan)
        is_outside = np.isnan(values)
        if is_outside.any():
            values[is_outside] = self._smooth(z[is_outside])
        return values

    @cached_property
    def _grid(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The nodes are even in arcsinh z: close where the data are, however long their tails."""
        warped = np.arcsinh(self.cells.centers)
        low, high = warped.min(axis=0) - _GRID_MARGIN, warped.max(axis=0) + _GRID_MARGIN
        axes, step = np.linspace(low, high, _GRID_NODES[len(low)], retstep=True)
        mesh = np.meshgrid(*np.sinh(axes).T, indexing="ij")
        nodes = np.stack(mesh, axis=-1).reshape(-1, len(low))
        values = parallel_map(lambda rows: self._smooth(nodes[rows]), blocks(len(nodes), 512))
        return low, step, np.concatenate(values).reshape(mesh[0].shape)


def summary(sample: Sample) -> Cells:
    """Return the points themselves if they are few, and else about `MOST_CELLS` cells."""
    return Cells.of(sample, math.ceil(len(sample.y) / MOST_CELLS * math.sqrt(2)) if is_large(sample) else 1)


def is_large(sample: Sample) -> bool:
    return len(sample.y) > MOST_CELLS


def held_out(cells: Cells, most: int = _HELD_OUT_CELLS) -> IntArray:
    """Choose the cells that cross-validation leaves out, one at a time.

    Their errors are scored by size, since squares would let the few lone cells in the tails decide.
    """
    count = len(cells.targets)
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)
