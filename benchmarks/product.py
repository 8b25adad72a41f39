"""Every task and method, through the library, HTTP and the command line, at a usual size and at ten times.

`python -m benchmarks.product [sizes] [commands] [starts] [WORD ...]` runs the named parts and rows.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

from app.kinds import KINDS
from app.settings import MEGABYTE
from benchmarks.harness import show, timed, unit
from benchmarks.service import caller, serving
from benchmarks.workloads import WORKLOADS
from solvers.core.arrays import to_json

PARTS = ("sizes", "commands", "starts")


def steady(call: Callable[[], object]) -> float:
    """Return the median seconds, over as many runs as fit in about a second."""
    first, _ = timed(call, 1)
    return first if first > 0.5 else timed(call, min(int(0.5 / first) + 2, 50), warm_up=False)[0]


def peak_megabytes(call: Callable[[], object]) -> float:
    """Count what Python and NumPy allocate. That leaves out JAX and HiGHS."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / MEGABYTE


def sizes(names: list[str]) -> None:
    print(f"The NumPy baseline takes {unit():.3f} s: one unit.")
    with serving() as server:
        for name in names:
            workload = WORKLOADS[name]
            kind = KINDS[workload.kind]
            usual, large = (json.loads(to_json(workload.request(size))) for size in (1, 10))
            calls = [lambda request=request, kind=kind: kind.task(**request) for request in (usual, large)]
            short, long = map(steady, calls)
            less, more = map(peak_megabytes, calls)
            post = caller(server, f"{kind.route}?wait=300", usual)
            assert b'"succeeded"' in post()
            added = steady(post) - short
            figure = f"{short * 1e3:,.1f} ms, {short / unit():.2g} units; HTTP adds {added * 1e3:.1f} ms"
            show(name, figure, "≤ 10 ms or 25%", added <= max(0.01, short / 4))
            figure = f"{long * 1e3:,.0f} ms ({long / short:.1f}×), {more:,.1f} MB ({more / less:.1f}×)"
            is_met = long <= 15 * short and more <= 15 * less
            show(
                "  ten times the input",
                figure,
                *(("≤ 15×", is_met) if workload.is_linear else ("not linear",)),
            )


def commands(names: list[str]) -> None:
    """Show what `snell run` adds to a bare request, for one workload of each task."""
    with serving() as server:
        for name in {WORKLOADS[name].kind: name for name in reversed(names)}.values():
            kind, request = WORKLOADS[name].kind, to_json(WORKLOADS[name].request(1))
            command = [sys.executable, "-m", "app", "run", "-", "--route", kind, "--url", server.url]
            whole = steady(partial(subprocess.run, command, input=request, capture_output=True, check=True))
            bare = steady(caller(server, f"{KINDS[kind].route}?wait=300", json.loads(request)))
            show(
                f"snell run: {name}",
                f"{whole * 1e3:,.0f} ms, which is {(whole - bare) * 1e3:.0f} ms over HTTP",
            )


def starts(names: list[str]) -> None:
    """Show how much longer a first call takes than a second, with no kernel cached and with all."""
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            command = [
                sys.executable,
                "-c",
                f"from benchmarks.product import first_call; first_call({name!r})",
            ]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            fresh, cached = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
        figure = f"waits {fresh:.1f} s on a fresh install; {cached:.1f} s once cached"
        if name.startswith("control") or name.endswith("neural"):
            show(f"first call: {name}", figure, "includes JAX")
        else:
            show(f"first call: {name}", figure, "≤ 15 s; ≤ 2 s", fresh <= 15 and cached <= 2)


def first_call(name: str) -> None:
    workload = WORKLOADS[name]
    request = workload.request(1)
    moments = [time.perf_counter()]
    for _ in range(2):
        KINDS[workload.kind].task(**request)
        moments.append(time.perf_counter())
    print(2 * moments[1] - moments[0] - moments[2])


def main(words: list[str]) -> None:
    parts = [word for word in words if word in PARTS] or PARTS
    wanted = [word for word in words if word not in PARTS]
    names = [name for name in WORKLOADS if not wanted or any(word in name for word in wanted)]
    for part in (sizes, commands, starts):
        if part.__name__ in parts:
            part(names)


if __name__ == "__main__":
    main(sys.argv[1:])
