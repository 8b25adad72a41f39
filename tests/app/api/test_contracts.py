from pytest import approx

from app.catalog import examples


def test_a_contract_reads_sheets_acts_and_derives(server):
    def upload(text):
        answer = server.client.post("/v1/datasets", content=text, headers={"Content-Type": "text/csv"})
        return {"dataset": answer.raise_for_status().json()["id"]}

    example = examples()["contract_storage"]
    plain = server.run(example.route, example.request)
    terms = {name: term for name, term in example.request["contract"].items() if not name.startswith("max_")}
    request = example.request | {
        "market": example.request["market"] | {"forwards": upload("Time,Price ($)\n0,26\n0.5,34\n")},
        "contract": terms | {"ratchets": upload("Level;Max injection;Max withdrawal\n0;1;2\n")},
    }
    job = server.run(example.route, request)
    assert job["result"]["interval"] == plain["result"]["interval"]
    assert job["result"]["price"] == approx(238.15, abs=0.1)

    states = [{"s": 15, "level": 0}, {"s": 60, "level": 8}]
    acted = server.client.post(f"/v1/jobs/{job['id']}/act", json={"states": states, "time": 0.5})
    assert acted.raise_for_status().json()["actions"] == [1, -2]

    derived = server.run(f"/v1/jobs/{job['id']}/derive", {"contract": {"capacity": 20}})
    assert derived["result"]["interval"][0] > job["result"]["interval"][1]
    for each in (job, derived):
        assert "The exercise region" in server.client.get(f"/v1/jobs/{each['id']}/report").text
