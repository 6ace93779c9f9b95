"""A real client, the proxy and real servers, joined by the SDK's in-memory streams."""

import asyncio
import socket
import sys
from contextlib import asynccontextmanager
from functools import wraps
from pathlib import Path
from unittest.mock import patch

import uvicorn
from mcp import Client
from mcp.client._memory import InMemoryTransport

from endstop import Runs, load_policy
from endstop.integrations.mcp import upstream
from endstop.integrations.mcp.address import Address
from endstop.integrations.mcp.proxy import proxy
from endstop.integrations.mcp.settings import Settings
from tests.integrations.mcp.shop import make_shop, until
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
async def before(*addresses, policy=None, settings=None, **options):
    """A client of a proxy that stands before these servers."""
    chosen = Settings(policy or load_policy(REFUNDS), **{"journal": "runs.db", "run_id": "r", **(settings or {})})
    async with proxy(chosen, addresses) as server, Client(InMemoryTransport(server), **options) as client:
        yield client


@asynccontextmanager
async def through(*servers, prefixes=(), upstream_era="auto", **options):
    """The same for servers in this process: by default, the shop."""
    named = {f"server-{at}": each for at, each in enumerate(servers or [make_shop()])}
    addresses = [
        Address(name, ("unused",), prefix=dict(enumerate(prefixes)).get(at, "")) for at, name in enumerate(named)
    ]
    with patch.multiple(
        upstream,
        _transport=lambda address, lost: InMemoryTransport(named[address.name]),
        Client=lambda *args, **kwargs: Client(*args, **kwargs | {"mode": upstream_era}),
    ):
        async with before(*addresses, **options) as client:
            yield client


@asynccontextmanager
async def on_http(make_app, port=0):
    """Serves `make_app(url)` on loopback, and gives that URL."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server = uvicorn.Server(uvicorn.Config(make_app(url), log_config=None, timeout_graceful_shutdown=0))
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        try:
            yield url
        finally:
            server.should_exit = True
            await serving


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
