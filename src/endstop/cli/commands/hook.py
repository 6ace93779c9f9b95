"""`endstop hook`. Its plain form never gets here: `endstop.cli.main` passes that straight to the client."""

from typing import Annotated

import typer

from endstop.cli.app import app, option
from endstop.core.errors import UsageError, suggestion
from endstop.hook import client


@app.command()
def hook(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="claude-code, codex or gemini.")],
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="The policy file, or builtin:coding.")],
    journal: Annotated[
        str, option("PATH", "A file or a postgresql:// URL. By default, .endstop/runs.db beside the policy.")
    ] = "",
    facts: Annotated[str, option("FILE.py:NAME", "A dict of the functions for the policy's facts.")] = "",
    context: Annotated[str, option("JSON", "Context for each new session.")] = "",
    seconds: Annotated[float, typer.Option(help="Block a call that is not judged by then.")] = client.SECONDS,
) -> None:
    """Answer one event of a coding agent's hook, from standard input. `endstop init --hook` sets it up."""
    if agent not in client.AGENTS:
        raise UsageError(f"There is no hook for {agent!r}. {suggestion(agent, client.AGENTS)}")
    given = dict(zip(client.OPTIONS, (journal, facts, context, str(seconds)), strict=True))
    raise typer.Exit(client.run(agent, policy, {name: value for name, value in given.items() if value}))
