"""`python -m app` is the `snell` command."""

from app.cli import cli

cli(prog_name="snell")
