"""Fuzzes the formula parser and interpreter: `python -m tests.fuzz.formulas -runs=200000`.

Any text must end in a value of the promised shape, or in an `InputError` that points to the formula.
"""

import sys

import numpy as np

from solvers.core.errors import InputError

if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["solvers.formulas"]):
        from solvers.formulas import Formula
else:
    from solvers.formulas import Formula

SHAPES = {"x": (3,), "a": (), "t": ()}
PARAMETERS = {"M": np.arange(9.0).reshape(3, 3), "p": np.array([5.0, 0, -1])}
VALUES = {"x": np.array([[1.0, -2, 0], [1e308, 1e-300, 3]]), "a": np.array([0.5, -1e308]), "t": 1}
TOKENS = [
    *"xatMp019+-*/%@<>&|()[],:.",
    *["**", "//", "<=", "==", "1e308", " and ", " or ", "not ", " if ", " else "],
    *[f"{name}(" for name in ("where", "abs", "min", "max", "exp", "log", "sqrt", "sum", "mean", "clip")],
]


def check(text):
    faults = []
    try:
        formula = Formula.parse(text, SHAPES, PARAMETERS, shape=None, pointer="/cost")
        assert formula.evaluate(VALUES).shape == (2, *formula.shape)
        for slack in formula.slacks():
            slack.evaluate(VALUES)
    except InputError as error:
        faults = error.faults
    assert all(pointer == "/cost" and len(detail.encode()) < 1_000 for pointer, detail in faults)


def check_bytes(data):
    """Read the bytes as text, and also as tokens, which get past the grammar far more often."""
    check(data.decode(errors="replace"))
    check("".join(TOKENS[byte % len(TOKENS)] for byte in data))


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-timeout=2", "-max_len=64"], check_bytes)
    atheris.Fuzz()
