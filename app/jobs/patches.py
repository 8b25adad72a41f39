"""JSON Merge Patch (RFC 7396), as `derive` applies it."""

from typing import Any


def merge(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) and _is_same_kind(target, patch) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge(merged.get(name), value)
    return merged


def _is_same_kind(target: dict[str, Any], patch: dict[str, Any]) -> bool:
    """A changed `type` replaces its whole object, and so does a change to or from a reference."""
    changes_type = isinstance(patch.get("type"), str) and patch["type"] != target.get("type", patch["type"])
    return not patch or not (changes_type or _is_reference(target) or _is_reference(patch))


def _is_reference(value: dict[str, Any]) -> bool:
    return value.keys() in ({"dataset"}, {"job"}) and all(isinstance(id, str) for id in value.values())
