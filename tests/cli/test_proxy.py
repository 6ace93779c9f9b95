import asyncio
import json
import re
import signal
import subprocess
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from endstop import Resolve, load_policy
from endstop.integrations.mcp.address import Address
from endstop.integrations.mcp.http_server import Listening, serve_http
from endstop.integrations.mcp.settings import Settings
from tests.cli.runner import cli, refused
from tests.integrations.mcp.harness import (
    ENDSTOP,
    ERAS,
    REFUNDS,
    SHOP,
    decide,
    on_http,
    pending,
    refund,
    sign_in,
    synchronous,
    text,
)
from tests.integrations.mcp.loopback import serving
from tests.integrations.mcp.shop import FATAL, SLOW, make_shop, paid, until
from tests.integrations.mcp.test_compat import Server, tool

RUN = ["proxy", str(REFUNDS), "--journal", "runs.db", "--run-id", "r"]
TOKEN = "0123456789abcdef"
NOWHERE = "http://127.0.0.1:9"
TEAM = ["--listen", "0", "--audience", "proxy", "--issuer"]


def shop_on_http(port=0):
    return on_http(lambda url: make_shop().streamable_http_app(), port)


@pytest.mark.heavy
@synchronous
async def test_the_proxy_outlives_a_server_that_dies_in_a_write():
    async with Client(StdioServerParameters(command=ENDSTOP, args=[*RUN, "--", *SHOP])) as client:
        await sign_in(client)
        assert "in doubt" in text(await refund(client, FATAL)) and "in doubt" in text(await refund(client, 20))
        decide(Resolve(done=True))
        assert not (await refund(client, 20)).is_error
        assert "waiting for approval" in text(await refund(client, FATAL))
    assert paid() == [FATAL, 20]


@pytest.mark.parametrize("roles", [{"manager"}, set()])
@synchronous
async def test_over_http_on_both_sides_clients_share_a_named_run_and_need_the_token_and_a_role(roles):
    async def agree(context, question):
        return types.ElicitResult(action="accept", content={"approve": True})

    urls, settings = [], Settings(load_policy(REFUNDS), "runs.db", "r", roles=roles)
    async with shop_on_http() as shop, httpx2.AsyncClient(trust_env=False, timeout=60) as http:
        serving = asyncio.create_task(
            serve_http(settings, [Address("shop", url=shop)], Listening("0", TOKEN), urls.append)
        )
        await until(lambda: urls or serving.done())
        assert (await http.post(urls[0], json={})).status_code == 401
        http.headers["Authorization"] = f"Bearer {TOKEN}"
        for mode, amount in zip(ERAS, (210, 220), strict=True):
            transport = streamable_http_client(urls[0], http_client=http)
            async with Client(transport, mode=mode, elicitation_callback=agree) as client:
                await sign_in(client)
                assert (await refund(client, amount)).is_error == (not roles)
                assert ("[cap]" if roles else "[manager]") in text(await refund(client, 300))
        serving.cancel()
        await asyncio.wait([serving])
    assert paid() == ([210, 220] if roles else [])


@pytest.mark.heavy
@synchronous
async def test_a_url_that_is_down_leaves_no_doubt_and_ctrl_c_is_quiet():
    async with shop_on_http() as shop:
        proxy = await asyncio.create_subprocess_exec(ENDSTOP, *RUN, "--listen", "0", shop, stderr=subprocess.PIPE)
        while not (line := (await proxy.stderr.readline()).decode()).startswith("Listening"):
            assert line
    try:
        async with Client(line.split()[-1]) as client:
            assert "did not answer" in text(await client.call_tool("find_user", {"email": "ada"}))
            async with shop_on_http(httpx2.URL(shop).port):
                await sign_in(client)
            assert "did not answer" in text(await refund(client, 5))
            async with shop_on_http(httpx2.URL(shop).port):
                assert not (await refund(client, 5)).is_error and paid() == [5]
    finally:
        proxy.send_signal(signal.SIGINT)
    assert b"Traceback" not in (await proxy.communicate())[1]


def test_a_policy_is_drafted_from_hints_that_are_marked_for_review():
    hints = {
        "git_status": {"readOnlyHint": True},
        "git_add": {"readOnlyHint": False, "idempotentHint": True},
        "get_ticket": {"readOnlyHint": False},
        "delete_all": {"readOnlyHint": True},
        "list_tags": {},
        "git_commit": {},
    }
    with serving(Server(list={"tools": [tool(name, annotations=it) for name, it in hints.items()]}).answer) as url:
        Path("servers.json").write_text(json.dumps({"mcpServers": {"git": {"url": url}}}))
        assert "endstop proxy policy.yaml --servers servers.json" in cli("init", "--from", "mcp", "servers.json").out
    effects = [load_policy("policy.yaml").tools[name].effect for name in hints]
    assert effects == ["read", "idempotent", "write", "write", "read", "write"]
    marked = re.findall(r"(\w+):  # REVIEW", Path("policy.yaml").read_text())
    assert set(marked) == {"git_status", "git_add", "delete_all", "list_tags"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name the server in one way"),
        (["--servers", "none.json"], "Cannot read none.json"),
        (["--", "./no-such-server"], "did not answer: No such file"),
        (["--", "true"], "did not answer: Connection closed"),
        (["--header", "A: b", "--", "true"], "takes no headers"),
        (["--timeout", "0", "--", "true"], "above 0"),
        (["--listen", "eighty", "--", "true"], "PORT or HOST:PORT"),
        (["--listen", "127.0.0.2:0", "--", "true"], "set ENDSTOP_PROXY_TOKEN"),
        (["--claim", "user=sub", "--", "true"], "need --issuer"),
        (["--issuer", NOWHERE, "--", "true"], "needs --listen, and --audience"),
        ([*TEAM, NOWHERE, "--claim", "sub", "--", "true"], "NAME=CLAIM"),
        ([*TEAM, NOWHERE, "--claim", "user=sub", "--", "true"], "not in the policy's context"),
        ([*TEAM, NOWHERE, "--", "true"], "cannot be found"),
        ([*TEAM, "ftp://127.0.0.1", "--", "true"], "must be at https:// URLs"),
        (["--facts", "facts", "--", "true"], "dict of functions"),
    ],
)
def test_bad_input_gets_one_message(words, message):
    assert message in refused(*RUN, *words)


@pytest.mark.heavy
def test_the_oldest_revision_is_served_and_a_client_that_leaves_puts_no_write_in_doubt():
    Path("open.yaml").write_text("endstop: 1\nname: open\nothers: allow\n")
    hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "refund", "arguments": {"order_id": "A", "amount": SLOW}}},
    ]
    words = [ENDSTOP, "proxy", "open.yaml", *RUN[2:], "--", *SHOP]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:
        print("not JSON", *(json.dumps({"jsonrpc": "2.0", **each}) for each in messages), sep="\n", file=proxy.stdin)
        proxy.stdin.flush()
        asyncio.run(until(paid))
        proxy.stdin.close()
        Path("go").touch()
        answers = {each.get("id"): each for each in map(json.loads, proxy.stdout)}
    assert proxy.returncode == 0 and answers[1]["result"]["protocolVersion"] == "2024-11-05"
    assert paid() == [SLOW] and not pending()
