"""Maps every exception to a problem document, in one place."""

from collections.abc import Iterator

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match
from starlette.types import Scope

from app.pages.rendering import STILL_POLICY, page_headers, render
from app.problems import FieldError, Problem, problem_of

MEDIA_TYPE = "application/problem+json"
_log = structlog.get_logger()


def is_browser(scope: Scope) -> bool:
    """Whether a browser is about to show the answer as a page. Java's client asks for HTML, and GIF."""
    accepted = Headers(scope=scope).get("accept", "")
    return scope["method"] == "GET" and accepted.startswith("text/html") and "image/gif" not in accepted


def respond(scope: Scope, problem: Problem) -> Response:
    headers = {"Retry-After": "5"} if problem.status in (429, 503) else {}
    if is_browser(scope):
        page = render("problem.html", problem=problem, root="../" * (scope["path"].count("/") - 1) or "./")
        return HTMLResponse(page, problem.status, headers | page_headers(STILL_POLICY))
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def problem_for(error: Exception) -> Problem:
    match error:
        case RequestValidationError():
            errors = [FieldError(pointer=f"/{item['loc'][1]}", detail=item["msg"]) for item in error.errors()]
            detail = "; ".join(f"Parameter {item.pointer[1:]}: {item.detail}" for item in errors)
            return Problem.of(422, detail).model_copy(update={"errors": errors})
        case HTTPException():
            return Problem.of(error.status_code, f"{error.detail}. The routes are listed at /docs.")
        case ClientDisconnect():
            return Problem.of(400, "The connection closed before the body had arrived.")
    unexpected = "The service failed unexpectedly. Its log has the details, under X-Request-Id."
    problem = problem_of(error) or Problem.of(500, unexpected)
    if problem.status >= 500:
        _log.error("request failed", exc_info=error)
    return problem


def handle_errors(app: FastAPI) -> None:
    """Replace FastAPI's own handlers. `Observer` passes every other exception to `problem_for`."""

    async def handle(request: Request, error: Exception) -> Response:
        response = respond(request.scope, problem_for(error))
        if response.status_code == 405:  # Starlette names only the methods of the first route with this path.
            response.headers["Allow"] = ", ".join(_allowed_methods(app, request.scope))
        return response

    app.add_exception_handler(RequestValidationError, handle)
    app.add_exception_handler(HTTPException, handle)


def _allowed_methods(app: FastAPI, scope: Scope) -> Iterator[str]:
    if scope["path"].startswith("/docs/"):
        yield from ("GET", "HEAD")
        return
    for method in ("GET", "HEAD", "POST", "DELETE"):
        if any(route.matches({**scope, "method": method})[0] == Match.FULL for route in app.routes):
            yield method
