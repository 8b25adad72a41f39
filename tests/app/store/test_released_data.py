"""Each `schema-*.db.gz` is a database as a release left it, and is never written again.

It holds a job of every kind, datasets, and derived, failed, canceled and queued jobs. Beside it,
`schema-*.acts.json` holds what that release answered to `act` on each job, with null for a refusal.
"""

import gzip
import json
import sqlite3
from contextlib import closing
from io import BytesIO
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from openpyxl import load_workbook

from app.problems import StartError
from app.store.opening import open_database
from app.store.schema import metadata
from tests.requests import MACHINE_VALUES
from tests.servers import Server

RELEASED = sorted(Path(__file__).parent.glob("schema-*.db.gz"))


def check_acts(server, id, acts):
    assert acts
    for act in acts:
        response, released = server.client.post(f"/v1/jobs/{id}/act", json=act["asked"]), act["answer"]
        assert response.status_code == (200 if released else 422), response.text
        if released:
            answer = response.json()
            actions = [one if isinstance(one, str) else pytest.approx(one) for one in released["actions"]]
            assert answer["actions"] == actions, id
            # A simulated option's rule computes in single precision, whose rounding differs by processor.
            assert answer["values"] == pytest.approx(released["values"], rel=1e-6), id


@pytest.mark.parametrize("archive", RELEASED, ids=lambda archive: archive.name)
def test_a_released_database_opens_whole(archive, tmp_path):
    file = tmp_path / "data" / "snell.db"
    file.parent.mkdir()
    file.write_bytes(gzip.decompress(archive.read_bytes()))
    with closing(sqlite3.connect(file)) as database:
        statuses = dict(database.execute("SELECT id, status FROM jobs"))
        blobs = {
            (owner, name): data
            for owner, name, data in database.execute("SELECT owner, name, data FROM blobs")
        }
    assert set(statuses.values()) == {"succeeded", "failed", "canceled", "queued"}
    acts = json.loads(archive.with_name(archive.name.replace(".db.gz", ".acts.json")).read_text())

    with Server(tmp_path) as server:
        assert {job["id"] for job in server.client.get("/v1/jobs").json()["jobs"]} == set(statuses)
        for id, status in statuses.items():
            job = server.job({"id": id}, wait=200)
            assert server.client.get(f"/v1/jobs/{id}/request").json() == json.loads(blobs[id, "request"])
            assert server.client.get(f"/v1/jobs/{id}/report").status_code == 200
            if status == "queued":  # It reads a stored dataset.
                assert job["result"]["values"] == pytest.approx(MACHINE_VALUES)
            else:
                assert job["status"] == status
            if status == "succeeded":
                assert job["result"] == json.loads(blobs[id, "result"])
                table = server.client.get(f"/v1/jobs/{id}/result.csv").raise_for_status().text
                file = server.client.get(f"/v1/jobs/{id}/result.xlsx").raise_for_status().content
                book = load_workbook(BytesIO(file))
                assert book.sheetnames[:3] == ["Result", "Certificate", "Request"]
                assert book["Result"].max_row == len(table.splitlines())
                check_acts(server, id, acts[id])


def test_the_migrations_build_todays_schema(tmp_path):
    with closing(open_database(None, tmp_path)) as database, database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_database_from_a_later_release_is_refused(tmp_path):
    with closing(open_database(None, tmp_path)) as database:
        database.write(
            lambda writer: writer.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
        )
    with pytest.raises(StartError, match="later release"):
        open_database(None, tmp_path)
