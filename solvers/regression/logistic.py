"""Logistic regression for a rule such as stop-or-continue: P(true | x) = 1 / (1 + exp(−Σ βⱼ φⱼ(x)))."""

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray
from solvers.regression import fits
from solvers.regression.bases import Basis
from solvers.regression.interface import Sample
from solvers.regression.linear import LinearFit, PolynomialRegressor

# Keeps the coefficients finite when the classes are separable, as those of a stopping rule often are.
_INVERSE_PENALTY = 1e4
_CERTAIN = 40.0  # Log-odds whose probability rounds to 1.


def train_logistic(
    x: FloatArray, labels: BoolArray, weights: FloatArray | None = None, basis: Basis | None = None
) -> LinearFit:
    """Fit the log-odds that a label is true, on `basis` or else a polynomial: true where `predict` > 0.

    With each label weighed by what a mistake in it would cost, that sign is the choice of greater mean gain.
    """
    from sklearn.linear_model import LogisticRegression

    sample = Sample.of(x, labels.astype(np.float64), weights)
    basis = basis or PolynomialRegressor().basis(sample.x)
    if sample.y.min() == sample.y.max():
        log_odds = _CERTAIN if sample.y[0] else -_CERTAIN
        return LinearFit(basis=basis, coefficients=log_odds * np.eye(1, basis.size)[0])
    design = basis.design(sample.x)
    transform = fits.whitening(design, sample.weights)
    model = LogisticRegression(C=_INVERSE_PENALTY, fit_intercept=False, solver="newton-cholesky", tol=1e-8)
    with fits.unconverged_allowed():
        model.fit(design @ transform, sample.y, sample.weights)
    return LinearFit(basis=basis, coefficients=transform @ model.coef_[0])
