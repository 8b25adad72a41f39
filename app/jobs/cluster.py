"""Runs orders on a Dask cluster. Each Dask task supervises the same worker process as a local run does."""

import multiprocessing
import queue
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import distributed
import structlog

from app.content import MOST_HELD, Content, spooled
from app.jobs.orders import Crashed, Failed, Order, Outcome, Stopped
from app.jobs.worker import CHECK_SECONDS, Load, Worker
from app.problems import Problem, problem_of
from solvers.core.progress import Monitor

_TOPIC = "snell-progress"
_COUNT_SECONDS = 1.0  # Shorter would see new workers sooner, and ask the scheduler more often.
_log = structlog.get_logger()


class Cluster:
    """The connection to a scheduler, made again whenever it is lost."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._client: distributed.Client | None = None
        self._monitors: dict[str, Monitor] = {}
        self._files: dict[Path, list[Any]] = {}
        self._closing = threading.Event()
        self._threads = 0
        self._counter = threading.Thread(target=self._count_threads, daemon=True)
        self._counter.start()

    @property
    def threads(self) -> int:
        """None count while the connection is down, or a job would spend its starts on that one loss."""
        return self._threads if self._client and self._client.status == "running" else 0

    def run(self, order: Order, monitor: Monitor, should_stop: Callable[[], bool]) -> Outcome:
        key = f"{order.kind}-{secrets.token_hex(8)}"
        self._monitors[key] = monitor
        try:
            client = self._client
            assert client is not None
            paths = {name: path for name, path in order.files.items() if isinstance(path, Path)}
            pieces = [self._sent(client, path, should_stop) for path in paths.values()]
            future = client.submit(_supervise, order, key, list(paths), pieces, key=key)
            outcome, address = _finished(future, should_stop).result()
            for name in ("shown", "hidden", "units"):
                if isinstance(path := getattr(outcome, name, None), Path):
                    fetched = _fetched(client, address, path, order.spool.with_suffix(path.suffix))
                    outcome = outcome._replace(**{name: fetched})
            return cast(Outcome, outcome)
        except _StoppedError:
            return Stopped()
        except distributed.KilledWorker:  # Dask has already tried it again, on one worker after another.
            detail = "Each cluster worker that ran the job went down. It may need more memory than they have."
            return Failed(Problem.of(500, detail))
        except (Exception, CancelledError) as error:
            if isinstance(error, OSError) and (problem := problem_of(error)):
                return Failed(problem)
            _log.exception("cluster run lost")
            return Crashed("was lost, with its connection to the cluster")
        finally:
            del self._monitors[key]

    def close(self) -> None:
        self._closing.set()
        self._counter.join()
        if self._client:
            self._client.close()

    def _sent(self, client: distributed.Client, path: Path, should_stop: Callable[[], bool]) -> list[Any]:
        """The cluster cannot see this machine's disk. As tasks, a file's pieces outlive a lost worker."""
        pieces = self._files.get(path)
        if pieces is None or any(
            piece.status == "cancelled" or piece.client is not client for piece in pieces
        ):
            with path.open("rb") as file:
                futures = (
                    client.submit(bytes, data, pure=False) for data in iter(lambda: file.read(MOST_HELD), b"")
                )
                pieces = self._files[path] = [_finished(future, should_stop) for future in futures]
        return pieces

    def _count_threads(self) -> None:
        while not self._closing.is_set():
            for path in list(self._files):
                if not path.exists():  # Its run has ended.
                    del self._files[path]
            try:
                if self._client is None or self._client.status == "closed":
                    self._client = distributed.Client(self._address, timeout=5, set_as_default=False)
                    self._client.subscribe_topic(_TOPIC, self._on_progress)
                self._threads = sum(self._client.nthreads().values())
            except Exception as error:
                self._threads = 0
                _log.warning("scheduler unreachable", cause=str(error))
            self._closing.wait(_COUNT_SECONDS)

    def _on_progress(self, event: Any) -> None:
        _, (key, fraction, stage) = event
        if monitor := self._monitors.get(key):
            monitor(fraction, stage)


class ClusterSlot:
    """One job's place on the cluster. It is usable while the cluster has that many threads."""

    def __init__(self, cluster: Cluster, position: int) -> None:
        self._cluster = cluster
        self._position = position

    def prepare(self, seconds: float) -> bool:
        return self.is_alive()

    def is_alive(self) -> bool:
        return self._position < self._cluster.threads

    def run(self, order: Order, monitor: Monitor, should_stop: Callable[[], bool]) -> Outcome:
        return self._cluster.run(order, monitor, should_stop)

    def close(self) -> None:
        self._cluster.close()


class _StoppedError(Exception):
    pass


def _finished(future: distributed.Future[Any], should_stop: Callable[[], bool]) -> distributed.Future[Any]:
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    while not done.wait(CHECK_SECONDS):
        if should_stop():
            future.cancel()
            raise _StoppedError
    return future


def _fetched(client: distributed.Client, address: str, content: Path, path: Path) -> Content:
    """Move a worker's file here piece by piece, with no task that would wait for a thread."""
    pieces = (client.run(_piece, content, start, workers=[address])[address] for start in count(0, MOST_HELD))
    try:
        return spooled(takewhile(bool, pieces), path)
    finally:
        client.run(Path.unlink, content, workers=[address])


def _piece(path: Path, start: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(MOST_HELD)


@cache
def _workers_here() -> tuple[Load, queue.LifoQueue[Worker]]:
    # Dask starts its workers as daemons, which may have no children.
    multiprocessing.current_process().daemon = False
    return Load(), queue.LifoQueue()


def _supervise(order: Order, key: str, names: list[str], pieces: list[list[bytes]]) -> tuple[Outcome, str]:
    """Run on a Dask worker, and return its address too, since long results stay in its folder."""
    host = distributed.get_worker()
    with TemporaryDirectory(dir=host.local_directory) as folder:
        files = {name: spooled(parts, Path(folder, name)) for name, parts in zip(names, pieces, strict=True)}
        spool = Path(host.local_directory, f"result-{secrets.token_hex(8)}")
        return _run_here(
            replace(order, files=order.files | files, spool=spool, is_remote=True), key, host
        ), host.address


def _run_here(order: Order, key: str, host: distributed.Worker) -> Outcome:
    """A cancel, or the loss of the service that asked, marks the task as cancelled."""
    load, idle = _workers_here()
    try:
        worker = idle.get_nowait()
    except queue.Empty:
        worker = Worker(load)

    def is_cancelled() -> bool:
        task = host.state.tasks.get(key)
        return task is None or task.state == "cancelled"

    try:
        while not worker.prepare(1):
            if is_cancelled():
                return Stopped()
            time.sleep(CHECK_SECONDS)
        return worker.run(
            order, lambda fraction, stage: host.log_event(_TOPIC, [key, fraction, stage]), is_cancelled
        )
    finally:
        idle.put(worker)
