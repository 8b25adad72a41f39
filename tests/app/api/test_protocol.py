"""The finer points of HTTP, and waiting."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.requests import PRICE, SOLVE, annuity, endless
from tests.servers import eventually


@pytest.mark.parametrize(
    ("path", "allowed"), [("/v1/jobs/x", "GET, DELETE"), ("/v1/datasets", "GET, POST"), (SOLVE, "POST")]
)
def test_a_405_names_every_method_of_the_path(server, path, allowed):
    response = server.client.put(path)
    assert (response.status_code, response.headers["Allow"]) == (405, allowed)


def test_every_prefer_header_is_read(server):
    headers = [("Prefer", "respond-async"), ("Prefer", "wait=200")]
    assert server.client.post(SOLVE, json=annuity(1), headers=headers).json()["status"] == "succeeded"


@pytest.mark.parametrize("piece", [1, 7, 10**6])
def test_gzip_may_have_several_members(server, piece):
    body = json.dumps(annuity(4)).encode()
    packed = b"".join(map(gzip.compress, [body[:20], b"", body[20:], b" " * 3_000_000]))
    chunks = (packed[start : start + piece] for start in range(0, len(packed), piece))
    response = server.client.post(f"{SOLVE}?wait=200", content=chunks, headers={"Content-Encoding": "gzip"})
    assert response.json()["result"]["values"] == pytest.approx([8])


def test_a_pointer_escapes_its_names(server):
    response = server.client.post(SOLVE, content='{"a/b": {"c~d": NaN}}')
    assert response.json()["errors"][0]["pointer"] == "/a~1b/c~0d"


def test_a_submission_may_leave_its_result_out(server):
    job = server.submit(SOLVE, annuity(1), wait=200, result=False)
    assert (job["status"], job["result"]) == ("succeeded", None)


def test_a_browser_is_told_not_to_reconnect_to_an_ended_job(server):
    path, accept = f"/v1/jobs/{server.run(SOLVE, annuity(1))['id']}/events", {"Accept": "text/event-stream"}
    last_id = server.client.get(path, headers=accept).text.split("\nid: ")[1].strip()
    assert server.client.get(path, headers=accept | {"Last-Event-ID": last_id}).status_code == 204


def test_a_wait_ends_with_its_job_or_its_client(server):
    job = server.submit(PRICE, endless())
    path = f"/v1/jobs/{job['id']}"
    with ThreadPoolExecutor(8) as pool:
        waiting = [pool.submit(server.job, job, wait=300) for _ in range(8)]
        with pytest.raises(httpx.ReadTimeout):
            server.client.get(path, params={"wait": 300}, timeout=1)
        eventually(lambda: any(event.get("path") == path for event in server.events()), 30)
        server.client.post(f"{path}/cancel")
    assert {each.result()["status"] for each in waiting} == {"canceled"}
