"""Errors as RFC 9457 problem documents, for responses and for failed jobs alike."""

from collections.abc import Mapping
from http import HTTPStatus

from pydantic import BaseModel, Field

from solvers.core.errors import InputError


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

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.problem = Problem.of(status, detail)
        self.headers = headers


class StartError(Exception):
    """The service cannot start as configured. The message is for the operator."""
