"""Coefficients for a design whose first column is the constant.

Penalties apply to standardised columns and targets, and spare the constant. With r the residuals,

    ridge (Hoerl and Kennard)  minimises  mean r² + penalty ‖β‖₂²
    lasso (Tibshirani)         minimises  ½ mean r² + penalty ‖β‖₁, by least angle regression
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.host import ignoring
from solvers.core.threads import blocks, parallel_map
from solvers.regression.normal_equations import eliminate

Fit: TypeAlias = Literal["least_squares", "ridge", "lasso", "huber"]

# Directions with less than this share of the largest variance are rounding, and get no coefficient.
_ROUNDING = 1e-13
# Three to a power of ten: the cross-validated error is flat near its least, so more would gain nothing.
_RIDGE_PENALTIES = np.logspace(-12, 2, 43)
_HUBER_THRESHOLD = 1.35  # 95% efficient on normal errors. Lower would resist outliers more.
_MOST_BLOCKS = 64  # More would feed more threads, and hold more Gram matrices at once.
# Least squares drops a term if the earlier ones explain all but this share of it.
_REDUNDANT = 1e-11


def gram(design: FloatArray, y: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Return [X y]ᵀ W [X y]. Those of several blocks of rows add up to that of all the rows."""
    size = design.shape[1]
    if weights is not None:
        root = np.sqrt(weights)
        design, y = design * root[:, None], y * root
    products = np.empty((size + 1, size + 1))
    products[:size, :size] = design.T @ design
    products[size, :size] = products[:size, size] = y @ design
    products[size, size] = y @ y
    return products


def summed(products: Callable[[slice], FloatArray], count: int, block: int) -> FloatArray:
    """Add up the `gram`s of `count` rows, taken `block` at a time on all threads."""
    return reduce(np.add, parallel_map(products, blocks(count, max(block, count // _MOST_BLOCKS))))


def solve_gram(products: FloatArray, fit: Fit = "least_squares", penalty: float | None = None) -> FloatArray:
    """Return the coefficients from a sum of `gram`s. Without a penalty, one is chosen from the data."""
    if not np.isfinite(products).all():
        raise InputError("The regression overflows. Rescale the problem, or lower the regressor's degree.")
    count = products[0, 0]
    if fit not in ("ridge", "lasso") or penalty == 0 or count == 0:
        coefficients = np.empty(len(products) - 1)
        eliminate(np.array(products, dtype=np.float64, order="C"), _REDUNDANT, coefficients)
        return coefficients
    means, spreads, correlation = _standardize(products)
    among, with_target = correlation[:-1, :-1], correlation[:-1, -1]
    if not with_target.any():
        slopes = np.zeros(len(with_target))
    elif fit == "lasso":
        slopes = _lasso(among, with_target, count, penalty)
    else:
        slopes = _ridge(among, with_target, count, penalty)
    slopes = slopes * spreads[-1] / spreads[:-1]
    return np.concatenate([[means[-1] - means[:-1] @ slopes], slopes])


def whitening(design: FloatArray, weights: FloatArray) -> FloatArray:
    """Return T such that `design @ T` has orthonormal columns, on which iterative fits end quickly."""
    products = gram(design, design[:, 0], weights)[:-1, :-1] / weights.sum()
    norms = np.sqrt(np.diag(products))
    norms[norms == 0] = 1.0
    variances, axes = _principal_axes(products / np.outer(norms, norms))
    return np.asarray(axes / np.sqrt(variances) / norms[:, None])


def huber(design: FloatArray, y: FloatArray, weights: FloatArray) -> FloatArray:
    """Minimise Huber's loss jointly with the residuals' scale, as a correction to least squares."""
    from sklearn.linear_model import HuberRegressor

    coefficients = solve_gram(gram(design, y, weights))
    residuals = y - design @ coefficients
    spread = float(np.abs(residuals).mean())
    if spread <= _ROUNDING * np.abs(y).max():
        return coefficients
    transform = whitening(design, weights)
    model = HuberRegressor(epsilon=_HUBER_THRESHOLD, alpha=0.0, fit_intercept=False, max_iter=200)
    with unconverged_allowed():
        model.fit(design @ transform, residuals / spread, weights)
    return np.asarray(coefficients + spread * transform @ model.coef_)


def unconverged_allowed() -> AbstractContextManager[None]:
    """A fit that stops early is still a fit, and every policy built on one is graded afterwards."""
    from sklearn.exceptions import ConvergenceWarning

    return ignoring(ConvergenceWarning)


def _standardize(products: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the means, spreads and correlations of the other columns; a constant one correlates 0."""
    moments = products / products[0, 0]
    means = moments[0, 1:]
    covariance = moments[1:, 1:] - np.outer(means, means)
    varies = np.diag(covariance) > _ROUNDING * np.diag(moments)[1:]
    spreads = np.sqrt(np.where(varies, np.diag(covariance), 1.0))
    return means, spreads, covariance * np.outer(varies / spreads, varies / spreads)


def _principal_axes(correlation: FloatArray) -> tuple[FloatArray, FloatArray]:
    variances, axes = np.linalg.eigh(correlation)
    is_real = variances > _ROUNDING * variances[-1]
    return variances[is_real], axes[:, is_real]


def _ridge(among: FloatArray, with_target: FloatArray, count: float, penalty: float | None) -> FloatArray:
    variances, axes = _principal_axes(among)
    along = with_target @ axes
    if penalty is None:
        kept = variances / (variances + _RIDGE_PENALTIES[:, None])
        unexplained = 1 - (kept * (2 - kept)) @ (along**2 / variances)
        penalty = _RIDGE_PENALTIES[_best(unexplained, kept.sum(axis=1), count)]
    return np.asarray(axes @ (along / (variances + penalty)))


def _lasso(among: FloatArray, with_target: FloatArray, count: float, penalty: float | None) -> FloatArray:
    from sklearn.linear_model import lars_path_gram

    # A copy of an earlier term cannot lower the objective, and LARS ends early on such ties.
    is_original = ~np.triu(np.abs(among) > 1 - _REDUNDANT, 1).any(axis=0)
    among, with_target = among * np.outer(is_original, is_original), with_target * is_original
    # LARS stops at penalties below an absolute 1e-7, so the target is enlarged to reach smaller ones.
    gain = 1e4
    with unconverged_allowed():
        _, _, path = lars_path_gram(
            gain * with_target,
            among + _ROUNDING * np.eye(len(among)),
            n_samples=1,
            alpha_min=gain * (penalty or 0.0),
            max_iter=10 * len(among) + 100,
            method="lasso",
        )
    path = path / gain
    if penalty is not None:
        return np.asarray(path[:, -1])
    unexplained = 1 - 2 * with_target @ path + (path * (among @ path)).sum(axis=0)
    return np.asarray(path[:, _best(unexplained, np.count_nonzero(path, axis=0), count)])


def _best(unexplained: FloatArray, freedom: FloatArray, count: float) -> int:
    """Choose among fits by generalised cross-validation: the least of RSS / (n − degrees of freedom)²."""
    spare = np.maximum(count - 1 - freedom, _ROUNDING)
    return int(np.argmin(np.maximum(unexplained, _ROUNDING) / spare**2))
