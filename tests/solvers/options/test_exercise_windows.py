"""A put is exercised between dividends, until the next is worth more than the interest on the strike."""

import math

import numpy as np
import pytest

from solvers import options
from tests.app.pages.real_size import put_with_dividends

DAY = 1 / 365


@pytest.fixture(scope="module")
def priced():
    return options.price(**put_with_dividends())


@pytest.mark.parametrize("ex_date", np.arange(0.2, 2, 0.25).tolist())
def test_each_window_lasts_to_its_last_day(priced, ex_date):
    closes = ex_date - math.log(1 + 0.7 / 100) / 0.06
    assert priced.act([40], closes - DAY).actions == ["stop"]
    assert priced.act([40], closes + DAY).actions == ["continue"]
    assert priced.act([40], ex_date).actions == ["stop"]


@pytest.mark.parametrize("time", [0.06, 0.08, 0.33, 1.075, 1.3, 1.83])
def test_the_boundary_agrees_with_an_option_that_starts_then(priced, time):
    edge = np.interp(time, priced.boundary.times, priced.boundary.upper)
    below, above = (options.price(**put_with_dividends(time, share * edge)).price for share in (0.96, 1.04))
    assert below == pytest.approx(100 - 0.96 * edge, abs=1e-5)
    assert above > 100 - 1.04 * edge + 1e-4
