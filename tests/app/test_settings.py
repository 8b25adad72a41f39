import pytest
from pydantic import ValidationError

from app.settings import Settings
from solvers.core import threads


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


@pytest.mark.parametrize(
    ("quota", "cores"), [("50000 100000\n", 1), ("250000 100000\n", 3), ("max 100000\n", 16)]
)
def test_the_cores_follow_a_containers_quota(tmp_path, monkeypatch, quota, cores):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(threads, "CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr("numba.config.NUMBA_DEFAULT_NUM_THREADS", 16)
    assert threads.core_count.__wrapped__() == cores
