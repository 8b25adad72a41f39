"""Each example in the index of methods exists, is of the route given, and uses that method."""

import re
import sys
from functools import cache
from pathlib import Path

import orjson
import pytest

from app.catalog import examples, method_index
from app.kinds import KINDS
from solvers.core.arrays import to_json

TASKS = {kind.route: kind.task for kind in KINDS.values()}
ROWS = re.findall(r"^\| (.+?) \| `(\w+/\w+)` \| (.+?) \| `(\w+)` \| .+ \|$", method_index(), re.MULTILINE)
# No field chooses these methods, or reports them. Each has a file of its own, which must run.
FILES = {
    "Action elimination": "action_elimination",
    "BiCGStab": "bicgstab",
    "cross-entropy": "cross_entropy",
    "Gauss-Seidel": "gauss_seidel",
    "Grassmann": "state_reduction",
    "Richardson": "extrapolation",
}


def request_of(name):
    return TASKS[examples()[name].route].request_type.parse(examples()[name].request)


@cache
def run(name):
    """Return the result, and the names of the files whose code ran."""
    files = set()
    sys.setprofile(lambda frame, event, argument: files.add(frame.f_code.co_filename))
    try:
        result = TASKS[examples()[name].route].run(request_of(name))
    finally:
        sys.setprofile(None)
    return result.model_dump(), {Path(file).stem for file in files}


def test_every_row_is_read():
    lines = [line for line in method_index().splitlines() if re.match(r"\| (?!Method \|)", line)]
    assert len(ROWS) == len(lines) > 50
    assert {f"/v1/{route}" for _, route, _, _ in ROWS} == set(TASKS)
    assert all(any(word in method for method, *_ in ROWS) for word in FILES)


@pytest.mark.parametrize(("method", "route", "asked", "name"), ROWS, ids=[row[3] for row in ROWS])
def test_an_example_uses_its_method(method, route, asked, name):
    assert examples()[name].route == f"/v1/{route}"
    fields = re.findall(r"`([\w.]+)(?:: (\w+))?`", asked)
    assert fields
    for path, expected in fields:
        found = {"result": run(name)[0]} if path.startswith("result.") else request_of(name).model_dump()
        for step in path.split("."):
            found = found[step]
        found = orjson.loads(to_json(found))
        assert found is not None
        assert not expected or found == expected or found == orjson.loads(expected), path
    for word, file in FILES.items():
        assert word not in method or file in run(name)[1]


def test_swagger_ui_shows_the_index(server):
    described = server.client.get("/openapi.json").json()
    assert method_index() in described["info"]["description"] and "](" not in method_index()
    for _, route, _, name in ROWS:
        body = described["paths"][f"/v1/{route}"]["post"]["requestBody"]["content"]["application/json"]
        assert name in body["examples"]
