"""The routes that answer people: the job list, a job's report, and its words alone."""

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from app.api import answers, description
from app.api.parameters import Cursor, Id
from app.jobs.service import Service
from app.pages.job_list import job_list
from app.pages.rendering import STILL_POLICY, live_policy, render
from app.pages.report import report, summary
from app.pages.summary import Summary


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["jobs"])

    @routes.get("/", include_in_schema=False)
    def get_job_list(cursor: Cursor = None) -> Response:
        return HTMLResponse(
            job_list(service, int(cursor) if cursor else None), headers=_headers(live_policy())
        )

    @routes.get("/docs", include_in_schema=False)
    def get_swagger_ui() -> Response:
        return HTMLResponse(render("swagger.html"))

    @routes.get("/v1/jobs/{id}/report", summary="Get a job's report", **description.media("text/html"))
    async def get_job_report(id: Id) -> Response:
        """One self-contained, printable page: the answer, its certificate, plots and the request.

        Without a result, the page says how far the job is, or why it failed.
        """
        return await answers.from_helper(service, report, id, "text/html", _headers(STILL_POLICY))

    @routes.get("/v1/jobs/{id}/summary", summary="Get a job's answer in plain words", response_model=Summary)
    async def get_job_summary(id: Id) -> Response:
        """The report's words and tables, small whatever the size of the result."""
        return await answers.from_helper(service, summary, id, answers.JSON)

    return routes


def _headers(policy: str) -> dict[str, str]:
    return {"Content-Security-Policy": f"{policy}; frame-ancestors 'none'", "Cache-Control": "no-store"}
