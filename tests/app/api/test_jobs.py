import csv
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.requests import (
    MACHINE_CSV,
    MACHINE_VALUES,
    PRICE,
    SOLVE,
    annuity,
    discounted,
    endless,
    machine,
    put,
)
from tests.servers import eventually


def test_waiting_returns_the_result(server):
    response = server.client.post(SOLVE, json=machine(), params={"wait": 1e9})
    job = response.json()
    assert response.status_code == 200
    assert (job["kind"], job["status"], job["error"], job["parent"]) == ("mdp.solve", "succeeded", None, None)
    assert job["result"]["values"] == pytest.approx(MACHINE_VALUES, abs=1e-6)
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert job["progress"]["fraction"] == 1
    assert {"snell", "numpy"} <= job["versions"].keys()
    assert server.job(job, result=False) == job | {"result": None}


def test_without_waiting_the_job_is_accepted(server):
    response = server.client.post(SOLVE, json=annuity(3))
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    job = server.client.get(response.headers["Location"], headers={"Prefer": "wait=200"}).json()
    assert job["result"]["values"] == pytest.approx([6])


def test_the_stored_request_repeats_the_result(server):
    job = server.run(PRICE, put())
    request = server.client.get(f"/v1/jobs/{job['id']}/request").json()
    assert isinstance(request["seed"], int)
    assert server.run(PRICE, request)["result"] == job["result"]


def test_an_idempotency_key_makes_one_job(server):
    def post(body):
        return server.client.post(PRICE, content=body, headers={"Idempotency-Key": "once"})

    spellings = [json.dumps(put(), indent=indent, sort_keys=indent % 2) for indent in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert len({response.json()["id"] for response in pool.map(post, spellings)}) == 1
    refused = post(json.dumps(put(count=5)))
    assert refused.status_code == 422
    assert "Idempotency-Key" in refused.json()["detail"]


def test_the_list_is_paged_filtered_and_without_results(server):
    ids = [server.run(SOLVE, annuity(reward))["id"] for reward in range(5)]
    server.run(PRICE, put())
    filters = {"kind": "mdp.solve", "status": "succeeded", "limit": 3}
    first = server.client.get("/v1/jobs", params=filters).json()
    second = server.client.get("/v1/jobs", params=filters | {"cursor": first["next"]}).json()
    assert [job["id"] for job in first["jobs"] + second["jobs"]][:5] == ids[::-1]
    assert all(job["result"] is None for job in first["jobs"])
    assert server.client.get("/v1/jobs", params={"kind": "control.bounds", "status": "queued"}).json() == {
        "jobs": [],
        "next": None,
    }


def test_cancel_stops_running_and_queued_jobs_and_quick_ones_pass_them(server):
    running, queued = server.submit(PRICE, endless()), server.submit(PRICE, endless())
    server.await_status(running, "running")
    assert server.run(SOLVE, annuity(1))["result"]["values"] == pytest.approx([2])
    assert server.job(queued)["status"] == "queued"
    for job in (queued, running):
        assert server.client.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "canceled"
    eventually(lambda: server.client.get("/health").json()["running"] == 0)
    assert server.client.get(f"/v1/jobs/{running['id']}/result.csv").status_code == 409


def test_cancel_leaves_an_ended_job_alone_and_delete_removes_it(server):
    path = f"/v1/jobs/{server.run(SOLVE, annuity(1))['id']}"
    assert server.client.post(f"{path}/cancel").json()["status"] == "succeeded"
    assert server.client.delete(path).status_code == 204
    for ending in ("", "/request", "/result.csv", "/events"):
        assert server.client.get(path + ending).status_code == 404


def test_a_time_limit_fails_the_job(server):
    job = server.submit(PRICE, endless(), time_limit=0.3, wait=200)
    assert job["status"] == "failed"
    assert "time limit of 0.3 seconds" in job["error"]["detail"]


def test_events_show_progress_and_end_with_the_job(server):
    job = server.submit(PRICE, endless())
    seen = []
    with server.client.stream("GET", f"/v1/jobs/{job['id']}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        for line in filter(None, response.iter_lines()):
            seen.append(json.loads(line.removeprefix("data: ")))
            if seen[-1]["progress"]["fraction"] > 0:
                server.client.post(f"/v1/jobs/{job['id']}/cancel")
    assert [event["status"] for event in seen[-2:]] == ["running", "canceled"]


def test_derive_patches_the_request(server):
    parent = server.run(SOLVE, annuity(1))
    derive = f"/v1/jobs/{parent['id']}/derive"
    patient = server.run(derive, {"criterion": {"discount": 0.9}})
    assert patient["parent"] == parent["id"]
    assert patient["result"]["values"] == pytest.approx([10])
    assert server.run(derive, {"criterion": {"type": "average"}})["result"]["gain"] == pytest.approx(1)
    from_file = {"model": {"transitions": server.upload(MACHINE_CSV)}, "criterion": {"discount": 0.9}}
    assert server.run(derive, from_file)["result"]["values"] == pytest.approx(MACHINE_VALUES)
    refused = server.client.post(derive, json={"criterion": {"discount": 2}})
    assert refused.json()["errors"][0]["pointer"] == "/criterion/discount"


@pytest.mark.parametrize(("choice", "is_refined"), [({}, True), ({"method": {"refine": False}}, False)])
def test_an_event_refines_the_clusters_and_the_stored_request_says_so(server, choice, is_refined):
    route, city = "/v1/mdp/approximate", {"type": "grid", "rows": 6, "columns": 6, "exits": [[0, 0], [5, 5]]}
    rough = {"type": "aggregation", "refine": False}
    parent = server.run(route, {"model": city, "criterion": {"type": "total"}, "method": rough})
    job = server.run(f"/v1/jobs/{parent['id']}/derive", {"model": {"blocked": [[0, 2], [1, 1]]}} | choice)
    assert job["result"]["repaired"] == job["result"]["converged"] == is_refined
    again = server.run(route, server.client.get(f"/v1/jobs/{job['id']}/request").json())
    assert again["result"]["values"] == pytest.approx(job["result"]["values"], abs=2e-6)


def test_act_looks_up_the_policy(server):
    act = f"/v1/jobs/{server.run(SOLVE, machine())['id']}/act"
    decisions = server.client.post(act, json={"states": ["worn", "good"]}).json()
    assert decisions["actions"] == ["repair", "run"]
    assert decisions["values"] == pytest.approx(MACHINE_VALUES[::-1])
    unknown = server.client.post(act, json={"states": ["good", "broken"]})
    assert unknown.status_code == 422
    assert "broken" in unknown.json()["detail"]


def test_a_job_can_stand_for_its_policy(server):
    solved = server.run(SOLVE, machine())
    graded = server.run("/v1/mdp/evaluate", machine() | {"policy": {"job": solved["id"]}})
    assert graded["result"]["accuracy"] == 1
    missing = server.client.post("/v1/mdp/evaluate", json=machine() | {"policy": {"job": "gone"}})
    assert missing.json()["errors"][0]["pointer"] == "/policy"


def test_the_csv_keeps_labels_as_text(server):
    job = server.run(SOLVE, annuity(-1, state="=1+1"))
    (row,) = csv.DictReader(server.client.get(f"/v1/jobs/{job['id']}/result.csv").text.splitlines())
    assert (row["state"], float(row["value"])) == ("'=1+1", pytest.approx(-2))


def test_a_fault_in_a_file_fails_the_job_and_names_its_row(server):
    dataset = server.upload("Title\n\n" + MACHINE_CSV.replace("0.9", "most"))
    job = server.submit(SOLVE, discounted(dataset), wait=200)
    assert (job["status"], job["error"]["status"]) == ("failed", 422)
    assert "row 6 of the file" in job["error"]["detail"]
    assert job["error"]["errors"][0]["pointer"].startswith("/model/transitions")


def test_metrics_and_logs_name_requests_and_jobs(server):
    response = server.client.post(SOLVE, json=annuity(1), params={"wait": 200})
    metrics = server.client.get("/metrics").text
    assert 'snell_jobs_ended_total{kind="mdp.solve",status="succeeded"}' in metrics
    assert 'route="/v1/mdp/solve",status="200"' in metrics
    ids = {"request_id": response.headers["X-Request-Id"], "job_id": response.json()["id"]}
    assert eventually(lambda: any(ids.items() <= event.items() for event in server.events()))
