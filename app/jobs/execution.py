"""The inside of a worker process: takes orders from a pipe and answers each."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path

from app.allocator import keep_freed_memory
from app.jobs.orders import Failed, Order, Solved, StoredResult
from app.jobs.references import resolve
from app.kinds import KINDS
from app.problems import Problem
from solvers.core.errors import InputError
from solvers.core.host import serial_blas
from solvers.core.limits import limited
from solvers.core.progress import Monitor, monitoring, report
from solvers.core.result import Result
from solvers.core.spec import DatasetReference, Reference
from solvers.core.threads import thread_count, using_threads

_REPORT_SECONDS = 0.1  # Shorter would show progress sooner, and take time from the job.


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("snell", "numpy", "scipy", "numba", "jax", "cvxpy")}


def load_result(stored: StoredResult) -> Result:
    result: Result = KINDS[stored.kind].task.result_type.load(stored.shown, stored.hidden)
    return result


def execute(order: Order) -> Solved | Failed:
    def fetch(reference: Reference) -> object:
        if isinstance(reference, DatasetReference):
            report(0, "reading data")
            return order.datasets[reference.dataset].read(reference.columns, task.request_type.row_limit)
        return load_result(order.results[reference.job])

    task = KINDS[order.kind].task
    try:
        with limited(order.sizes):
            request = resolve(task.request_type.parse(order.request_data()), fetch)
            result = task.run(request, load_result(order.parent) if order.parent else None)
        del request  # Its tables may be large, and the result's JSON needs the room.
        return _stored(result, order.spool)
    except InputError as error:
        return Failed(Problem.of_input(error))
    except MemoryError:
        return Failed(
            Problem.of(507, "The job needs more memory than the machine has. Send a smaller problem.")
        )
    except Exception:
        detail = "The solver failed unexpectedly. The service's log has the details, under this job's id."
        return Failed(Problem.of(500, detail), traceback.format_exc())


def _stored(result: Result, spool: Path | None) -> Solved | Failed:
    parts, hidden = result.dump_in_parts()
    if isinstance(parts, list) or spool is None:
        return Solved(b"".join(parts), hidden, versions())
    try:
        with spool.open("wb") as file:
            file.writelines(parts)
    except OSError as error:
        return Failed(Problem.of(507, f"The result could not be written to disk: {error.strerror}."))
    return Solved(spool, hidden, versions())


def serve(pipe: Connection, running_jobs: Callable[[], int]) -> None:
    """Answer orders until the service goes. The cores are shared among the jobs running at the moment."""
    # Ctrl-C and systemd signal every process at once, but the service decides what becomes of a job.
    for request_to_stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request_to_stop, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    keep_freed_memory()
    # JAX's rounding depends on the size of its thread pool, which would follow the machine's cores.
    os.environ.setdefault("PJRT_NPROC", "2")
    cores = thread_count()
    versions()
    with using_threads(lambda: max(cores // max(running_jobs(), 1), 1)), serial_blas():
        try:
            pipe.send("ready")
            while True:
                order = pipe.recv()
                with monitoring(_throttled(pipe)):
                    pipe.send(execute(order))
                del order
        except (EOFError, ConnectionError):
            return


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
