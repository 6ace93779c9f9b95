"""Requests generated from the OpenAPI document, against `endstop serve`."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from endstop.console.tokens import Tokens
from tests.console import shop
from tests.console.server import issue, server

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(not find_spec("schemathesis"), reason="needs schemathesis")]

EXAMPLES = os.environ.get("ENDSTOP_API_EXAMPLES", "25")
CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance,ignored_auth"
# Names that exist are mixed in, so that requests get past the 404s.
SETTINGS = """
[dictionaries]
runs = {values = ["approval", "doubt", "question", "done", "fresh"]}
pending = {values = %s}
agents = {values = ["support"]}
policies = {values = ["refunds"]}
tools = {values = ["refund", "get_order"]}
[parameters]
"path.gate" = "refunds"
"path.run_id" = {dictionary = "runs", probability = 0.7}
"path.pending_id" = {dictionary = "pending", probability = 0.8}
"body.agent" = {dictionary = "agents", probability = 0.8}
"body.policy" = {dictionary = "policies", probability = 0.7}
"body.tool" = {dictionary = "tools", probability = 0.8}
"""


def test_no_request_causes_a_server_error():
    tasks = {"approval": "Refund $450", "doubt": "Refund $13", "question": "Ask", "done": "Refund $10"}
    pending = [
        each.id for run_id, task in tasks.items() for each in shop.support().run_sync(task, run_id=run_id).pending
    ]
    Path("schemathesis.toml").write_text(SETTINGS % pending)
    Path("refunds.yaml").write_text(shop.RULES)
    tokens = issue() | {"admin": Tokens("runs.db").add("admin", ["operator", "user", "manager", "finance"])}
    with server("--gate", "refunds.yaml", "--report-seconds", "0.05") as (url, _, _):
        for who, chosen in [("admin", "--exclude-tag"), ("bot-1", "--include-tag")]:
            command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json", chosen, "gate"]
            command += ["-H", f"Authorization: Bearer {tokens[who]}", "--checks", CHECKS, "--max-examples", EXAMPLES]
            command += ["--phases", "coverage,fuzzing", "--generation-deterministic", "--no-color"]
            ran = subprocess.run(command, capture_output=True, text=True, timeout=900)
            print(ran.stdout)
            assert ran.returncode == 0, ran.stderr
