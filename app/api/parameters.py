"""Parameters that several routes take."""

import re
from typing import Annotated

from fastapi import Header, Path, Query, Request

LONGEST_WAIT = 300

Id = Annotated[str, Path(description="The `id` that was returned when it was created.")]
Wait = Annotated[
    float | None,
    Query(
        ge=0,
        allow_inf_nan=False,
        description=f"Seconds to wait for the job to end before answering; at most {LONGEST_WAIT} are used.",
        openapi_examples={
            "wait": {"summary": "Wait for the result", "value": 120},
            "now": {"summary": "Answer at once", "value": 0},
        },
    ),
]
Prefer = Annotated[str | None, Header(description="`wait=SECONDS`, which does what `wait` does.")]
TimeLimit = Annotated[
    float | None,
    Query(gt=0, allow_inf_nan=False, description="Seconds after which a run is stopped and the job fails."),
]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="Makes a retry safe: the same key and body return the first job.",
    ),
]
WithResult = Annotated[bool, Query(description="False leaves the result out, which may be large.")]
_NAME = r"^[^\x00-\x1f]{0,200}$"
Name = Annotated[str | None, Query(pattern=_NAME, description="What the job list calls the job.")]
NamePart = Annotated[str | None, Query(pattern=_NAME, description="Only jobs whose name holds this text.")]
PageSize = Annotated[int, Query(ge=1, le=1000, description="The most entries to return.")]
Cursor = Annotated[
    str | None, Query(pattern=r"^[0-9]{1,18}$", description="The `next` of the previous page.")
]


def seconds_to_wait(wait: float | None, request: Request) -> float:
    if wait is None:
        preferences = ",".join(request.headers.getlist("prefer"))
        preferred = re.search(r'\bwait\s*=\s*"?([0-9]+(?:\.[0-9]+)?)', preferences, re.IGNORECASE)
        wait = float(preferred[1]) if preferred else 0
    return min(wait, LONGEST_WAIT)
