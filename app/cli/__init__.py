"""The `snell` command. Each subcommand imports what it needs, so that `--help` is instant."""

import io
import json
import re
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.failure import fail

# Plain help, since importing Rich would take most of the time that it needs.
cli = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

LOCAL_URL = "http://127.0.0.1:8000"
Url = Annotated[str, typer.Option(envvar="SNELL_URL", help="Where the service listens.")]
Key = Annotated[
    str | None, typer.Option("--key", envvar="SNELL_API_KEY", help="An API key, if it needs one.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the service's JSON, for programs.")]


@cli.callback()
def main() -> None:
    """Solve Markov decision processes and price early-exercise options, with certified answers."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label that the terminal cannot encode is spelled out.
        sys.stdout.reconfigure(errors="backslashreplace")


@cli.command()
def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Off loopback, callers need a key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
) -> None:
    """Start the service. Its settings are SNELL_* environment variables."""
    from app.main import serve
    from app.problems import StartError

    try:
        serve(host, port)
    except StartError as error:
        fail(str(error))


@cli.command()
def run(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A JSON file, the name of an example, or - for standard input."),
    ],
    route: Annotated[
        str | None, typer.Option(help="The task, such as options.price, if FILE does not name its route.")
    ] = None,
    derive: Annotated[
        str | None, typer.Option(metavar="JOB", help="Ask a what-if: FILE is a patch to this job's request.")
    ] = None,
    sweep: Annotated[
        str | None,
        typer.Option(
            metavar="JOB|VARIANTS",
            help="Solve many variants: of this job, with the variants in FILE; or of FILE's request, with "
            "those in this file. They are JSON with `vary` or `rows`, or a table under JSON Pointers.",
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="What the job list calls the job.")] = None,
    as_json: AsJson = False,
    csv: Annotated[Path | None, typer.Option(dir_okay=False, help="Save the result's table here.")] = None,
    xlsx: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Save the result, its certificate and the request here."),
    ] = None,
    report: Annotated[Path | None, typer.Option(dir_okay=False, help="Save the HTML report here.")] = None,
    time_limit: Annotated[float | None, typer.Option(help="Seconds after which the job fails.")] = None,
    url: Url = LOCAL_URL,
    key: Key = None,
) -> None:
    """Send a request to the service and show the answer. Ctrl-C cancels the job.

    A table in the request may be the path of a CSV, xlsx or Parquet file, which is uploaded.
    """
    from app.cli import display
    from app.cli.client import Client
    from app.cli.request_files import Asked, read_patch, read_request, read_variants, with_datasets
    from app.cli.running import check_success, run_to_end

    if route and derive:
        raise typer.BadParameter("A what-if keeps its job's task. Leave out --route.")
    if csv and csv.suffix.lower() in (".xlsx", ".xls"):
        raise typer.BadParameter(
            f"--csv saves CSV, not a workbook. Use --xlsx, or name it {csv.with_suffix('.csv')}."
        )
    variants = read_variants(sweep) if sweep and not re.fullmatch("[0-9a-f]+", sweep) else None
    if sweep and variants is None:
        if route or derive:
            raise typer.BadParameter(
                "A sweep of a job keeps its task and its request. Leave out --route and --derive."
            )
        asked = read_variants(file)._replace(route=f"/v1/jobs/{sweep}/sweep")
    else:
        asked = read_patch(file, derive) if derive else read_request(file, route)
    given = {"result.csv": csv, "result.xlsx": xlsx, "report": report}
    outputs = {part: path for part, path in given.items() if path}

    def upload(path: Path, sheet: str | None) -> str:
        if path.exists() and any(output.exists() and output.samefile(path) for output in outputs.values()):
            raise typer.BadParameter(f"{path} is a table of the request. Save the result under another name.")
        return client.upload(path, sheet)

    def send(asked: Asked) -> Any:
        body = with_datasets(asked.body, asked.folder, upload)
        return run_to_end(client, asked.route, body, time_limit=time_limit, name=name or asked.name)

    with closing(Client(url, key)) as client:
        job = send(asked)
        if variants and job["status"] == "succeeded":
            job = send(variants._replace(route=f"/v1/jobs/{job['id']}/sweep", name=asked.name))
        address = f"/v1/jobs/{job['id']}"
        try:
            if as_json:
                client.copy(address, sys.stdout.buffer)
                typer.echo(b"")
            check_success(job)
            if not as_json:
                display.show_summary(
                    client.get(f"{address}/summary").json(), client.link(f"{address}/report")
                )
        finally:  # The files are saved whatever becomes of the terminal.
            for part, path in outputs.items() if job["status"] == "succeeded" else ():
                client.save(f"{address}/{part}", path)


@cli.command()
def jobs(
    status: Annotated[str | None, typer.Option(help="Only those with this status, such as running.")] = None,
    kind: Annotated[str | None, typer.Option(help="Only those of this task, such as mdp.solve.")] = None,
    name: Annotated[str | None, typer.Option(help="Only those whose name holds this text.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="The most jobs to list.")] = 20,
    as_json: AsJson = False,
    url: Url = LOCAL_URL,
    key: Key = None,
) -> None:
    """List the service's jobs, newest first."""
    from app.cli import display
    from app.cli.client import Client

    with closing(Client(url, key)) as client:
        page = client.get("/v1/jobs", status=status, kind=kind, name=name, limit=limit)
    if as_json:
        typer.echo(page.content)
    else:
        display.show_jobs(page.json()["jobs"])


@cli.command()
def examples(
    name: Annotated[str | None, typer.Argument(help="Print this example, to save and edit.")] = None,
) -> None:
    """List the ready-made requests, or print one."""
    from app import catalog
    from app.cli import display

    if name is None:
        display.show_examples(catalog.examples())
    elif name in catalog.examples():
        typer.echo(json.dumps(vars(catalog.examples()[name]), indent=2))
    else:
        fail(f"There is no example {name}. `snell examples` lists them.")


@cli.command()
def precompile() -> None:
    """Compile the kernels now, so that no job waits for them. It solves every example."""
    import app.pages.plots  # noqa: F401  # Matplotlib indexes the fonts when it is first imported.
    from app.catalog import examples
    from app.kinds import KINDS

    tasks = {kind.route: kind.task for kind in KINDS.values()}
    for name, example in examples().items():
        if not example.route.startswith("/v1/control/"):  # JAX compiles for each problem anew.
            typer.echo(name)
            tasks[example.route](**example.request)
