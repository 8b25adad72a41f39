import resource
import signal
import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from tests.requests import MACHINE_CSV, PRICE, SOLVE, annuity, endless, put
from tests.servers import Server, eventually, is_gone


def next_run(server, job):
    """Wait until the job is running again, later than it last started."""

    def restarted():
        latest = server.job(job)
        assert latest["status"] in ("queued", "running"), latest
        return latest["started_at"] not in (None, job["started_at"]) and latest

    return eventually(restarted)


def test_accepted_jobs_outlive_a_kill_and_one_that_is_always_running_then_fails(tmp_path):
    with Server(tmp_path) as server:
        culprit = server.submit(PRICE, endless())
        waiting = server.submit(PRICE, put(count=1, paths=50_000_000) | {"seed": 1})
        for _ in range(3):
            culprit = next_run(server, culprit)
            children = psutil.Process(server.process.pid).children()
            server.kill()
            eventually(lambda children=children: all(map(is_gone, children)))
            server.start()
        assert "started 3 times" in server.job(culprit)["error"]["detail"]
        assert server.job(waiting, wait=200)["result"]["price"] == pytest.approx(3.84431, abs=1e-3)


def test_sigterm_requeues_without_counting_the_start(tmp_path):
    with Server(tmp_path) as server:
        server.await_status(server.submit(PRICE, endless()), "running")
        workers = server.workers()
        for worker in workers:  # As systemd does.
            worker.terminate()
    assert all(map(is_gone, workers))
    with closing(sqlite3.connect(tmp_path / "data" / "snell.db")) as database:
        assert database.execute("SELECT status, starts FROM jobs").fetchall() == [("queued", 0)]


def test_a_service_keeps_its_jobs_through_a_write_that_outlasts_their_leases(tmp_path):
    with Server(tmp_path, workers=2, lease_seconds=1) as server:
        for _ in range(2):
            server.await_status(server.submit(PRICE, endless()), "running")
        with closing(sqlite3.connect(tmp_path / "data" / "snell.db", isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE")
            time.sleep(2)
            database.execute("COMMIT")
            fresh = "SELECT count(*) FROM jobs WHERE lease_until > ?"
            stall_end = time.time()
            eventually(lambda: database.execute(fresh, [stall_end + 1]).fetchone() == (2,))
            assert database.execute("SELECT starts FROM jobs").fetchall() == [(1,), (1,)]


def test_a_crashing_worker_fails_only_its_own_job(tmp_path):
    with Server(tmp_path) as server:
        job = server.submit(PRICE, endless())
        for _ in range(3):
            job = next_run(server, job)
            for worker in server.workers():
                worker.send_signal(signal.SIGSEGV)
        assert "Segmentation fault" in server.await_status(job, "failed")["error"]["detail"]
        assert server.run(SOLVE, annuity(1))["result"]["values"] == pytest.approx([2])


def test_a_job_past_the_memory_limit_fails_alone(tmp_path):
    grid = {"type": "grid", "rows": 3000, "columns": 3000, "exits": [[0, 0]]}
    with Server(tmp_path, max_memory_mb=700) as server:
        job = server.submit(SOLVE, {"model": grid, "criterion": {"type": "total"}}, wait=200)
        assert "memory limit of 700 MB" in job["error"]["detail"]
        assert server.run(SOLVE, annuity(1))["result"]["values"] == pytest.approx([2])


def test_a_full_disk_gives_507_and_spoils_nothing(tmp_path):
    with Server(tmp_path) as server:
        before = server.run(SOLVE, annuity(1))
        # A cap on file size makes writes fail as they do on a full disk.
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
        upload = server.client.post(
            "/v1/datasets", content=MACHINE_CSV * 20_000, headers={"Content-Type": "text/csv"}
        )
        request = server.client.post(SOLVE, json=annuity(1, state="s" * 2**20))
        assert (upload.status_code, request.status_code) == (507, 507)
        assert str(tmp_path) not in upload.text + request.text
        grid = {"type": "grid", "rows": 300, "columns": 300, "exits": [[0, 0]]}
        large_result = server.submit(SOLVE, {"model": grid, "criterion": {"type": "total"}}, wait=200)
        assert large_result["error"]["status"] == 507
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert server.job(before) == before
        server.run(SOLVE, annuity(2))
    with closing(sqlite3.connect(tmp_path / "data" / "snell.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_retention_removes_what_has_expired(tmp_path):
    with Server(tmp_path, retention_days=1 / 86400) as server:
        job, dataset = server.submit(SOLVE, annuity(1)), server.upload(MACHINE_CSV)
        for path in (f"/v1/jobs/{job['id']}", f"/v1/datasets/{dataset['dataset']}"):
            eventually(lambda path=path: server.client.get(path).status_code == 404)
    with closing(sqlite3.connect(tmp_path / "data" / "snell.db")) as database:
        assert database.execute("SELECT count(*) FROM blobs").fetchone() == (0,)


def test_a_second_service_on_the_same_folder_is_refused(server, tmp_path):
    second = Server(tmp_path, data_dir=server.folder / "data").launch()
    assert second.process.wait(60) == 1
    assert "Another Snell service" in second.log.read_text()
