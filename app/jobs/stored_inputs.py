"""Lists the datasets and jobs that a new job refers to, and checks that they are there."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from app.content import spooled
from app.jobs.archive import Archive
from app.jobs.references import resolve
from app.kinds import Kind
from app.problems import NotFoundError
from app.tables.files import TableFile
from solvers.core.errors import InputError
from solvers.core.patches import is_reference
from solvers.core.spec import DatasetReference, JobReference, Reference
from solvers.sweeps import SweepRequest
from solvers.sweeps.pointers import Base
from solvers.sweeps.variants import Variants


def note_input(archive: Archive, kind: Kind, inputs: dict[str, list[str]], reference: Reference) -> Reference:
    try:
        if isinstance(reference, DatasetReference):
            table, id = "datasets", archive.datasets.get(reference.dataset).id
        elif not (job := archive.jobs.get(reference.job)).kind.startswith(f"{kind.family}."):
            raise InputError(f"That job's kind is {job.kind}. Name one from /v1/{kind.family}.")
        elif job.status == "succeeded":
            table, id = "jobs", job.id
        else:
            raise InputError(f"That job's status is {job.status}. Name one that succeeded.")
    except NotFoundError as error:
        raise InputError(error.problem.detail) from None
    if id not in inputs.setdefault(table, []):
        inputs[table].append(id)
    return reference


def sweep_inputs(
    archive: Archive, folder: Path, kind: Kind, base: Any, body: Any, parent: str | None
) -> dict[str, list[str]]:
    """This reads all the variants, and so refuses a pointer that names nothing, also in a file."""
    inputs: dict[str, list[str]] = {}
    note = partial(note_input, archive, kind, inputs)

    def read(reference: Reference) -> object:
        assert isinstance(reference, DatasetReference)
        note(reference)
        dataset = archive.datasets.get(reference.dataset)
        content = spooled(archive.datasets.parts(dataset.id, "file"), folder / dataset.id)
        return TableFile(content, dataset.format, dataset.charset, dataset.sheet).read(
            reference.columns, "variants"
        )

    request = SweepRequest.parse(body)
    variants = Variants(Base(kind.task.request_type, base), resolve(request, read), request.column_map)
    wanted = set(_references(base))
    for pointer, cells in variants.columns.items():
        wanted.update(
            each for cell in cells for each in _references({variants.places[pointer].steps[-1]: cell})
        )
    if parent and kind.task.result_type.serves_as_parent:
        wanted.add(("job", parent))
    for name, id in sorted(wanted):
        # What is missing spoils only the variants that need it, and a missing parent means a cold start.
        with suppress(InputError):
            note((DatasetReference if name == "dataset" else JobReference).parse({name: id}))
    return inputs


def _references(data: Any) -> Iterator[tuple[str, str]]:
    if is_reference(data):
        yield next((name, id) for name, id in data.items() if name != "columns")
    elif isinstance(data, dict):
        for member in data.values():
            yield from _references(member)
