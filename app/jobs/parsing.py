"""Parses a body's JSON, within the limit on its depth."""

import codecs
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from app.content import Content, whole
from app.settings import Settings
from solvers.core.errors import InputError, pointer_to

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def parse(content: Content, settings: Settings) -> Any:
    body = whole(content).removeprefix(codecs.BOM_UTF8)
    if _is_deeper(body, settings.max_json_depth):
        raise InputError(f"The JSON is nested past the limit of {settings.max_json_depth} levels of depth.")
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        fault = InputError(f"The body is not JSON: {error.msg} at line {error.lineno}, column {error.colno}.")
    # Many programs write NaN and Infinity, which deserve a pointer rather than a position.
    try:
        pointer = next(_not_finite(json.loads(body), ""))
    except (ValueError, StopIteration, RecursionError):
        raise fault from None
    detail = "Should be a finite number. For an unavailable action or an empty cell, write null."
    raise InputError(detail, pointer.encode(errors="replace").decode()[:300])


def _is_deeper(body: bytes, limit: int) -> bool:
    """Return whether brackets outside strings nest past the limit."""
    structure = re.sub(rb"\\.", b"", body).translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    if structure.count(b"[") + structure.count(b"{") <= limit:
        return False
    marks = np.frombuffer(re.sub(rb'"[^"]*"', b"", structure), dtype=np.uint8)
    steps = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
    return bool(np.cumsum(steps, dtype=np.int32).max(initial=0) > limit)


def _not_finite(value: Any, pointer: str) -> Iterator[str]:
    if isinstance(value, float) and not math.isfinite(value):
        yield pointer
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _not_finite(item, pointer + pointer_to(key))
