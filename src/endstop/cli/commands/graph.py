"""`endstop graph`."""

from enum import StrEnum
from typing import Annotated

import typer

from endstop.cli.app import app
from endstop.cli.commands.check import PolicyFile, Seconds
from endstop.cli.terminal import out, plain


class Format(StrEnum):
    MERMAID = "mermaid"
    DOT = "dot"


@app.command()
def graph(
    policy: PolicyFile,
    language: Annotated[Format, typer.Option("--format", help="The diagram's language.")] = Format.MERMAID,
    seconds: Seconds = 60,
) -> None:
    """Draw a policy's control states, and the calls that lead between them."""
    from endstop import proof

    drawn = proof.graph(policy, seconds=seconds)
    out.print(plain(drawn.dot() if language == Format.DOT else drawn.mermaid()), soft_wrap=True)
