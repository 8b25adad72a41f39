"""One page for a job: the answer and its certificate, plots, and all that is needed to repeat it."""

from app.jobs.service import Service
from app.kinds import KINDS
from app.pages.outline import outline
from app.pages.rendering import STILL_POLICY, render
from app.pages.summaries import summarise
from app.store.jobs import Job


def report(service: Service, job: Job) -> str:
    request = service.excerpt(job) if job.has_ended else {}
    summary, plots = None, []
    if job.status == "succeeded":
        from app.pages.plots import draw  # Matplotlib is slow to import, and only reports need it.

        result = service.result(job)
        summary, plots = summarise(job.kind, result, request), draw(job.kind, result, request)
    return render(
        "report.html",
        job=job,
        task=KINDS[job.kind].summary,
        summary=summary,
        plots=plots,
        request=outline(request),
        seed=request.get("seed"),
        policy=STILL_POLICY,
    )
