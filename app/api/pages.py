"""The routes that answer people: the job list, a job's report, and its words alone."""

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from app.api import description
from app.api.parameters import Cursor, Id
from app.jobs.service import Service
from app.pages.job_list import job_list
from app.pages.rendering import STILL_POLICY, live_policy
from app.pages.report import report
from app.pages.summaries import summarise
from app.pages.summary import Summary


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["jobs"])

    @routes.get("/", include_in_schema=False)
    def get_job_list(cursor: Cursor = None) -> Response:
        return _page(job_list(service, int(cursor) if cursor else None), live_policy())

    @routes.get("/v1/jobs/{id}/report", summary="Get a job's report", **description.media("text/html"))
    def get_job_report(id: Id) -> Response:
        """One self-contained, printable page: the answer, its certificate, plots and the request.

        Without a result, the page says how far the job is, or why it failed.
        """
        return _page(report(service, service.jobs.get(id)), STILL_POLICY)

    @routes.get("/v1/jobs/{id}/summary", summary="Get a job's answer in plain words")
    def get_job_summary(id: Id) -> Summary:
        """The report's words and tables, small whatever the size of the result."""
        job = service.jobs.get(id)
        return summarise(job.kind, service.result(job), service.excerpt(job))

    return routes


def _page(html: str, policy: str) -> Response:
    headers = {"Content-Security-Policy": f"{policy}; frame-ancestors 'none'", "Cache-Control": "no-store"}
    return HTMLResponse(html, headers=headers)
