"""Counter-based normal draws: any path's draw in any dimension, computed when it is needed.

Paths are numbered, and each group of 2ᵇ consecutive numbers is one independent sample. Within a group
the points are a digital net (Sobol's, antithetic pairs, or both) under a random digital shift, which a
hash of the group and the dimension supplies. So every point is uniform, nothing is stored, and paths may
be dropped, redrawn or split among threads without changing a number.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from solvers.core.kernels import inline, kernel
from solvers.core.vector_math import normal_quantile

# Arrays of float32. NumPy's stubs would take most arithmetic on them to give float64.
Singles: TypeAlias = NDArray[Any]
PathIds: TypeAlias = NDArray[np.uint32]

# A larger net integrates more evenly, but each bit costs every draw an XOR.
MOST_GROUP_BITS = 14
_SOBOL_DIMENSIONS = 1024
# Past Sobol's dimensions come random nets, and past those the table repeats under other shifts.
_DIMENSIONS = 4096
_ALL_BITS = 2**32 - 1


@dataclass(frozen=True)
class Stream:
    """Streams that differ in `seed` or `labels` are independent."""

    seed: int
    quasi_random: bool = True
    antithetic: bool = True
    group_bits: int = MOST_GROUP_BITS
    labels: tuple[int, ...] = ()

    def child(self, *labels: int) -> Self:
        return replace(self, labels=self.labels + labels)

    def grouped(self, bits: int) -> Self:
        return replace(self, group_bits=min(max(bits, int(self.antithetic)), MOST_GROUP_BITS))

    def normals(self, first: int, count: int, ids: PathIds) -> Singles:
        """Return standard normals by dimension, from `first` on, and by path."""
        table = _directions(self.quasi_random, self.antithetic)
        bits = self.group_bits if self.quasi_random else int(self.antithetic)
        normals = np.empty((count, len(ids)), np.float32)
        _fill_normals(self._key, table, bits, first, ids, normals)
        return normals

    @cached_property
    def _key(self) -> np.uint64:
        sequence = np.random.SeedSequence(self.seed, spawn_key=self.labels)
        return np.uint64(sequence.generate_state(1, np.uint64)[0])


def path_ids(paths: slice) -> PathIds:
    return np.arange(paths.start, paths.stop, dtype=np.uint32)


@cache
def _directions(quasi_random: bool, antithetic: bool) -> NDArray[np.uint32]:
    """Return, by dimension, what each bit of a path's number XORs into its point."""
    table = _sobol_directions() if quasi_random else np.zeros((1, MOST_GROUP_BITS), np.uint32)
    if antithetic:  # Flipping every bit turns u into 1 − u.
        table = np.insert(table[:, :-1], 0, _ALL_BITS, axis=1)
    return np.ascontiguousarray(table)


@cache
def _sobol_directions() -> NDArray[np.uint32]:
    from scipy.stats import qmc

    table = np.random.default_rng(0).integers(2**32, size=(_DIMENSIONS, MOST_GROUP_BITS), dtype=np.uint32)
    sobol = qmc.Sobol(_SOBOL_DIMENSIONS, scramble=False, bits=32)
    for bit in range(MOST_GROUP_BITS):
        # SciPy counts in Gray code, in which 2ᵇ⁺¹ − 1 has only bit b set.
        sobol.fast_forward(2 ** (bit + 1) - 1 - sobol.num_generated)
        table[:_SOBOL_DIMENSIONS, bit] = sobol.random(1)[0] * 2**32
    return table


@inline
def _split_mix(state: Any) -> Any:
    """The output function of SplitMix64."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inline
def _mix(word: Any) -> Any:
    """Permute 32 bits so that each affects all (Wellons's lowbias32). The casts keep the lanes narrow."""
    word = np.uint32(np.uint32(word ^ (word >> 16)) * np.uint32(0x7FEB352D))
    word = np.uint32(np.uint32(word ^ (word >> 15)) * np.uint32(0x846CA68B))
    return np.uint32(word ^ (word >> 16))


@inline
def _flipped(point: Any, member: Any, directions: NDArray[np.uint32], bit: int) -> Any:
    """XOR in that bit's direction, if the bit is set in `member`."""
    is_set = np.int32(np.int32(member << (31 - bit)) >> 31)
    return np.uint32(point ^ (directions[bit] & np.uint32(is_set)))


@kernel(reorder=False)
def _fill_normals(
    key: np.uint64, table: NDArray[np.uint32], bits: int, first: int, ids: PathIds, normals: Singles
) -> None:
    """Set each draw to Φ⁻¹ of the net's point XOR hash(dimension, group)."""
    group_bits = np.uint32(bits & 15)
    in_group = np.uint32((1 << group_bits) - 1)
    for row in range(len(normals)):
        dimension = first + row
        keys = _split_mix(key + np.uint64(dimension) * np.uint64(0x9E3779B97F4A7C15))
        inner_key = np.uint32(keys)
        outer_key = np.uint32(keys >> np.uint64(32))
        directions = table[dimension % len(table)]
        draws = normals[row]
        # Two short loops overlap their iterations far better than one long one.
        for path in range(len(ids)):
            group = np.uint32(ids[path] >> group_bits)
            member = np.uint32(ids[path] & in_group)
            point = _mix(np.uint32(_mix(np.uint32(group ^ inner_key)) + outer_key))
            point = _flipped(point, member, directions, 0)
            if group_bits > 1:  # A loop of fixed length is unrolled, and pairs are spared it.
                for bit in range(1, MOST_GROUP_BITS):
                    point = _flipped(point, member, directions, bit)
            draws[path] = (np.float32(np.int32(point)) + np.float32(0.5)) * np.float32(2.0**-32)
        # Each is now a signed tail probability, which keeps both tails as fine as the bits allow.
        for path in range(len(ids)):
            tail = draws[path]
            draw = normal_quantile(abs(tail))
            draws[path] = -draw if tail < 0 else draw
