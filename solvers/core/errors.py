"""The one error that bad input raises, and JSON Pointers to its cause."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from numpy.typing import NDArray
from pydantic import ValidationError
from pydantic_core import ErrorDetails

MOST_FAULTS = 20
_LONGEST_QUOTE = 60


class Fault(NamedTuple):
    pointer: str
    detail: str


class InputError(ValueError):
    """A problem that cannot be solved as posed. The message names the cause and the remedy.

    Raised in a spec's validator, `pointer` is relative to that spec or field; raised while solving,
    it is relative to the request or to the innermost `located` block.
    """

    def __init__(self, detail: str, pointer: str = "") -> None:
        super().__init__(detail, pointer)
        self.faults = [Fault(pointer, detail)]

    def __str__(self) -> str:
        return "; ".join(f"{pointer}: {detail}" if pointer else detail for pointer, detail in self.faults)

    @classmethod
    def from_validation(cls, error: ValidationError, data: object) -> "InputError":
        """Restate pydantic's errors as pointers into `data`, without quoting it."""
        details = error.errors(include_url=False, include_input=False)[: 10 * MOST_FAULTS]
        found = [(item["type"].endswith("_type"), fault) for item in details for fault in _faults(item, data)]
        # Of the members of a union, the one whose type fitted has the useful complaint.
        telling = [f"{fault.pointer}/" for wrong_type, fault in found if not wrong_type]
        by_pointer: dict[str, Fault] = {}
        for wrong_type, fault in found:
            if not (wrong_type and any(pointer.startswith(f"{fault.pointer}/") for pointer in telling)):
                by_pointer.setdefault(fault.pointer, fault)
        restated = cls("")
        restated.faults = list(by_pointer.values())[:MOST_FAULTS]
        return restated


@contextmanager
def located(pointer: str) -> Iterator[None]:
    """Prefix the pointers of the input errors that are raised within."""
    try:
        yield
    except InputError as error:
        error.faults = [Fault(pointer + fault.pointer, fault.detail) for fault in error.faults]
        raise


def pointer_to(*steps: object) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


def quote(value: object) -> str:
    """Show a user's label or cell in a message, cut to a readable length."""
    text = str(value)
    return f"'{text[:_LONGEST_QUOTE]}…'" if len(text) > _LONGEST_QUOTE else f"'{text}'"


def listed(labels: Sequence[Any] | NDArray[Any], most: int = 40) -> str:
    """Quote the first labels, and count the rest."""
    more = f" and {len(labels) - most:,} more" if len(labels) > most else ""
    return (", ".join(map(quote, labels[:most])) or "none") + more


def _faults(error: ErrorDetails, data: object) -> list[Fault]:
    pointer = _pointer(error["loc"], data, is_missing=error["type"] == "missing")
    context = error.get("ctx", {})
    cause = context.get("error")
    if isinstance(cause, InputError):
        return [Fault(pointer + fault.pointer, fault.detail) for fault in cause.faults]
    match error["type"]:
        case "value_error":
            return [Fault(pointer, str(cause))]
        case "union_tag_invalid":
            return [Fault(f"{pointer}/type", f"Should be one of {context['expected_tags']}")]
        case "union_tag_not_found":
            return [Fault(f"{pointer}/type", "Field required: it says which kind of object this is")]
        case "extra_forbidden":
            return [Fault(pointer, "Unknown field: check its spelling, or remove it")]
    return [Fault(pointer, error["msg"])]


def _pointer(path: Sequence[int | str], data: Any, is_missing: bool) -> str:
    """Follow pydantic's path through the data, dropping the union tags that it holds."""
    steps = []
    tagged = None
    for position, key in enumerate(path, 1):
        if isinstance(data, Mapping) and key == data.get("type") and tagged is not data:
            tagged = data
        elif (isinstance(data, Mapping) and key in data) or (
            isinstance(data, list | tuple) and isinstance(key, int) and key < len(data)
        ):
            steps.append(key)
            data = data[key]  # type: ignore[index]
        elif is_missing and position == len(path):
            steps.append(key)
    return pointer_to(*(str(step)[:_LONGEST_QUOTE] for step in steps))
