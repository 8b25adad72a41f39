"""How a command fails: with its reasons on standard error, and status 1."""

from collections.abc import Mapping
from typing import Any, NoReturn

import typer

from app.text import printable


def fail(*lines: str) -> NoReturn:
    typer.echo("Error: " + "\n  ".join(map(printable, lines)), err=True)
    raise typer.Exit(1)


def fail_with(opening: str, problem: Mapping[str, Any]) -> NoReturn:
    """Restate a problem document, with a line for each fault."""
    faults = [f"{fault['pointer']}: {fault['detail']}".lstrip(": ") for fault in problem["errors"]]
    fail(opening, *(faults or [problem["detail"]]))
