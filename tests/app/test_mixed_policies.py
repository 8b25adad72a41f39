import csv
from io import BytesIO, StringIO

import openpyxl
import pytest

from app.catalog import examples
from tests.requests import SOLVE

BUDGET = examples()["road_budget"].request


def test_every_route_carries_a_mixed_policy(server):
    job = server.run(SOLVE, BUDGET)
    url, result = f"/v1/jobs/{job['id']}", job["result"]
    time, (state, mixed) = next((time, *own.items()) for time, own in enumerate(result["mixed"]) if own)
    assert server.client.post(f"{url}/act", json={"states": [state], "time": time}).json()["mixed"] == [mixed]
    rows = list(csv.DictReader(StringIO(server.client.get(f"{url}/result.csv").text.lstrip("\ufeff"))))
    own = [row for row in rows if (row["time"], row["state"]) == (str(time), state)]
    assert {row["action"]: float(row["probability"]) for row in own} == pytest.approx(mixed)
    sheet = openpyxl.load_workbook(BytesIO(server.client.get(f"{url}/result.xlsx").content))["Result"]
    assert sheet.max_row == len(rows) + 1 and sheet["D1"].value == "probability"

    problem = {name: BUDGET[name] for name in ("model", "criterion", "start")}
    again = server.run("/v1/mdp/evaluate", problem | {"policy": {"job": job["id"]}, "outcome": {}})["result"]
    assert again["outcome"]["mean"] == pytest.approx(result["start_value"])
    assert again["measures"]["spend"]["by_period"] == pytest.approx(result["measures"]["spend"]["by_period"])

    limits = [BUDGET["limits"][0] | {"max": 3.601}, BUDGET["limits"][1]]
    richer = server.run(f"{url}/derive", {"limits": limits})["result"]
    bought = richer["start_value"] - result["start_value"]
    assert bought == pytest.approx(0.001 * sum(result["shadow_prices"][0]), abs=2e-6)
    report = server.client.get(f"{url}/report").text
    assert "spend by period" in report and "What more spend buys" in report
