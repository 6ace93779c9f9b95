"""The gate in front of MCP servers."""

import asyncio
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from endstop.cli.app import app
from endstop.cli.options import parse_object
from endstop.cli.terminal import errors
from endstop.cli.timeline import command, one_line, signature
from endstop.core.errors import UsageError
from endstop.core.outcome import Pending
from endstop.journal import DEFAULT_PATH
from endstop.policy import Machine, load_policy

if TYPE_CHECKING:
    from endstop.integrations.mcp.address import Address


@app.command()
def proxy(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="The policy file.")],
    server: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND... | URL", help="The MCP server to guard.")
    ] = None,
    servers: Annotated[
        str | None, typer.Option(metavar="FILE", help="Guard several servers, from an mcpServers JSON file.")
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="A header for the URL. ${NAME} is expanded.")
    ] = None,
    journal: Annotated[
        str | None, typer.Option(metavar="PATH", help=f"The journal. By default, {DEFAULT_PATH} beside the policy.")
    ] = None,
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="The run that holds the state. By default, mcp-POLICYNAME.")
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="JSON", help="The policy's context.")] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve streamable HTTP, in place of standard input.")
    ] = None,
    elicit: Annotated[bool, typer.Option(help="Let the person at the client approve calls, in any role.")] = True,
    approval_seconds: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="How long a request for approval lasts.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a call may take. A write is then in doubt.")
    ] = 600,
    shadow: Annotated[bool, typer.Option("--shadow", help="Record what the policy would do, and allow it.")] = False,
) -> None:
    """Guard MCP servers with a policy. Give this command to an MCP client in place of the server's own."""
    from endstop.integrations.mcp.guarded import Settings
    from endstop.integrations.mcp.proxy import TOKEN_VARIABLE, serve_http, serve_stdio

    token = os.environ.pop(TOKEN_VARIABLE, "")  # the servers inherit the rest
    rules, given = load_policy(policy), None if context is None else parse_object(context, "--context")
    Machine(rules, given)
    if not timeout > 0:
        raise UsageError(f"--timeout takes seconds above 0, not {timeout:g}.")
    addresses = _addresses(server or [], servers, header or [])
    # Not the working folder: a client chooses that, and a new one would start the policy's state afresh.
    path = journal or str(Path(os.path.expanduser(policy)).absolute().parent / DEFAULT_PATH)
    path = path if "://" in path else os.path.abspath(os.path.expanduser(path))
    settings = Settings(
        rules,
        path,
        f"mcp-{rules.name}" if run_id is None else run_id,
        given,
        "shadow" if shadow else "enforce",
        elicit,
        timeout,
        approval_seconds,
        lambda pending: _tell_operator(pending, path),
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Lines()])
    _say(f"After the first call, see the run with: {command('runs', 'show', settings.run_id, journal=path)}")
    if listen is None:
        asyncio.run(serve_stdio(settings, addresses))
    else:
        asyncio.run(serve_http(settings, addresses, listen, token, lambda url: _say(f"Listening on {url}")))


def _addresses(words: list[str], file: str | None, headers: list[str]) -> list["Address"]:
    from endstop.integrations.mcp.servers import address_of, expanded, read_servers

    if bool(words) == bool(file) or (file and headers):
        raise UsageError("Name the server in one way: with -- COMMAND..., with a URL, or with --servers FILE.")
    if file:
        return read_servers(file)
    pairs = [header.partition(":") for header in headers]
    if not all(colon for _, colon, _ in pairs):
        raise UsageError("--header takes 'NAME: VALUE', with a colon.")
    named = {name.strip(): expanded(value, "--header").strip() for name, _, value in pairs}
    return [address_of(words, env=dict(os.environ), headers=named)]


def _tell_operator(pending: Pending, journal: str) -> None:
    _say(f"{signature(pending.tool, pending.args)[:500]} waits for the {pending.role}: {pending.text}")
    if pending.kind == "doubt":
        _say(f"  {command('resolve', pending.run_id, pending.id, journal=journal)} --done (or --not-done)")
    else:
        _say(f"  {command('approve', pending.run_id, pending.id, '--by', 'NAME', journal=journal)}")


def _say(text: str) -> None:
    """Standard output belongs to the protocol."""
    errors.print(one_line(text), soft_wrap=True)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f" ({record.exc_info[1]!r})" if record.exc_info else ""
        _say(f"{record.levelname.lower()}: {record.getMessage()}{cause}")
