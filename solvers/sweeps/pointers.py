"""JSON Pointers into a request: what each one names, and the request with other values there."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from solvers.core.errors import InputError, listed, pointer_to, quote
from solvers.core.headers import column_name
from solvers.core.patches import Types, is_reference, member_types, merge, tag_of
from solvers.core.spec import Request, Spec
from solvers.core.tables import Table

Steps = tuple[str, ...]


class Place(NamedTuple):
    steps: Steps
    types: Types  # Those that it is declared to take.
    value: Any  # What it holds now.


class Base:
    """The request from which variants are made, as plain data with its defaults and its seed filled in."""

    def __init__(self, request_type: type[Request], data: Mapping[str, Any]) -> None:
        self._type = request_type
        self._data = {name: _plain(value) for name, value in data.items()}

    def locate(self, pointer: str, others: Collection[str]) -> Place:
        """Refuse a pointer that names nothing. The `others`, which vary too, may change an object's type."""
        if not pointer.startswith("/"):
            raise InputError(f"{quote(pointer)} should be a JSON Pointer, such as /market/spot.")
        steps = [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]
        node: Any = self._data
        types: Types = (self._type,)
        for depth in range(len(steps)):
            node, here = _opened(node), pointer_to(*steps[:depth])
            if _is_table(node):
                steps[depth:] = _column_first(node, steps[depth:])
            if here not in others and f"{here}/type" not in others:
                tag = node.get("type") if isinstance(node, dict) else None
                types = tuple(kind for kind in types if tag_of(kind) in (None, tag))
            step = steps[depth]
            if isinstance(node, list) and step.isdecimal() and int(step) < len(node):
                node, steps[depth] = node[int(step)], str(int(step))
            elif step in (members := _members(node, types)):
                node = node.get(step) if isinstance(node, dict) else None
            else:
                raise InputError(f"{quote(pointer)} names nothing: {_contents(here, node, members, step)}")
            types = member_types(types, step)
        return Place(tuple(steps), types, node)

    def variant(self, values: Mapping[Steps, Any]) -> Any:
        body = _assigned(self._data, values, (self._type,))
        patch: dict[str, Any] = {}
        for first, *rest in values:
            if rest and isinstance(body.get(first), dict):
                patch[first] = {**(patch.get(first) or {}), rest[0]: body[first].get(rest[0])}
            else:
                patch[first] = values.get((first,))
        return self._type.amended(body, patch)

    def patched(self, patch: Any) -> Any:
        """Apply a JSON Merge Patch, or values by pointer."""
        if isinstance(patch, dict) and any(name.startswith("/") for name in patch):
            return self.variant(
                {self.locate(pointer, patch).steps: value for pointer, value in patch.items()}
            )
        return self._type.amended(merge(self._data, patch, [self._type]), patch)


def _assigned(target: Any, values: Mapping[Steps, Any], types: Types) -> Any:
    """Copy only what lies on the way to a change. A value goes in as a merge patch would put it."""
    within: dict[str, dict[Steps, Any]] = {}
    for steps, value in values.items():
        if steps:
            within.setdefault(steps[0], {})[steps[1:]] = value
        else:
            target = merge(target, value, types)
    if not within:
        return target
    node = _opened(target)
    if isinstance(node, list):
        items = list(node)
        for step, inner in within.items():
            if not step.isdecimal() or int(step) >= len(items):
                raise InputError(f"The list has no item {quote(step)} in this variant.")
            items[int(step)] = _assigned(items[int(step)], inner, member_types(types, step))
        return items
    members = dict(node) if isinstance(node, dict) else {}
    if (tag := within.get("type", {}).get(())) not in (None, members.get("type")):
        for kind in (kind for kind in types if tag_of(kind) == tag):  # A call keeps the strike of a put.
            members = {name: member for name, member in members.items() if name in kind.model_fields}
    for step, inner in within.items():
        members[step] = _assigned(members.get(step), inner, member_types(types, step))
        if members[step] is None:
            del members[step]
    return members


def _plain(value: Any) -> Any:
    if isinstance(value, Spec):
        return {name: _plain(member) for name, member in value}
    return value


def _opened(node: Any) -> Any:
    if isinstance(node, Table):
        return node.plain()
    if isinstance(node, np.ndarray) and node.ndim == 1:
        return node.tolist()
    return list(node) if isinstance(node, np.ndarray | tuple) else _plain(node)


def _is_table(node: Any) -> bool:
    return isinstance(node, dict) and all(isinstance(cells, list | np.ndarray) for cells in node.values())


def _column_first(table: dict[str, Any], steps: list[str]) -> list[str]:
    """A table is held by columns, but may have been written by rows, and with other spellings."""
    if steps[0] not in table and steps[0].isdecimal() and len(steps) == 2:
        steps = steps[::-1]
    return steps if steps[0] in table else [column_name(steps[0]), *steps[1:]]


def _members(node: Any, types: Sequence[Any]) -> list[str]:
    if node is not None and not isinstance(node, dict):
        return []
    specs = [kind for kind in types if isinstance(kind, type) and issubclass(kind, Spec)]
    return list(dict.fromkeys([*(node or ()), *(name for spec in specs for name in spec.model_fields)]))


def _contents(here: str, node: Any, members: Sequence[str], step: str) -> str:
    place = quote(here) if here else "the request"
    if is_reference(node):
        return f"{place} is stored elsewhere. Vary it as a whole, or use `overrides`."
    if isinstance(node, list):
        return f"{place} has {len(node):,} items, counted from 0."
    if not members:
        return f"{place} is {'not given' if node is None else 'a single value'}. Vary it as a whole."
    likely = get_close_matches(step, members[:1000], 1)
    return f"{place} has {listed(members)}." + (f" Did you mean {quote(likely[0])}?" if likely else "")
