"""Runs whose parts go to whichever lanes are free. Each part is stored as it ends, and so is done once."""

import shutil
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import structlog

from app.content import Content, spooled
from app.jobs.division import Division, Part, stored_parts
from app.jobs.orders import Crashed, Failed, Order, Outcome, PartDone, Runner, Solved, Stopped
from app.jobs.runs import Performer, Run, Undone
from app.kinds import SWEEP
from app.problems import Problem, problem_of
from app.store.queue import MOST_STARTS
from solvers.core.arrays import to_json
from solvers.sweeps.task import spoiled

MOST_DIVIDED = 32  # Each holds its request in memory. A further one runs whole, as any long job does.
_log = structlog.get_logger()


@dataclass(eq=False)
class _Divided:
    run: Run
    order: Order
    division: Division
    ending: Outcome | None = None  # Set once no more parts should start.
    is_joining: bool = False

    def next_order(self, **changes: Any) -> Order:
        spent_seconds = time.time() - (self.run.job.started_at or 0)
        return replace(self.order, spent_seconds=spent_seconds, **changes)


class DividedRuns:
    def __init__(self, performer: Performer) -> None:
        self._performer = performer
        self._jobs = performer.archive.jobs
        self._all: deque[_Divided] = deque()
        self._changing = threading.Lock()

    def runs(self) -> list[Run]:
        return [each.run for each in list(self._all)]

    def add(self, run: Run, undone: Undone) -> None:
        done = stored_parts(run.persist(partial(self._jobs.document_names, run.job.id)))
        order = replace(undone.order, kept_mb=undone.order.memory_mb)
        with self._changing:
            self._all.append(_Divided(run, order, Division(undone.unit_count, done)))

    def advance(self, runner: Runner, lane_count: int) -> bool:
        """Do one part, or one joining, of the job whose turn it is. Return whether there was any."""
        with self._changing:
            for each in self._all:
                if each.run.stop.is_set() or each.ending or each.is_joining:
                    continue
                each.is_joining = each.division.done_count == each.division.count
                if (part := each.division.take(lane_count)) or each.is_joining:
                    self._all.remove(each)
                    self._all.append(each)
                    break
            else:
                return False
        try:
            ending = self._do(each, part, runner) if part else self._join(each, runner)
        except Exception as error:  # The disk is full, say.
            _log.exception("part failed", job_id=each.run.job.id)
            problem = problem_of(error) or Problem.of(
                500, "Snell failed unexpectedly. Its log has the details."
            )
            ending = Stopped() if each.run.stop.is_set() else Failed(problem)
        with self._changing:
            if ending:
                each.ending = each.ending or ending
                each.division.under_way.pop(part or Part(range(0)), None)
            each.is_joining = False
        if each.ending:  # Another part may have decided it, and this one be the last to end.
            self.settle()
        return True

    def settle(self, only_stopped: bool = False) -> None:
        """Record the end of each run that has ended or been stopped, once none of its parts is under way."""
        with self._changing:
            is_idle = [each for each in self._all if not (each.division.under_way or each.is_joining)]
            ended = [each for each in is_idle if each.run.stop.is_set() or (each.ending and not only_stopped)]
            for each in ended:
                each.is_joining = True  # No other thread takes it, and its lease is kept meanwhile.
        for each in ended:
            try:
                self._performer.record(each.run, each.ending or Stopped())
                if isinstance(each.ending, Solved):
                    self._performer.queue.discard_work(self._jobs.get(each.run.job.id))
            finally:
                with self._changing:
                    self._all.remove(each)
                shutil.rmtree(each.order.spool.parent, ignore_errors=True)

    def _do(self, each: _Divided, part: Part, runner: Runner) -> Outcome | None:
        """Return the job's end, if this part has decided it."""
        run, division = each.run, each.division

        def note(share: float, _: str = "") -> None:
            with self._changing:
                if part in division.under_way:
                    division.under_way[part] = share
                noun = "variants" if run.job.kind == SWEEP else "batches"
                run.note(division.fraction, f"{division.done_count:,} of {division.count:,} {noun}")

        spool, started = each.order.spool.with_name(part.name), time.monotonic()
        order = each.next_order(part=part.units, part_seconds=2 * division.seconds, spool=spool)
        outcome = runner.run(order, note, lambda: run.stop.is_set() or each.ending is not None)
        match outcome:
            case PartDone(units, count, seconds):
                division.time(count, seconds, time.monotonic() - started - seconds)
                self._keep(each, part, units, count)
                spool.unlink(missing_ok=True)
            case Stopped() | Failed(Problem(status=408)):
                return outcome
            case Failed() | Crashed() if len(part.units) > 1 or (
                isinstance(outcome, Crashed) and part.failures + 1 < MOST_STARTS
            ):
                with self._changing:
                    division.fail(part)
            case Failed(problem, traceback) if run.job.kind == SWEEP:
                if traceback:
                    _log.error("solver failed", job_id=run.job.id, exception=traceback)
                self._keep(each, part, to_json(spoiled(problem.detail)) + b"\n", 1)
            case Crashed(cause) if run.job.kind == SWEEP:
                self._keep(each, part, to_json(spoiled(f"Its worker process {cause}, each time.")) + b"\n", 1)
            case _:
                return outcome
        note(0)
        return None

    def _keep(self, each: _Divided, part: Part, units: Content, count: int) -> None:
        documents = {Part(part.units[:count]).name: units}
        each.run.persist(partial(self._performer.queue.keep, each.run.job, documents))
        with self._changing:
            each.division.finish(part, count)

    def _join(self, each: _Divided, runner: Runner) -> Outcome:
        run, id = each.run, each.run.job.id

        def pieces() -> Iterator[bytes]:
            for part in stored_parts(self._jobs.document_names(id)):
                yield from self._jobs.parts(id, part.name)

        run.note(0, "joining")
        units = run.persist(lambda: spooled(pieces(), each.order.spool.with_name("units")))
        order = each.next_order(files=each.order.files | {"units": units}, kept_mb=Order.kept_mb)
        return runner.run(order, lambda fraction, stage: None, run.stop.is_set)
