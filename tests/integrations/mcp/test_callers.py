"""A team over HTTP, with an issuer on loopback."""

import asyncio
import base64
import hashlib
import hmac
import json
import time
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from endstop import Approve, Runs, UsageError, events
from endstop.integrations.mcp import callers, connections
from endstop.integrations.mcp.address import Address
from endstop.integrations.mcp.callers import Issuer, JwtVerifier
from endstop.integrations.mcp.http_server import Listening, serve_http
from endstop.integrations.mcp.settings import Settings
from tests.integrations.mcp.harness import ERAS, on_http, refund, synchronous, text
from tests.integrations.mcp.shop import SLOW, make_shop, paid, until
from tests.integrations.mcp.test_connections import decide, statuses
from tests.support import policy

pytestmark = pytest.mark.heavy

AUDIENCE = "api://shop"
CLAIMS = {"user": "sub", "groups": "org.groups"}
TEAM = policy("""
    context:
      user: str
      groups: set[str] = set()
    limits:
      daily: {sum: refund.amount, per: user, within: days(1), max: 500}
    tools:
      find_user: {effect: read}
      refund:
        args: {amount: decimal}
        approve: {manager: args.amount > 300}
      close_shop:
        require:
          owners: called(find_user) and "owners" in groups
""")
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}},
}


class Team:
    def __init__(self, issuer):
        self.issuer, self.url, self.upstream_headers, self.tokens = issuer, "", [], []

    def http(self, token):
        self.tokens.append(token)
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
        return httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60)

    @asynccontextmanager
    async def client(self, subject, claims=None, **options):
        async with (
            self.http(self.issuer.token(subject, AUDIENCE, **(claims or {}))) as http,
            Client(streamable_http_client(self.url, http_client=http), **options) as client,
        ):
            yield client

    async def status(self, token, **headers):
        async with self.http(token) as http:
            return (await http.post(self.url, json=HELLO, headers=headers)).status_code


@asynccontextmanager
async def team_of(issuer, scopes=()):
    team, urls, shop = Team(issuer), [], make_shop().streamable_http_app()

    async def watched(scope, receive, send):
        team.upstream_headers += scope.get("headers", [])
        await shop(scope, receive, send)

    async with on_http(lambda url: watched) as upstream:
        listening = Listening("0", issuer=Issuer(issuer.url, AUDIENCE, CLAIMS, scopes))
        serving = asyncio.create_task(
            serve_http(Settings(TEAM, "runs.db"), [Address("shop", url=upstream)], listening, urls.append)
        )
        await until(lambda: urls or (serving.done() and serving.result()))
        team.url = urls[0]
        try:
            yield team
        finally:
            serving.cancel()
            await asyncio.wait([serving])


def signed_with_the_public_key(issuer):
    key = issuer.keys[issuer.key_id].public_key()
    secret = key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)

    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    header, claims = {"alg": "HS256", "kid": issuer.key_id}, issuer.claims("ada", AUDIENCE)
    body = b".".join(part(json.dumps(each).encode()) for each in (header, claims))
    return b".".join([body, part(hmac.digest(secret, body, hashlib.sha256))]).decode()


@synchronous
async def test_only_a_good_token_is_admitted(issuer):
    good, named, now = issuer.claims("ada", AUDIENCE, scope="shop"), {"kid": issuer.key_id}, int(time.time())

    def token(**changes):
        return issuer.token("ada", AUDIENCE, **{"scope": "email shop", **changes})

    bad = {
        "expired": token(exp=now - 3600),
        "just expired": token(exp=now - 2),
        "never expires": token(exp=None),
        "not yet valid": token(nbf=now + 3600),
        "wrong audience": token(aud="api://other"),
        "no audience": token(aud=None),
        "wrong issuer": token(iss=f"{issuer.url}/other"),
        "no subject": token(sub=None),
        "empty subject": token(sub=""),
        "claim of the wrong type": token(org={"groups": 7}),
        "unsigned": jwt.encode(good, None, "none", named),
        "another key": jwt.encode(good, ec.generate_private_key(ec.SECP256R1()), "ES256", named),
        "public key as a secret": signed_with_the_public_key(issuer),
        "no JWT": "a.b.c",
    }
    async with team_of(issuer, scopes=("shop",)) as team:
        assert {name: await team.status(each) for name, each in bad.items()} == dict.fromkeys(bad, 401)
        assert await team.status(token(scope="email")) == 403
        assert await team.status(token(), Origin="http://127.0.0.1:9") == 403
        assert await team.status(token(aud=["api://other", AUDIENCE]), Host="shop.example") == 200
        async with httpx2.AsyncClient(trust_env=False) as http:
            challenge = (await http.post(team.url, json=HELLO)).headers["WWW-Authenticate"]
            metadata = (await http.get(challenge.partition('resource_metadata="')[2].partition('"')[0])).json()
    assert metadata["authorization_servers"] == [issuer.url] and metadata["resource"] == team.url


@pytest.mark.parametrize("mode", ERAS)
@synchronous
async def test_each_person_has_their_own_tools_run_and_limit_and_no_token_goes_further(issuer, mode):
    async with team_of(issuer) as team:
        async with (
            team.client("ada", {"org": {"groups": "owners"}}, mode=mode) as ada,
            team.client("bob", mode=mode) as bob,
        ):
            assert [each.name for each in (await ada.list_tools()).tools] == ["find_user", "refund", "close_shop"]
            assert [each.name for each in (await bob.list_tools()).tools] == ["find_user", "refund"]
            assert "close_shop" not in text(await bob.call_tool("close_shap"))
            await bob.call_tool("find_user", {"email": "bob"})
            assert "[owners]" in text(await bob.call_tool("close_shop"))
            assert "[owners]" in text(await ada.call_tool("close_shop")) and not Path("closed").exists()
            assert not (await refund(ada, 300)).is_error and not (await refund(bob, 300)).is_error
        async with team.client("ada", mode=mode) as ada:
            assert "[daily]" in text(await refund(ada, 300))
    assert paid() == [300, 300] and statuses() == ["done"] * 3
    runs = Runs("runs.db")
    assert sorted(next(runs.events(run.run_id)).event.context["user"] for run in runs.list()) == ["ada", "ada", "bob"]
    assert team.upstream_headers and b"authorization" not in dict(team.upstream_headers)
    journal = repr([list(runs.events(run.run_id)) for run in runs.list()])
    assert not any(token in journal for token in team.tokens)


@pytest.mark.parametrize("mode", ERAS)
@synchronous
async def test_nobody_uses_anothers_approval_or_signs_for_a_role_that_they_lack(issuer, mode):
    async def agree(context, question):
        return types.ElicitResult(action="accept", content={"approve": True})

    options = {"mode": mode, "elicitation_callback": agree}
    async with team_of(issuer) as team:
        async with team.client("ada", **options) as ada:
            assert "waiting for approval" in text(await refund(ada, 400))
        decide(Approve(by="manager-1"))
        async with team.client("bob", {"roles": "assistant manager"}, **options) as bob:
            assert "waiting for approval" in text(await refund(bob, 400)) and not paid()
        async with team.client("ada", **options) as ada:
            assert not (await refund(ada, 400)).is_error
        async with team.client("eve", {"roles": ["manager"]}, **options) as eve:
            assert not (await refund(eve, 401)).is_error
    runs = Runs("runs.db")
    decided = [each.event for each in runs.events(runs.list()[0].run_id) if isinstance(each.event, events.Decided)]
    assert paid() == [400, 401] and [each.decision for each in decided] == [Approve("eve")]


@synchronous
async def test_a_session_is_only_its_owners_and_a_retry_after_a_hang_up_pays_once(issuer):
    call = {
        **HELLO,
        "method": "tools/call",
        "params": {"name": "refund", "arguments": {"order_id": "A", "amount": SLOW}},
    }
    async with (
        team_of(issuer) as team,
        team.http(issuer.token("ada", AUDIENCE)) as ada,
        team.http(issuer.token("bob", AUDIENCE)) as bob,
    ):
        session = {"Mcp-Session-Id": (await ada.post(team.url, json=HELLO)).headers["Mcp-Session-Id"]}
        assert (await bob.post(team.url, json=call, headers=session)).status_code == 404
        async with ada.stream("POST", team.url, json=call, headers=session):
            await until(paid)
        assert (await bob.delete(team.url, headers=session)).status_code == 404
        async with team.client("ada") as elsewhere:
            retry = asyncio.create_task(refund(elsewhere, SLOW))
            assert "never reached the client" in text(await retry)
        Path("go").touch()
        assert "not made again" in (await ada.post(team.url, json={**call, "id": 2}, headers=session)).text
    assert paid() == [SLOW]


@pytest.mark.parametrize(("mode", "runs"), [("legacy", 1), ("auto", 2)])
@synchronous
async def test_an_idle_run_is_ended_and_only_a_session_goes_on_in_it(issuer, monkeypatch, mode, runs):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0)
    monkeypatch.setattr(connections, "_SWEEP_SECONDS", 0.02)
    async with team_of(issuer) as team, team.client("ada", mode=mode) as ada:
        for _ in range(2):
            assert not (await refund(ada, 5)).is_error
            await until(lambda: set(statuses()) == {"done"})
    assert len(statuses()) == runs


@synchronous
async def test_new_keys_are_fetched_and_an_issuer_that_is_down_admits_no_unknown_one(issuer, monkeypatch):
    monkeypatch.setattr(callers, "_REFETCH_SECONDS", 0)
    verifier = JwtVerifier(Issuer(issuer.url, AUDIENCE, CLAIMS), TEAM, {})
    old = issuer.token("ada", AUDIENCE)
    issuer.rotate()
    issuer.is_down = True
    assert await verifier.verify_token(old) and not await verifier.verify_token(issuer.token("ada", AUDIENCE))
    issuer.is_down = False
    verified = await verifier.verify_token(issuer.token("ada", AUDIENCE, org={"groups": "Shop Owners"}))
    assert verified.caller.context == {"user": "ada", "groups": ["Shop Owners"]}


@pytest.mark.parametrize(
    ("suffix", "claims", "context", "message"),
    [
        ("/", CLAIMS, {}, "calls itself"),
        ("", {}, {}, "Give --claim user=CLAIM"),
        ("", CLAIMS, {"user": "root"}, "both --claim and --context"),
    ],
)
def test_a_set_up_that_could_admit_nobody_is_refused(issuer, suffix, claims, context, message):
    with pytest.raises(UsageError, match=message):
        JwtVerifier(Issuer(issuer.url + suffix, AUDIENCE, claims), TEAM, context)


@synchronous
async def test_two_applications_with_no_token_and_no_session_do_not_share_a_run():
    rules, urls = policy("tools: {find_user: {effect: read}, refund: {require: {known: called(find_user)}}}"), []
    async with on_http(lambda url: make_shop().streamable_http_app()) as upstream:
        addresses = [Address("shop", url=upstream)]
        serving = asyncio.create_task(serve_http(Settings(rules, "runs.db"), addresses, Listening("0"), urls.append))
        await until(lambda: urls)
        one, other = (Client(urls[0], client_info=types.Implementation(name=name, version="1")) for name in "ab")
        async with one, other:
            await one.call_tool("find_user", {"email": "ada"})
            assert "[known]" in text(await refund(other, 5)) and not (await refund(one, 5)).is_error
        serving.cancel()
        await asyncio.wait([serving])


@synchronous
async def test_a_prompt_is_no_way_round_a_teams_policy(issuer):
    async with team_of(issuer) as team, team.client("ada") as client:
        assert not (await client.list_prompts()).prompts
        with pytest.raises(MCPError, match=r"\[others\].*prompts.get"):
            await client.get_prompt("complaint", {"order_id": "B"})
