"""Summarises a large sample by the leaves of a k-d tree (Bentley), so local regression costs n log n."""

from typing import Self

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, Floats, FloatTable
from solvers.core.result import Record
from solvers.regression.interface import Sample


class Cells(Record):
    centers: FloatTable = Field(description="The weighted mean of each cell's points.")
    targets: Floats = Field(description="The weighted mean of its targets.")
    weights: Floats = Field(description="The sum of its weights.")
    counts: Floats = Field(description="The number of its points.")

    @classmethod
    def of(cls, sample: Sample, size: int) -> Self:
        """Halve the sample at medians until each cell holds at most `size` points, or equal ones only."""
        from scipy.spatial import cKDTree

        if size == 1:
            ones = np.ones(len(sample.y))
            return cls(centers=sample.x, targets=sample.y, weights=sample.weights, counts=ones)
        waiting, leaves = [cKDTree(sample.x, leafsize=size).tree], []
        while waiting:
            node = waiting.pop()
            if node.lesser:
                waiting += [node.greater, node.lesser]
            elif node.children:
                leaves.append(node.indices)
        order, counts = np.concatenate(leaves), np.array([len(leaf) for leaf in leaves])
        x, y, weights = (array[order] for array in sample)

        def total(values: FloatArray) -> FloatArray:
            return np.add.reduceat(values, counts.cumsum() - counts)

        return cls(
            centers=total(x * weights[:, None]) / total(weights)[:, None],
            targets=total(y * weights) / total(weights),
            weights=total(weights),
            counts=counts,
        )
