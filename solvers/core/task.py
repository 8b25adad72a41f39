"""A task ties a request type to the function that answers it."""

import inspect
from collections.abc import Callable
from typing import Any, Generic, TypeVar, get_type_hints

from solvers.core.result import Result
from solvers.core.spec import Request
from solvers.core.threads import serial_blas

Question = TypeVar("Question", bound=Request)
Answer = TypeVar("Answer", bound=Result)


class Task(Generic[Question, Answer]):
    """Called with a request's fields as keywords, as specs or plain data, it returns the typed result."""

    def __init__(self, function: Callable[[Question, Answer | None], Answer]) -> None:
        """Wrap `function(request, parent)`, where `parent` is an earlier answer to start warm from."""
        hints = get_type_hints(function)
        self.request_type: type[Question] = hints["request"]
        self.result_type: type[Answer] = hints["return"]
        self._function = function
        self.__name__ = function.__name__
        self.__doc__ = inspect.getdoc(function)

    def __call__(self, *, parent: Answer | None = None, **fields: Any) -> Answer:
        return self.run(self.request_type.parse(fields), parent)

    def run(self, request: Question, parent: Answer | None = None) -> Answer:
        with serial_blas():
            return self._function(request, parent)
