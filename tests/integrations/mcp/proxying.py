"""A real client, the proxy and real servers, joined by the SDK's in-memory streams."""

import asyncio
import sys
from contextlib import asynccontextmanager
from functools import wraps
from pathlib import Path
from unittest.mock import patch

from mcp import Client
from mcp.client._memory import InMemoryTransport

from endstop import Runs, load_policy
from endstop.integrations.mcp import upstream
from endstop.integrations.mcp.guarded import Settings
from endstop.integrations.mcp.proxy import proxy
from endstop.integrations.mcp.servers import Address
from tests.integrations.mcp.shop import make_shop
from tests.support import POLICIES

REFUNDS = POLICIES / "refunds.yaml"
SHOP = [sys.executable, str(Path(__file__).with_name("shop.py"))]
ENDSTOP = str(Path(sys.executable).with_name("endstop"))
ERAS = ("auto", "legacy")


def synchronous(test):
    @wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 240))

    return run


@asynccontextmanager
async def through(*servers, policy=None, prefixes=(), upstream_era="auto", settings=None, **options):
    named = {f"server-{at}": each for at, each in enumerate(servers or [make_shop()])}
    addresses = [
        Address(name, ("unused",), prefix=dict(enumerate(prefixes)).get(at, "")) for at, name in enumerate(named)
    ]
    chosen = Settings(policy or load_policy(REFUNDS), "runs.db", "r", **(settings or {}))
    with patch.multiple(
        upstream,
        _transport=lambda address, lost: InMemoryTransport(named[address.name]),
        Client=lambda *args, **kwargs: Client(*args, mode=upstream_era, **kwargs),
    ):
        async with proxy(chosen, addresses) as server, Client(InMemoryTransport(server), **options) as client:
            yield client


def text(result):
    return "\n".join(part.text for part in result.content if part.type == "text")


async def sign_in(client):
    await client.call_tool("find_user", {"email": "ada"})
    return await client.call_tool("get_order", {"order_id": "A"})


def refund(client, amount, **options):
    return client.call_tool("refund", {"order_id": "A", "amount": amount}, **options)


def pending():
    return Runs("runs.db").get("r").pending


def decide(decision):
    Runs("runs.db").decide("r", pending()[0].id, decision)
