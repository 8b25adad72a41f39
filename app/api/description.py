"""The OpenAPI document.

Routes parse their own bodies (off the event loop) and send stored results unparsed, so FastAPI
cannot see those types. They are named here, and their schemas are built when first asked for.
"""

from typing import Any, Literal

from fastapi import FastAPI, Response
from pydantic import BaseModel, Field, create_model
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from app.api.access import OPEN_PATHS
from app.api.errors import MEDIA_TYPE
from app.api.views import JobSummary
from app.catalog import examples, method_index
from app.jobs.readouts import ActRequest
from app.kinds import KINDS, RESULT_TYPES, SWEEP, Kind
from app.problems import Problem
from app.tables.files import ANY_FILE, PARQUET, XLSX
from solvers.core.result import Decisions
from solvers.sweeps import SweepRequest

_INTRODUCTION = """
Solves Markov decision processes and prices early-exercise options, with proof of how good each answer is.

Open a route, choose an example and press **Execute**. Each `POST` stores a job: the answer is `200` with
the result if `wait` saw it end, and otherwise `202` with a `Location` to ask later.
[The job list](./) links to reports.

<details><summary>The index of methods, with a route and an example for each (docs/choosing.md)</summary>

{index}

</details>
"""
TAGS = [
    {"name": "mdp", "description": "Markov decision processes with finitely many states."},
    {"name": "options", "description": "European, Bermudan and American options."},
    {"name": "contracts", "description": "Swaptions, bonds, notes, storage and swing, between bounds."},
    {"name": "control", "description": "Continuous problems, stated in formulas."},
    {"name": "jobs", "description": "Follow, use and remove jobs."},
    {"name": "datasets", "description": "Tables from CSV, xlsx and Parquet files."},
    {"name": "operations", "description": "Health and metrics."},
]
_SCHEMAS = "#/components/schemas/"
_KEY = {"type": "http", "scheme": "bearer", "description": "Needed unless the service is on loopback."}
_PROBLEM = {
    "description": "What went wrong, and what to do.",
    "content": {MEDIA_TYPE: {"schema": {"$ref": _SCHEMAS + "Problem"}}},
}


def _json(schema: str, **more: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": {"$ref": _SCHEMAS + schema}, **more}}}


def _job_name(kind: str) -> str:
    return kind.title().replace(".", "") + "Job"


def _accepted(schema: str) -> dict[str, Any]:
    return {
        "200": {"description": "The job ended within `wait`.", **_json(schema)},
        "202": {
            "description": "The job is stored, and `Location` says where to ask for it.",
            **_json(schema),
        },
    }


def submission(kind: Kind) -> dict[str, Any]:
    body = {"required": True, **_json(kind.task.request_type.__name__)}
    return {"requestBody": body, "responses": _accepted(_job_name(kind.name))}


def media(*media_types: str, **schema: Any) -> dict[str, Any]:
    """Return the route arguments for an answer that is not JSON."""
    content = {media_type: {"schema": {"type": "string"} | schema} for media_type in media_types}
    return {"response_class": Response, "responses": {200: {"content": content}}}


EVENTS = media("text/event-stream", type="object", properties={"data": {"type": "string"}})
WORKBOOK = media(XLSX, ANY_FILE, format="binary")  # Generators of clients know only the second type.
ANY_JOB = {"responses": {"200": {"description": "The job.", **_json("Job")}}}
_PATCHES = {
    "discount": {
        "summary": "Another discount",
        "value": {"criterion": {"type": "discounted", "discount": 0.99}},
    },
    "volatility": {"summary": "Another volatility", "value": {"market": {"volatility": 0.3}}},
    "event": {
        "summary": "An event in the city of the example `city_repair`: two more cells are blocked",
        "value": {"model": {"blocked": [[0, 2], [1, 1], [7, 7], [7, 8]]}},
    },
    "pointers": {"summary": "A row of a sweep", "value": {"/market/spot": 40, "/market/volatility": 0.3}},
}
DERIVE = {
    "requestBody": {"required": True, **_json("MergePatch", examples=_PATCHES)},
    "responses": _accepted("Job"),
}
_SWEEPS = {
    "ladder": {
        "summary": "An option at each spot and volatility",
        "value": {"vary": {"/market/spot": [32, 36, 40, 44], "/market/volatility": [0.2, 0.3]}},
    },
    "discounts": {
        "summary": "Where an MDP's policy flips",
        "value": {"vary": {"/criterion/discount": [0.5, 0.7, 0.9, 0.95, 0.99]}},
    },
    "trades": {
        "summary": "A sheet of trades",
        "value": {
            "rows": [
                {"id": "T1", "/option/payoff/type": "put", "/option/payoff/strike": 38},
                {"id": "T2", "/option/payoff/type": "call", "/option/payoff/strike": 42},
            ]
        },
    },
}
SWEEPING = {
    "requestBody": {"required": True, **_json("SweepRequest", examples=_SWEEPS)},
    "responses": _accepted(_job_name(SWEEP)),
}
_STATES = {
    "mdp": {"summary": "Two states of an MDP", "value": {"states": ["good", "worn"]}},
    "option": {"summary": "Two spots, half a year on", "value": {"states": [32, 38], "time": 0.5}},
    "contract": {"summary": "A store's price and level", "value": {"states": [{"s": 25, "level": 0}]}},
    "control": {"summary": "A control problem's state", "value": {"states": [{"x": 1.0}], "time": 0}},
}
ACT = {
    "requestBody": {"required": True, **_json("ActRequest", examples=_STATES)},
    "responses": {"200": {"description": "The decisions.", **_json("Decisions")}},
}
_FILES = media(ANY_FILE, "text/csv", XLSX, PARQUET, format="binary")["responses"][200]
_FROM_A_FILE = {
    "summary": "An uploaded file: first POST it to /v1/datasets, and put the id that it gets here",
    "value": {
        "model": {"type": "table", "transitions": {"dataset": "ID OF THE DATASET"}},
        "criterion": {"type": "discounted", "discount": 0.9},
    },
}
_FILES["content"]["text/csv"]["example"] = (
    "state,action,next_state,probability,cost\n"
    "good,run,good,0.7,1\ngood,run,worn,0.3,1\nworn,run,worn,1,4\nworn,repair,good,1,5\n"
)
UPLOAD = {"requestBody": {"required": True, **_FILES}}


def document(app: FastAPI) -> dict[str, Any]:
    if app.openapi_schema is None:
        described = FastAPI.openapi(app)
        described["info"]["description"] = _INTRODUCTION.format(index=method_index())
        schemas = described["components"]["schemas"]
        del schemas["HTTPValidationError"], schemas["ValidationError"]
        schemas.update(_schemas())
        for schema in schemas.values():
            _put_object_defaults_in_words(schema)
        described["components"]["securitySchemes"] = {"key": _KEY}
        for path, operations in described["paths"].items():
            for operation in operations.values():
                _complete(operation, needs_key=path not in OPEN_PATHS)
        for name, example in examples().items():
            body = described["paths"][example.route]["post"]["requestBody"]["content"]["application/json"]
            body.setdefault("examples", {})[name] = {"summary": example.summary, "value": example.request}
        solving = described["paths"][KINDS["mdp.solve"].route]["post"]["requestBody"]["content"]
        solving["application/json"]["examples"]["uploaded_file"] = _FROM_A_FILE
        app.openapi_schema = described
    return app.openapi_schema


def _complete(operation: dict[str, Any], needs_key: bool) -> None:
    operation["responses"].pop("422", None)
    operation["responses"]["default"] = _PROBLEM
    operation["security"] = [{"key": []}] if needs_key else []
    for parameter in operation.get("parameters", []):
        # Swagger UI would show an optional number as "number | (number | null)".
        parameter["schema"] |= parameter["schema"].pop("anyOf", [{}])[0]


def _put_object_defaults_in_words(schema: dict[str, Any]) -> None:
    """openapi-python-client drops a route whose body has an object for a default."""
    for field in schema.get("properties", {}).values():
        if isinstance(field.get("default"), dict) and (kind := field.pop("default").get("type")):
            field["description"] += f" By default, `{kind}`."


def _schemas() -> dict[str, Any]:
    requests: list[type[BaseModel]] = [
        ActRequest,
        SweepRequest,
        *(kind.task.request_type for kind in KINDS.values()),
    ]
    responses: list[type[BaseModel]] = [Problem, Decisions, *map(_job_model, RESULT_TYPES)]
    modes: list[tuple[type[BaseModel], JsonSchemaMode]] = [(model, "validation") for model in requests]
    modes += [(model, "serialization") for model in responses]
    _, schemas = models_json_schema(modes, ref_template=_SCHEMAS + "{model}")
    jobs = {kind: _SCHEMAS + _job_name(kind) for kind in RESULT_TYPES}
    any_job = {
        "oneOf": [{"$ref": reference} for reference in jobs.values()],
        "discriminator": {"propertyName": "kind", "mapping": jobs},
    }
    patch = {
        "type": "object",
        "additionalProperties": True,
        "description": "The members to change; null removes one.",
    }
    return {**schemas["$defs"], "Job": any_job, "MergePatch": patch}


def _job_model(kind: str) -> type[BaseModel]:
    fields: dict[str, Any] = {
        "kind": (Literal[kind], Field(description="The task.")),
        "result": (
            RESULT_TYPES[kind] | None,
            Field(description="The answer, once the job has succeeded."),
        ),
    }
    return create_model(_job_name(kind), __base__=JobSummary, **fields)
