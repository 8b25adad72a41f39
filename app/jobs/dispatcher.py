"""Feeds queued jobs to runners: one thread for each runner, and one that keeps their leases."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from app.jobs.divided_runs import MOST_DIVIDED, DividedRuns
from app.jobs.orders import Runner
from app.jobs.runs import Performer, Run, Undone
from app.problems import ServiceError
from app.store.jobs import Job
from app.store.queue import Wanted

# Bounds the delay with which progress, and another replica's new jobs and cancels, are seen.
TICK_SECONDS = 0.25
_log = structlog.get_logger()


@dataclass(eq=False)
class Lane:
    runner: Runner
    only_quick: bool = False
    is_idle: bool = False
    run: Run | None = None
    called: threading.Event = field(default_factory=threading.Event)


class Dispatcher:
    def __init__(self, performer: Performer, lanes: Sequence[Lane], housekeeping: Callable[[], None]) -> None:
        """Start the threads. `housekeeping` is called about once a second."""
        self.lanes = lanes
        self.is_closing = False
        self._queue = performer.queue
        self._performer = performer
        self._divided = DividedRuns(performer)
        self._housekeeping = housekeeping
        self._calling = threading.Lock()
        self._closed = threading.Event()
        self._threads = [threading.Thread(target=self._serve, args=(lane,), daemon=True) for lane in lanes]
        self._keeper = threading.Thread(target=self._keep_leases, daemon=True)
        for thread in [*self._threads, self._keeper]:
            thread.start()

    def call(self, is_quick: bool) -> None:
        """Wake the first idle lane that may take a new job: the most used worker is the warmest."""
        with self._calling:
            for lane in self.lanes:
                if lane.is_idle and (is_quick or not lane.only_quick):
                    lane.is_idle = False
                    lane.called.set()
                    return

    def stop(self, id: str) -> None:
        for run in self.runs():
            if run.job.id == id:
                run.stop.set()

    def close(self, drain_seconds: float) -> None:
        """Let running jobs end for a while, then stop the rest, which go back to the queue."""
        self.is_closing = True
        deadline = time.monotonic() + drain_seconds
        for lane in self.lanes:
            lane.called.set()
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        for thread in self._threads:
            while thread.is_alive():
                for run in self.runs():
                    run.stop.set()
                thread.join(TICK_SECONDS)
        for run in self._divided.runs():
            run.stop.set()
        with suppress(ServiceError):  # Their leases will run out.
            self._divided.settle()
        self._closed.set()
        self._keeper.join()
        for lane in self.lanes:
            lane.runner.close()

    def runs(self) -> list[Run]:
        return [*(run for lane in self.lanes if (run := lane.run)), *self._divided.runs()]

    def worker_count(self) -> int:
        return sum(lane.runner.is_alive() for lane in self.lanes if not lane.only_quick)

    def _serve(self, lane: Lane) -> None:
        """Whole jobs and parts take turns, so that neither kind starves the other."""
        while not self.is_closing:
            try:
                if self._do_job(lane) | self._do_part(lane):
                    continue
            except Exception:
                # Whatever was claimed returns to the queue when its lease runs out.
                _log.exception("dispatch failed")
            finally:
                lane.run = None
            lane.called.wait(TICK_SECONDS)

    def _do_job(self, lane: Lane) -> bool:
        def wanted() -> Wanted:
            return None if self._divided.runs() and not lane.only_quick else self._wanted(lane)

        job = first = self._claim(lane)
        while job:
            lane.run = run = Run(job)
            left = self._performer.perform(run, lane.runner, len(self._divided.runs()) < MOST_DIVIDED, wanted)
            if isinstance(left, Undone):
                self._divided.add(run, left)
                for other in self.lanes:
                    other.called.set()
            job, lane.run = left if isinstance(left, Job) else None, None
        return first is not None

    def _do_part(self, lane: Lane) -> bool:
        if not self._divided.runs() or self._wanted(lane) != "any":
            return False
        lane.is_idle = False
        if self._divided.advance(lane.runner, max(self.worker_count(), 1)):
            return True
        lane.is_idle = True
        return False

    def _wanted(self, lane: Lane, patience: float = 0) -> Wanted:
        if not lane.runner.prepare(patience) or self.is_closing:
            return None
        return "quick" if lane.only_quick else "any"

    def _claim(self, lane: Lane) -> Job | None:
        lane.is_idle = False
        lane.called.clear()
        if not (wanted := self._wanted(lane, patience=1)):
            return None
        lane.is_idle = True  # Set before looking, so that a job stored meanwhile still calls this lane.
        job = self._queue.claim(wanted)
        if job is None:
            return None
        with self._calling:
            lane.is_idle = False
        if lane.called.is_set():
            self.call(is_quick=True)  # That call was for some other job: pass it on.
        return job

    def _keep_leases(self) -> None:
        housekeeping_due = 0.0
        while not self._closed.wait(TICK_SECONDS):
            # However long the database stalls, the leases that are renewed below end later than this.
            now = time.time()
            try:
                for run in self.runs():
                    if not self._queue.renew(run.job, *run.progress):
                        run.stop.set()
                self._divided.settle(only_stopped=True)
                if time.monotonic() > housekeeping_due:
                    housekeeping_due = time.monotonic() + 1
                    self._queue.recover(expired_by=now)
                    self._housekeeping()
            except Exception:
                _log.exception("upkeep failed")
