"""The one walk that finds a request's references to stored data, or replaces them by that data."""

from collections.abc import Callable
from typing import Any, TypeVar

from solvers.core.errors import located
from solvers.core.spec import Reference, Spec

AnySpec = TypeVar("AnySpec", bound=Spec)


def resolve(spec: AnySpec, fetch: Callable[[Reference], object]) -> AnySpec:
    """Return the spec with `fetch(reference)` in place of each reference, validated afresh."""
    changes: dict[str, Any] = {}
    for name, value in spec:
        if isinstance(value, Spec):
            with located(f"/{name}"):
                resolved = fetch(value) if isinstance(value, Reference) else resolve(value, fetch)
            if resolved is not value:
                changes[name] = resolved
    return spec.replace(**changes) if changes else spec
