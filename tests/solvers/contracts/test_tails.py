import numpy as np
import pytest
from scipy.special import ndtr

from solvers import contracts
from solvers.core.errors import InputError
from tests.solvers.contracts.deals import formula

CALM = {"type": "black_scholes", "volatility": 0.2, "rate": 0.0}
WILD = {"type": "heston", "spot": 100, "variance": 0.04, "mean_reversion": 1, "long_run_variance": 0.04}
WILD |= {"vol_of_vol": 0.8, "correlation": 0, "rate": 0.03}


def below(level):
    return ndtr(np.log(level / 100) / 0.2 + 0.1)


@pytest.mark.parametrize(
    ("assets", "text", "value"),
    [
        (2, "10 + 1e8 * (s[0] > 220 and s[1] < 50)", 10 + 1e8 * (1 - below(220)) * below(50)),
        (3, "where(max(s) < 60, 1e7, 0)", 1e7 * below(60) ** 3),
    ],
)
def test_a_payment_that_no_draw_of_one_step_meets_is_in_the_interval(assets, text, value):
    result = contracts.value(**formula([1], CALM | {"spot": [100] * assets}, redemption=text), seed=3)
    assert result.interval[0] <= value <= result.interval[1]
    assert not result.converged


def test_a_power_of_the_price_with_no_variance_is_refused():
    with pytest.raises(InputError, match="power 3, which has an infinite variance"):
        contracts.value(**formula([2], WILD, redemption="(s / 100)**3"))
