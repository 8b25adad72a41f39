"""The inside of a supervised process: takes work from a pipe, and answers each piece."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from app.allocator import keep_freed_memory
from app.jobs.orders import Failed, Outcome
from app.problems import Problem, problem_of
from solvers.core.host import serial_blas
from solvers.core.progress import Monitor, monitoring
from solvers.core.threads import thread_count, using_threads

Handler = Callable[[Any], Outcome]

_REPORT_SECONDS = 0.1  # Shorter would show progress sooner, and take time from the job.


def serve(pipe: Connection, running_jobs: Any, start: Callable[[], Handler]) -> None:
    """Answer until the service goes. The cores are shared among the jobs running at the moment."""
    # Ctrl-C and systemd signal every process at once, but the service decides what becomes of a job.
    for request_to_stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request_to_stop, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    keep_freed_memory()
    # JAX's rounding depends on the size of its thread pool, which would follow the machine's cores.
    os.environ.setdefault("PJRT_NPROC", "2")
    # Otherwise each process would claim three quarters of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    handle, cores = start(), thread_count()
    with using_threads(lambda: max(cores // max(running_jobs.value, 1), 1)), serial_blas():
        try:
            pipe.send("ready")
            while True:
                work = pipe.recv()
                with monitoring(_throttled(pipe)):
                    pipe.send(_outcome(handle, work))
                del work
        except (EOFError, ConnectionError):
            return


def _outcome(handle: Handler, work: Any) -> Outcome:
    try:
        return handle(work)
    except Exception as error:
        if problem := problem_of(error):
            return Failed(problem)
        detail = "Snell failed unexpectedly. The service's log has the details, under this job's id."
        return Failed(Problem.of(500, detail), traceback.format_exc())


def _throttled(pipe: Connection) -> Monitor:
    """Send progress now and then; a job that ends at once sends none."""
    due = time.monotonic() + _REPORT_SECONDS / 10

    def send(fraction: float, stage: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _REPORT_SECONDS
            pipe.send([float(fraction), stage])

    return send


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
