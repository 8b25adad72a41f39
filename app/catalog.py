"""The ready-made requests of `examples/`, and the manual's index of the methods that they show."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

# A wheel holds these files inside this package; a checkout holds them beside it.
_ROOT = next(folder for folder in Path(__file__).parents if (folder / "examples").is_dir())


@dataclass(frozen=True)
class Example:
    summary: str
    route: str
    request: dict[str, Any]


@cache
def examples() -> dict[str, Example]:
    files = sorted(_ROOT.glob("examples/*.json"))
    return {file.stem: Example(**json.loads(file.read_bytes())) for file in files}


def method_index() -> str:
    """Return the index as Markdown, without its links to other pages."""
    page = (_ROOT / "docs" / "choosing.md").read_text(encoding="utf-8")
    return re.sub(r"\[([^]]+)\]\([\w.#-]+\)", r"\1", page.partition("## Index of methods")[2].strip())
