"""The ready-made requests of `examples/`."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

# A wheel holds the examples inside this package; a checkout holds them beside it.
_FOLDERS = (Path(__file__).with_name("examples"), Path(__file__).parents[1] / "examples")


@dataclass(frozen=True)
class Example:
    summary: str
    route: str
    request: dict[str, Any]


@cache
def examples() -> dict[str, Example]:
    folder = next(folder for folder in _FOLDERS if folder.is_dir())
    return {file.stem: Example(**json.loads(file.read_bytes())) for file in sorted(folder.glob("*.json"))}
