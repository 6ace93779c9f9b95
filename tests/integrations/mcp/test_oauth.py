"""Signing in to a server of the official SDK, with an issuer on loopback and a script for a browser."""

import asyncio
import json
import stat
import webbrowser
from pathlib import Path

import httpx2
import pytest
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

from endstop import EndstopError, Gate, UsageError
from endstop.integrations.mcp import MCPTools
from endstop.integrations.mcp.address import Address, OAuthClient
from endstop.integrations.mcp.oauth import token_folder
from tests.cli.runner import cli, refused
from tests.integrations.mcp.harness import before, on_http, pending, refund, synchronous, text
from tests.integrations.mcp.issuer import SERVICE
from tests.integrations.mcp.shop import make_shop, paid
from tests.support import policy

pytestmark = pytest.mark.heavy

OPEN = policy("others: allow")


@pytest.fixture(autouse=True)
def browser(monkeypatch):
    monkeypatch.setattr(webbrowser, "open", lambda url: httpx2.get(url, follow_redirects=True, trust_env=False))


def protected_shop(issuer):
    class Verifier:
        async def verify_token(self, token):
            return AccessToken(token=token, client_id="any", scopes=[]) if token in issuer.valid else None

    def make_app(url):
        auth = AuthSettings(issuer_url=issuer.url, resource_server_url=url, validate_token_resource=False)
        return make_shop(auth=auth, token_verifier=Verifier()).streamable_http_app()

    return on_http(make_app)


async def login(*words):
    ran = await asyncio.to_thread(cli, "login", *words)
    assert ran.code == 0, ran
    return ran.out


@synchronous
async def test_a_token_that_expires_in_mid_run_is_renewed_and_never_journalled(issuer):
    async with protected_shop(issuer) as url:
        with pytest.raises(EndstopError, match=r"HTTP 401.*`endstop login`"):
            async with before(Address("shop", url=url), policy=OPEN):
                pass
        assert "Signed in to 127.0.0.1" in await login(url)
        async with before(Address("shop", url=url), policy=OPEN) as client:
            assert not (await refund(client, 1)).is_error
            issuer.valid.clear()
            assert not (await refund(client, 2)).is_error
            assert issuer.grants == ["authorization_code", "refresh_token"]

            issuer.valid.clear()
            issuer.refresh_tokens.clear()
            assert "`endstop login`" in text(await refund(client, 3)) and not pending()
            await login(url)
            assert not (await refund(client, 4)).is_error
    assert paid() == [1, 2, 4]
    journal = b"".join(path.read_bytes() for path in Path().glob("runs.db*") if path.is_file())
    assert b"refunded" in journal and not any(token.encode() in journal for token in issuer.issued)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [token_folder(), *token_folder().iterdir()]}
    assert modes == {0o700, 0o600}


@synchronous
async def test_a_registered_client_signs_in_from_a_file_and_out_again(issuer):
    async with protected_shop(issuer) as url:
        entries = {"shop": {"url": url, "oauth": {"clientId": "mine"}}, "local": {"command": "unused"}}
        Path("servers.json").write_text(json.dumps({"mcpServers": entries}))
        assert "Signed in to shop" in await login("--servers", "servers.json")
        assert "shop needs no sign-in" in await login("--servers", "servers.json")
        assert "Signed out" in await login("--servers", "servers.json", "--forget")
        assert "Signed in to shop" in await login("--servers", "servers.json")
    assert "other credentials: shop" in refused("login", "local", "--servers", "servers.json")
    assert "Give the server's URL" in refused("login")


@synchronous
async def test_an_agents_tools_use_the_same_tokens(issuer):
    async with protected_shop(issuer) as url:
        await login(url)
        tools = await asyncio.to_thread(MCPTools, url, only=["refund"])
        issuer.valid.clear()
        result = await Gate(None, tools=tools).call("r", "1", "refund", {"order_id": "A", "amount": 5})
        await asyncio.to_thread(tools.close)
    assert result.ok and paid() == [5] and issuer.grants[-1] == "refresh_token"


@synchronous
async def test_a_service_needs_no_person_and_an_issuer_that_is_down_leaves_no_doubt(issuer):
    async with protected_shop(issuer) as url:
        with pytest.raises(UsageError, match='needs "clientId" and "issuer"'):
            async with before(Address("shop", url=url, oauth=OAuthClient(*SERVICE, service=True)), policy=OPEN):
                pass
        shop = Address("shop", url=url, oauth=OAuthClient(*SERVICE, issuer.url, service=True))
        async with before(shop, policy=OPEN) as client:
            issuer.valid.clear()
            assert not (await refund(client, 1)).is_error
            issuer.valid.clear()
            issuer.is_down = True
            assert "did not run the call" in text(await refund(client, 2)) and not pending()
    assert paid() == [1] and issuer.grants == ["client_credentials"] * 2 and not token_folder().exists()
