"""Reads request bodies within their limits, and parses JSON."""

import codecs
import json
import math
import re
import zlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

import numpy as np
import orjson
from fastapi import Request

from app.problems import ServiceError
from app.settings import MEGABYTE, Settings
from solvers.core.errors import InputError

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def too_large(megabytes: float, setting: str) -> ServiceError:
    remedy = (
        "Upload large tables to /v1/datasets"
        if setting == "SNELL_MAX_BODY_MB"
        else "Parquet is the most compact"
    )
    return ServiceError(
        413, f"The content, unpacked, is past the limit of {megabytes:g} MB ({setting}). {remedy}."
    )


async def stream(request: Request, megabytes: float, setting: str) -> AsyncIterator[bytes]:
    """Yield the body, unpacked if it is compressed, and stop as soon as it passes the limit."""
    room = megabytes * MEGABYTE
    if int(request.headers.get("content-length", 0)) > room:
        raise too_large(megabytes, setting)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise ServiceError(415, "Content-Encoding should be gzip, or left out.")
    async for chunk in _gunzip(request.stream()) if encoding == "gzip" else request.stream():
        room -= len(chunk)
        if room < 0:
            raise too_large(megabytes, setting)
        yield chunk


async def read(request: Request, settings: Settings) -> bytes:
    return b"".join([chunk async for chunk in stream(request, settings.max_body_mb, "SNELL_MAX_BODY_MB")])


def parse(body: bytes, settings: Settings) -> Any:
    body = body.removeprefix(codecs.BOM_UTF8)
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


async def _gunzip(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(wbits=31)
    damaged = ServiceError(400, "The body is not one whole gzip stream.")
    async for chunk in chunks:
        try:
            while piece := inflater.decompress(chunk, MEGABYTE):
                yield piece
                chunk = inflater.unconsumed_tail
        except zlib.error:
            raise damaged from None
        if inflater.unused_data:
            raise damaged
    if not inflater.eof:
        raise damaged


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
            yield from _not_finite(item, f"{pointer}/{key}")
