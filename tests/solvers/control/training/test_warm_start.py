import numpy as np
import pytest

from solvers.control.policies.policy import QuadraticNetwork
from solvers.control.training.warm_start import rebased_value
from solvers.regression.network import Network, Weights
from solvers.regression.scaling import Scaling


def test_a_value_keeps_its_shape_in_other_units():
    rng = np.random.default_rng(0)
    sizes = [(2, 5), (5, 5), (5, 1)]
    weights = Weights(
        [rng.normal(size=size) for size in sizes],
        [rng.normal(size=size[1]) for size in sizes],
        rng.normal(size=(2, 1)),
    )
    value = QuadraticNetwork(hessian=[[1, 0.5], [0.5, -2]], network=Network.of(weights, "silu"))
    old, new = Scaling(center=[1, 10], spread=[2, 3]), Scaling(center=[2, 8], spread=[1, 5])
    x = rng.normal(size=(20, 2))
    moved = rebased_value(value, old, new, np.array([3.0])).predict(new.apply(x))
    assert np.ptp(moved - 3 * value.predict(old.apply(x))) == pytest.approx(0, abs=1e-9)
