"""Errors as RFC 9457 problem documents, for responses and for failed jobs alike."""

import errno
from http import HTTPStatus

from pydantic import BaseModel, Field

from solvers.core.errors import InputError, quote


class FieldError(BaseModel):
    pointer: str = Field(description="A JSON Pointer to the place in the request.")
    detail: str = Field(description="What is wrong there, and what to do.")


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = Field("about:blank", description="Always `about:blank`: `status` tells the kind of error.")
    title: str = Field(description="The name of the HTTP status.")
    status: int = Field(description="The HTTP status, or for a failed job the one that fits its cause.")
    detail: str = Field(description="What went wrong, and what to do.")
    errors: list[FieldError] = Field([], description="The faulty fields, at most 20.")

    @classmethod
    def of(cls, status: int, detail: str) -> "Problem":
        return cls(title=HTTPStatus(status).phrase, status=status, detail=detail)

    @classmethod
    def of_input(cls, error: InputError) -> "Problem":
        errors = [FieldError(pointer=pointer, detail=detail) for pointer, detail in error.faults]
        return cls(title=HTTPStatus(422).phrase, status=422, detail=str(error), errors=errors)


class ServiceError(Exception):
    """A request that cannot be served, for a reason that is safe to show."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.problem = Problem.of(status, detail)

    @staticmethod
    def of(problem: Problem) -> "ServiceError":
        error = ServiceError(problem.status, problem.detail)
        error.problem = problem
        return error


class NotFoundError(ServiceError):
    def __init__(self, noun: str, id: str) -> None:
        super().__init__(404, f"There is no {noun} {quote(id)}. It may have been deleted.")


class UnavailableError(ServiceError):
    def __init__(self) -> None:
        super().__init__(503, "The database is busy or out of reach. Try again shortly.")


class DiskFullError(ServiceError):
    def __init__(self) -> None:
        super().__init__(507, "The service's disk is full. Delete jobs or datasets, or give it more room.")


class StartError(Exception):
    """The service cannot start as configured. The message is for the operator."""


def problem_of(error: Exception) -> Problem | None:
    """Return what a caller may be told of an error, or None if the error is a bug."""
    match error:
        case ServiceError():
            return error.problem
        case InputError():
            return Problem.of_input(error)
        case MemoryError():
            return Problem.of(507, "This needs more memory than the machine has. Send a smaller problem.")
        case OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EFBIG):
            return DiskFullError().problem
    return None
