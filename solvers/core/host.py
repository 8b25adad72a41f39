"""Settings of the whole process that a call changes while it runs, and puts back for the host program.

If each call saved and restored a setting, then of two that overlap the second would save the first's
change, and restore it for good. So the first call to enter saves it, and the last to leave restores it.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController


class _Shared:
    """Keeps one context open for as long as any thread is within this one."""

    def __init__(self, context: Callable[[], AbstractContextManager[object]]) -> None:
        self._context, self._opened = context, ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._opened.enter_context(self._context())
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._opened.close()


@contextmanager
def serial_blas() -> Iterator[None]:
    """BLAS's own threads spin against ours, and their number changes the rounding of sums."""
    with _serial_in_process, _one_thread(_blas(per_thread=True)):
        yield


@contextmanager
def ignoring(category: type[Warning], message: str = "") -> Iterator[None]:
    """Silence the warnings of this category whose text starts with the pattern `message`."""
    with _warning_filters:
        warnings.filterwarnings("ignore", message, category)
        yield


@contextmanager
def _one_thread(libraries: list[LibController]) -> Iterator[None]:
    counts = [library.num_threads for library in libraries]
    _set_threads(libraries, [1] * len(libraries))
    try:
        yield
    finally:
        _set_threads(libraries, counts)


def _set_threads(libraries: list[LibController], counts: list[int]) -> None:
    for library, count in zip(libraries, counts, strict=True):
        library.set_num_threads(count)
    # Otherwise threadpoolctl would ignore every other thread, and another may be the last to leave.
    OpenBLASController.clear_controlling_thread()


@cache
def _blas(per_thread: bool) -> list[LibController]:
    """Return the libraries in which each thread has a limit of its own, or the others."""
    import scipy.linalg  # noqa: F401  (SciPy brings a second BLAS, which must be loaded to be found.)

    def is_per_thread(library: LibController) -> bool:
        api = library.internal_api
        return bool(api == "mkl" or (api == "openblas" and library.threading_layer == "openmp"))

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if is_per_thread(library) == per_thread]


_serial_in_process = _Shared(lambda: _one_thread(_blas(per_thread=False)))
_warning_filters = _Shared(warnings.catch_warnings)
