"""Spreads kernel calls over cores.

Work is cut into blocks whose size comes from the problem, never from the thread count, and results
come back in order: so every thread count gives the same numbers. Idle threads sleep rather than
spin, so jobs that share cores lose nothing to each other.
"""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba

Item = TypeVar("Item")
Output = TypeVar("Output")

# Threads that pass the interpreter between short kernels lose about this much in a step of a loop.
_BRIEF_SECONDS = 1e-3

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


@cache
def core_count() -> int:
    """Return the cores that this process may use. In a container, numba still sees the whole machine."""
    cores: int = numba.config.NUMBA_DEFAULT_NUM_THREADS
    with suppress(OSError, ValueError):  # No container, or the word "max".
        quota, period = map(int, CPU_QUOTA.read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


@cache
def _default_threads() -> int:
    return int(numba.config.NUMBA_NUM_THREADS) if "NUMBA_NUM_THREADS" in os.environ else core_count()


_budget: ContextVar[Callable[[], int]] = ContextVar("budget", default=_default_threads)


def thread_count() -> int:
    return _budget.get()()


@contextmanager
def setting(variable: ContextVar[Item], value: Item) -> Iterator[None]:
    """Set a variable for the code within, and for no other thread."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def using_threads(count: int | Callable[[], int]) -> AbstractContextManager[None]:
    """Limit the threads of the solvers called within; a callable is asked again at each parallel step."""
    return setting(_budget, count if callable(count) else lambda: count)


def parallel_map(function: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
    """Return `[function(item) for item in items]`, computed on all the threads allowed."""
    helper_count = min(thread_count(), len(items)) - 1
    if helper_count < 1:
        return [function(item) for item in items]
    outputs: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def work() -> None:
        try:
            for index in waiting:
                outputs[index] = function(items[index])
        finally:
            list(waiting)  # After an error or an interrupt, leave the other threads nothing to start.

    helpers = [_pool().submit(work) for _ in range(helper_count)]
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return outputs


def paced(steps: Iterable[Item]) -> Iterator[Item]:
    """Yield the steps of a loop. After one that was too brief to share, the next has a single thread."""
    is_brief = False
    for step in steps:
        started = time.perf_counter()
        with using_threads(1) if is_brief else nullcontext():
            yield step
        is_brief = time.perf_counter() - started < _BRIEF_SECONDS


def blocks(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="solver")
