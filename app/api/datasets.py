"""The routes for uploaded files."""

import codecs
import re
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response

from app.api import bodies, description
from app.api.parameters import Cursor, Id, PageSize
from app.api.views import DatasetPage, DatasetSummary, dataset_json, json_response
from app.content import Content
from app.jobs.archive import Archive
from app.jobs.service import SMALL_REQUEST_BYTES, Service
from app.problems import ServiceError
from app.settings import MEGABYTE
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
        async with service.transit() as folder:
            content = await bodies.receive(request, folder / "upload", *limit, SMALL_REQUEST_BYTES)
            if (format := await to_thread.run_sync(checked_format, content, format)) == "xlsx":
                # A workbook's list of members can be as long as the file.
                await service.helpers.call(_check_unpacked_size, content)
            dataset = await to_thread.run_sync(service.datasets.add, content, format, charset, sheet)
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


def _check_unpacked_size(archive: Archive, workbook: Content) -> None:
    if TableFile(workbook, "xlsx").unpacked_size() > archive.settings.max_upload_mb * MEGABYTE:
        raise bodies.too_large(archive.settings.max_upload_mb, "SNELL_MAX_UPLOAD_MB")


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
