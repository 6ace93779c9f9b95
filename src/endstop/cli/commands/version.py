"""Options of the `endstop` command itself."""

import io
import sys
from typing import Annotated

import typer

from endstop.cli.app import app
from endstop.cli.terminal import out


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        out.print(f"endstop {version('endstop')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8 must not end a run
