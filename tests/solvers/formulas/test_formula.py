import math
import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from solvers.core.errors import InputError
from solvers.formulas import Formula
from tests.fuzz.formulas import TOKENS, check

SHAPES = {"x": (3,), "a": (), "t": ()}
PARAMETERS = {"M": np.arange(6.0).reshape(2, 3), "price": np.array([5.0, 7, 11]), "k": np.array(2.0)}
X, A, M = np.array([1.0, -2, 4]), 0.5, PARAMETERS["M"]


def parse(text, shape=None):
    return Formula.parse(text, SHAPES, PARAMETERS, shape=shape, pointer="/cost")


VALUES = {
    "-a**2 + 7 // k - 7 % k / +4": 2.5,
    "x * a - 1": X * A - 1,
    "M @ x": M @ X,
    "[1, a] @ M": [1, A] @ M,
    "(a * M) @ x + x @ (a * [[1, 0], [0, 1], [1, 1]])": A * M @ X + A * np.array([5, 2]),
    "x @ x + sum(M * a) + mean(x) + prod(x)": 21 + 7.5 + 1 - 8,
    "max(x) + min(x) + max(a, 1, t) + sum(a)": 3.5,
    "clip(x, -1, k) + abs(x)": [2, 1, 6],
    "exp(log(a)) + sqrt(x[-1]) + floor(a) + ceil(a) + a**0.25": 3.5 + A**0.25,
    "sin(a)**2 + cos(a)**2 + tanh(0 * a) + k**a": 1 + math.sqrt(2),
    "(x > 0) + (x > 2) - (a == 0.5) * (a != t)": [0, -1, 1],
    "(0 < x <= 1) + 2 * (not a) + 4 * (x < 0 or t >= 5) + ((a > 0) & (t > 0))": [2, 5, 1],
    "where(x > 0, sqrt(x), -1) + (a if t else 9)": [1.5, -0.5, 2.5],
    "price[t] + x[t + 1] + M[t, k] + M[0][t] + sum(M[:, t])": 7 + 4 + 5 + 1 + 5,
    "[*x[1:], a, *x[::k]]": [-2, 4, 0.5, 1, 4],
    " a +\n 1": 1.5,
}


@pytest.mark.parametrize("text", VALUES)
def test_values_on_numpy_alone_in_a_batch_and_on_jax(text):
    import jax

    formula, values = parse(text), {"x": X, "a": A, "t": 1}
    expected = np.asarray(VALUES[text], dtype=float)
    assert formula.evaluate(values) == pytest.approx(expected)
    batched = formula.evaluate({"x": np.tile(X, (4, 1, 1)), "a": np.full(3, A), "t": np.ones((4, 1), int)})
    assert batched == pytest.approx(np.broadcast_to(expected, (4, 3, *expected.shape)))
    traced = jax.jit(lambda inputs: formula.evaluate(inputs, jax.numpy))(values)
    assert np.asarray(traced) == pytest.approx(expected, rel=1e-5)


def test_a_dropped_root_leaves_the_gradient_finite():
    import jax

    formula = parse("where(a > 0, sqrt(a) + a**0.3, 3 * a)")
    assert jax.grad(lambda a: formula.evaluate({"a": a}, jax.numpy))(-1.0) == 3


@pytest.mark.parametrize("text", ["log(-a)", "price[t + 2]", "price[a]", "price[-t]", "(-a)**a"])
def test_what_is_undefined_is_nan(text):
    assert np.isnan(parse(text).evaluate({"a": A, "t": 1}))


def test_numbers_and_vectors_of_one_stand_for_each_other():
    assert parse("a", (3,)).evaluate({"a": np.array([1.0, 2])}).tolist() == [[1, 1, 1], [2, 2, 2]]
    assert parse("x[:1]", ()).evaluate({"x": X}) == 1
    with pytest.raises(InputError, match="Should give a number, but gives a vector of 3"):
        parse("x", ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a + shock", "character 5: the name 'shock' is unknown"),
        ("  π + prise", "character 3: the name 'π'"),
        ("prise", "Did you mean 'price'"),
        ("1 + eval(a)", "character 5: the function 'eval' is unknown"),
        ("x.__class__", "'x.__class__' is not allowed"),
        ("(lambda: 1)()", "not allowed"),
        ("[i for i in x]", "not allowed"),
        ("max(x, key=a)", "not allowed"),
        ("(a := 1)", "not allowed"),
        ("1e-3 + 2.5a", "character 8: an operator is missing"),
        ("None", "not allowed"),
        ("a << 1", "operator is not allowed"),
        ("'text'", "no meaning"),
        ("a # + 1", "no meaning"),
        ("a^2", r"character 2: .*'\*\*'"),
        ("a > 0 & t > 0", "Write 'and'"),
        ("a + (1", "not an expression"),
        (" ", "not an expression"),
        ("9**9**9", "overflows"),
        ("a + 1 / (k - 2)", "character 5: this overflows or is undefined"),
        ("9" * 400, "overflows"),
        ("x + M @ x", "a vector of 3 cannot be combined with a vector of 2"),
        ("x @ M", "cannot multiply a vector of 3 by a 2×3 matrix"),
        ("where(a, 1)", "takes 3 values, not 2"),
        ("x[3]", "outside the range"),
        ("x[0.5]", "whole number"),
        ("x[t:]", "constant"),
        ("x[2:1]", "picks none"),
        ("a[0]", "a number cannot be indexed"),
        ("[x, a]", "a list holds"),
        ("-" * 200 + "a", "nested"),
        ("-" * 3_900 + "a", "nested"),
        ("a" * 4_001, "at most 4,000 characters"),
        ("[" + "*x," * 400 + "]", "at most 1,000 entries"),
    ],
)
def test_an_error_names_the_formula_the_place_and_the_cause(text, message):
    with pytest.raises(InputError, match=f"^/cost: .*{message}"):
        parse(text)


def test_work_is_limited():
    with pytest.raises(InputError, match="computes more than"):
        Formula.parse("a * B @ (a * B) @ (a * B)", SHAPES, {"B": np.ones((1000, 1000))}, shape=None)


def test_nested_chains_of_comparisons_do_not_double_the_work():
    assert parse("0 < (" * 50 + "a" + ") < 2" * 50).evaluate({"a": A}) == 1


def test_slacks_restate_inequalities():
    slacks = parse("-1 <= x < a and t > 0").slacks()
    values = sorted(slack.evaluate({"x": X, "a": A, "t": 3}).sum() for slack in slacks)
    assert values == [-1.5, 3, 6]


def random_formula(choose, depth):
    """Return a formula and its value at a = 0.7, t = 2, worked out in plain Python."""
    if not depth:
        return choose.choice([("a", 0.7), ("t", 2.0), ("k", 2.0), ("1.5", 1.5), ("x[1]", -2.0)])
    (left, u), (right, v) = random_formula(choose, depth - 1), random_formula(choose, choose.randrange(depth))
    return choose.choice(
        [
            (f"({left} + {right})", u + v),
            (f"({left} - {right})", u - v),
            (f"({left} * -{right})", -u * v),
            (f"({left} / (1 + {right}**2))", u / (1 + v**2)),
            (f"max({left}, {right})", max(u, v)),
            (f"mean([{left}, {right}])", (u + v) / 2),
            (f"sqrt(abs({left}) + 1)", math.sqrt(abs(u) + 1)),
            (f"({left} if {right} > 0.123 else 1)", u if v > 0.123 else 1),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_formulas_equal_plain_python(seed):
    choose = random.Random(seed)
    for _ in range(100):
        text, expected = random_formula(choose, 4)
        assert parse(text).evaluate({"a": 0.7, "t": 2, "x": X}) == pytest.approx(expected, abs=1e-9)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.text(max_size=30) | st.lists(st.sampled_from(TOKENS), max_size=8).map("".join))
def test_any_text_ends_in_a_value_or_an_input_error(text):
    check(text)


def test_validation_loads_no_heavy_library():
    program = "import sys, solvers.formulas; assert not {'jax', 'cvxpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_a_bounded_fuzzing_run_finds_nothing(tmp_path):
    pytest.importorskip("atheris")
    options = ["-runs=200000", "-seed=1", f"-artifact_prefix={tmp_path}/"]
    subprocess.run([sys.executable, "-m", "tests.fuzz.formulas", *options], check=True)
