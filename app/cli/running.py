"""Submits a job and follows it to its end, or cancels it on Ctrl-C."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from app.cli.client import Client
from app.cli.display import progress_bar
from app.cli.failure import fail, fail_with

_UNFINISHED = ("queued", "running")


def run_to_end(client: Client, route: str, request: Any, **parameters: Any) -> Any:
    """Return the job, without its result, once it has ended."""
    body, job = json.dumps(request).encode(), None
    try:
        with _interrupt_deferred():  # Until the answer comes, there is a job but no id to cancel it by.
            job = client.post(route, body, result=False, **parameters)
        with progress_bar() as show:
            while job["status"] in _UNFINISHED:
                for job in client.events(job["id"]):  # noqa: B020
                    show(job["progress"])
    except KeyboardInterrupt:
        if job:
            status = client.post(f"/v1/jobs/{job['id']}/cancel")["status"]
            typer.echo(f"Job {job['id']}: {status}.", err=True)
        raise
    except typer.Exit:
        if job:
            typer.echo(f"Lost touch with job {job['id']}, which was {job['status']}.", err=True)
        raise
    return job


def check_success(job: Any) -> None:
    if job["status"] == "failed":
        fail_with(f"Job {job['id']} failed.", job["error"])
    if job["status"] == "canceled":
        fail(f"Job {job['id']} was canceled.")


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Hold one Ctrl-C until the block has ended. A second takes effect at once."""
    usual = signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, usual))
    try:
        yield
    finally:
        was_pressed = signal.signal(signal.SIGINT, usual) is usual
    if was_pressed:
        signal.raise_signal(signal.SIGINT)
