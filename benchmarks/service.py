"""The service itself: latency, throughput, start-up, cancelling, large uploads and long job lists."""

import gzip
import http.client
import json
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from app.settings import MEGABYTE
from app.tables.files import PARQUET
from benchmarks.harness import show, timed
from tests.requests import PRICE, SOLVE, discounted, endless, machine, put
from tests.servers import Server, eventually, is_gone

_READOUTS = {"JSON": "", "report": "/report", "CSV": "/result.csv"}


@contextmanager
def serving() -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, Server(folder, workers=2) as server:
        # Workers that are still starting would take cores from the first measurement.
        eventually(lambda: all(worker.cpu_percent(0.2) < 5 for worker in server.workers()))
        yield server


def caller(server: Server, path: str, body: object = None) -> Callable[[], bytes]:
    """Return a light client with its own connection, since it shares the cores with the service."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    content = None if body is None else json.dumps(body).encode()

    def call() -> bytes:
        connection.request("GET" if content is None else "POST", path, content)
        response = connection.getresponse()
        assert response.status == 200
        return response.read()

    return call


def megabytes(server: Server) -> float:
    service = psutil.Process(server.process.pid)
    total = 0
    for process in [service, *service.children()]:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / MEGABYTE


@contextmanager
def sampling(measure: Callable[[], float], seconds: float = 0.02) -> Iterator[list[float]]:
    samples, done = [], threading.Event()

    def sample() -> None:
        while not done.wait(seconds):
            samples.append(measure())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def latency() -> None:
    with serving() as server:
        solve = caller(server, f"{SOLVE}?wait=60", machine())
        timed(solve, 300)
        seconds, _ = timed(solve, 1000)
        show("tiny job, round trip", f"{seconds * 1e3:.1f} ms at the median", "≤ 8 ms", seconds <= 0.008)
        server.stop()
        started = time.perf_counter()
        server.start().run(SOLVE, machine())
        seconds = time.perf_counter() - started
        show("launch to first result, kernels cached", f"{seconds:.1f} s", "< 6 s", seconds < 6)


def throughput() -> None:
    with serving() as server, ThreadPoolExecutor(32) as pool:

        def client(count: int) -> None:
            solve = caller(server, f"{SOLVE}?wait=60", machine())
            assert all(b'"succeeded"' in solve() for _ in range(count))

        list(pool.map(client, [60] * 32))
        before = megabytes(server)
        seconds, _ = timed(lambda: list(pool.map(client, [150] * 32)), 1, warm_up=False)
        rate = 150 * 32 / seconds
        figure = f"{rate:.0f} a second; memory {before:.0f} → {megabytes(server):.0f} MB"
        show("tiny jobs from 32 clients", figure, "≥ 480", rate >= 480)


def sharing() -> None:
    heavy = put(count=100, paths=6_000_000) | {"seed": 1}
    with serving() as server, ThreadPoolExecutor(2) as pool:
        both, _ = timed(lambda: list(pool.map(lambda _: server.run(PRICE, heavy), range(2))), 3)
        alone, _ = timed(lambda: server.run(PRICE, heavy), 3)
        ratio = both / (2 * alone)
        show(
            "two heavy jobs at once",
            f"{ratio:.2f}× the sum of their solo times ({alone:.1f} s)",
            "≤ 1.3×",
            ratio <= 1.3,
        )


def cancel() -> None:
    grid = {"type": "grid", "rows": 300, "columns": 300, "exits": [[0, 0]], "slip": 0.2}
    program = {
        "model": grid,
        "criterion": {"type": "discounted", "discount": 0.99},
        "method": {"type": "linear_program"},
    }
    with serving() as server:
        for name, route, body in [
            ("a simulation", PRICE, endless()),
            ("an LP", SOLVE, program),
        ]:
            job = server.submit(route, body)
            time.sleep(4)
            assert server.job(job)["status"] == "running"
            busiest = max(server.workers(), key=lambda worker: worker.cpu_percent(0.1))
            started = time.perf_counter()
            server.client.post(f"/v1/jobs/{job['id']}/cancel")
            eventually(lambda busiest=busiest: is_gone(busiest))
            seconds = time.perf_counter() - started
            show(f"cancel inside {name}", f"core free in {seconds * 1e3:.0f} ms", "< 1 s", seconds < 1)


def listing() -> None:
    with serving() as server:
        for _ in range(100):
            server.run(SOLVE, machine())
        pages = [
            caller(server, f"/v1/jobs{query}")
            for query in ("", "?status=succeeded&kind=mdp.solve", "?status=failed")
        ]
        few, _ = timed(lambda: [page() for page in pages], 200)
        with closing(sqlite3.connect(server.folder / "data" / "snell.db")) as database, database:
            names = ", ".join(
                column[1] for column in database.execute("PRAGMA table_info(jobs)").fetchall()[2:]
            )
            copies = f"SELECT lower(hex(randomblob(12))), {names} FROM jobs LIMIT 100"
            for _ in range(999):
                database.execute(f"INSERT INTO jobs (id, {names}) {copies}")
        many, _ = timed(lambda: [page() for page in pages], 200)
        figure = f"{many / 3e-3:.2f} ms at 100,000 jobs; {few / 3e-3:.2f} ms at 100"
        show("job list", figure, "as fast", many <= 1.2 * few)


def write_transitions(file: Path, states: int, actions: int, successors: int) -> None:
    generator = np.random.default_rng(1)
    pairs = states * actions
    columns = {
        "state": np.repeat(np.arange(states), actions * successors),
        "action": np.tile(np.repeat(np.arange(actions), successors), states),
        "next_state": generator.integers(0, states, pairs * successors),
        "probability": generator.dirichlet(np.ones(successors), pairs).ravel(),
        "reward": np.repeat(generator.random(pairs), successors),
    }
    pl.DataFrame(columns).write_parquet(file)


def upload() -> None:
    with serving() as server:
        file = server.folder / "transitions.parquet"

        def solve() -> dict[str, object]:
            with file.open("rb") as content:
                job = server.submit(SOLVE, discounted(server.upload(content, PARQUET), 0.99))
            ended = server.job(job, wait=300, result=False)
            assert ended["status"] == "succeeded", ended
            return ended

        write_transitions(file, 10_000, 10, 10)
        small, _ = timed(solve, 3)
        write_transitions(file, 100_000, 10, 10)
        large, _ = timed(solve, 3)
        health = caller(server, "/health")
        with (
            sampling(lambda: megabytes(server)) as memory,
            sampling(lambda: timed(health, 1, False)[0]) as waits,
        ):
            solve()
        figure = f"{large:.2f} s; {large / small:.1f}× a million ({small:.2f} s)"
        show("10 million transitions, upload to result", figure, "≤ 15×", large <= 15 * small)
        show("  peak memory, all processes", f"{max(memory):.0f} MB", "< 1,500 MB", max(memory) < 1500)
        figure = f"slowest {max(waits) * 1e3:.0f} ms; median {statistics.median(waits) * 1e3:.1f} ms"
        show("  /health meanwhile", figure, "≤ 100 ms", max(waits) <= 0.1)


def act() -> None:
    grid = {"type": "grid", "rows": 1000, "columns": 1000, "exits": [[0, 0]]}
    with serving() as server:
        job = server.submit(SOLVE, {"model": grid, "criterion": {"type": "total"}})
        server.job(job, wait=300, result=False)
        seconds, _ = timed(caller(server, f"/v1/jobs/{job['id']}/act", {"states": ["500,7", "0,999"]}), 200)
        show(
            "act on a million-state policy",
            f"{seconds * 1e3:.2f} ms at the median",
            "< 5 ms",
            seconds < 0.005,
        )


def memory() -> None:
    season = {
        "model": {"type": "grid", "rows": 100, "columns": 100, "exits": [[0, 0]], "slip": 0.2},
        "criterion": {"type": "finite_horizon", "horizon": 500},
    }
    states = list(range(4_600_000))
    table = {"state": states, "action": ["stay"] * len(states), "next_state": states}
    table |= {"probability": [1.0] * len(states), "reward": [0.123456789] * len(states)}
    bodies = {
        "a 200 MB table": (json.dumps(discounted(table, 0.5)).encode(), {}),
        "100 KB of gzip": (
            gzip.compress(b'{"model": [' + b"{}," * 33_000_000 + b"{}]}"),
            {"Content-Encoding": "gzip"},
        ),
    }
    with serving() as server, ThreadPoolExecutor(3) as pool:
        address = f"/v1/jobs/{server.submit(SOLVE, season, wait=300, result=False)['id']}"
        seconds, _ = timed(caller(server, f"{address}/act", {"states": ["50,7"], "time": 250}), 1, False)
        show("first act on 5 million values", f"{seconds * 1e3:.0f} ms", "< 50 ms", seconds < 0.05)

        def get(path: str) -> None:
            with server.client.stream("GET", address + path) as response:
                deque(response.raise_for_status().iter_raw(), 0)

        def post(body: bytes, headers: dict[str, str]) -> None:
            pieces = (body[start : start + MEGABYTE] for start in range(0, len(body), MEGABYTE))
            assert server.client.post(SOLVE, content=pieces, headers=headers).status_code in (202, 422)

        cases = {f"its {name}": partial(get, path) for name, path in _READOUTS.items()}
        cases |= {name: partial(post, *body) for name, body in bodies.items()}
        service, health = psutil.Process(server.process.pid), caller(server, "/health")
        before = service.memory_info().rss
        for name, case in cases.items():
            with (
                sampling(lambda: service.memory_info().rss) as sizes,
                sampling(lambda: timed(health, 1, False)[0]) as waits,
            ):
                list(pool.map(lambda run: run(), [case] * 3))
            gain = (max(sizes) - before) / MEGABYTE
            figure = f"the service gains {gain:.0f} MB; /health at worst {max(waits) * 1e3:.0f} ms"
            show(f"{name}, three at once", figure, "≤ 300 MB, 100 ms", gain <= 300 and max(waits) <= 0.1)


def waiting() -> None:
    with serving() as server:
        jobs = [server.submit(PRICE, endless()) for _ in range(500)]
        for name, paths in {
            "for a job each": [f"{job['id']}?wait=300" for job in jobs],
            "on one job's events": [f"{jobs[0]['id']}/events"] * 500,
        }.items():
            with ExitStack() as stack:
                for path in paths:
                    client = stack.enter_context(
                        closing(http.client.HTTPConnection("127.0.0.1", server.port))
                    )
                    client.request("GET", f"/v1/jobs/{path}")
                time.sleep(3)
                share = psutil.Process(server.process.pid).cpu_percent(12)
            show(f"500 clients waiting {name}", f"{share:.1f}% of a core", "< 5%", share < 5)


def main(words: list[str]) -> None:
    for benchmark in (latency, throughput, sharing, cancel, listing, upload, act, memory, waiting):
        if not words or benchmark.__name__ in words:
            benchmark()


if __name__ == "__main__":
    main(sys.argv[1:])
