"""Sweeps and large chains as jobs that are done in parts."""

import random
import sqlite3
from contextlib import closing, suppress
from io import BytesIO

import psutil
import pytest
from openpyxl import Workbook, load_workbook

import solvers
from app.jobs.division import Division, Part
from app.tables.files import XLSX
from solvers import options
from tests.requests import MACHINE_CSV, PRICE, SOLVE, annuity, desk_chain, discounted, lattice, put
from tests.servers import Server, eventually

SLOW_SPOTS = {"vary": {"/market/spot": [30 + step / 4 for step in range(24)]}}


def route(job, action="sweep"):
    return f"/v1/jobs/{job['id']}/{action}"


def stored_parts(server):
    with closing(sqlite3.connect(server.folder / "data" / "snell.db")) as database:
        return dict(database.execute("SELECT name, rowid FROM blobs WHERE name LIKE 'part-%'"))


@pytest.fixture(scope="module")
def two_lanes(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("two"), workers=2, max_variants=5000, max_memory_mb=900) as server:
        yield server


def test_a_sweep_gives_the_librarys_digits_and_derive_gives_a_row_in_full(two_lanes):
    request, vary = put(paths=4000) | {"seed": 5}, {"/market/spot": [30, 36, -1], "/option/expiry": [0.5, 2]}
    parent = two_lanes.run(PRICE, request)
    job = two_lanes.run(route(parent), {"vary": vary})
    assert job["result"] == solvers.sweep(options.price, request, vary=vary).model_dump()
    assert (job["kind"], job["parent"], job["figures"]["error_count"]) == ("sweep", parent["id"], 2)
    row = job["result"]["rows"][1]
    for source in (parent, job):
        derived = two_lanes.run(route(source, "derive"), row["values"])
        assert (derived["figures"], derived["parent"]) == (row["figures"], parent["id"])
    again = two_lanes.run(route(job), two_lanes.client.get(route(job, "request")).json())
    assert again["result"] == job["result"]
    eventually(lambda: not stored_parts(two_lanes))  # They go just after the answer.
    table = two_lanes.client.get(route(job, "result.csv")).text.splitlines()
    assert table[0].startswith("/market/spot,/option/expiry,price,std_error") and len(table) == 7
    book = load_workbook(BytesIO(two_lanes.client.get(route(job, "result.xlsx")).content))
    assert book["Result"]["C3"].value == pytest.approx(row["figures"]["price"])


def test_rows_may_be_a_file_with_its_own_conventions(two_lanes):
    parent = two_lanes.run(PRICE, lattice(50))
    expected = solvers.sweep(
        options.price, lattice(50), rows={"/market/rate": [0.045], "/method/steps": [80]}
    )
    book, file = Workbook(), BytesIO()
    for cells in (["Name", "/market/rate", "/method/steps"], ["T1", 0.045, 80]):
        book.active.append(cells)
    book.save(file)
    mapped = {"columns": {"/market/rate": "Zins", "/method/steps": "Schritte"}}
    for rows in (
        two_lanes.upload("id;/market/rate (%);/method/steps\r\nT1;4,5;80\r\n"),
        two_lanes.upload("id,Zins,Schritte,Desk\nT1,4.5%,80,rates\n") | mapped,
        two_lanes.upload(file.getvalue(), XLSX),
    ):
        [row] = two_lanes.run(route(parent), {"rows": rows})["result"]["rows"]
        assert row == expected.rows[0].model_dump() | {"id": "T1"}


def test_variants_may_name_other_files(two_lanes):
    parent = two_lanes.run(SOLVE, discounted(two_lanes.upload(MACHINE_CSV)))
    other = two_lanes.upload("state,action,next_state,probability,cost\ngood,rest,good,1,3\n")
    vary = {"/model/transitions": [other, {"dataset": "0" * 24}]}
    found, missing = two_lanes.run(route(parent), {"vary": vary})["result"]["rows"]
    assert found["figures"]["start_value"] == pytest.approx(30) and "no dataset" in missing["error"]


def test_a_bad_sweep_is_refused_before_any_work(two_lanes):
    parent = two_lanes.run(SOLVE, annuity(1))
    for body, words in [
        ({"vary": {"/criterion/discont": [0.5]}}, "Did you mean 'discount'"),
        ({"rows": two_lanes.upload("/criterion/discont,id\n0.5,a\n")}, "Did you mean 'discount'"),
        ({"rows": two_lanes.upload("/tolerance\n" + "0.5\n" * 5001)}, "SNELL_MAX_VARIANTS"),
        ({"vary": {"/criterion/discount": [0.5] * 71, "/tolerance": [1] * 71}}, "SNELL_MAX_VARIANTS"),
        ({"vary": {"/tolerance": []}}, "at least 1"),
        ({}, "either"),
    ]:
        response = two_lanes.client.post(route(parent), json=body)
        assert response.status_code == 422 and words in response.text


def test_a_variant_that_passes_the_memory_limit_spoils_only_itself(two_lanes):
    grid = {"type": "grid", "rows": 1, "columns": 3000, "exits": [[0, 0]]}
    parent = two_lanes.run(SOLVE, {"model": grid, "criterion": {"type": "total"}})
    rows = two_lanes.run(route(parent), {"vary": {"/model/rows": [1, 2, 3, 3000, 4, 5]}})["result"]["rows"]
    assert ["memory limit" in (row["error"] or "") for row in rows] == [False] * 3 + [True] + [False] * 2


def test_a_long_sweep_lets_other_jobs_through_and_can_be_stopped(two_lanes):
    parent, endless = two_lanes.run(PRICE, lattice(20_000)), {"vary": {"/market/spot": [36] * 5000}}
    job = two_lanes.submit(route(parent), endless)
    eventually(lambda: two_lanes.job(job)["progress"]["fraction"] > 0)
    assert two_lanes.run(PRICE, lattice(200_000))["result"]["price"] == pytest.approx(4.48667, abs=1e-4)
    assert "of 5,000 variants" in two_lanes.job(job)["progress"]["stage"]
    assert two_lanes.client.post(route(job, "cancel")).json()["status"] == "canceled"
    eventually(lambda: two_lanes.client.get("/health").json()["running"] == 0)
    assert not stored_parts(two_lanes)
    assert two_lanes.submit(route(parent), endless, time_limit=1, wait=200)["error"]["status"] == 408


def test_a_lost_worker_and_a_restart_repeat_only_unfinished_parts(tmp_path):
    with Server(tmp_path, workers=2) as server:
        parent = server.run(PRICE, lattice(150_000))
        job = server.submit(route(parent), SLOW_SPOTS)
        eventually(lambda: stored_parts(server))
        for worker in server.workers():
            with suppress(psutil.Error):
                worker.kill()
        eventually(lambda: len(stored_parts(server)) > 3)
        server.kill()
        before = stored_parts(server)
        server.start()
        later = eventually(lambda: len(parts := stored_parts(server)) > len(before) and parts)
        assert before.items() <= later.items()
        assert (
            server.job(job, wait=300)["result"]
            == solvers.sweep(options.price, lattice(150_000), **SLOW_SPOTS).model_dump()
        )


def test_a_large_chain_is_cut_by_rows(two_lanes):
    job = two_lanes.submit("/v1/options/chain", desk_chain(3000))
    eventually(
        lambda: stored_parts(two_lanes) or (two_lanes.job(job)["result"] and pytest.fail("It ran whole."))
    )
    assert two_lanes.job(job, wait=300)["result"] == options.chain(**desk_chain(3000)).model_dump()


@pytest.mark.parametrize("seed", range(20))
def test_a_division_hands_out_each_unit_until_it_is_done_once(seed):
    chance, done = random.Random(seed), [Part(range(3, 9)), Part(range(9, 10)), Part(range(150, 200))]
    division, units = Division(200, done), [unit for part in done for unit in part.units]
    while division.done_count < division.count:
        if chance.random() < 0.6:
            division.take(chance.randint(1, 4))
        elif parts := list(division.under_way):
            part = chance.choice(parts)
            if count := chance.choice([0, len(part.units), chance.randint(1, len(part.units))]):
                division.time(count, chance.uniform(0.01, 0.2), 0.01)
                division.finish(part, count)
                units += part.units[:count]
            else:
                division.fail(part)
    assert sorted(units) == list(range(200)) and division.take(1) is None
