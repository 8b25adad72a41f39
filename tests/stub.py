"""Writes `solvers/core/calls.pyi` from the tasks' signatures: `python -m tests.stub`."""

import inspect
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import solvers
from app.kinds import KINDS
from solvers.core.spec import Spec

STUB = Path(solvers.__file__).parent / "core" / "calls.pyi"
OPENING = """\
# Each task's signature, for type checkers. `python -m tests.stub` writes this file from the request types.
from collections.abc import Mapping
from typing import Any, Generic, Literal, TypeVar, overload

from solvers import {families}
from solvers.core.spec import Spec

Answer = TypeVar("Answer")

class Calls(Generic[Answer]):
"""
FAMILIES = ["options", "mdp", "control", "contracts"]
PUBLIC = {
    getattr(module, name): f"{family}.{name}"
    for family in FAMILIES
    for module in [getattr(solvers, family)]
    for name in module.__all__
    if inspect.isclass(getattr(module, name))
}


def spelled(kind):
    """Name a type by the public names alone, so that moving a file leaves the stub as it is."""
    origin, members = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        names = dict.fromkeys(map(spelled, members))
        return " | ".join(sorted(names, key=lambda name: (name == "None", name == "Any", "[" in name)))
    if origin is Annotated:
        return spelled(members[0])
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, members))}]"
    if origin in (list, dict, Mapping):
        return f"{origin.__name__}[{', '.join(map(spelled, members))}]"
    if kind in (bool, int, float, str, Any, NoneType):
        return "None" if kind is NoneType else kind.__name__
    return PUBLIC.get(kind) or ("Spec" if inspect.isclass(kind) and issubclass(kind, Spec) else "Any")


def overload(task):
    signature = inspect.signature(task)
    arguments = (
        f"{name}: {spelled(parameter.annotation)}{'' if parameter.default is parameter.empty else ' = ...'}"
        for name, parameter in signature.parameters.items()
    )
    answer = PUBLIC[signature.return_annotation]
    call = f"def __call__(self: Calls[{answer}], *, {', '.join(arguments)}) -> {answer}: ..."
    return f"    @overload\n    {call}\n"


def stub():
    text = OPENING.format(families=", ".join(sorted(FAMILIES)))
    text += "".join(overload(kind.task) for kind in KINDS.values())
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", STUB]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    STUB.write_text(stub())
