import numpy as np
import pytest

from solvers.core import vector_math
from solvers.core.kernels import kernel
from solvers.core.vector_math import exp, log, mills_ratio, normal_cdf, normal_pdf, normal_quantile

ARGUMENTS = {
    "exp": np.linspace(-80, 80, 5001),
    "log": np.exp(np.linspace(-80, 80, 5001)),
    "normal_pdf": np.linspace(-5, 5, 5001),
    "mills_ratio": np.linspace(0, 50, 5001),
    "normal_cdf": np.linspace(-5, 9, 5001),
    "normal_quantile": np.r_[np.logspace(-9.9, -1, 2001), np.linspace(0.1, 0.9999, 3000)],
}


@kernel()
def evaluate(arguments, results):
    for i in range(arguments.shape[1]):
        results[0, i] = exp(arguments[0, i])
        results[1, i] = log(arguments[1, i])
        results[2, i] = normal_pdf(arguments[2, i])
        results[3, i] = mills_ratio(arguments[3, i])
        results[4, i] = normal_cdf(arguments[4, i])
        results[5, i] = normal_quantile(arguments[5, i])


@pytest.mark.parametrize(("real", "tolerance"), [(np.float32, 3e-6), (np.float64, 1e-11)])
def test_compiled_functions_match_the_library_ones(real, tolerance):
    arguments = np.array(list(ARGUMENTS.values()), dtype=real)
    results = np.empty_like(arguments)
    evaluate(arguments, results)
    for name, given, found in zip(ARGUMENTS, arguments, results, strict=True):
        expected = getattr(vector_math, name)(given.astype(float))
        np.testing.assert_allclose(found, expected, rtol=tolerance, err_msg=name)


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_extreme_arguments_give_finite_results(real):
    arguments = np.array(
        [[-1e30, 1e30], [1e-30, 1e30], [-1e15, 1e15], [0, 1e30], [-1e15, 1e15], [0, 1]], real
    )
    results = np.empty_like(arguments)
    evaluate(arguments, results)
    assert np.isfinite(results).all()
    np.testing.assert_allclose(results[4], [0, 1], atol=1e-30)
