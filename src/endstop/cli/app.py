"""The application that commands add themselves to, and the options that they share."""

from typing import Annotated

import typer

app = typer.Typer(
    help="Run LLM agents behind rules they cannot break.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
