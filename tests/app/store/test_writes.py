"""On SQLite, long content is written and removed in steps, and changes that wait together share a commit."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import event, func, select

from app.problems import NotFoundError
from app.store import blobs, schema
from app.store.datasets import DatasetStore
from app.store.jobs import JobStore
from app.store.opening import open_database
from app.store.queue import Queue
from app.store.records import new_id
from tests.servers import eventually

CONTENT = bytes(range(55))


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.setattr(blobs, "PART_BYTES", 10)
    with closing(open_database(None, tmp_path)) as database:
        yield database


def part_count(database):
    with database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(schema.blobs))


def upload(database, content=CONTENT):
    return DatasetStore(database).add(content, "csv", None, None)


def after_step(database, number, action):
    write, steps = database.write, iter(range(1, 1000))

    def write_and_act(*change):
        value = write(*change)
        if next(steps) == number:
            action()
        return value

    database.write = write_and_act


def test_between_steps_others_write_and_see_no_partial_dataset(database):
    store, seen = DatasetStore(database), []

    def look():
        seen.append(database.write(lambda _: (part_count(database), store.page(5, None)[0])))

    after_step(database, 2, look)
    dataset = upload(database)
    assert b"".join(store.parts(dataset.id, "file")) == CONTENT
    after_step(database, 2, look)
    store.delete(dataset.id)
    assert (seen, part_count(database)) == ([(2, []), (5, [])], 0)


@pytest.mark.parametrize(
    ("step", "error", "left_over"), [("add", OSError, 0), ("add", SystemExit, 2), ("delete", SystemExit, 5)]
)
def test_what_a_failure_or_a_crash_leaves_is_removed(database, step, error, left_over):
    def fail():
        raise error

    kept, doomed = upload(database), upload(database) if step == "delete" else None
    after_step(database, 2, fail)
    with pytest.raises(error):
        DatasetStore(database).delete(doomed.id) if doomed else upload(database)
    assert part_count(database) == 6 + left_over
    blobs.remove_unowned(database)
    assert (part_count(database), DatasetStore(database).page(5, None)[0]) == (6, [kept])


def test_a_job_that_is_canceled_while_its_result_is_written_keeps_none_of_it(database):
    jobs, queue = JobStore(database), Queue(database, 15)
    fields = {"id": new_id(), "kind": "mdp.solve", "is_quick": True, "inputs": {}, "versions": {}}
    jobs.add({"request": b"{}"}, 10, fields)
    job = queue.claim("any")
    after_step(database, 2, lambda: queue.discard_work(queue.cancel(job.id)))
    assert queue.succeed(job, {"result": CONTENT}, {}) == (None, None)
    assert (jobs.get(job.id).status, jobs.document_names(job.id)) == ("canceled", ["request"])


@pytest.mark.parametrize("size", [1, 10, 30, 55])
def test_any_stretch_of_a_blob_reads_alone(database, size):
    store, chance = DatasetStore(database), random.Random(size)
    file = store.open((dataset := upload(database, CONTENT[:size])).id, "file")
    assert file.read() == CONTENT[:size]
    for _ in range(50):
        start, length = chance.randrange(size + 1), chance.randrange(40)
        file.seek(start)
        assert file.read(length) == CONTENT[:size][start : start + length]
    store.delete(dataset.id)
    with pytest.raises(NotFoundError):
        store.open(dataset.id, "file").read()


def test_waiting_changes_share_a_commit_and_a_bad_one_fails_alone(database):
    def together(changes):
        started, release = threading.Event(), threading.Event()
        with ThreadPoolExecutor(len(changes) + 1) as pool:
            pool.submit(database.write, lambda _: (started.set(), release.wait()))
            started.wait()
            outcomes = [pool.submit(change) for change in changes]
            eventually(lambda: database._changes.qsize() == len(changes))
            release.set()
        return [type(outcome.exception()) for outcome in outcomes]

    commits = []
    event.listen(database._engine, "commit", commits.append)
    good, bad = lambda: upload(database, b"a"), lambda: database.write(lambda _: 1 / 0)
    assert together([good] * 8) == [type(None)] * 8
    assert len(commits) == 1
    assert together([good, bad, good]) == [type(None), ZeroDivisionError, type(None)]
    assert part_count(database) == 10
