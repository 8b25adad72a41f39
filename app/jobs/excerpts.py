"""A large request with its long lists cut short: all that a report needs, and quick to load."""

from typing import Any

import numpy as np
import orjson

from solvers.core.arrays import to_json

# Of a list within another, a report shows only the start.
_KEPT, _KEPT_WITHIN = 500, 6
# Holds a cut list's length and start. No list in a request has such a name: a column's is in lower case.
_CUT = "Cut"


def dump_excerpt(request: dict[str, Any]) -> bytes:
    # A report draws every limit, and there cannot be many.
    return to_json(_cut(request, _KEPT) | {name: request[name] for name in request.keys() & {"limits"}})


def load_excerpt(document: bytes) -> Any:
    """Return the request, with None for each item that was cut."""
    return _padded(orjson.loads(document))


def _cut(value: Any, kept: int) -> Any:
    if isinstance(value, dict):
        return {name: _cut(member, kept) for name, member in value.items()}
    if not isinstance(value, list | tuple | np.ndarray):
        return value
    start = [_cut(item, _KEPT_WITHIN) for item in value[:kept]]
    return start if len(value) <= kept else {_CUT: [len(value), start]}


def _padded(value: Any) -> Any:
    if isinstance(value, list):
        return [_padded(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get(_CUT), list):
        length, start = value[_CUT]
        return _padded(start) + [None] * (length - len(start))
    return {name: _padded(member) for name, member in value.items()}
