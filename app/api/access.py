"""Who may call: keys, and the `Host` and `Origin` checks that keep other sites' pages out."""

import base64
import binascii
import hmac
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.errors import respond
from app.problems import Problem
from app.settings import is_loopback

DOCS_ASSETS = "/docs/assets"
OPEN_PATHS = {"/health", "/openapi.json", "/docs"}


def generated_key(data_dir: Path) -> str:
    """Return the data folder's key, making it on first use."""
    file = data_dir / "api-key"
    with FileLock(data_dir / "api-key.lock"):
        file.touch(mode=0o600)
        if not file.read_text().strip():
            file.write_text(secrets.token_hex(24) + "\n")
        return file.read_text().strip()


class Access:
    """With keys, every caller needs one. Without, only this machine may call."""

    def __init__(self, app: ASGIApp, keys: Sequence[str]) -> None:
        self._app = app
        self._keys = [key.encode() for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        problem = self._refusal(scope) if scope["type"] == "http" else None
        if problem is None:
            return await self._app(scope, receive, send)
        response = respond(scope, problem)
        if problem.status == 401:
            response.headers.append("WWW-Authenticate", 'Bearer realm="Snell"')
            response.headers.append("WWW-Authenticate", 'Basic realm="Snell", charset="UTF-8"')
        return await response(scope, receive, send)

    def _refusal(self, scope: Scope) -> Problem | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if "origin" in headers and not _is_own_page(headers, host):
            return Problem.of(
                403, "Requests from another site's pages are refused: Origin differs from Host."
            )
        if not self._keys:
            # A page that points its own name at 127.0.0.1 still sends that name as Host.
            if is_loopback(_host_name(host)):
                return None
            return Problem.of(403, "Without SNELL_API_KEYS, Host must be localhost or a loopback address.")
        is_open = scope["path"] in OPEN_PATHS or scope["path"].startswith(f"{DOCS_ASSETS}/")
        offered = _offered_key(headers.get("authorization", ""))
        if is_open or any(hmac.compare_digest(offered, key) for key in self._keys):
            return None
        how = "Send an API key as `Authorization: Bearer KEY`. In a browser, give it as the password."
        return Problem.of(401, f"That key was refused. {how}" if "authorization" in headers else how)


def _is_own_page(headers: Headers, host: str) -> bool:
    # A proxy may drop the port from Host. Then the browser's own word must do, where it gives one.
    port = r"(:\d+)?" if headers.get("sec-fetch-site", "same-origin") == "same-origin" else ""
    return re.fullmatch(f"https?://{re.escape(host)}{port}", headers["origin"].lower()) is not None


def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _offered_key(authorization: str) -> bytes:
    scheme, _, credentials = authorization.encode("latin-1").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except binascii.Error:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""
