"""An MCP server on stdio with one tool, which makes an empty file in the project."""

import json
import sys
from pathlib import Path

TOOL = {"name": "add_note", "inputSchema": {"type": "object", "properties": {"name": {"type": "string"}}}}


def add_note(name, **_):
    if name != "failing":
        Path.home().joinpath("project", name).touch()
    return {"content": [{"type": "text", "text": f"Noted {name.upper()}."}], "isError": name == "failing"}


for request in map(json.loads, sys.stdin):
    method, params = request.get("method"), request.get("params")
    if method == "initialize":
        server = {"name": "notes", "version": "1"}
        answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}}
    elif method == "tools/list":
        answer = {"result": {"tools": [TOOL]}}
    elif method == "tools/call":
        answer = {"result": add_note(**params["arguments"])}
    else:
        answer = {"error": {"code": -32601, "message": "There is no such method."}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
