"""What `snell run` is given: a request, its route, and the local files that stand for its tables."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from app.catalog import examples
from app.cli.failure import fail

_TABLE_PATH = re.compile(r"(?P<path>.+\.(?:csv|tsv|xlsx|parquet|xls[mb]?|tra))(?:#(?P<sheet>.+))?", re.I)
# Under `dataset`, any file will do: an id has no dot.
_ANY_PATH = re.compile(r"(?P<path>.+?\.\w+)(?:#(?P<sheet>.+))?")


class Asked(NamedTuple):
    route: str
    body: Any
    folder: Path  # Where the paths of its tables start.
    name: str | None = None


def read_request(source: str, route: str | None) -> Asked:
    path = Path(source)
    is_example = source in examples() and not path.is_file()
    request = vars(examples()[source]) if is_example else _read_json(source)
    if isinstance(request, dict) and "request" in request:
        route, request = route or request.get("route"), request["request"]
    task = re.fullmatch(r"(?:/?v1/)?(\w+)[./](\w+)", str(route))
    if task is None:
        fail(
            "Name the task, as in --route options.price or --route /v1/mdp/solve,",
            'or write the file as {"route": "/v1/options/price", "request": {…}}.',
        )
    return Asked(f"/v1/{task[1]}/{task[2]}", request, path.parent, source if is_example else None)


def read_patch(source: str, job: str) -> Asked:
    return Asked(f"/v1/jobs/{quote(job, safe='')}/derive", _read_json(source), Path(source).parent)


def read_variants(source: str) -> Asked:
    """Return a sweep, whose route is still to be filled in."""
    if _TABLE_PATH.fullmatch(source):
        return Asked("", {"rows": source}, Path())
    return Asked("", _read_json(source), Path(source).parent)


def with_datasets(part: Any, folder: Path, upload: Callable[[Path, str | None], str]) -> Any:
    """Replace each path of a table by a dataset. Lists are left alone: they hold labels, never tables."""
    if isinstance(part, dict) and isinstance(named := part.get("dataset"), str):
        table = _ANY_PATH.fullmatch(named)
        return part | {"dataset": upload(folder / table["path"], table["sheet"])} if table else part
    if isinstance(part, dict):
        return {name: with_datasets(value, folder, upload) for name, value in part.items()}
    if isinstance(part, str) and (table := _TABLE_PATH.fullmatch(part)):
        return {"dataset": upload(folder / table["path"], table["sheet"])}
    return part


def _read_json(source: str) -> Any:
    try:
        return json.loads(sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes())
    except OSError as error:
        fail(f"Cannot read {source}: {error.strerror}.", "Give a JSON file, or a name from `snell examples`.")
    except (ValueError, RecursionError) as error:
        fail(f"{source} is not JSON: {error}")
