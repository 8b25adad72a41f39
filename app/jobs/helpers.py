"""Processes that do whatever takes memory in proportion to a request or a result, under a worker's limits.

The service itself then holds no more of either than a few parts, and always has time to answer.
"""

import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import structlog
from anyio import CapacityLimiter, to_thread

from app.jobs.archive import Archive
from app.jobs.orders import Call, Crashed, Failed, Returned
from app.jobs.process import Handler
from app.jobs.worker import Load, Worker
from app.kinds import RESULT_TYPES
from app.problems import ServiceError
from app.settings import Settings
from app.store.opening import open_to_read

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_MOST_HELPERS = 4
_log = structlog.get_logger()


class Helpers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._load = Load()
        self._all: list[Worker] = []
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()  # The one used last has results loaded.
        self._starting: list[threading.Thread] = []
        self._changing = threading.Lock()
        self._is_closed = False
        # Long calls leave one helper free for decisions.
        self._long_calls, self._brief_calls = (
            CapacityLimiter(_MOST_HELPERS - 1),
            CapacityLimiter(_MOST_HELPERS),
        )
        self._add_spare()

    def await_first(self) -> None:
        self._idle.put(self._idle.get())

    async def call(
        self,
        function: Callable[Concatenate[Archive, Arguments], Value],
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Value:
        """Return `function(archive, *arguments)`, or raise its error as a `ServiceError`."""
        value: Value = await self._send(self._call(function, arguments), self._long_calls)
        return value

    async def call_at_once(
        self,
        function: Callable[Concatenate[Archive, Arguments], Value],
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Value:
        """The same, ahead of long calls, in a helper that keeps what it has loaded."""
        call = self._call(function, arguments, kept_mb=self._settings.max_memory_mb)
        value: Value = await self._send(call, self._brief_calls)
        return value

    def close(self) -> None:
        with self._changing:
            self._is_closed = True
        for thread in self._starting:
            thread.join()
        for helper in self._all:
            helper.close()

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...], **more: float) -> Call:
        limits = {"seconds": self._settings.max_seconds, "memory_mb": self._settings.max_memory_mb} | more
        return Call(function=function, arguments=arguments, **limits)

    async def _send(self, call: Call, limiter: CapacityLimiter) -> Any:
        match await to_thread.run_sync(self._run, call, limiter=limiter, abandon_on_cancel=True):
            case Returned(value):
                return value
            case Failed(problem, traceback):
                if traceback:
                    _log.error("helper failed", exception=traceback)
                raise ServiceError.of(problem)
            case Crashed(cause):
                raise ServiceError(500, f"The process that served this request {cause}.")
        raise ServiceError(503, "The service is stopping. Try again shortly.")

    def _run(self, call: Call) -> object:
        def should_stop() -> bool:
            self._add_spare()  # This call lasts, and others should not wait for it.
            return self._is_closed

        while not (helper := self._idle.get()).prepare(0):
            self._give_back(helper)
        try:
            run = partial(helper.run, call, lambda fraction, stage: None, should_stop)
            outcome = run()
            # A call only reads, so it may be made again. Other helpers may be dying too, but this one is new.
            return run() if isinstance(outcome, Crashed) and self._await_ready(helper) else outcome
        finally:
            self._give_back(helper)

    def _add_spare(self) -> None:
        with self._changing:
            is_wanted = self._idle.empty() and not any(thread.is_alive() for thread in self._starting)
            if is_wanted and len(self._all) < _MOST_HELPERS and not self._is_closed:
                self._all.append(Worker(self._load, partial(_start_helping, self._settings)))
                self._add_when_ready(self._all[-1])

    def _give_back(self, helper: Worker) -> None:
        with self._changing:
            if self._is_closed:
                return
            if helper.prepare(0):
                self._idle.put(helper)
            else:
                self._add_when_ready(helper)

    def _await_ready(self, helper: Worker) -> bool:
        """Return False if the service stops first."""
        while not (self._is_closed or helper.prepare(0.1)):
            pass
        return not self._is_closed

    def _add_when_ready(self, helper: Worker) -> None:
        def wait() -> None:
            self._await_ready(helper)
            self._idle.put(helper)

        self._starting = [*filter(threading.Thread.is_alive, self._starting), threading.Thread(target=wait)]
        self._starting[-1].daemon = True
        self._starting[-1].start()


def _start_helping(settings: Settings) -> Handler:
    archive = Archive(settings, open_to_read(settings.database_url, settings.data_dir))
    threading.Thread(target=archive.forget_deleted, daemon=True).start()
    for result_type in RESULT_TYPES.values():  # So that the first decision is as quick as any.
        result_type.model_rebuild()
    return lambda call: Returned(call.function(archive, *call.arguments))
