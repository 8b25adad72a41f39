"""Starts the service."""

import socket
from types import FrameType

import structlog
import uvicorn
from pydantic import ValidationError

from app.allocator import keep_freed_memory
from app.api.access import generated_key
from app.api.application import create_app
from app.jobs.service import Service
from app.logs import configure_logs
from app.problems import StartError
from app.settings import Settings, is_loopback

_log = structlog.get_logger()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Answer those who wait for a job now: uvicorn would wait for them before shutting anything down.
        self._service.watchers.close()
        self._service.dispatcher.is_closing = True
        super().handle_exit(sig, frame)


def serve(host: str, port: int) -> None:
    """Run until stopped, or raise `StartError`."""
    configure_logs()
    keep_freed_memory()
    settings = _read_settings()
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
        service = Service(settings)
    except OSError as error:
        raise StartError(f"Cannot start on {host}:{port} with data in {settings.data_dir}: {error}") from None
    address, port = listener.getsockname()[:2]
    keys = settings.api_keys
    if not keys and not is_loopback(address):
        keys = [generated_key(settings.data_dir)]
        _log.warning(
            f"Off loopback a key is required. Send `Authorization: Bearer {keys[0]}`; in Swagger UI press "
            "Authorize; in a browser give it as the password. Set SNELL_API_KEYS to choose your own."
        )
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    _log.info("Snell is starting", docs=f"{url}/docs", data_dir=str(settings.data_dir))
    config = uvicorn.Config(
        create_app(service, keys),
        log_config=None,
        access_log=False,
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=3,
    )
    service.helpers.await_first()
    _Server(config, service).run([listener])


def _read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        faults = (f"SNELL_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
        raise StartError("; ".join(faults)) from None
