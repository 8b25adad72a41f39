"""Reads request bodies within their limits."""

import zlib
from collections.abc import AsyncIterator
from pathlib import Path

from anyio import to_thread
from fastapi import Request

from app.content import Content, Spool
from app.jobs.service import SMALL_REQUEST_BYTES
from app.problems import ServiceError
from app.settings import MEGABYTE, Settings


def too_large(megabytes: float, setting: str) -> ServiceError:
    remedy = (
        "Upload large tables to /v1/datasets"
        if setting == "SNELL_MAX_BODY_MB"
        else "Parquet is the most compact"
    )
    return ServiceError(
        413, f"The content, unpacked, is past the limit of {megabytes:g} MB ({setting}). {remedy}."
    )


async def receive(request: Request, path: Path, megabytes: float, setting: str, most_held: int) -> Content:
    """Return the body, unpacked if it is compressed, and stop as soon as it passes the limit."""
    room = megabytes * MEGABYTE
    if int(request.headers.get("content-length", 0)) > room:
        raise too_large(megabytes, setting)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise ServiceError(415, "Content-Encoding should be gzip, or left out.")
    with Spool(path, most_held) as spool:
        async for chunk in _gunzip(request.stream()) if encoding == "gzip" else request.stream():
            if spool.tell() + len(chunk) > room:
                raise too_large(megabytes, setting)
            if spool.holds(len(chunk)):
                spool.write(chunk)
            else:
                await to_thread.run_sync(spool.write, chunk)
        return spool.content()


async def receive_json(request: Request, folder: Path, settings: Settings) -> Content:
    return await receive(
        request, folder / "body", settings.max_body_mb, "SNELL_MAX_BODY_MB", SMALL_REQUEST_BYTES
    )


async def _gunzip(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A gzip file may hold several members, one after another."""
    inflater = zlib.decompressobj(wbits=31)
    damaged = ServiceError(400, "The body is not whole gzip data.")
    async for chunk in chunks:
        piece = b""
        while chunk or (piece and not inflater.eof):
            if inflater.eof:
                inflater = zlib.decompressobj(wbits=31)
            try:
                piece = inflater.decompress(chunk, MEGABYTE)
            except zlib.error:
                raise damaged from None
            chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            yield piece
    if not inflater.eof:
        raise damaged
