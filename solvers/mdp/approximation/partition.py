"""Partitions of the states: how they are split, merged and given representatives."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.labels import encode
from solvers.mdp.approximation.points import normalized


@dataclass(frozen=True, eq=False)
class Partition:
    """Clusters are numbered from 0, in the order of their first members."""

    clusters: IntArray
    count: int

    @classmethod
    def of(cls, keys: IntArray) -> Self:
        """Put the states that share a key together."""
        distinct, clusters = encode(keys.astype(np.int64))
        return cls(clusters, len(distinct))

    def isolating(self, is_alone: BoolArray) -> Self:
        return self.of(np.where(is_alone, self.count + np.arange(len(is_alone)), self.clusters))

    def split(self, values: FloatArray, width: float) -> Self:
        """Split clusters until their members differ by at most `width` in each row of `values`."""
        partition = self
        for row in values.reshape(-1, len(self.clusters)):
            if (is_nan := np.isnan(row)).any():
                partition, row = self.of(2 * partition.clusters.astype(np.int64) + is_nan), np.nan_to_num(row)
            partition = partition._split_row(row, width)
        return partition

    def _split_row(self, values: FloatArray, width: float) -> Self:
        low, high = np.full(self.count, np.inf), np.full(self.count, -np.inf)
        np.minimum.at(low, self.clusters, values)
        np.maximum.at(high, self.clusters, values)
        states = np.flatnonzero((high > low + width)[self.clusters])
        if not len(states):
            return self
        states = states[np.lexsort((values[states], self.clusters[states]))]
        ordered = values[states]
        # Cutting at gaps first keeps values that differ by rounding from straddling the edge of a bin.
        is_cut = np.append(True, (np.diff(self.clusters[states]) != 0) | (ordered[1:] > ordered[:-1] + width))
        if width:
            bins = np.floor((ordered - ordered[is_cut][np.cumsum(is_cut) - 1]) / width)
            is_cut[1:] |= bins[1:] != bins[:-1]
        keys = self.clusters.astype(np.int64)
        keys[states] = self.count + np.cumsum(is_cut)
        return self.of(keys)

    def least(self, scores: FloatArray | IntArray) -> IntArray:
        """Return each cluster's first member of least score."""
        lowest, first = np.full(self.count, np.inf), np.full(self.count, len(scores))
        np.minimum.at(lowest, self.clusters, scores.astype(np.float64))
        candidates = np.flatnonzero(scores == lowest[self.clusters])
        np.minimum.at(first, self.clusters[candidates], candidates)
        return first

    def representatives(self, points: FloatArray | None) -> IntArray:
        """Return each cluster's member nearest to its mean or, with no points, its first."""
        sizes, squares = np.bincount(self.clusters), np.zeros(len(self.clusters))
        for column in [] if points is None else normalized(points).T:
            squares += (column - (np.bincount(self.clusters, column) / sizes)[self.clusters]) ** 2
        return self.least(squares)
