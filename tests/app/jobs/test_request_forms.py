"""A request reaches a worker as data or as stored JSON, and a report whole or as an excerpt."""

import pickle

import numpy as np
import orjson
import pytest

from app.catalog import examples
from app.jobs.excerpts import dump_excerpt, load_excerpt
from app.kinds import KINDS
from app.pages.outline import outline
from solvers.core.arrays import to_json
from tests.requests import SOLVE, discounted

REQUEST_TYPES = {kind.route: kind.task.request_type for kind in KINDS.values()}


@pytest.mark.parametrize("name", examples())
def test_a_requests_data_and_its_json_are_the_same_request(name):
    request_type = REQUEST_TYPES[examples()[name].route]
    data = request_type.parse(examples()[name].request).model_dump()
    for form in (pickle.loads(pickle.dumps(data)), orjson.loads(to_json(data))):
        assert to_json(request_type.parse(form).model_dump()) == to_json(data)


def test_an_excerpt_has_the_outline_of_the_whole():
    count = 20_000
    request = {
        "table": {"state": [f"s{index}" for index in range(count)], "cost": np.linspace(0, 1, count)},
        "arrays": {"probabilities": np.random.default_rng(0).random((2, 100, 100))},
        "grid": {"exits": [[row, 0] for row in range(count)], "weights": {"Cut": 2}},
    }
    excerpt = dump_excerpt(request)
    assert outline(load_excerpt(excerpt)) == outline(orjson.loads(to_json(request)))
    assert len(excerpt) < len(to_json(request)) / 20


def test_a_large_request_is_solved_reported_and_returned_whole(server):
    states = list(range(150_000))
    columns = {"state": states, "action": ["stay"] * len(states), "next_state": states}
    columns |= {"probability": [1.0] * len(states), "reward": states}
    job = server.run(SOLVE, discounted(columns, 0.5))
    assert job["result"]["values"][-1] == pytest.approx(2 * states[-1])
    request = server.client.get(f"/v1/jobs/{job['id']}/request")
    assert len(request.content) > 4 * 2**20 and request.json()["model"]["transitions"] == columns
    report = server.client.get(f"/v1/jobs/{job['id']}/report").text
    assert "first 10 of 150,000 rows" in report and "2 of 150,000 states" in report
