"""The JSON shapes of jobs and datasets."""

from datetime import UTC, datetime
from typing import Any, Literal

import orjson
from fastapi import Response
from pydantic import BaseModel, Field

from app.problems import Problem
from app.store.datasets import Dataset
from app.store.jobs import Job, Status
from solvers.core.arrays import to_json


class Progress(BaseModel):
    fraction: float = Field(description="The share of the work that is done, from 0 to 1.")
    stage: str = Field(description="What the job is doing.")


class JobSummary(BaseModel):
    """A job without its result."""

    id: str = Field(description="Names the job in `/v1/jobs/{id}`.")
    kind: str = Field(description="The task, such as `options.price`.")
    name: str | None = Field(description="What the job was called when it was sent.")
    status: Status = Field(description="Where the job is in its life.")
    created_at: datetime = Field(description="When the job was stored.")
    started_at: datetime | None = Field(description="When its latest run began.")
    finished_at: datetime | None = Field(description="When it ended.")
    parent: str | None = Field(description="The job that this one was derived from.")
    progress: Progress = Field(description="How far the run is.")
    figures: dict[str, Any] | None = Field(
        description="The headline numbers of its result, by their own names."
    )
    error: Problem | None = Field(description="Why the job failed.")
    versions: dict[str, str] = Field(
        description="The releases of Snell and of the libraries behind the result."
    )


class JobPage(BaseModel):
    jobs: list[JobSummary] = Field(description="Newest first.")
    next: str | None = Field(description="The `cursor` of the next page, or null on the last.")


class DatasetSummary(BaseModel):
    id: str = Field(description='Stands for the file wherever a table is, as `{"dataset": id}`.')
    format: Literal["csv", "xlsx", "parquet"] = Field(description="The format of the file.")
    sheet: str | None = Field(description="The sheet to read, if the upload named one.")
    size: int = Field(description="The size of the file, in bytes.")
    created_at: datetime = Field(description="When the file was stored.")


class DatasetPage(BaseModel):
    datasets: list[DatasetSummary] = Field(description="Newest first.")
    next: str | None = Field(description="The `cursor` of the next page, or null on the last.")


def job_json(job: Job, result: bytes | None = None) -> dict[str, Any]:
    """Build a job's JSON. The stored result goes in as it is, without being parsed."""
    return {
        "id": job.id,
        "kind": job.kind,
        "name": job.name,
        "status": job.status,
        "created_at": _moment(job.created_at),
        "started_at": _moment(job.started_at),
        "finished_at": _moment(job.finished_at),
        "parent": job.parent,
        "progress": {"fraction": float(job.fraction), "stage": job.stage},
        "figures": job.figures,
        "result": result and orjson.Fragment(result),
        "error": job.error,
        "versions": job.versions,
    }


def dataset_json(dataset: Dataset) -> dict[str, Any]:
    shown = {name: getattr(dataset, name) for name in DatasetSummary.model_fields}
    return shown | {"created_at": _moment(dataset.created_at)}


def json_response(content: object, status: int = 200, location: str | None = None) -> Response:
    return Response(
        to_json(content), status, {"Location": location} if location else None, "application/json"
    )


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
