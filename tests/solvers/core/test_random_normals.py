import numpy as np
import pytest
from scipy import stats

from solvers.core.random_normals import Stream, path_ids

IDS = path_ids(slice(0, 2**14))


@pytest.mark.parametrize("quasi_random", [False, True])
@pytest.mark.parametrize("first", [0, 1020, 4090])
def test_draws_are_uncorrelated_standard_normals(quasi_random, first):
    draws = Stream(1, quasi_random, antithetic=False).grouped(6).normals(first, 8, IDS)
    assert min(stats.kstest(row, "norm").pvalue for row in draws) > 1e-4
    assert np.abs(np.corrcoef(draws) - np.eye(8)).max() < (0.2 if quasi_random else 0.04)


def test_a_draw_depends_only_on_its_path_and_dimension():
    stream, some = Stream(2), IDS[[7, 300, 9001]]
    assert np.array_equal(stream.normals(3, 2, some), stream.normals(0, 5, IDS)[3:, some])
    assert not np.array_equal(stream.normals(0, 1, some), stream.child(0).normals(0, 1, some))


def test_antithetic_paths_come_in_mirrored_pairs():
    for quasi_random in (False, True):
        draws = Stream(3, quasi_random).normals(0, 4, IDS)
        assert np.allclose(draws[:, ::2], -draws[:, 1::2], atol=1e-5)


def test_each_group_of_sobol_points_fills_every_stratum():
    points = stats.norm.cdf(Stream(4, antithetic=False).grouped(8).normals(0, 2, IDS[256:512]))
    assert np.array_equal(np.sort((points * 256).astype(int)), [np.arange(256)] * 2)
    assert (np.histogram2d(*points, bins=16, range=[[0, 1]] * 2)[0] == 1).all()
