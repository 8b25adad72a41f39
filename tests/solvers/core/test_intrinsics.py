import numpy as np
import pytest

from solvers.core.intrinsics import extremes


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_extremes_agree_with_numpy_and_pass_a_nan_on(size):
    values, less = np.random.default_rng(size).normal(size=(2, size))
    assert extremes(values) == (values.min(), values.max())
    assert extremes(values, less) == ((values - less).min(), (values - less).max())
    values[size // 2] = np.nan
    assert np.isnan(extremes(values)).all()
