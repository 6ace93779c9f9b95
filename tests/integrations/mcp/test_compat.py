"""Servers that depart from the specification, or refuse a call, in the ways that real ones do."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from endstop import Gate, UsageError, Waiting
from endstop.integrations.mcp import MCPTools, upstream
from endstop.integrations.mcp.address import Address
from tests.integrations.mcp.harness import ERAS, before, synchronous
from tests.integrations.mcp.loopback import serving
from tests.support import policy

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
COMPLETE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
DISCOVERED = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **COMPLETE}
DONE = {"content": [{"type": "text", "text": "done"}], "resultType": "complete"}


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


def error(code, message="No.", **fields):
    return {"error": {"code": code, "message": message, **fields}}


class Server:
    """Each of `methods` is a result, or a function of the parameters that gives one or a whole HTTP answer."""

    def __init__(self, **methods):
        usual = {"initialize": HELLO, "ping": {}, "list": {"tools": [tool("pay")], **COMPLETE}, "call": DONE}
        self.methods, self.session, self.calls = usual | methods, "1", 0

    def answer(self, request, body):
        if request.command != "POST":
            return 405, ""
        asked = json.loads(body)
        reply = {"jsonrpc": "2.0", "id": asked.get("id")}
        if request.headers.get("Mcp-Session-Id", self.session) != self.session:
            return 400, reply | error(-32000, "Bad Request: Server not initialized")
        if "id" not in asked:
            return 202, ""
        self.calls += asked["method"] == "tools/call"
        found = self.methods.get(asked["method"].rpartition("/")[2], (200, error(-32601)))
        found = found(asked.get("params") or {}) if callable(found) else found
        if not isinstance(found, tuple):
            return 200, reply | {"result": found}, {"Mcp-Session-Id": self.session}
        status, answer, *headers = found
        return status, reply | answer if isinstance(answer, dict) and "code" in str(answer) else answer, *headers


@contextmanager
def connected(server, **options):
    with serving(server.answer) as url, MCPTools(f"{url}/mcp", **options) as tools:
        yield tools, lambda: Gate(None, tools=tools, journal=":memory:").call_sync("r", None, "pay", {})


SIGN_IN = {"mode": "url", "elicitationId": "e", "url": "http://127.0.0.1:9/in", "message": "Sign in."}
ASKS = {"resultType": "input_required", "inputRequests": {"a": {"method": "elicitation/create", "params": SIGN_IN}}}


@pytest.mark.parametrize(
    ("methods", "reason"),
    [
        ({"call": (401, {"error_description": "hunter2-hunter2 has expired"})}, "401 Unauthorized ([secret] has exp"),
        ({"call": (403, "<html>Blocked</html>")}, "HTTP 403 Forbidden."),
        ({"call": (429, "Slow down", {"Retry-After": 7})}, "(Slow down). Try again in 7 seconds"),
        ({"call": (400, error(-32600, "Malformed"))}, "HTTP 400 Bad Request (Malformed)"),
        ({"call": (200, error(-32042, data={"elicitations": [SIGN_IN]}))}, "Sign in. http://127.0.0.1:9/in"),
        ({"call": ASKS, "discover": DISCOVERED}, "Sign in. http://127.0.0.1:9/in"),
    ],
)
def test_a_write_that_was_refused_is_a_failure_with_its_reason(methods, reason):
    with connected(server := Server(**methods), headers={"Authorization": "Bearer hunter2-hunter2"}) as (_, pay):
        result = pay()
    assert result.status == "failed" and reason in result.reason and server.calls == 1


def begins_and_then(refusal):
    return lambda params: refusal if "requestState" in params else {"resultType": "input_required", "requestState": "1"}


@pytest.mark.parametrize(
    "methods",
    [
        {"call": (502, "Bad gateway")},
        {"call": (400, error(-32603))},
        {"call": {"toolResult": "paid"}},
        {"call": begins_and_then((401, "")), "discover": DISCOVERED},
        {"call": begins_and_then((200, error(-32602))), "discover": DISCOVERED},
    ],
)
def test_a_write_that_may_have_begun_is_in_doubt(methods):
    with connected(Server(**methods)) as (_, pay), pytest.raises(Waiting, match="in_doubt"):
        pay()


def test_a_stale_session_that_gets_400_is_replaced_and_the_write_runs_once():
    with connected(server := Server()) as (_, pay):
        server.session = "2"
        assert pay().value == "done" and server.calls == 1


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({"structuredContent": {"saved": 1}}, {"saved": 1}),
        ({"content": None, "structuredContent": {"saved": 1}, "isError": None}, {"saved": 1}),
        ({}, ""),
    ],
)
def test_a_result_needs_no_content(result, value):
    with connected(Server(call=result)) as (_, pay):
        assert pay().value == value


def test_a_streamed_result_may_be_large():
    def stream(request, body):
        status, answer, *_ = Server(call={"content": [{"type": "text", "text": "x" * 2**21}]}).answer(request, body)
        is_call = b"tools/call" in body
        return (
            (200, f"data: {json.dumps(answer)}\n\n", {"Content-Type": "text/event-stream"})
            if is_call
            else (status, answer)
        )

    with serving(stream) as url, MCPTools(url) as tools:
        assert len(Gate(None, tools=tools, journal=":memory:").call_sync("r", None, "pay", {}).value) == 2**21


@pytest.mark.parametrize(
    ("later", "names"),
    [
        ({"tools": [tool("b")]}, ["a", "b"]),
        ({"tools": [tool("a")], "nextCursor": ""}, ["a"]),
        ((200, error(-32602)), ["a"]),
    ],
)
def test_an_empty_cursor_is_followed_as_far_as_it_leads(later, names):
    server = Server(list=lambda params: later if "cursor" in params else {"tools": [tool("a")], "nextCursor": ""})
    with connected(server) as (tools, _):
        assert [each.name for each in tools] == names


SLOPPY = [
    tool("pay"),
    tool("untyped", inputSchema={"anyOf": [{"required": ["a"]}, {"required": ["b"]}], "required": None}),
    {"name": "bare", "description": None},
    tool("lists", outputSchema={"type": "array"}),
    tool("misplaced", inputSchema={"type": "object", "properties": {"required": ["id"]}}),
    tool("mistyped", inputSchema={"type": "object", "properties": {"id": {"type": "identifier"}}}),
    tool("no name for a tool"),
    7,
]


def test_a_tool_that_cannot_be_used_is_left_out_alone(caplog):
    with connected(server := Server(list={"tools": SLOPPY})) as (tools, pay):
        assert [each.name for each in tools] == ["pay", "untyped", "bare", "lists"] and pay().ok
    assert caplog.text.count("is left out") == 4
    with pytest.raises(UsageError, match="not a JSON Schema"), connected(server, only=["mistyped"]):
        pass


def test_patterns_are_read_as_javascript_does():
    schema = {"type": "object", "properties": {"word": {"pattern": r"^(?<all>\p{L}+)$"}}}
    with connected(Server(list={"tools": [tool("pay", inputSchema=schema)]})) as (tools, _):
        gate = Gate(None, tools=tools, journal=":memory:")
        results = [gate.call_sync("r", None, "pay", {"word": word}) for word in ("café", "42", "a\n")]
    assert [each.status for each in results] == ["ok", "denied", "denied"]


@pytest.mark.parametrize("mode", ERAS)
@synchronous
async def test_the_proxy_lists_the_rest_to_any_client(mode):
    with serving(Server(list={"tools": SLOPPY}).answer) as url:
        async with before(Address("s", url=url), policy=policy("others: allow"), mode=mode) as client:
            assert [each.name for each in (await client.list_tools()).tools] == ["pay", "untyped", "bare", "lists"]
            assert not (await client.call_tool("untyped", {"a": 1})).is_error
            assert (await client.call_tool("untyped", {})).is_error


OLD_SERVER = f"""
import json, sys
for asked in map(json.loads, sys.stdin):
    if asked["method"] == "server/discover":
        sys.argv[1] == "exit" and sys.exit(1)
    elif "id" in asked:
        result = {HELLO!r} if asked["method"] == "initialize" else {{"tools": [{tool("pay")!r}]}}
        print(json.dumps({{"jsonrpc": "2.0", "id": asked["id"], "result": result}}), flush=True)
"""


@pytest.mark.parametrize("habit", ["exit", "ignore"])
def test_a_server_need_not_survive_or_answer_the_discovery_probe(habit, monkeypatch):
    monkeypatch.setattr(upstream, "PROBE_SECONDS", 0.2)
    Path("old.py").write_text(OLD_SERVER)
    with MCPTools([sys.executable, "-S", "old.py", habit]) as tools:
        assert [each.name for each in tools] == ["pay"]
