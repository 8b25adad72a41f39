import random

import cvxpy as cp
import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.formulas import Formula
from solvers.formulas.convex import express

SHAPES = {"x": (3,), "a": (), "c": (), "n": (), "w": (), "v": (3,), "t": ()}
PARAMETERS = {
    "Q": np.array([[2.0, 1, 0], [0, 3, 1], [0, 1, 1]]),
    "Saddle": np.diag([1.0, -1, 1]),
    "FaintSaddle": np.diag([1e10, -1e-10, 1]),
    "B": np.arange(6.0).reshape(2, 3),
    "price": np.array([1.0, 2, 4]),
}
LIMITS = {"c": (np.array(0.0), np.array(2.0)), "n": (np.array(-np.inf), np.array(-0.5))}
ROWS = 4


def parse(text):
    return Formula.parse(text, SHAPES, PARAMETERS, shape=None, pointer="/cost")


def sample(seed):
    draw = np.random.default_rng(seed)
    unknown = {
        "x": draw.normal(size=(ROWS, 3)),
        "a": draw.normal(size=ROWS),
        "c": draw.uniform(0.1, 1.9, ROWS),
        "n": -draw.uniform(0.6, 2, ROWS),
    }
    known = np.random.default_rng(0)
    return unknown, {"w": known.uniform(1, 2, ROWS), "v": known.normal(size=(ROWS, 3)), "t": np.arange(ROWS)}


def variables(unknown):
    return {name: cp.Variable(value.shape, value=value) for name, value in unknown.items()}


CURVATURES = {
    "affine": [
        "x + 0.2 * mean(x) + a + v",
        "B @ x + (v @ x) * 2 - x[0] / w",
        "[*x[::-1], a, w, 1]",
        "w * B @ x",
        "x @ (w * Q)",
        "where(t < 3, x[t] * price[t], a)",
        "exp(w) * a**1 + a**0",
    ],
    "convex": [
        "a * a",
        "3 * w * (a - 1) * (a - 1)",
        "x @ x",
        "0.5 * x @ Q @ x",
        "(x - v) @ (w * (Q @ (x - v)))",
        "(B @ x) @ (B @ x)",
        "(price * x) @ x",
        "sqrt(sum(x**2)) + sqrt(x @ x)",
        "a**6 + a**2 * a * a",
        "c**3 + (2 - c)**3 + (c + 1)**-2 + w / c + n**-2 + c**1.2345",
        "2**a + max(x) + max(a, 0)**2 + sum(abs(x))",
        "where(v > 0, x**2, abs(a))",
        "a**2 + a * c + c**2",
        "a**2 - 2 * a * c + c**2 + abs(n)",
        "w * ((a - w)**2 / 2 + (a - 5) * (c + t) + c * c - 3 * a)",
        "x @ Q @ x + 0.1 * [a, c] @ B @ x + 9 * (a**2 + c**2)",
        "mean(price * x**2 + x * a + a**2)",
        "1e10 * a**2 + a * c + 1e-10 * c**2",
    ],
    "concave": [
        "a * (10 - w * a)",
        "(1 - a) * (a + 2)",
        "-x @ Q @ x",
        "a * (10 - a + c) + c * (8 - c)",
        "log(c) + sqrt(c) + min(x) + min(a, w)",
        "n**3 + 1 / n",
        "c**(1 - 3) / (1 - 3)",
        "where(t > 1, log(c), 0)",
    ],
}


@pytest.mark.parametrize(("curvature", "text"), [(c, t) for c, texts in CURVATURES.items() for t in texts])
def test_value_and_curvature_agree_with_numpy(curvature, text):
    formula, (unknown, known) = parse(text), sample(1)
    expression = express(formula, variables(unknown) | known, LIMITS)
    assert expression.curvature.lower() == curvature
    assert expression.value == pytest.approx(formula.evaluate(unknown | known))
    for seed in range(2, 12):
        other = sample(seed)[0]
        middle = {name: (unknown[name] + other[name]) / 2 for name in unknown}
        chord = (formula.evaluate(unknown | known) + formula.evaluate(other | known)) / 2
        excess = chord - formula.evaluate(middle | known)
        assert (excess >= -1e-12).all() or curvature == "concave"
        assert (excess <= 1e-12).all() or curvature == "convex"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a**3", "keeps one sign"),
        ("a * a * a", "keeps one sign"),
        ("1 / a", "division"),
        ("(c - 1)**-2", "keeps one sign"),
        ("where(t > 1, log(a), 0)", "inside `where`"),
        ("a * c", "not provably"),
        ("a**2 + 2.001 * a * c + c**2", "not provably"),
        ("1e10 * a**2 + 3 * a * c + 1e-10 * c**2", "not provably"),
        ("a**2 + w * a * c + c**2", "not provably"),
        ("x @ Saddle @ x", "not provably"),
        ("x @ FaintSaddle @ x", "not provably"),
        ("where(a > 0, a, 0)", "not provably"),
        ("v[0] * a**2", "not provably"),
        ("sin(a)", "not provably"),
        ("price[a]", "not provably"),
        ("c**w", "not provably"),
        ("sum(a * Q)", "not provably"),
        ("log(w - 5) * a", "undefined"),
    ],
)
def test_what_cannot_be_proven_is_refused(text, reason):
    unknown, known = sample(1)
    with pytest.raises(InputError, match=f"/cost: At character .*{reason}"):
        express(parse(text), variables(unknown) | known, LIMITS)


def test_the_deepest_formulas_are_solved_or_refused():
    a = cp.Variable()
    for text in ("a**2" + " + a" * 110, "max(" + "a, -a, " * 500 + "1)"):
        assert np.isfinite(cp.Problem(cp.Minimize(express(parse(text), {"a": a}, {}))).solve())
    with pytest.raises(InputError, match="too deeply"):
        express(parse("max(1, 2, a, " * 100 + "a" + ")" * 100), {"a": a}, {})


def test_a_constraint_proves_a_domain():
    unknown, known = sample(1)
    formula, values = parse("(w + a - c - sum(x))**-2"), variables(unknown) | known
    assert express(formula, values, LIMITS, [parse("c + sum(x) <= a")]).is_convex()
    with pytest.raises(InputError, match="keeps one sign"):
        express(formula, values, LIMITS, [parse("c + sum(x) >= a"), parse("x <= 1"), parse("a * c <= 1")])


def test_an_even_power_reaches_negative_values():
    a = cp.Variable()
    problem = cp.Problem(cp.Minimize(express(parse("a**6 + 6 * a"), {"a": a}, {})))
    assert problem.solve() == pytest.approx(-5, abs=1e-6)


def test_one_decision_can_serve_every_row():
    a, targets = cp.Variable(), np.array([1.0, 2.0, 6.0])
    cp.Problem(cp.Minimize(cp.sum(express(parse("(a - w)**2"), {"a": a, "w": targets}, {})))).solve()
    assert a.value == pytest.approx(3)


def random_text(choose, depth):
    if not depth:
        return choose.choice(["a", "c", "n", "w", "2", "-1", "x", "v", "x[1]"])
    u, v = random_text(choose, depth - 1), random_text(choose, choose.randrange(depth))
    forms = ["{u} + {v}", "{u} - {v}", "{u} * {v}", "{u} * {u}", "{u} * ({v} - {u})", "{v} / {u}", "-{u}"]
    forms += ["{u}**3", "{u}**-2", "{u}**1.5", "{u}**4", "sqrt({u})", "log({u})", "abs({u})", "sum({u})"]
    forms += ["max({u}, {v})", "min({u})", "where(t > 1, {u}, {v})"]
    return f"({choose.choice(forms).format(u=u, v=v)})"


@pytest.mark.parametrize("seed", range(3))
def test_what_is_accepted_keeps_its_value_and_its_whole_domain(seed):
    choose, accepted = random.Random(seed), 0
    for turn in range(250):
        unknown, known = sample(turn)
        try:
            formula = parse(random_text(choose, 3))
            expression = express(formula, variables(unknown) | known, LIMITS)
        except InputError:
            continue
        expected = formula.evaluate(unknown | known)
        if np.isfinite(expected).all():
            accepted += 1
            assert expression.value == pytest.approx(expected, abs=1e-9)
            assert all(constraint.value() for constraint in expression.domain)
    assert accepted > 20
