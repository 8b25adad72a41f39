"""The front page: the jobs, and examples to run."""

from app.catalog import examples
from app.jobs.service import Service
from app.kinds import KINDS
from app.pages.rendering import render, script

_PAGE_SIZE = 30


def job_list(service: Service, before: int | None) -> str:
    jobs, older = service.jobs.page(_PAGE_SIZE, before)
    offers = {
        kind.name: [example for example in examples().values() if example.route == kind.route]
        for kind in KINDS.values()
    }
    return render(
        "jobs.html",
        jobs=jobs,
        older=older,
        is_first=before is None,
        kinds=KINDS,
        offers=offers,
        script=script(),
    )
