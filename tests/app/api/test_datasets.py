import csv
from io import BytesIO

import polars as pl
import pytest

from app.tables.files import PARQUET, XLSX
from tests.app.tables.test_files import workbook
from tests.requests import MACHINE_CSV, MACHINE_VALUES, PRICE, SOLVE, discounted, endless


def parquet():
    file = BytesIO()
    pl.read_csv(MACHINE_CSV.encode()).write_parquet(file)
    return file.getvalue()


def test_every_format_gives_the_same_result(server):
    sheets = {
        "Other": [["a", "b"], [1, 2]],
        "Machine": [line.split(",") for line in MACHINE_CSV.splitlines()],
    }
    for dataset in [
        server.upload(MACHINE_CSV),
        server.upload(MACHINE_CSV.replace(",", ";").replace(".", ",").encode("utf-16")),
        server.upload(("Износ\n" + MACHINE_CSV).encode("cp1251"), 'Text/CSV; Charset="Windows-1251"'),
        server.upload(parquet(), PARQUET),
        server.upload(parquet(), "application/octet-stream"),
        server.upload(workbook(**sheets), XLSX, sheet="Machine"),
    ]:
        result = server.run(SOLVE, discounted(dataset))["result"]
        assert (result["states"], result["policy"]) == (["good", "worn"], ["run", "repair"])
        assert result["values"] == pytest.approx(MACHINE_VALUES)


def test_a_file_larger_than_one_stored_part_comes_back_whole(server):
    rows = "".join(f"{state},stay,{state},1,{state}\n" for state in range(250_000))
    dataset = server.upload("idstatefrom,idaction,idstateto,probability,reward\n" + rows)
    values = server.run(SOLVE, discounted(dataset, 0.5))["result"]["values"]
    assert max(abs(value - 2 * state) for state, value in enumerate(values)) < 1e-6
    assert len(values) == 250_000


def test_list_get_and_delete(server):
    id = server.upload(MACHINE_CSV)["dataset"]
    described = server.client.get(f"/v1/datasets/{id}").json()
    assert (described["format"], described["size"]) == ("csv", len(MACHINE_CSV))
    assert server.client.get("/v1/datasets").json()["datasets"][0] == described
    assert server.client.delete(f"/v1/datasets/{id}").status_code == 204
    refused = server.client.post(SOLVE, json=discounted({"dataset": id}))
    assert refused.json()["errors"][0]["pointer"] == "/model/transitions"


def test_a_dataset_in_use_cannot_be_deleted(server):
    dataset = server.upload(MACHINE_CSV)
    blocker = server.await_status(server.submit(PRICE, endless()), "running")
    waiting = server.submit(SOLVE, discounted(dataset))
    path = f"/v1/datasets/{dataset['dataset']}"
    assert server.client.delete(path).status_code == 409
    server.client.delete(f"/v1/jobs/{blocker['id']}")
    server.await_status(waiting, "succeeded")
    assert server.client.delete(path).status_code == 204


@pytest.mark.parametrize(
    ("content", "media_type", "status", "words"),
    [
        (b"", "text/csv", 422, "empty"),
        (b"a,b", XLSX, 422, "looks like text"),
        (b"PK\x03\x04 cut short", XLSX, 422, "damaged"),
        (b"PAR1", "text/csv", 422, "looks like parquet"),
        (b"a,b", "text/csv; charset=martian", 415, "charset"),
        (b"", "text/csv; charset*0=a; charset*=b", 422, "empty"),
        (b"a,b", "multipart/form-data", 415, "text/csv"),
    ],
)
def test_a_file_that_is_not_what_it_says_is_refused(server, content, media_type, status, words):
    response = server.client.post("/v1/datasets", content=content, headers={"Content-Type": media_type})
    assert response.status_code == status
    assert words in response.json()["detail"]


def test_a_long_result_is_stored_and_sent_in_parts(server):
    strikes = [1 + index / 1000 for index in range(70_000)]
    rows = server.upload("bid,ask,strike\n" + "\n".join(f"1,1,{strike}" for strike in strikes))
    defaults = {"type": "call", "spot": 100, "expiry": 1, "rate": 0, "volatility": 0, "exercise": "european"}
    job = server.run("/v1/options/chain", {"rows": rows, "defaults": defaults, "greeks": False})
    assert [row["price"] for row in job["result"]["rows"]] == pytest.approx([100 - k for k in strikes])
    exported = list(csv.DictReader(server.client.get(f"/v1/jobs/{job['id']}/result.csv").text.splitlines()))
    assert [float(row["strike"]) for row in exported] == strikes
    assert list(exported[0]) == list(job["result"]["rows"][0])
    assert not list(server.folder.glob("data/scratch/*/result-*"))
