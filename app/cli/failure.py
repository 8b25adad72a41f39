"""How a command fails."""

from collections.abc import Mapping
from typing import Any, Self

from app.text import printable


class CommandError(SystemExit):
    """Ends the command with status 1, and these lines on standard error."""

    def __init__(self, *lines: str) -> None:
        super().__init__("Error: " + "\n  ".join(map(printable, lines)))

    @classmethod
    def of(cls, opening: str, problem: Mapping[str, Any]) -> Self:
        """Restate a problem document, with a line for each fault."""
        faults = [f"{fault['pointer']}: {fault['detail']}".lstrip(": ") for fault in problem["errors"]]
        return cls(opening, *(faults or [problem["detail"]]))
