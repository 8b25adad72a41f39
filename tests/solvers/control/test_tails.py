import numpy as np
import pytest
from scipy.special import ndtr

from solvers.control.tails import cautious_mean, reweighted, tilted_normals

TOTALS = {
    "common": (lambda z: (z**2).sum(axis=(0, 2)), 6.0),
    "one in a million": (lambda z: z[1, :, 0] < -4.75, ndtr(-4.75)),
    "heavy-tailed": (lambda z: np.exp(3 * z[2, :, 1]), np.exp(4.5)),
}


@pytest.mark.parametrize("name", TOTALS)
def test_intervals_from_tilted_paths_cover_the_mean(name):
    total, truth = TOTALS[name]
    estimates = []
    for seed in range(200):
        normals, weights = tilted_normals(3, 4000, 2, np.random.default_rng(seed))
        estimates.append(cautious_mean(reweighted(1.0 * total(normals), weights)))
    values, errors = np.array([(each.value, each.std_error) for each in estimates]).T
    assert np.mean(np.abs(values - truth) <= 1.96 * errors) >= 0.92
    assert values.mean() == pytest.approx(truth, abs=4 * values.std() / np.sqrt(200))


def test_a_path_without_weight_is_left_out_and_a_constant_stays_exact():
    assert reweighted(np.array([2.0, np.nan, 2.0]), np.array([1.3, 0, 0.01])) == pytest.approx([2, 2, 2])
