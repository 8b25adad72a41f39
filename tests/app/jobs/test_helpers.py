"""Large requests and results take their memory in helpers, under a worker's limit, and not in the service."""

import gzip
import json
import signal

import numpy as np
import psutil
import pytest

from solvers import mdp
from tests.requests import SOLVE, annuity
from tests.servers import Server, eventually, is_gone

SEASON = {
    "model": {"type": "grid", "rows": 40, "columns": 40, "exits": [[0, 0]], "slip": 0.2},
    "criterion": {"type": "finite_horizon", "horizon": 300},
}


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("limited"), max_memory_mb=600) as server:
        yield server


def test_a_body_that_unpacks_past_the_memory_limit_fails_alone(limited):
    before = psutil.Process(limited.process.pid).memory_info().rss
    body = gzip.compress(b'{"model": [' + b"{}," * 30_000_000 + b"{}]}", 1)
    response = limited.client.post(SOLVE, content=body, headers={"Content-Encoding": "gzip"})
    assert response.status_code == 507 and "memory limit of 600 MB" in response.text
    assert psutil.Process(limited.process.pid).memory_info().rss - before < 50 * 2**20
    assert limited.run(SOLVE, annuity(1, "s" * 300_000))["result"]["values"] == pytest.approx([2])
    assert not list((limited.folder / "data" / "scratch").glob("*/*"))


def test_a_result_by_period_acts_row_by_row_and_reads_whole(limited):
    job, truth = limited.run(SOLVE, SEASON), mdp.solve(**SEASON)
    assert job["result"]["policy"] == truth.policy.tolist()
    np.testing.assert_array_equal(job["result"]["values"], truth.values)
    for time in (0, 9, 10, 299):
        asked = {"states": ["39,39", "0,1", "0,0"], "time": time}
        answer = limited.client.post(f"/v1/jobs/{job['id']}/act", json=asked).json()
        assert answer["values"] == truth.act(**asked).values.tolist()
        assert answer["actions"] == list(truth.act(**asked).actions)
    table = limited.client.get(f"/v1/jobs/{job['id']}/result.csv").text
    assert len(table.splitlines()) == 1 + len(truth.table()["state"])


@pytest.mark.parametrize("state", ["gone", "dying"])
def test_a_lost_helper_is_replaced(limited, state):
    path = f"/v1/jobs/{limited.run(SOLVE, annuity(1))['id']}/act"
    processes = limited.workers()
    for process in processes:
        process.send_signal(signal.SIGKILL)
    if state == "gone":
        eventually(lambda: all(map(is_gone, processes)))
    assert limited.client.post(path, content=json.dumps({"states": ["s"]})).json()["actions"] == ["a"]
