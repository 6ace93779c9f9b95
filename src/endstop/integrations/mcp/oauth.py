"""Signs in to MCP servers with the SDK's OAuth client, which also refreshes the tokens.

Only `sign_in` opens a browser. A call that needs a person fails at once, so that no write waits on one and times out.
"""

import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

import httpx2
from mcp.client.oauth import (
    FileOAuthStore,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
    client_credentials,
)

from endstop.core.errors import EndstopError, UsageError
from endstop.integrations.mcp.address import Address

SIGN_IN = "A person must sign in, with `endstop login` and the server's URL or --servers FILE."


def token_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "endstop" / "oauth"


def uses_oauth(address: Address) -> bool:
    """Whether the address leaves its credentials to this module."""
    return bool(address.url) and not address.auth and "authorization" not in map(str.lower, address.headers)


async def initial_auth(address: Address) -> httpx2.Auth | None:
    """The credentials to connect with. A server that nobody has signed in to gets none, and leaves no file."""
    if not uses_oauth(address):
        return address.auth
    if address.oauth.service:
        return await user_auth(address)
    if not token_folder().exists():
        return None
    auth = await user_auth(address)
    return auth if await auth.get_tokens() else None


async def user_auth(address: Address) -> UserAuth:
    """What sends, and refreshes, the stored tokens of one server."""
    given = address.oauth
    if (given.client_secret or given.service) and not (given.issuer and given.client_id):
        raise UsageError(
            f'The "oauth" of the server {address.name!r} needs "clientId" and "issuer", '
            "so that its secret goes to no other authorization server."
        )
    store = InMemoryOAuthStore() if given.service else FileOAuthStore(token_folder(), encryption_key=None)

    def auth_with(settings: ServerSettings) -> UserAuth:
        app = OAuthApp("Endstop", store=store, server_settings={address.url: settings})
        return app.auth(address.url, user_id="local")

    try:
        settings = ServerSettings(
            issuer=given.issuer or None,
            scopes=given.scopes or (() if given.service else None),
            grant=client_credentials if given.service else None,
            redirect_uri=given.redirect_uri or None,
            allow_fixed_redirect_uri=bool(given.redirect_uri),
        )
        if given.client_id:
            issuer = given.issuer or (await auth_with(settings).discover()).authorization_server.issuer
            secret = given.client_secret or None
            client = RegisteredClient(issuer=issuer, client_id=given.client_id, client_secret=secret)
            settings = replace(settings, client=client)
    except ValueError as error:
        raise UsageError(f'The "oauth" of the server {address.name!r} cannot be used: {error}.') from None
    return auth_with(settings)


async def sign_in(address: Address) -> None:
    """Have the person authorize Endstop in their browser, and store the tokens."""
    await _reported(address, authorize_in_browser)


async def sign_out(address: Address) -> None:
    """Delete the stored tokens, and revoke them if the issuer can."""
    await _reported(address, UserAuth.delete_tokens)


async def _reported(address: Address, action: Callable[[UserAuth], Awaitable[object]]) -> None:
    try:
        await action(await user_auth(address))
    except PreRegistrationRequiredError as error:
        raise UsageError(
            f"{error.issuer} registers no clients by itself. Register one there, and give the server in a file of "
            'servers, with "oauth": {"clientId": "...", "redirectUri": "http://127.0.0.1:PORT/callback"}.'
        ) from None
    except OAuthError as error:
        raise EndstopError(f"OAuth with the MCP server {address.name!r} failed: {error}.") from None
