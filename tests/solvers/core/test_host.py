"""The library leaves the program that calls it as it was."""

import os
import random
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

from solvers import mdp
from solvers.core.host import ignoring
from solvers.core.progress import monitoring

ROOM = {"type": "grid", "rows": 4, "columns": 4, "exits": [[0, 0]], "slip": 0.1}


def blas_threads():
    """Leave out a BLAS that was built without threads, as SCS's is: it has one whatever is asked."""
    libraries = [each for each in threadpool_info() if each["user_api"] == "blas"]
    return {each["num_threads"] for each in libraries if each.get("threading_layer") != "disabled"}


@pytest.fixture
def three_blas_threads():
    with threadpool_limits(3, "blas"):
        OpenBLASController.clear_controlling_thread()  # As if OPENBLAS_NUM_THREADS had set them.
        yield


@contextmanager
def begun(call):
    """Run `call(pause)` on a thread up to its `pause()`. Yield what finishes it and gives its answer."""
    is_within, may_leave = threading.Event(), threading.Event()

    def pause():
        is_within.set()
        may_leave.wait(60)

    def finish():
        may_leave.set()
        return future.result()

    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(call, pause)
        assert is_within.wait(60)
        yield finish


def solve(pause):
    seen = set()

    def note(fraction, stage):
        pause()
        seen.update(blas_threads())

    with monitoring(note):
        mdp.solve(model=ROOM, criterion={"type": "finite_horizon", "horizon": 3})
    return seen


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_overlapping_calls_each_have_one_blas_thread_and_give_the_others_back(three_blas_threads, order):
    with begun(solve) as first, begun(solve) as second:
        for index in order:
            assert (first, second)[index]() == {1}
        assert blas_threads() == {3}
        with threadpool_limits(2, "blas"):  # The host can still set them, while those threads live.
            assert blas_threads() == {2}


def test_a_refused_call_gives_them_back(three_blas_threads):
    with pytest.raises(ValueError, match="nowhere"):
        mdp.evaluate(model=ROOM, criterion={"type": "total"}, policy={"nowhere": "north"})
    assert blas_threads() == {3}


@pytest.mark.filterwarnings("error")
def test_overlapping_calls_stay_quiet_and_leave_the_warning_filters():
    def warn(pause):
        with ignoring(RuntimeWarning):
            pause()
            warnings.warn("unheard", RuntimeWarning, stacklevel=1)

    before = list(warnings.filters)
    with begun(warn) as first, begun(warn) as second:
        first(), second()
    assert warnings.filters == before


def settings():
    import jax

    return {
        "environment": dict(os.environ),
        "floating point": np.geterr(),
        "printing": np.get_printoptions(),
        "random": (random.getstate(), np.random.get_state()[1].tolist()),  # noqa: NPY002
        "recursion": sys.getrecursionlimit(),
        "threads": threadpool_info(),
        "warnings": list(warnings.filters),
        "jax": dict(jax.config.values),
    }


def test_no_family_changes_a_setting_of_the_process():
    subprocess.run(
        [sys.executable, "-m", "tests.solvers.core.test_host"], cwd=Path(__file__).parents[3], check=True
    )


if __name__ == "__main__":
    # What other libraries do as they load is their own affair.
    import cvxpy, jax, optax, polars, scipy.stats, sklearn.linear_model, sklearn.svm  # noqa: E401, F401, I001

    from app.catalog import examples
    from app.kinds import KINDS

    jax.devices()
    before, tasks = settings(), {kind.route: kind.task for kind in KINDS.values()}
    for name in ("city_clusters", "put_lasso", "option_chain", "energy_storage"):
        tasks[examples()[name].route](**examples()[name].request)
    changed = {name: (before[name], now) for name, now in settings().items() if now != before[name]}
    assert not changed, changed
