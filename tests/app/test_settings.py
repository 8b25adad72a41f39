import pytest
from pydantic import ValidationError

from app.settings import Settings


@pytest.mark.parametrize(
    "address", ["tcp://127.0.0.1:8786", "localhost:8786", "tls://scheduler.example:8786"]
)
def test_a_scheduler_on_loopback_or_with_tls_is_accepted(address):
    assert Settings(scheduler=address).scheduler == address


@pytest.mark.parametrize("address", ["tcp://scheduler.example:8786", "scheduler.example:8786"])
def test_any_other_scheduler_is_refused(address):
    with pytest.raises(ValidationError, match="TLS"):
        Settings(scheduler=address)


@pytest.mark.parametrize(("cap", "is_capped"), [("1073741824\n", True), ("max\n", False)])
def test_the_memory_limit_follows_a_containers_cap(tmp_path, monkeypatch, cap, is_capped):
    (tmp_path / "memory.max").write_text(cap)
    monkeypatch.setattr("app.settings.CONTAINER_MEMORY", tmp_path / "memory.max")
    assert (Settings().max_memory_mb == 768) == is_capped
