"""The routes for uploaded files."""

import codecs
import re
import tempfile
from pathlib import Path
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response

from app.api import bodies, description
from app.api.parameters import Cursor, Id, PageSize
from app.api.views import DatasetPage, DatasetSummary, dataset_json, json_response
from app.jobs.service import Service
from app.problems import ServiceError
from app.settings import MEGABYTE
from app.store.datasets import Dataset
from app.tables.files import FORMATS, PARQUET, XLSX, TableFile, checked_format

Sheet = Annotated[
    str | None,
    Query(
        pattern=r"^[^\x00]{1,64}$", description="The sheet of a workbook; by default, the first with a table."
    ),
]


def router(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/v1/datasets", tags=["datasets"])
    limit = (service.settings.max_upload_mb, "SNELL_MAX_UPLOAD_MB")

    def store(path: Path, declared: str, charset: str | None, sheet: str | None) -> Dataset:
        file = TableFile(path, checked_format(path, declared))
        if file.unpacked_size() > service.settings.max_upload_mb * MEGABYTE:
            raise bodies.too_large(*limit)
        return service.datasets.add(path, file.format, charset, sheet)

    @routes.post(
        "",
        summary="Upload a table",
        status_code=201,
        response_model=DatasetSummary,
        openapi_extra=description.UPLOAD,
    )
    async def upload_dataset(request: Request, sheet: Sheet = None) -> Response:
        """The body is a CSV, xlsx or Parquet file. Use it wherever a table is, as `{"dataset": id}`."""
        format, charset = _format_and_charset(request.headers.get("content-type", ""))
        with tempfile.TemporaryDirectory(dir=service.scratch) as folder:
            path = Path(folder) / "upload"
            with path.open("wb") as file:
                async for chunk in bodies.stream(request, *limit):
                    await to_thread.run_sync(file.write, chunk)
            dataset = await to_thread.run_sync(store, path, format, charset, sheet)
        return json_response(dataset_json(dataset), 201, f"/v1/datasets/{dataset.id}")

    @routes.get("", summary="List datasets, newest first", response_model=DatasetPage)
    def list_datasets(limit: PageSize = 50, cursor: Cursor = None) -> Response:
        datasets, before = service.datasets.page(limit, int(cursor) if cursor else None)
        return json_response({"datasets": list(map(dataset_json, datasets)), "next": before and str(before)})

    @routes.get("/{id}", summary="Describe a dataset", response_model=DatasetSummary)
    def get_dataset(id: Id) -> Response:
        return json_response(dataset_json(service.datasets.get(id)))

    @routes.delete("/{id}", summary="Remove a dataset", status_code=204)
    def delete_dataset(id: Id) -> None:
        """Refused with 409 while a queued or running job uses it."""
        service.datasets.delete(id)

    return routes


def _format_and_charset(content_type: str) -> tuple[str, str | None]:
    format = FORMATS.get(content_type.partition(";")[0].strip().lower())
    if format is None:
        raise ServiceError(
            415, f"Send the file itself as the body, with Content-Type text/csv, {XLSX} or {PARQUET}."
        )
    named = re.search(r';\s*charset\s*=\s*"?([\w.:-]+)', content_type, re.IGNORECASE | re.ASCII)
    try:
        return format, codecs.lookup(named[1]).name if named and format == "csv" else None
    except LookupError:
        raise ServiceError(415, "The charset is unknown. Name one such as utf-8, or leave it out.") from None
