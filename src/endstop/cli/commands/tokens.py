"""`endstop tokens`: who may use the console."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.options import JournalPath, open_runs
from endstop.cli.terminal import errors, out, plain, print_json
from endstop.console.tokens import Tokens
from endstop.journal import open_store

Name = Annotated[str, typer.Argument(metavar="NAME", help="The person or program. Decisions are recorded under it.")]
Roles = Annotated[
    list[str] | None, typer.Option("--role", metavar="ROLE", help="A policy's role, operator or gate. Repeatable.")
]

tokens_app = typer.Typer(help="Add, list and revoke the console's tokens.", no_args_is_help=True)
app.add_typer(tokens_app, name="tokens")


@tokens_app.command("add")
def add_token(
    name: Name,
    roles: Roles = None,
    days: Annotated[float | None, typer.Option(metavar="N", help="How long it lasts. By default, for ever.")] = None,
    journal: JournalPath = None,
    as_json: AsJson = False,
) -> None:
    """Print a new token. With no role it can only read."""
    store = open_store(journal)
    token = Tokens(store).add(name, roles or (), days=days)
    if as_json:
        print_json({"name": name, "token": token})
    else:
        print(token)
    errors.print(plain(f"It cannot be shown again: {store.location} keeps only its hash.", "dim"), soft_wrap=True)


@tokens_app.command("list")
def list_tokens(journal: JournalPath = None, as_json: AsJson = False) -> None:
    """Each name and its roles."""
    callers = Tokens(open_runs(journal).store).callers()
    if as_json:
        print_json({"tokens": callers})
        return
    for caller in callers:
        until = f"  until {datetime.fromtimestamp(caller.expires, UTC):%Y-%m-%d %H:%M} UTC" if caller.expires else ""
        out.print(plain(caller.name, "bold") + plain(f"  {', '.join(caller.roles) or 'reads only'}{until}"))
    if not callers:
        out.print("There are no tokens. Make one with `endstop tokens add NAME --role ROLE`.")


@tokens_app.command("revoke")
def revoke_token(name: Name, journal: JournalPath = None, as_json: AsJson = False) -> None:
    """End a token and its browser sessions, at once."""
    Tokens(open_runs(journal).store).revoke(name)
    if as_json:
        print_json({"revoked": name})
    else:
        out.print(plain(f"The token of {name} is revoked."))
