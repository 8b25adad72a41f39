"""The front page: the jobs, and examples to run."""

import json
from functools import cache
from typing import get_args

from app.catalog import examples
from app.kinds import KINDS, RESULT_TYPES
from app.pages.rendering import render, script
from app.store.jobs import Job, JobStore, Status

PAGE_SIZE = 30


def page_of_jobs(jobs: JobStore, filters: dict[str, str], before: int | None, after: int | None) -> str:
    """Running jobs lead the first page, and stand nowhere else."""
    matching = jobs.matching(**filters)
    others = [*matching, ~jobs.matching(status="running")[0]]
    if after is not None:
        before = jobs.cursor_above(after, PAGE_SIZE, *others)
    shown, older = jobs.page(PAGE_SIZE, before, *others)
    if before is None:
        return job_list(
            [*jobs.page(PAGE_SIZE * 5, None, *matching, ~others[-1])[0], *shown], filters, older=older
        )
    return job_list(shown, filters, older, newer=shown[0].number if shown else max(before - 1, 1))


def job_list(
    jobs: list[Job], filters: dict[str, str], older: int | None = None, newer: int | None = None
) -> str:
    return render(
        "jobs.html",
        jobs=jobs,
        filters=filters,
        older=older,
        newer=newer,
        statuses=get_args(Status),
        all_kinds=RESULT_TYPES,
        kinds=KINDS,
        offers=_offers(),
        script=script(),
    )


@cache
def _offers() -> dict[str, list[tuple[str, str, str]]]:
    """Keep each request's order: that of a formula's variables names its states."""
    return {
        kind.name: [
            (name, example.summary, json.dumps(example.request))
            for name, example in examples().items()
            if example.route == kind.route
        ]
        for kind in KINDS.values()
    }
