"""The service, as the command line calls it. Whatever goes wrong ends the command."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NoReturn

import httpx

from app.cli.failure import fail, fail_with

# A proxy named in the environment cannot reach this machine's loopback.
_NO_PROXY = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])
_TIMEOUT = httpx.Timeout(600, connect=10)


class Client:
    def __init__(self, url: str, key: str | None) -> None:
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        headers = {b"Authorization": f"Bearer {key.strip()}".encode()} if key else {}
        # Certificate authorities take longer to load than a small job to run, and plain HTTP needs none.
        is_plain = self._url.startswith("http://")
        self._http = httpx.Client(headers=headers, mounts=_NO_PROXY, timeout=_TIMEOUT, verify=not is_plain)

    def close(self) -> None:
        self._http.close()

    def link(self, path: str) -> str:
        return self._url + path

    def get(self, path: str, **parameters: Any) -> httpx.Response:
        with self._open("GET", path, parameters) as response:
            response.read()
        return response

    def post(
        self, path: str, body: Any = b"", media_type: str = "application/json", **parameters: Any
    ) -> Any:
        headers = {"Content-Type": media_type}
        with self._open("POST", path, parameters, content=body, headers=headers) as response:
            return json.loads(response.read())

    def upload(self, path: Path, sheet: str | None) -> str:
        """Return the id of a new dataset. The service tells its format by its first bytes."""
        with _opened(path, "rb") as file:
            return str(self.post("/v1/datasets", file, "application/octet-stream", sheet=sheet)["id"])

    def save(self, path: str, destination: Path) -> None:
        with self._open("GET", path, {}) as response, _opened(destination, "wb") as file:
            file.writelines(response.iter_bytes())

    def copy(self, path: str, file: IO[bytes]) -> None:
        with self._open("GET", path, {}) as response:
            file.writelines(response.iter_bytes())

    def events(self, id: str) -> Iterator[Any]:
        """Yield a job each time that it changes."""
        with self._open("GET", f"/v1/jobs/{id}/events", {}) as response:
            # Not `iter_lines`, which also breaks at characters that JSON text may hold, such as U+2028.
            pending = b""
            for chunk in response.iter_bytes():
                *events, pending = (pending + chunk).split(b"\n\n")
                yield from (json.loads(event.removeprefix(b"data: ")) for event in events)

    @contextmanager
    def _open(self, method: str, path: str, parameters: Any, **content: Any) -> Iterator[httpx.Response]:
        given = {name: value for name, value in parameters.items() if value is not None}
        try:
            with self._http.stream(method, self.link(path), params=given, **content) as response:
                if not response.is_success:
                    self._refuse(response)
                yield response
        except (httpx.HTTPError, httpx.InvalidURL, json.JSONDecodeError) as error:
            fail(
                f"Snell does not answer at {self._url} ({error}).",
                "Start it with `snell serve`, or say where it is with --url or SNELL_URL.",
            )

    def _refuse(self, response: httpx.Response) -> NoReturn:
        if response.status_code == 401:
            fail("The service needs a valid API key. Give it with --key or SNELL_API_KEY.")
        if response.headers.get("content-type") != "application/problem+json":
            fail(f"{self._url} answered with status {response.status_code}. Is Snell there?")
        fail_with(f"The service refused {response.url.path}.", json.loads(response.read()))


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[Any]:
    try:
        with path.open(mode) as file:
            yield file
    except OSError as error:
        fail(f"Cannot {'read' if mode == 'rb' else 'write'} {path}: {error.strerror}.")
