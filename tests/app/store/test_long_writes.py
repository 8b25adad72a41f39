"""On SQLite, a large file is written and removed in steps, between which other writers have their turn."""

import threading
from contextlib import closing

import pytest
from sqlalchemy import func, select

from app.store import blobs, schema
from app.store.database import Database
from app.store.datasets import DatasetStore
from tests.servers import Server, eventually

CONTENT = bytes(range(55))


@pytest.fixture
def upload(tmp_path, monkeypatch):
    """Add a file of six parts to a store."""
    monkeypatch.setattr(blobs, "_PART_BYTES", 10)

    def upload(store):
        (tmp_path / "file").write_bytes(CONTENT)
        return store.add(tmp_path / "file", "csv", None, None)

    return upload


def part_count(database):
    with database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(schema.blobs))


def before_first_step(database, action):
    give_way, actions = database.give_way, [action]

    def act_and_give_way(connection):
        while actions:
            actions.pop()(connection)
        give_way(connection)

    database.give_way = act_and_give_way


def test_a_waiting_writer_goes_next_and_sees_no_partial_dataset(tmp_path, upload):
    with closing(Database(None, tmp_path)) as database:
        store, seen = DatasetStore(database), []

        def write():
            with database.writing():
                seen.append((part_count(database), store.page(5, None)[0]))

        def queue_a_writer(connection):
            threading.Thread(target=write).start()
            eventually(database._write_lock._next.locked)

        before_first_step(database, queue_a_writer)
        dataset = upload(store)
        store.copy(dataset.id, tmp_path / "copy")
        before_first_step(database, queue_a_writer)
        store.delete(dataset.id)
        assert seen == [(2, []), (5, [])]
        assert ((tmp_path / "copy").read_bytes(), part_count(database)) == (CONTENT, 0)


@pytest.mark.parametrize(
    ("step", "error", "left_over"), [("add", OSError, 0), ("add", SystemExit, 2), ("delete", SystemExit, 5)]
)
def test_what_a_failure_or_a_crash_leaves_is_removed(tmp_path, upload, step, error, left_over):
    def commit_and_fail(connection):
        connection.commit()
        raise error

    with closing(Database(None, tmp_path)) as database:
        store = DatasetStore(database)
        kept = upload(store)
        doomed = upload(store) if step == "delete" else None
        before_first_step(database, commit_and_fail)
        with pytest.raises(error):
            store.delete(doomed.id) if doomed else upload(store)
        assert part_count(database) == 6 + left_over
    with Server(tmp_path, data_dir=tmp_path):
        pass
    with closing(Database(None, tmp_path)) as database:
        assert (part_count(database), DatasetStore(database).page(5, None)[0]) == (6, [kept])
