import numpy as np
import pytest

from solvers.formulas import Formula
from solvers.regression.formula_basis import MINOR_COST, CoordinateMap, choose_coordinates, parts_of


def chosen(text, count):
    shapes, prices = {"s": (count,)}, np.random.default_rng(0).lognormal(4.6, 0.3, (400, count))
    parts = parts_of([Formula.parse(text, shapes)], ["s"])
    coordinates = choose_coordinates(parts, [f"s[{index}]" for index in range(count)], shapes, {"s": prices})
    return coordinates, list(CoordinateMap(coordinates, shapes).plain({"s": prices})), prices


def test_a_vector_under_a_max_is_sorted_and_no_variable_is_lost():
    coordinates, rows, prices = chosen("max(s) - 100", 8)
    assert [each.cost for each in coordinates] == [1, 2, 3, 4, 5] + [MINOR_COST] * 8
    ranked = np.sort(prices)[:, ::-1].T
    assert np.array(rows) == pytest.approx(np.vstack([ranked[0] - 100, ranked[1:5], prices.T]))


def test_each_kink_is_a_coordinate_that_is_zero_there():
    coordinates, rows, prices = chosen("where(min(s[0], s[1]) < 60, 0, clip(mean(s), 90, 130))", 3)
    kinks = [row for coordinate, row in zip(coordinates, rows, strict=True) if coordinate.is_kink]
    for wanted in (prices[:, :2].min(axis=1) - 60, prices.mean(axis=1) - 90):
        assert any(np.allclose(row, wanted) for row in kinks)


def test_what_repeats_earlier_coordinates_is_skipped():
    coordinates, _, _ = chosen("s[0] - s[1]", 2)
    assert [each.formula for each in coordinates] == ["(s[0] - s[1])", "s[0]"]


def test_a_part_that_is_undefined_somewhere_stays_finite():
    _, rows, _ = chosen("where(s[0] > 100, log(s[0] - 100), 0)", 2)
    assert np.isfinite(rows).all()
