"""SQLite on a disk that fills up, and its backup."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.requests import PRICE, SOLVE, annuity, endless
from tests.servers import Server


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill_with_jobs(server):
    for size in (2_500_000, 200_000, 10_000):
        while True:
            response = server.client.post(
                SOLVE, json=annuity(1, "s" * size), params={"wait": 200, "result": False}
            )
            if response.status_code == 507:
                break
            assert response.json()["status"] == "succeeded" or response.json()["error"]["status"] == 507


@pytest.mark.parametrize("restarts", [False, True])
def test_every_job_can_be_deleted_from_a_full_disk(tmp_path, small_disk, restarts):
    with Server(tmp_path, data_dir=small_disk) as server:
        fill_with_jobs(server)
        with suppress(OSError), (small_disk / "other").open("wb", buffering=0) as other:
            while True:  # Another program takes what is left.
                other.write(os.urandom(4096))
        if restarts:
            server.kill()
            server.start()
        health = server.client.get("/health")
        assert (health.status_code, health.json()["database"]) == (503, "full")
        jobs = server.client.get("/v1/jobs?limit=1000").json()["jobs"]
        assert len(jobs) > 5
        for job in reversed(jobs):
            assert server.client.delete(f"/v1/jobs/{job['id']}").status_code == 204
        assert server.client.get("/health").status_code == 200
        assert server.run(SOLVE, annuity(3, "s" * 1_000_000))["result"]["values"] == pytest.approx([6])


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs the sqlite3 command")
def test_the_documented_backup_ends_under_load_and_restores(tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "deployment.md").read_text()
    command = re.search(r"`(sqlite3 snell.db .*?)`", manual)[1]
    with Server(tmp_path / "first") as server, ThreadPoolExecutor(1) as pool:
        dataset = server.upload(b"state\n" + b"s\n" * 20_000_000)
        done = server.run(SOLVE, annuity(1))
        running = server.await_status(server.submit(PRICE, endless()), "running")
        backup = pool.submit(subprocess.run, command, shell=True, cwd=server.folder / "data", check=True)
        while not backup.done():
            server.run(SOLVE, annuity(2))
        backup.result()
    (tmp_path / "second" / "data").mkdir(parents=True)
    (server.folder / "data" / "copy.db").rename(tmp_path / "second" / "data" / "snell.db")
    with Server(tmp_path / "second") as restored:
        assert restored.job(done) == done
        restored.await_status(running, "running")
        assert restored.client.delete(f"/v1/datasets/{dataset['dataset']}").status_code == 204
    assert (tmp_path / "second" / "data" / "snell.db").stat().st_size < 10_000_000
