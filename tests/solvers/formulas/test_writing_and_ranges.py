import numpy as np
import pytest

from solvers.formulas import Formula
from solvers.formulas.ranges import value_range
from solvers.formulas.writing import write

SHAPES = {"x": (4,), "y": ()}
TEXTS = [
    "-y**2 + (-2)**2 * y - (y - 1) / -3",
    "max(x[::-1][1:] * [1, 2, 3], y, 0.5)",
    "[[1, 2], [3, 4]] @ x[:2] + [y, *x[3:]]",
    "[[1, 2], [3, 4]][:, y > 1] * x[floor(y)]",
    "y if 1 < y <= 2 or not x[0] == 1 and y != 3 else y // 2 + y % 2",
    "clip(sum(x) - prod(x), -1, 1) * abs(y - 2) + mean(x < y)",
    "sqrt(y) + log(y) * exp(-y) - tanh(min(x)) / (1 + y) + cos(y)",
    "where(max(x) < 0, 1, ceil(y)) - [1, -1, 2, 0] @ x",
]


@pytest.fixture
def values():
    rng = np.random.default_rng(0)
    return {"x": rng.uniform(0.1, 3, (500, 4)), "y": rng.uniform(0.1, 3, 500)}


@pytest.mark.parametrize("text", TEXTS)
def test_a_written_formula_reads_back_with_the_same_value(text, values):
    formula = Formula.parse(text, SHAPES, shape=None)
    again = Formula.parse(write(formula.root), SHAPES, shape=None)
    assert np.array_equal(again.evaluate(values), formula.evaluate(values))


@pytest.mark.parametrize("text", TEXTS)
def test_a_range_holds_every_value(text, values):
    formula = Formula.parse(text, SHAPES, shape=None)
    least, most = value_range(formula.root, {"x": (0.1, 3), "y": (0.1, 3)})
    assert least <= formula.evaluate(values).min() <= formula.evaluate(values).max() <= most


def test_a_range_is_tight_where_each_name_stands_once():
    root = Formula.parse("2 * sum(x) - min(y, 1)", SHAPES).root
    assert value_range(root, {"x": (0, 1), "y": (0, np.inf)}) == (-1, 8)
