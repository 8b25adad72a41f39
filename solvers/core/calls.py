"""A task's call. Type checkers run no code, so they read each task's arguments from `calls.pyi` instead."""

from typing import Any, Generic, TypeVar

Answer = TypeVar("Answer")


class Calls(Generic[Answer]):
    def __call__(self: Any, *, parent: Answer | None = None, **fields: Any) -> Answer:
        return self.run(self.request_type.parse(fields), parent)
