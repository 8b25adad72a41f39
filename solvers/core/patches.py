"""JSON Merge Patch (RFC 7396), as `derive` applies it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, get_args, get_origin

from solvers.core.spec import Spec, accepted_types

Types = tuple[Any, ...]


def merge(target: Any, patch: Any, types: Sequence[Any]) -> Any:
    """Patch a part of a request, which is of one of these `types`."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) and _is_same_kind(target, patch, types) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge(merged.get(name), value, member_types(tuple(types), name))
    return merged


@lru_cache(1024)  # A sweep asks the same for each variant.
def member_types(types: Types, name: str) -> Types:
    return tuple(kind for declared in _declared_types(types, name) for kind in accepted_types(declared))


def tag_of(kind: Any) -> str | None:
    """A tag is a bare `Literal`. A chain's default `type`, which may be null, is a value like any other."""
    tags = (get_args(each)[0] for each in _declared_types([kind], "type") if get_origin(each) is Literal)
    return next(tags, None)


def is_reference(value: Any) -> bool:
    is_shaped = isinstance(value, dict) and value.keys() in ({"dataset"}, {"dataset", "columns"}, {"job"})
    return is_shaped and isinstance(value.get("dataset", value.get("job")), str)


def _is_same_kind(target: dict[str, Any], patch: dict[str, Any], types: Sequence[Any]) -> bool:
    """A changed tag replaces its whole object, and so does a change to or from a reference."""
    changes_tag = patch.get("type") not in (None, target.get("type")) and any(map(tag_of, types))
    if is_reference(target) and "dataset" in target and _amends_dataset(patch):
        return True
    return not patch or not (changes_tag or is_reference(target) or is_reference(patch))


def _amends_dataset(patch: dict[str, Any]) -> bool:
    """Another file keeps the map of columns, and a change to the map keeps the file."""
    return len(patch) == 1 and (
        isinstance(patch.get("dataset"), str) or isinstance(patch.get("columns", []), dict | None)
    )


def _declared_types(types: Sequence[Any], name: str) -> Iterator[Any]:
    for owner in types:
        if get_origin(owner) in (dict, list):
            yield get_args(owner)[-1]
        elif isinstance(owner, type) and issubclass(owner, Spec) and name in owner.model_fields:
            yield owner.model_fields[name].annotation
