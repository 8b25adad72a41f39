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
from typing import Any

import distributed
import structlog

from app.jobs.orders import Crashed, Failed, Order, Outcome, Stopped
from app.jobs.worker import CHECK_SECONDS, Load, Worker
from app.problems import Problem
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
            assert self._client is not None
            future = self._client.submit(_supervise, _with_file_contents(order), key, key=key)
            done = threading.Event()
            future.add_done_callback(lambda _: done.set())
            while not done.wait(CHECK_SECONDS):
                if should_stop():
                    future.cancel()
                    return Stopped()
            outcome: Outcome = future.result()
            return outcome
        except distributed.KilledWorker:  # Dask has already tried it again, on one worker after another.
            detail = "Each cluster worker that ran the job went down. It may need more memory than they have."
            return Failed(Problem.of(500, detail))
        except (Exception, CancelledError):
            _log.exception("cluster run lost")
            return Crashed("was lost, with its connection to the cluster")
        finally:
            del self._monitors[key]

    def close(self) -> None:
        self._closing.set()
        self._counter.join()
        if self._client:
            self._client.close()

    def _count_threads(self) -> None:
        while not self._closing.is_set():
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

    def prepare(self) -> bool:
        return self.is_alive()

    def is_alive(self) -> bool:
        return self._position < self._cluster.threads

    def run(self, order: Order, monitor: Monitor, should_stop: Callable[[], bool]) -> Outcome:
        return self._cluster.run(order, monitor, should_stop)

    def close(self) -> None:
        self._cluster.close()


def _with_file_contents(order: Order) -> Order:
    """The cluster cannot see this machine's disk."""
    datasets = {}
    for id, file in order.datasets.items():
        with file.open() as source:
            datasets[id] = replace(file, content=source.read())
    return replace(order, datasets=datasets, spool=None)


@cache
def _workers_here() -> tuple[Load, queue.LifoQueue[Worker]]:
    # Dask starts its workers as daemons, which may have no children.
    multiprocessing.current_process().daemon = False
    return Load(), queue.LifoQueue()


def _supervise(order: Order, key: str) -> Outcome:
    """Run on a Dask worker. A cancel, or the loss of the service that asked, marks the task as cancelled."""
    host = distributed.get_worker()
    load, idle = _workers_here()
    try:
        worker = idle.get_nowait()
    except queue.Empty:
        worker = Worker(load)

    def is_cancelled() -> bool:
        task = host.state.tasks.get(key)
        return task is None or task.state == "cancelled"

    try:
        while not worker.prepare():
            if is_cancelled():
                return Stopped()
            time.sleep(CHECK_SECONDS)
        return worker.run(
            order, lambda fraction, stage: host.log_event(_TOPIC, [key, fraction, stage]), is_cancelled
        )
    finally:
        idle.put(worker)
