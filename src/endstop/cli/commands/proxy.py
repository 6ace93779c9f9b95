"""The gate in front of MCP servers."""

import asyncio
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from endstop.cli.app import app
from endstop.cli.options import parse_object
from endstop.cli.terminal import errors
from endstop.cli.timeline import command, one_line, signature
from endstop.core.errors import UsageError, suggestion
from endstop.core.loading import load_facts
from endstop.core.outcome import Pending
from endstop.journal import DEFAULT_PATH
from endstop.policy import Machine, load_policy

if TYPE_CHECKING:
    from endstop.integrations.mcp.address import Address


def _team(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="A team, over HTTP")


@app.command()
def proxy(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="The policy file.")],
    server: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND... | URL", help="The MCP server to guard.")
    ] = None,
    servers: Annotated[
        str | None, typer.Option(metavar="FILE", help="Guard several servers, from an MCP client's file.")
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="A header for the URL. ${NAME} is expanded.")
    ] = None,
    journal: Annotated[
        str | None, typer.Option(metavar="PATH", help=f"The journal. By default, {DEFAULT_PATH} beside the policy.")
    ] = None,
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="One run for all connections. By default, each has its own.")
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="JSON", help="The policy's context.")] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve streamable HTTP, in place of standard input.")
    ] = None,
    elicit: Annotated[bool, typer.Option(help="Let the person at the client approve, in their roles.")] = True,
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A role of that person's. On stdio, by default the policy's if it has one."),
    ] = None,
    approval_seconds: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="How long a request for approval lasts.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a call may take. A write is then in doubt.")
    ] = 600,
    shadow: Annotated[bool, typer.Option("--shadow", help="Record what the policy would do, and allow it.")] = False,
    facts: Annotated[
        str | None, typer.Option(metavar="FILE.py:ATTRIBUTE", help="A dict of the functions for the policy's facts.")
    ] = None,
    issuer: Annotated[str | None, _team("URL", "Admit only callers with a JWT from this issuer.")] = None,
    audience: Annotated[str | None, _team("TEXT", "What a token must be for: usually the proxy's public URL.")] = None,
    claim: Annotated[list[str] | None, _team("NAME=CLAIM", "Fill a name in the policy's context from a claim.")] = None,
    scope: Annotated[list[str] | None, _team("SCOPE", "A scope that every token must have.")] = None,
    roles_claim: Annotated[str, _team("CLAIM", "The claim that lists the roles in which a caller approves.")] = "roles",
    jwks_url: Annotated[str, _team("URL", "The issuer's keys, if its metadata does not name them.")] = "",
    public_url: Annotated[str, _team("URL", "The proxy's URL as clients know it. By default, the audience.")] = "",
) -> None:
    """Guard MCP servers with a policy. Give this command to an MCP client in place of the server's own."""
    from endstop.integrations.mcp.address import host_of
    from endstop.integrations.mcp.approvals import roles_of
    from endstop.integrations.mcp.callers import Issuer
    from endstop.integrations.mcp.http_server import TOKEN_VARIABLE, Listening, serve_http
    from endstop.integrations.mcp.proxy import serve_stdio
    from endstop.integrations.mcp.settings import Settings

    token = os.environ.pop(TOKEN_VARIABLE, "")  # the servers inherit the rest
    rules, given = load_policy(policy), None if context is None else parse_object(context, "--context")
    trusted = None
    if issuer is not None:
        if listen is None or not audience:
            raise UsageError(
                "--issuer needs --listen, and --audience with the `aud` of the tokens meant for this proxy."
            )
        if role:
            raise UsageError("With --issuer, each caller's roles come from their token. Leave out --role.")
        trusted = Issuer(issuer, audience, _claims(claim or []), tuple(scope or ()), roles_claim, jwks_url)
        public_url = public_url or (audience if host_of(audience) else "")
    elif audience or claim or scope or jwks_url or public_url or roles_claim != "roles":
        raise UsageError("The options for a team need --issuer. Without it, no token is verified.")
    else:
        Machine(rules, given)
    for name in sorted({*(role or ())} - (roles := roles_of(rules))):
        raise UsageError(f"The policy asks no role {name!r} for an approval. {suggestion(name, roles)}")
    if not timeout > 0:
        raise UsageError(f"--timeout takes seconds above 0, not {timeout:g}.")
    logging.basicConfig(level=logging.WARNING, handlers=[_Lines()])
    addresses = _addresses(server or [], servers, header or [])
    # Not the working folder: a client chooses that, and a new one would start the policy's state afresh.
    path = journal or str(Path(os.path.expanduser(policy)).absolute().parent / DEFAULT_PATH)
    path = path if "://" in path else os.path.abspath(os.path.expanduser(path))
    settings = Settings(
        rules,
        path,
        run_id,
        given,
        "shadow" if shadow else "enforce",
        elicit,
        timeout,
        approval_seconds,
        lambda pending: _tell_operator(pending, path),
        load_facts(facts) if facts else None,
        frozenset(role or ()),
    )
    _say(f"After the first call, see the runs with: {command('runs', 'list', journal=path)}")
    if run_id is None and (rules.state or rules.trackers):
        _say("State, totals and counts start afresh with each connection. To keep a cap, use `limits` or --run-id.")
    if listen is None:
        asyncio.run(serve_stdio(settings, addresses))
    else:
        listening = Listening(listen, token, trusted, public_url)
        asyncio.run(serve_http(settings, addresses, listening, lambda url: _say(f"Listening on {url}")))


def _claims(pairs: list[str]) -> dict[str, str]:
    claims = {name: claim for name, _, claim in (pair.partition("=") for pair in pairs) if name and claim}
    if len(claims) < len(pairs):
        raise UsageError("--claim takes NAME=CLAIM, such as user=sub, and each NAME once.")
    return claims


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
    """Print a line to standard error. Standard output belongs to the protocol."""
    errors.print(one_line(text), soft_wrap=True)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f" ({record.exc_info[1]!r})" if record.exc_info else ""
        _say(f"{record.levelname.lower()}: {record.getMessage()}{cause}")
