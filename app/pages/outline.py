"""A stored request, cut down to what fits on a page."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from app.pages.summary import SummaryTable
from app.text import printable

_MOST_MEMBERS = 60
_LONGEST_TEXT = 2000
_LONGEST_NAME = 80
# How many items of a list are shown, by its depth within other lists.
_MOST_ITEMS = (12, 6, 3)

Entry = tuple[str, str | SummaryTable]


def outline(request: dict[str, Any]) -> dict[str, list[Entry]]:
    """Return, for each of the request's fields, its settings by dotted path. Empty ones are left out."""
    return {name: entries for name, value in request.items() if (entries := list(_entries("", value)))}


def _entries(path: str, value: Any) -> Iterator[Entry]:
    if value in (None, [], {}):
        return
    if not isinstance(value, dict):
        yield path, printable(value if isinstance(value, str) else abridged(value), _LONGEST_TEXT)
    elif is_table(value):
        yield path, SummaryTable.of(path, value)
    elif all(member is None for member in value.values()):
        yield path, "{}"  # Its name alone may declare something, such as an action without limits.
    else:
        for name in sorted(islice(value, _MOST_MEMBERS), key=lambda name: name != "type"):
            yield from _entries(f"{path}.{printable(name, _LONGEST_NAME)}".lstrip("."), value[name])
        if len(value) > _MOST_MEMBERS:
            yield path, f"… {len(value) - _MOST_MEMBERS:,} more"


def is_table(members: dict[str, Any]) -> bool:
    columns = members.values()
    is_flat = all(
        isinstance(cells, list) and cells and not isinstance(cells[0], list | dict) for cells in columns
    )
    return is_flat and len(columns) > 1 and len(set(map(len, columns))) == 1


def abridged(value: Any, depth: int = 0) -> str:
    if not isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    most = _MOST_ITEMS[min(depth, len(_MOST_ITEMS) - 1)]
    items = [abridged(item, depth + 1) for item in value[:most]]
    rest = [f"… {len(value) - most:,} more"] if len(value) > most else []
    return f"[{', '.join(items + rest)}]"
