"""Maps every exception to a problem document, in one place."""

from collections.abc import Mapping

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as NoFreeConnection
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.problems import FieldError, Problem, ServiceError
from app.store.database import DISK_FULL, is_disk_full
from solvers.core.errors import InputError

MEDIA_TYPE = "application/problem+json"
_log = structlog.get_logger()


def respond(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def response_to(error: Exception) -> Response:
    match error:
        case ServiceError():
            return respond(error.problem, error.headers)
        case InputError():
            return respond(Problem.of_input(error))
        case RequestValidationError():
            errors = [FieldError(pointer=f"/{item['loc'][1]}", detail=item["msg"]) for item in error.errors()]
            detail = "; ".join(f"Parameter {item.pointer[1:]}: {item.detail}" for item in errors)
            return respond(Problem.of(422, detail).model_copy(update={"errors": errors}))
        case HTTPException():
            detail = f"{error.detail}. The routes are listed at /docs."
            return respond(Problem.of(error.status_code, detail), error.headers)
        case ClientDisconnect():
            return respond(Problem.of(400, "The connection closed before the body had arrived."))
    _log.error("request failed", exc_info=error)
    if is_disk_full(error):
        return respond(DISK_FULL)
    if isinstance(error, OperationalError | NoFreeConnection):
        return respond(
            Problem.of(503, "The database is busy or out of reach. Try again shortly."), {"Retry-After": "5"}
        )
    return respond(
        Problem.of(500, "The service failed unexpectedly. Its log has the details, under X-Request-Id.")
    )


def handle_errors(app: FastAPI) -> None:
    """Replace FastAPI's own handlers. `Observer` passes every other exception to `response_to`."""

    async def handle(request: Request, error: Exception) -> Response:
        return response_to(error)

    app.add_exception_handler(RequestValidationError, handle)
    app.add_exception_handler(HTTPException, handle)
