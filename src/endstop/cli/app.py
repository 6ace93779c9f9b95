"""The application that commands add themselves to, and the options that they share."""

import io
import sys
from typing import Annotated

import typer

from endstop.cli.terminal import out

app = typer.Typer(
    help="Run LLM agents behind rules they cannot break.",
    add_completion=False,
    pretty_exceptions_enable=False,
)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def option(metavar: str, text: str) -> typer.models.OptionInfo:
    """An option with this help text, whose default is not shown."""
    made: typer.models.OptionInfo = typer.Option(metavar=metavar, help=text, show_default=False)
    return made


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
