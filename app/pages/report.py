"""One page for a job: the answer and its certificate, plots, and all that is needed to repeat it."""

from pathlib import Path

from app.content import Content, spooled
from app.jobs.archive import Archive
from app.kinds import KINDS
from app.pages.outline import outline
from app.pages.rendering import STILL_POLICY, render
from app.pages.summaries import summarise


def summary(archive: Archive, folder: Path, id: str) -> Content:
    job = archive.jobs.get(id)
    return summarise(job.kind, archive.result(job), archive.excerpt(job)).model_dump_json().encode()


def report(archive: Archive, folder: Path, id: str) -> Content:
    job = archive.jobs.get(id)
    request = archive.excerpt(job) if job.has_ended else {}
    summary, plots = None, []
    if job.status == "succeeded":
        from app.pages.plots import draw  # Matplotlib is slow to import, and only reports need it.

        result = archive.result(job)
        summary, plots = summarise(job.kind, result, request), draw(job.kind, result, request)
    page = render(
        "report.html",
        job=job,
        task=KINDS[job.kind].summary if job.kind in KINDS else "Solve many variants of a request",
        summary=summary,
        plots=plots,
        request=outline(request),
        seed=request.get("seed"),
        policy=STILL_POLICY,
    )
    return spooled([page.encode()], folder / "report")
