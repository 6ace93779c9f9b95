"""What is known of a write when a server on HTTP goes away or answers badly."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from endstop import Gate
from endstop.integrations.mcp import MCPTools
from endstop.runtime.gate import Waiting
from tests.support import policy

COMPLETE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "bank", "version": "1"},
    },
    "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("pay", "odd")], **COMPLETE},
    "tools/call": {"content": [{"type": "json", "json": "secret"}]},
}
DISCOVERED = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **COMPLETE}


class Bank(BaseHTTPRequestHandler):
    """It pays, tells the client to come back for the result, and dies."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        results = RESULTS | ({"server/discover": DISCOVERED} if self.server.is_new else {})
        if request["method"] == "tools/call" and request["params"]["name"] == "pay":
            self.server.paid += 1
            self.server.stop()
            self.server.socket.close()
            if not self.server.is_new:
                return self.answer(200, "text/event-stream", "id: 1\nretry: 1\ndata: \n\n")
            results["tools/call"] = {"resultType": "input_required", "requestState": "paying"}
        if "id" not in request:
            return self.answer(202, "application/json", "")
        result = results.get(request["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
        return self.answer(200, "application/json", json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}))

    def answer(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Mortal(HTTPServer):
    paid, alive, timeout = 0, True, 0.01

    def serve(self):
        with self:
            while self.alive:
                self.handle_request()

    def stop(self):
        self.alive = False


@contextmanager
def bank(is_new, rules=None):
    server = Mortal(("127.0.0.1", 0), Bank)
    server.is_new = is_new
    (thread := threading.Thread(target=server.serve)).start()
    try:
        with MCPTools(f"http://127.0.0.1:{server.server_port}/mcp", policy=rules) as tools:
            yield server, thread, Gate(rules, tools=tools, journal="runs.db")
    finally:
        server.stop()
        thread.join()


@pytest.mark.parametrize("is_new", [False, True])
def test_a_call_that_cannot_be_resumed_leaves_its_write_in_doubt(is_new):
    with bank(is_new) as (server, _, gate), pytest.raises(Waiting) as waiting:
        gate.call_sync("r", "1", "pay", {})
    assert [each.kind for each in waiting.value.pending] == ["doubt"] and server.paid == 1


@pytest.mark.parametrize("is_new", [False, True])
def test_a_server_that_was_already_down_leaves_no_doubt(is_new):
    with bank(is_new) as (server, thread, gate):
        server.stop()
        thread.join()
        result = gate.call_sync("r", "1", "pay", {})
    assert result.status == "failed" and "nothing was sent" in result.reason and not server.paid


def test_an_invalid_answer_is_not_quoted_and_leaves_a_write_in_doubt():
    with bank(False, policy("tools: {odd: {effect: read}}")) as (_, _, gate):
        result = gate.call_sync("read", "1", "odd", {})
    assert result.status == "failed" and "not a valid MCP result" in result.text and "secret" not in result.text
    with bank(False) as (_, _, gate), pytest.raises(Waiting, match="doubt"):
        gate.call_sync("write", "1", "odd", {})
