"""One page for a job: the answer and its certificate, plots, and all that is needed to repeat it."""

from contextlib import suppress
from pathlib import Path

from app.content import Content, spooled
from app.jobs.archive import Archive
from app.kinds import KINDS, SWEEP
from app.pages.outline import outline
from app.pages.rendering import STILL_POLICY, render
from app.pages.summaries import summarise
from app.pages.summaries.what_if import add_comparison
from app.pages.summary import Summary
from app.problems import NotFoundError
from app.store.jobs import Job


def summary(archive: Archive, folder: Path, id: str) -> Content:
    return _summary(archive, archive.jobs.get(id)).model_dump_json().encode()


def report(archive: Archive, folder: Path, id: str, has_links: bool) -> Content:
    job = archive.jobs.get(id)
    request = archive.excerpt(job) if job.has_ended else {}
    summary, plots = None, []
    if job.status == "succeeded":
        from app.pages.plots import draw  # Matplotlib is slow to import, and only reports need it.

        summary, plots = _summary(archive, job), draw(job.kind, archive.result(job), request)
    kind, varied = archive.base(job) if job.kind == SWEEP else (job.kind, {})
    page = render(
        "report.html",
        job=job,
        task=KINDS[kind].summary + (", for each of many variants" if varied else ""),
        summary=summary,
        plots=plots,
        request=outline(request | varied) if request else {},
        seed=(request | varied).get("seed"),
        policy=STILL_POLICY,
        has_links=has_links,
    )
    return spooled([page.encode()], folder / "report")


def _summary(archive: Archive, job: Job) -> Summary:
    result = archive.result(job)
    summary = summarise(job.kind, result, archive.excerpt(job))
    if job.parent and job.kind != SWEEP:
        with suppress(NotFoundError):  # The parent has been deleted.
            parent = archive.jobs.get(job.parent)
            before = archive.result(parent) if parent.status == "succeeded" else None
            add_comparison(summary, (archive.request(parent), archive.request(job)), before, result)
    return summary
