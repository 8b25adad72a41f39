"""What the service does when PostgreSQL is down, frozen or unfit."""

import time

import psutil
import pytest

from app.problems import StartError
from app.store.opening import open_database
from tests.app.jobs.test_cluster import needs_cluster
from tests.requests import PRICE, SOLVE, annuity, lattice
from tests.servers import Postgres, Server, eventually

pytestmark = needs_cluster


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with (
        Postgres() as postgres,
        Server(tmp_path_factory.mktemp("service"), database_url=postgres.url) as server,
    ):
        yield postgres, server


def test_a_result_outlasts_an_outage(deployment):
    postgres, server = deployment
    job = server.await_status(server.submit(PRICE, lattice(200_000)), "running")
    postgres.stop()
    try:
        assert server.client.get("/v1/jobs").headers["Retry-After"] == "5"
        eventually(lambda: all(psutil.Process(w.pid).cpu_percent(0.3) < 10 for w in server.workers()))
        time.sleep(1)
    finally:
        postgres.start()
    ended = server.job(job, wait=200)
    assert ended["started_at"] == job["started_at"]
    assert ended["result"]["price"] == pytest.approx(4.48667, abs=1e-4)


def test_health_and_metrics_answer_while_the_database_is_frozen(deployment):
    postgres, server = deployment
    server.run(SOLVE, annuity(1))
    with postgres.frozen():
        health, metrics = server.client.get("/health"), server.client.get("/metrics")
    assert (health.status_code, health.json()["database"]) == (503, "unreachable")
    assert "snell_jobs_ended_total{" in metrics.text and "snell_jobs{" not in metrics.text
    eventually(lambda: server.client.get("/health").status_code == 200)
    assert 'snell_jobs{status="queued"} 0' in server.client.get("/metrics").text


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_another_encoding_is_refused_by_name(tmp_path, encoding):
    with Postgres(encoding) as postgres, pytest.raises(StartError, match=encoding):
        open_database(postgres.url, tmp_path)
