"""A task shows its arguments to `inspect`, to `help` and to a type checker."""

import inspect
import pydoc
import re
import subprocess
import sys

import pytest

from app.kinds import KINDS
from solvers import mdp
from tests.stub import STUB, stub
from tests.test_docs import ROOT, blocks, pages_with

MISTAKES = """\
from solvers import control, mdp, options
total = {"type": "total"}
mdp.solve(model={}, criterion=total, tolerence=0.1)
mdp.solve(model={})
options.price(option={}, market={}, greeks="yes")
control.solve(problem={}, parent=mdp.solve(model={}, criterion=mdp.Total()))
mdp.learn(criterion=total).price
"""


@pytest.mark.parametrize("name", KINDS)
def test_the_signature_and_help_show_every_field(name):
    task = KINDS[name].task
    fields, signature = task.request_type.model_fields, inspect.signature(task)
    assert set(signature.parameters) == {*fields, "parent"}
    assert signature.return_annotation is task.result_type
    page = " ".join(pydoc.plain(pydoc.render_doc(task)).split())
    assert f"{task.__name__}(*, " in page or f"{task.__name__}( *, " in page
    for name, field in fields.items():
        assert (signature.parameters[name].default is inspect.Parameter.empty) == field.is_required()
        assert f"{name}: {field.description}" in page


def test_the_signature_binds_as_the_call_does():
    arguments = inspect.signature(mdp.solve).bind(model={}, criterion={})
    arguments.apply_defaults()
    assert arguments.kwargs["tolerance"] == 1e-6 and arguments.kwargs["parent"] is None


def test_the_stub_is_current():
    assert STUB.read_text() == stub(), "Run `python -m tests.stub`."


def test_a_type_checker_finds_wrong_arguments_and_accepts_the_manuals(tmp_path):
    (tmp_path / "mistakes.py").write_text(MISTAKES)
    for page in pages_with("python").args[1]:
        # No function with typed keywords takes `**fields` unless that dict is annotated.
        code = re.sub(r"(?m)^(\w+) = \{", r"\1: dict[str, Any] = {", "\n".join(blocks(page, "python")))
        (tmp_path / f"page_{page.stem.replace('-', '_')}.py").write_text(f"from typing import Any\n{code}")
    command = [sys.executable, "-m", "mypy", *tmp_path.glob("*.py")]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    errors = re.findall(
        r"(\w+)\.py:(\d+): error: .*\[(call-arg|call-overload|arg-type|attr-defined)\]", run.stdout
    )
    assert [(int(line), code) for file, line, code in errors if file == "mistakes"] == [
        (3, "call-arg"),
        (4, "call-arg"),
        (5, "arg-type"),
        (6, "arg-type"),
        (7, "attr-defined"),
    ], run.stdout + run.stderr
    assert {file for file, _, _ in errors} == {"mistakes"}, run.stdout
