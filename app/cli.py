"""The `snell` command. Each subcommand imports what it needs, so that `--help` is instant."""

from typing import Annotated

import typer

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@cli.callback()
def main() -> None:
    """Solve Markov decision processes and price early-exercise options, with certified answers."""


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
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


@cli.command()
def precompile() -> None:
    """Compile the kernels now, by solving every example, so that no job waits for them."""
    from app.catalog import examples
    from app.kinds import KINDS

    tasks = {kind.route: kind.task for kind in KINDS.values()}
    for name, example in examples().items():
        if not example.route.startswith("/v1/control/"):  # JAX compiles for each problem anew.
            typer.echo(name)
            tasks[example.route](**example.request)
