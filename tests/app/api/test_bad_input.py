import gzip
import json
import zipfile
from io import BytesIO

import pytest

from app.tables.files import XLSX
from tests.requests import MACHINE_CSV, PRICE, SOLVE, annuity, discounted, endless, lattice, machine, put
from tests.servers import Server


def problem(response, status):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    return response.json()


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    limits = {
        "max_body_mb": 1,
        "max_upload_mb": 1,
        "max_queue": 2,
        "max_transitions": 5,
        "max_path_dates": 10**11,
    }
    with Server(tmp_path_factory.mktemp("strict"), **limits) as server:
        yield server


@pytest.mark.parametrize("spelling", ["-0.2", "NaN", "Infinity", "1e999", "true", '"0.2"', "null"])
def test_a_bad_number_is_pointed_to(server, spelling):
    body = json.dumps(put()).replace("0.2", spelling)
    (error,) = problem(server.client.post(PRICE, content=body), 422)["errors"]
    assert error["pointer"] == "/market/volatility"


def test_errors_are_capped_and_do_not_echo_the_body(server):
    body = machine() | {f"unknown{number}": "private" * 100 for number in range(500)}
    response = server.client.post(SOLVE, json=body)
    assert len(problem(response, 422)["errors"]) == 20
    assert "private" not in response.text


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not JSON"),
        (b'{"model": \n oops', "line 2"),
        (b"\xff\xfe{}", "not JSON"),
        (b"[]", "dictionary"),
        (b"[" * 100_000, "32 levels"),
        (b'{"a":' * 33 + b"1" + b"}" * 33, "32 levels"),
    ],
    ids=range(6),
)
def test_a_malformed_body_is_explained(server, body, words):
    assert words in problem(server.client.post(SOLVE, content=body), 422)["detail"]


def test_brackets_in_labels_and_a_byte_order_mark_are_harmless(server):
    label = '\\"' + "[{" * 50
    body = b"\xef\xbb\xbf" + json.dumps(annuity(1, state=label)).encode()
    assert server.client.post(SOLVE, content=body, params={"wait": 200}).json()["result"]["states"] == [label]


@pytest.mark.parametrize("query", ["wait=-1", "wait=nan", "time_limit=0"])
def test_a_bad_parameter_is_named(server, query):
    detail = problem(server.client.post(f"{SOLVE}?{query}", json=annuity(1)), 422)["detail"]
    assert query.partition("=")[0] in detail


def test_unknown_routes_methods_and_ids(server):
    problem(server.client.get("/v1/nothing"), 404)
    problem(server.client.get(SOLVE), 405)
    problem(server.client.get("/v1/jobs/%00"), 404)
    problem(server.client.get("/v1/jobs", params={"kind": "mdp"}), 422)


def test_a_policy_from_another_family_is_refused(server):
    policy = {"job": server.run(PRICE, lattice(50))["id"]}
    response = server.client.post("/v1/mdp/evaluate", json=machine() | {"policy": policy})
    assert "/policy: That job's kind is options.price" in problem(response, 422)["detail"]


def test_a_compressed_body_is_read(server):
    body = gzip.compress(json.dumps(annuity(2)).encode())
    headers = {"Content-Encoding": "gzip"}
    assert server.client.post(SOLVE, content=body, headers=headers).status_code == 202
    problem(server.client.post(SOLVE, content=body[:-9], headers=headers), 400)
    problem(server.client.post(SOLVE, content=body, headers={"Content-Encoding": "br"}), 415)


@pytest.mark.parametrize("route", [SOLVE, "/v1/datasets"])
def test_a_large_body_is_refused_however_it_comes(strict, route):
    large = b" " * (2**20 + 1)
    csv = {"Content-Type": "text/csv"}
    for content, headers in [
        (large, csv),
        (iter([large]), csv),
        (gzip.compress(large), csv | {"Content-Encoding": "gzip"}),
    ]:
        assert "1 MB" in problem(strict.client.post(route, content=content, headers=headers), 413)["detail"]


def test_a_workbook_is_measured_unpacked(strict):
    packed = BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", " " * 2**21)
    problem(
        strict.client.post("/v1/datasets", content=packed.getvalue(), headers={"Content-Type": XLSX}), 413
    )


def test_work_past_a_limit_is_refused(strict):
    assert "SNELL_MAX_TRANSITIONS" in problem(strict.client.post(SOLVE, json=machine()), 422)["detail"]
    too_long = put(count=2000, paths=100_000_000)
    assert "SNELL_MAX_PATH_DATES" in problem(strict.client.post(PRICE, json=too_long), 422)["detail"]
    from_file = strict.submit(SOLVE, discounted(strict.upload(MACHINE_CSV)), wait=200)
    assert "SNELL_MAX_TRANSITIONS" in from_file["error"]["detail"]


def test_a_full_queue_asks_for_a_retry(strict):
    jobs = [strict.await_status(strict.submit(PRICE, endless()), "running")]
    jobs += [strict.submit(PRICE, endless()) for _ in range(2)]
    response = strict.client.post(PRICE, json=endless())
    problem(response, 429)
    assert int(response.headers["Retry-After"]) > 0
    for job in reversed(jobs):
        strict.client.delete(f"/v1/jobs/{job['id']}")
