"""Rewrites the parts of the OpenAPI document that are valid, but that the tools which read it trip over."""

from typing import Any


def simplified(document: dict[str, Any]) -> dict[str, Any]:
    for schema in document["components"]["schemas"].values():
        for field in schema.get("properties", {}).values():
            # openapi-python-client drops a route whose body has an object for a default.
            if isinstance(field.get("default"), dict) and (kind := field.pop("default").get("type")):
                field["description"] += f" By default, `{kind}`."
    for operations in document["paths"].values():
        for operation in operations.values():
            for parameter in operation.get("parameters", []):
                # Swagger UI would show an optional number as "number | (number | null)".
                parameter["schema"] |= parameter["schema"].pop("anyOf", [{}])[0]
    return document
