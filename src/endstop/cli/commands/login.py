"""Signing in to MCP servers, for the proxy and `MCPTools`."""

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer

from endstop.cli.app import app
from endstop.cli.terminal import out
from endstop.cli.timeline import one_line
from endstop.core.errors import UsageError

if TYPE_CHECKING:
    from endstop.integrations.mcp.address import Address


@app.command()
def login(
    server: Annotated[
        str | None, typer.Argument(metavar="URL | NAME", help="The server's URL, or its name in the file of servers.")
    ] = None,
    servers: Annotated[
        str | None, typer.Option(metavar="FILE", help="A file of servers. Without a NAME, each one that asks for it.")
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Revoke and delete the tokens instead.")] = False,
) -> None:
    """Sign in to an MCP server in your browser. The proxy and MCPTools then use its tokens, and refresh them."""
    asyncio.run(_log_in(_chosen(server, servers), forget=forget, only_if_asked=server is None))


def _chosen(server: str | None, file: str | None) -> list["Address"]:
    from endstop.integrations.mcp.oauth import uses_oauth
    from endstop.integrations.mcp.servers import address_of, is_url, read_servers

    if file is None:
        if not (server and is_url(server)):
            raise UsageError("Give the server's URL, exactly as the proxy is given it, or --servers FILE.")
        return [address_of([server])]
    found = [each for each in read_servers(file) if uses_oauth(each) and not each.oauth.service]
    if chosen := [each for each in found if server in (None, each.name, each.url)]:
        return chosen
    names = ", ".join(each.name for each in found) or "none"
    raise UsageError(f"{file} has no such server to sign in to. Those with a URL and no other credentials: {names}.")


async def _log_in(addresses: list["Address"], *, forget: bool, only_if_asked: bool) -> None:
    from endstop.integrations.mcp import oauth
    from endstop.integrations.mcp.upstream import needs_sign_in

    for address in addresses:
        if forget:
            await oauth.sign_out(address)
            said = f"Signed out of {address.name}."
        elif only_if_asked and not await needs_sign_in(address):
            said = f"{address.name} needs no sign-in."
        else:
            await oauth.sign_in(address)
            said = f"Signed in to {address.name}. Its tokens are in {oauth.token_folder()}."
        out.print(one_line(said), soft_wrap=True)
