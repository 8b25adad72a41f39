"""How a running solver tells its caller how far it is."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar

from solvers.core.threads import setting

Monitor = Callable[[float, str], None]

_monitor: ContextVar[Monitor] = ContextVar("monitor", default=lambda fraction, stage: None)


def report(fraction: float, stage: str) -> None:
    """Say what share of the work is done. Cheap enough for every iteration of an outer loop."""
    _monitor.get()(min(max(fraction, 0.0), 1.0), stage)


def monitoring(monitor: Monitor) -> AbstractContextManager[None]:
    return setting(_monitor, monitor)


def portion(start: float, end: float) -> AbstractContextManager[None]:
    """Map the progress that is reported within onto one part of the caller's."""
    outer = _monitor.get()
    return monitoring(lambda fraction, stage: outer(start + fraction * (end - start), stage))
