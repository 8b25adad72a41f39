"""The operator's choices, read from `SNELL_*` environment variables."""

import ipaddress
from contextlib import suppress
from pathlib import Path
from typing import Annotated, get_args
from urllib.parse import urlsplit

import psutil
from platformdirs import user_data_path
from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from solvers.core.limits import Size
from solvers.core.threads import core_count

MEGABYTE = 2**20
CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")
PATH_PREFIX = r"(/[A-Za-z0-9_~%-][A-Za-z0-9_~%.-]*)*/?"


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _memory_bytes() -> int:
    """In a container psutil still sees the whole machine."""
    total: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # No container, or the word "max".
        return min(total, int(CONTAINER_MEMORY.read_text()))
    return total


class Settings(BaseSettings):
    """docs/deployment.md explains each setting."""

    model_config = SettingsConfigDict(
        env_prefix="SNELL_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    data_dir: Path = Field(default_factory=lambda: user_data_path("snell"))
    database_url: str | None = Field(None, repr=False)
    api_keys: Annotated[list[str], NoDecode] = Field([], repr=False)
    workers: PositiveInt | None = None
    scheduler: str | None = None
    root_path: str = Field("", pattern=f"^{PATH_PREFIX}$")
    retention_days: PositiveFloat | None = None
    drain_seconds: float = Field(5, ge=0)
    lease_seconds: PositiveFloat = 15

    max_body_mb: PositiveFloat = 256
    max_upload_mb: PositiveFloat = 2048
    max_json_depth: int = Field(32, ge=8, le=200)
    max_queue: PositiveInt = 10_000
    max_memory_mb: PositiveFloat = Field(default_factory=lambda: 0.75 * _memory_bytes() / MEGABYTE)
    max_seconds: PositiveFloat = 24 * 3600
    max_states: PositiveInt = 20_000_000
    max_transitions: PositiveInt = 200_000_000
    max_result_values: PositiveInt = 50_000_000
    max_path_dates: PositiveInt = 200_000_000_000
    max_lattice_nodes: PositiveInt = 200_000_000_000
    max_steps: PositiveInt = 20_000_000_000
    max_rows: PositiveInt = 5_000_000
    max_variants: PositiveInt = 200_000

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, keys: str | list[str]) -> list[str]:
        return [key.strip() for key in keys.split(",") if key.strip()] if isinstance(keys, str) else keys

    @field_validator("scheduler")
    @classmethod
    def _require_tls(cls, address: str | None) -> str | None:
        if address is not None:
            url = urlsplit(address if "://" in address else f"tcp://{address}")
            if url.scheme != "tls" and not is_loopback(url.hostname):
                raise ValueError(
                    "a scheduler off loopback needs TLS (a tls:// address), "
                    "since whoever reaches a Dask scheduler can run code on its workers"
                )
        return address

    @property
    def worker_count(self) -> int:
        """Jobs that run at once. On a cluster this is a ceiling, and the cluster's threads decide."""
        return self.workers or (64 if self.scheduler else min(core_count(), 4))

    @property
    def sizes(self) -> dict[Size, int]:
        return {size: getattr(self, f"max_{size}") for size in get_args(Size)}
