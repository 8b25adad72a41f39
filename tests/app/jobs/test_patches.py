from typing import Annotated, Literal

import pytest
from pydantic import Field

from app.kinds import KINDS
from solvers.core.patches import merge
from solvers.core.spec import Spec

MAPPED = {"dataset": "d", "columns": {"state": "A"}}


class Small(Spec):
    type: Literal["x"]


class Large(Spec):
    type: Literal["y", "z"]


class Whole(Spec):
    part: Annotated[Small | Large, Field(discriminator="type")] | None
    named: dict[str, Small | Large]
    words: dict[str, str]


@pytest.mark.parametrize(
    ("name", "target", "patch", "merged"),
    [
        ("part", {"a": 1, "b": {"c": 2, "d": 3}}, {"a": None, "b": {"c": [4]}}, {"b": {"c": [4], "d": 3}}),
        ("part", {"a": [1]}, {"a": {"b": None}}, {"a": {}}),
        ("part", {"type": "x", "size": 1}, {"type": "x"}, {"type": "x", "size": 1}),
        ("part", {"type": "x", "size": 1}, {"type": "y"}, {"type": "y"}),
        ("named", {"w": {"type": "y", "size": 1}}, {"w": {"type": "z"}}, {"w": {"type": "z"}}),
        ("words", {"type": "x", "b": "c"}, {"type": "y"}, {"type": "y", "b": "c"}),
        ("part", {"state": [1]}, {"dataset": "d"}, {"dataset": "d"}),
        ("part", {"job": "j"}, {"state": [1]}, {"state": [1]}),
        ("part", {"job": "j"}, {}, {"job": "j"}),
        ("part", MAPPED, {"dataset": "e"}, MAPPED | {"dataset": "e"}),
        (
            "part",
            MAPPED,
            {"columns": {"cost": "B"}},
            {"dataset": "d", "columns": {"state": "A", "cost": "B"}},
        ),
        ("part", MAPPED, {"columns": None}, {"dataset": "d"}),
        ("part", MAPPED, {"dataset": "e", "columns": {}}, {"dataset": "e", "columns": {}}),
        ("part", MAPPED, {"state": [1]}, {"state": [1]}),
        ("part", {"state": [1]}, MAPPED, MAPPED),
    ],
)
def test_merge(name, target, patch, merged):
    assert merge({name: target}, {name: patch}, [Whole]) == {name: merged}


def tagged_paths(schema, definitions, path=()):
    """Yield the path of each object whose `type` the JSON schema fixes."""
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    for member in schema.get("anyOf", []) + schema.get("oneOf", []):
        yield from tagged_paths(member, definitions, path)
    members = schema.get("properties", {})
    if members.get("type", {}).keys() & {"const", "enum"}:
        yield path
    if isinstance(schema.get("additionalProperties"), dict):
        members = {"any": schema["additionalProperties"]}
    for name, member in members.items():
        yield from tagged_paths(member, definitions, (*path, name))


@pytest.mark.parametrize("kind", KINDS)
def test_every_tag_of_every_request_replaces_its_object(kind):
    request_type = KINDS[kind].task.request_type
    schema = request_type.model_json_schema()
    paths = set(tagged_paths(schema, schema["$defs"]))
    assert paths or kind == "options.chain"
    for path in paths:
        target, patch = {"type": "old", "size": 1}, {"type": "new"}
        for name in reversed(path):
            target, patch = {name: target}, {name: patch}
        assert merge(target, patch, [request_type]) == patch, path


def test_a_chains_default_type_is_no_tag():
    target, patch = {"defaults": {"type": "put", "spot": 36}}, {"defaults": {"type": "call"}}
    merged = merge(target, patch, [KINDS["options.chain"].task.request_type])
    assert merged == {"defaults": {"type": "call", "spot": 36}}
