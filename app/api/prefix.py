"""Serves under the path that a proxy gives the service, whether or not the proxy strips it.

Pages link relatively, so only `Location` has to know the prefix.
"""

import re
from urllib.parse import unquote, urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.settings import PATH_PREFIX


class Prefix:
    def __init__(self, app: ASGIApp, root_path: str) -> None:
        self._app = app
        self._root_path = root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        named = self._root_path or Headers(scope=scope).get("x-forwarded-prefix", "")
        prefix = named.rstrip("/") if re.fullmatch(PATH_PREFIX, named) else ""
        if f"{scope['path']}/".startswith(f"{unquote(prefix)}/"):
            scope["path"] = scope["path"].removeprefix(unquote(prefix))

        async def send_located(message: Message) -> None:
            if message["type"] == "http.response.start" and "location" in (
                headers := MutableHeaders(scope=message)
            ):
                # Starlette's own redirects name the host, whose port and scheme a proxy may have lost.
                headers["location"] = (
                    prefix + urlsplit(headers["location"])._replace(scheme="", netloc="").geturl()
                )
            await send(message)

        return await self._app(scope, receive, send_located)
