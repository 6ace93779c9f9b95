"""Rows that start `endstop`: commands, the MCP proxy, and the hook."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import hook
from benchmarks.scaling.desk import CONTEXT, LONG, SHORT, WORDS
from benchmarks.scaling.measuring import Usage, cpu_of, resident_size, row
from endstop.hook.handler import Handler
from endstop.hook.protocols import read_event

ENDSTOP = str(Path(sys.executable).with_name("endstop"))
# A child's peak size counts that of the process which forked it, so a small one starts the command.
LAUNCHER = """
import os, subprocess, sys
_, status, used = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(status, used.ru_utime + used.ru_stime, 1024 * used.ru_maxrss)
"""
SERVER = """
import json, sys
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("look_up", "refund")]
info = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "desk", "version": "1"}}
content = [{"type": "text", "text": "ok"}]
results = {"initialize": info, "tools/list": {"tools": tools}, "tools/call": {"content": content}}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No such method."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def endstop(*words):
    ran = subprocess.run([sys.executable, "-Sc", LAUNCHER, ENDSTOP, *words], capture_output=True, text=True, check=True)
    status, seconds, size = ran.stdout.split()
    assert status == "0", ran.stderr
    return Usage(float(seconds), int(size))


def command(words, case):
    yield partial(endstop, *words.split(), "--journal", case.journal)


for name, words in {
    "runs list": "runs list",
    "runs list by a word": f"runs list --search {WORDS[0]}",
    "runs show, a short run": f"runs show {SHORT}",
    "search": f"search {WORDS[0]} --tool refund",
    "explain a call of the long run": f"explain {LONG} 2",
    "state show": "state show",
    "halt": "halt --by kim --reason drill",
}.items():
    row(f"cli: {name}")(partial(command, words))
row("cli: runs verify", per_item=True)(partial(command, "runs verify"))


@contextmanager
def proxy(case, *options):
    """A proxy's process id, and a function that makes a read and a write through it."""

    def request(method, **params):
        print(
            json.dumps({"jsonrpc": "2.0", "id": case.calls.key(), "method": method, "params": params}),
            file=process.stdin,
            flush=True,
        )
        return json.loads(process.stdout.readline())["result"]

    def calls():
        for tool, args in case.calls.pair():
            assert not (result := request("tools/call", name=tool, arguments=args)).get("isError"), result

    words = [ENDSTOP, "proxy", case.policy, "--journal", case.journal, "--context", json.dumps(CONTEXT), *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*words, "--", sys.executable, "-Sc", SERVER], text=True, **pipes) as process:
        request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "b", "version": "1"})
        print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=process.stdin)
        yield process.pid, calls
        process.communicate()


def through_proxy(options, case):
    with proxy(case, *options) as (pid, calls):
        case.served_by(pid)
        yield calls


row("proxy: a read and a write", postgres=True)(partial(through_proxy, ()))
row("proxy: the same in the long run")(partial(through_proxy, ("--run-id", LONG)))


@row("proxy: from its start to a write")
def proxy_start(case):
    def start():
        with proxy(case) as (pid, calls):
            calls()
            return Usage(cpu_of([pid]), resident_size(pid))

    yield start


@row("hook: before and after a command")
def through_hook(case):
    home, numbers = case.folder, iter(range(10**9))
    (home / "project").mkdir()

    async def fill(handler):
        for number in (next(numbers) for _ in range(case.size // 10)):
            for name in hook.EVENTS:
                await handler.handle(
                    read_event("claude-code", json.dumps(hook.event_of(home, name, number)).encode(), "")
                )

    def call():
        number, words = next(numbers), [ENDSTOP, "hook", "claude-code", "builtin:coding", "--journal", case.journal]
        return Usage(sum(hook.send(words, home, name, number)[0] for name in hook.EVENTS) / 1000, 0)

    asyncio.run(fill(Handler("builtin:coding", case.journal, None, {"home": str(home)})))
    call()
    case.served_by(hook.resident_pid(home))
    yield call  # the resident process exits once its socket is gone, with the folder
