"""Supervises one warm worker process. To stop a run, even inside a kernel, it kills the process."""

import contextlib
import multiprocessing
import signal
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize

import psutil

from app.jobs.orders import Crashed, Failed, Outcome, Stopped, Work
from app.jobs.process import Handler, serve
from app.problems import Problem
from app.settings import MEGABYTE
from solvers.core.progress import Monitor

CHECK_SECONDS = 0.05  # Shorter would catch a cancel or a broken limit sooner, and wake more often.
_SIGKILL = 9  # Windows has no name for it.
_spawn = multiprocessing.get_context("spawn")  # A fork would inherit locks held by other threads.


class Load:
    """The number of jobs running on this machine, in memory that the workers can read."""

    def __init__(self) -> None:
        self.shared = _spawn.RawValue("i", 0)
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        with self._lock:
            self.shared.value += 1
        try:
            yield
        finally:
            with self._lock:
                self.shared.value -= 1


def _start_solving() -> Handler:
    from app.jobs.execution import execute, versions  # A cluster's supervisor need not load the solvers.

    versions()
    return execute


class Worker:
    _is_ready: bool

    def __init__(self, load: Load, start: Callable[[], Handler] = _start_solving) -> None:
        """The new process calls `start`, and passes each piece of work to what that returns."""
        self._load = load
        self._start_handler = start
        self._start()

    def prepare(self, seconds: float) -> bool:
        if not self._process.is_alive():
            self._restart()
        if not self._is_ready:
            with contextlib.suppress(EOFError, ConnectionError):
                self._is_ready = self._pipe.poll(seconds) and self._pipe.recv() == "ready"
        return self._is_ready

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def run(self, order: Work, monitor: Monitor, should_stop: Callable[[], bool]) -> Outcome:
        with self._load.counting():
            try:
                return self._supervise(order, monitor, should_stop)
            except (EOFError, OSError, psutil.Error):
                self._process.join(1)
                cause = _describe_exit(self._process.exitcode)
                self._restart()
                return Crashed(cause)

    def close(self) -> None:
        self._kill()
        self._process.join()
        self._pipe.close()

    def _supervise(self, order: Work, monitor: Monitor, should_stop: Callable[[], bool]) -> Outcome:
        started = time.monotonic()
        self._pipe.send(order)
        while True:
            message = self._pipe.recv() if self._pipe.poll(CHECK_SECONDS) else None
            seconds = time.monotonic() - started
            if isinstance(message, Outcome):
                if seconds > CHECK_SECONDS and self._megabytes() > min(order.kept_mb, order.memory_mb):
                    self._restart()
                return message
            if message:
                monitor(*message)
            if verdict := Stopped() if should_stop() else self._broken_limit(order, seconds):
                self._restart()
                return verdict

    def _broken_limit(self, order: Work, seconds: float) -> Failed | None:
        if order.spent_seconds + seconds > order.seconds:
            detail = (
                f"The job passed its time limit of {order.seconds:g} seconds. "
                "Raise time_limit (at most SNELL_MAX_SECONDS), or ask for less accuracy."
            )
            return Failed(Problem.of(408, detail))
        if self._megabytes() > order.memory_mb:
            detail = (
                f"The work passed its memory limit of {order.memory_mb:,.0f} MB. "
                "Send a smaller problem, or have the operator raise SNELL_MAX_MEMORY_MB."
            )
            return Failed(Problem.of(507, detail))
        return None

    def _megabytes(self) -> float:
        return psutil.Process(self._process.pid).memory_info().rss / MEGABYTE

    def _start(self) -> None:
        self._pipe, theirs = _spawn.Pipe()
        process = _spawn.Process(
            target=serve, args=(theirs, self._load.shared, self._start_handler), daemon=True
        )
        process.start()
        theirs.close()
        self._process: BaseProcess = process
        # At exit, multiprocessing would send SIGTERM, which a worker ignores, and then wait for ever.
        self._kill = Finalize(None, process.kill, exitpriority=0)
        self._is_ready = False

    def _restart(self) -> None:
        self.close()
        self._start()


def _describe_exit(code: int | None) -> str:
    if code == -_SIGKILL:
        return "was killed, as the system does when memory runs out"
    if code is not None and code < 0:
        return f"crashed ({signal.strsignal(-code)})"
    return f"exited with status {code}"
