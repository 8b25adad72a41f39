"""The routes that answer people: the job list, a job's report, and its words alone."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from app.api import answers, description
from app.api.errors import is_browser
from app.api.parameters import Cursor, Id, NamePart
from app.jobs.service import Service
from app.pages.job_list import job_list, page_of_jobs
from app.pages.rendering import STILL_POLICY, live_policy, page_headers, render
from app.pages.report import report, summary
from app.pages.summary import Summary

Word = Annotated[str, Query(pattern=r"^[a-z.]*$")]


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["jobs"])

    @routes.get("/", include_in_schema=False)
    def get_job_list(
        status: Word = "",
        kind: Word = "",
        name: NamePart = None,
        cursor: Cursor = None,
        after: Cursor = None,
        id: Annotated[list[str] | None, Query(max_length=1000)] = None,
    ) -> Response:
        filters = {
            field: value for field, value in {"status": status, "kind": kind, "name": name}.items() if value
        }
        if id:
            page = job_list(service.jobs.among(id), {})
        else:
            page = page_of_jobs(
                service.jobs, filters, int(cursor) if cursor else None, int(after) if after else None
            )
        return HTMLResponse(page, headers=page_headers(live_policy()))

    @routes.get("/docs", include_in_schema=False)
    def get_swagger_ui() -> Response:
        return HTMLResponse(render("swagger.html"))

    @routes.get("/v1/jobs/{id}/report", summary="Get a job's report", **description.media("text/html"))
    async def get_job_report(
        id: Id,
        request: Request,
        download: Annotated[bool, Query(description="Send it as a file to save.")] = False,
    ) -> Response:
        """One self-contained, printable page: the answer, its certificate, plots and the request.

        Without a result, the page says how far the job is, or why it failed. It has links only when a
        browser shows it.
        """
        headers = page_headers(STILL_POLICY) | (
            await answers.attachment(service, id, "html") if download else {}
        )
        page = partial(report, has_links=is_browser(request.scope) and not download)
        return await answers.from_helper(service, page, id, "text/html", headers)

    @routes.get("/v1/jobs/{id}/summary", summary="Get a job's answer in plain words", response_model=Summary)
    async def get_job_summary(id: Id) -> Response:
        """The report's words and tables, small whatever the size of the result."""
        return await answers.from_helper(service, summary, id, answers.JSON)

    return routes
