"""Two replicas that share PostgreSQL and a Dask cluster, but no disk."""

import importlib.util
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

import solvers
from solvers import options
from tests.app.jobs.test_faults import next_run
from tests.requests import MACHINE_CSV, MACHINE_VALUES, PRICE, SOLVE, annuity, discounted, endless, lattice
from tests.servers import (
    DaskCluster,
    Postgres,
    Server,
    eventually,
    is_gone,
    postgres_programs,
    solver_processes,
)

needs_cluster = pytest.mark.skipif(
    not (
        postgres_programs()
        and importlib.util.find_spec("distributed")
        and importlib.util.find_spec("psycopg")
    ),
    reason="needs PostgreSQL's server programs, and the `cluster` and `postgres` extras",
)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with ExitStack() as stack:
        url = stack.enter_context(Postgres()).url
        cluster = stack.enter_context(DaskCluster(tmp_path_factory.mktemp("dask")))
        settings = {"database_url": url, "scheduler": cluster.address, "workers": 2, "lease_seconds": 5}
        replicas = [
            Server(tmp_path_factory.mktemp("replica"), environment=cluster.environment, **settings).launch()
            for _ in range(2)
        ]
        for replica in replicas:
            stack.push(replica)
        for replica in replicas:
            eventually(lambda replica=replica: health(replica).get("workers") == 2)
        yield cluster, *replicas


def health(server):
    with suppress(httpx.TransportError):
        return server.client.get("/health").json()
    return {}


def busy_worker(cluster):
    """The position of the Dask worker whose solver is at work, and that solver."""

    def find():
        for position, host in enumerate(cluster.workers):
            for solver in solver_processes(host.pid):
                with suppress(psutil.Error):
                    if solver.cpu_percent(0.2) > 15:
                        return position, solver
        return None

    return eventually(find)


def await_progress(server, job):
    eventually(lambda: server.job(job)["progress"]["fraction"] > 0)


@needs_cluster
def test_replicas_share_datasets_jobs_and_results(deployment):
    _, first, second = deployment
    job = second.run(SOLVE, discounted(first.upload(MACHINE_CSV)))
    assert first.job(job)["result"]["values"] == pytest.approx(MACHINE_VALUES)
    assert first.run(SOLVE, annuity(1))["result"]["values"] == pytest.approx([2])
    assert first.client.post(f"/v1/jobs/{job['id']}/act", json={"states": ["worn"]}).json()["actions"] == [
        "repair"
    ]


@needs_cluster
def test_a_long_file_and_a_long_result_cross_the_cluster_in_pieces(deployment):
    cluster, first, second = deployment
    count = 400_000
    rows = "".join(f"{state},stay,{state},1,{state}\n" for state in range(count))
    job = first.run(
        SOLVE, discounted(second.upload("state,action,next_state,probability,reward\n" + rows), 0.5)
    )
    assert job["result"]["values"] == pytest.approx(list(range(0, 2 * count, 2)), abs=1e-3)
    assert not list(cluster.folder.rglob("result-*"))


@needs_cluster
def test_progress_cancel_and_time_limits_cross_the_cluster(deployment):
    cluster, first, second = deployment
    job = first.submit(PRICE, endless())
    await_progress(second, job)
    _, solver = busy_worker(cluster)
    assert second.client.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "canceled"
    eventually(lambda: is_gone(solver))
    assert "time limit" in first.submit(PRICE, endless(), time_limit=0.3, wait=200)["error"]["detail"]


@needs_cluster
def test_a_job_is_rerun_when_its_worker_or_its_replica_is_lost(deployment):
    cluster, *replicas = deployment
    job = replicas[0].submit(PRICE, endless())
    await_progress(replicas[0], job)
    position, solver = busy_worker(cluster)
    cluster.workers[position].kill()
    cluster.workers[position].wait()
    eventually(lambda: is_gone(solver))
    cluster.workers[position] = cluster.start_worker()
    busy_worker(cluster)
    job = replicas[0].job(job)
    assert job["status"] == "running"

    survivor, owner = sorted(replicas, key=lambda replica: health(replica)["running"])
    owner.kill()
    next_run(survivor, job)
    survivor.client.delete(f"/v1/jobs/{job['id']}")
    owner.start()


@needs_cluster
def test_a_sweep_keeps_its_digits_when_a_worker_is_lost_halfway(deployment):
    cluster, first, _ = deployment
    variants = {"vary": {"/market/spot": [30 + step / 4 for step in range(16)]}}
    job = first.submit(f"/v1/jobs/{first.run(PRICE, lattice(150_000))['id']}/sweep", variants)
    eventually(lambda: first.job(job)["progress"]["fraction"] > 0.2)
    position, _ = busy_worker(cluster)
    cluster.workers[position].kill()
    cluster.workers[position].wait()
    cluster.workers[position] = cluster.start_worker()
    assert (
        first.job(job, wait=300)["result"]
        == solvers.sweep(options.price, lattice(150_000), **variants).model_dump()
    )


@needs_cluster
def test_a_lost_scheduler_costs_a_job_one_start(tmp_path):
    with (
        DaskCluster(tmp_path) as cluster,
        Server(tmp_path / "service", environment=cluster.environment, scheduler=cluster.address) as server,
    ):
        job = server.submit(PRICE, endless())
        await_progress(server, job)
        cluster.scheduler.kill()
        eventually(lambda: "Failed to reconnect" in server.log.read_text())
        server.await_status(job, "queued")
        assert [event["event"] for event in server.events()].count("worker lost") == 1


@needs_cluster
def test_a_job_that_dask_gives_up_on_is_not_sent_to_more_workers(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with (
        DaskCluster(tmp_path) as cluster,
        Server(tmp_path / "service", environment=cluster.environment, scheduler=cluster.address) as server,
    ):
        job = server.submit(PRICE, endless())
        await_progress(server, job)
        cluster.workers[busy_worker(cluster)[0]].kill()
        assert "cluster worker" in server.await_status(job, "failed")["error"]["detail"]


def submit_through_faults(servers, count, strike):
    """Submit jobs with known answers while `strike` kills things, and check that each ends once, rightly."""
    is_long = lambda number: number % 25 == 0  # noqa: E731

    def submit(number):
        route, body = (PRICE, lattice(200_000)) if is_long(number) else (SOLVE, annuity(number))
        while True:
            with suppress(httpx.TransportError):
                response = servers[number % len(servers)].client.post(
                    route, json=body, headers={"Idempotency-Key": f"job-{number}"}
                )
                assert response.status_code in (200, 202), response.text
                time.sleep(0.05)
                return response.json()
            time.sleep(0.1)

    with ThreadPoolExecutor(1) as pool:
        submitted = pool.map(submit, range(count))
        strike()
        jobs = list(submitted)
    for number, job in enumerate(jobs):
        result = servers[0].job(job, wait=300)["result"]
        if is_long(number):
            assert result["price"] == pytest.approx(4.48667, abs=1e-4)
        else:
            assert result["values"] == pytest.approx([2 * number])
    ended = [
        event["job_id"] for server in servers for event in server.events() if event["event"] == "job ended"
    ]
    assert len({job["id"] for job in jobs}) == count
    assert len(ended) == len(set(ended))


@pytest.mark.slow
def test_a_thousand_jobs_end_once_through_twenty_kills(tmp_path):
    chance = random.Random(1)
    children = []
    with Server(tmp_path, workers=2) as server:

        def strike():
            for _ in range(20):
                time.sleep(chance.uniform(1, 4))
                children.extend(psutil.Process(server.process.pid).children())
                if chance.random() < 0.5:
                    server.kill()
                    server.start()
                else:
                    chance.choice(server.workers()).kill()

        submit_through_faults([server], 1000, strike)
    eventually(lambda: all(map(is_gone, children)))


@pytest.mark.slow
@needs_cluster
def test_a_thousand_jobs_end_once_on_a_cluster_that_loses_workers_and_replicas(deployment):
    cluster, *replicas = deployment
    chance = random.Random(2)
    children = []

    def strike():
        for _ in range(20):
            time.sleep(chance.uniform(1, 4))
            position = chance.randrange(2)
            is_replica = chance.random() < 0.5
            victim = replicas[position].process if is_replica else cluster.workers[position]
            children.extend(psutil.Process(victim.pid).children())
            victim.kill()
            victim.wait()
            if is_replica:
                replicas[position].start()
            else:
                cluster.workers[position] = cluster.start_worker()

    submit_through_faults(replicas, 1000, strike)
    eventually(lambda: all(map(is_gone, children)))
