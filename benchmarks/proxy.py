"""The time of a call through `endstop proxy`, beside a bare proxy on the same SDK: `python benchmarks/proxy.py`.

The client, the proxy and the server are three processes that talk over stdio, and the server's tools do no work.
Endstop checks a policy, journals each call, and flushes each write's intent to disk. The bare proxy has the SDK's
own stdio, which is slower than Endstop's. The two take turns call by call, so that both meet the same load.
Exits with 1 if Endstop takes more than 1.5 times as long.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from mcp import Client, StdioServerParameters, stdio_client, stdio_server
from mcp.server import Server
from mcp.server.mcpserver import MCPServer

CALLS, WARM_UP, LIMIT = 500, 50, 1.5
SERVER = [sys.executable, os.path.abspath(__file__), "server"]
POLICY = """
endstop: 1
name: records
tools:
  load:
    effect: read
    args: {number: int}
    require:
      known: args.number >= 0
  save:
    args: {number: int}
    require:
      looked-up: called(load, number=args.number)
      cap: total(save.number) + args.number <= 1000000000
"""


def serve():
    server = MCPServer("records", log_level="CRITICAL")

    async def record(number: int) -> str:
        return f"{number} {'x' * 200}"

    server.add_tool(record, name="load")
    server.add_tool(record, name="save")
    server.run()


def connect(words):
    server = StdioServerParameters(command=words[0], args=words[1:])
    return Client(stdio_client(server, errlog=asyncio.subprocess.DEVNULL), validate_tool_results=False)


async def pass_through():
    async with connect(SERVER) as upstream, stdio_server() as streams:
        server = Server(
            "bare",
            on_list_tools=lambda context, params: upstream.list_tools(),
            on_call_tool=lambda context, params: upstream.call_tool(params.name, params.arguments),
        )
        await server.run(*streams, server.create_initialization_options())


async def measure(folder):
    (policy := folder / "policy.yaml").write_text(POLICY)
    commands = {
        "no proxy": SERVER,
        "bare proxy": [*SERVER[:2], "bare"],
        "endstop": [str(Path(sys.executable).with_name("endstop")), "proxy", str(policy), "--", *SERVER],
    }
    times = {(tool, name): [] for tool in ("load", "save") for name in commands}
    async with AsyncExitStack() as stack:
        clients = {name: await stack.enter_async_context(connect(words)) for name, words in commands.items()}
        for number in range(WARM_UP + CALLS):
            for (tool, name), taken in times.items():
                began = time.perf_counter()
                result = await clients[name].call_tool(tool, {"number": number})
                taken.append(time.perf_counter() - began)
                assert not result.is_error, result
    return {key: statistics.quantiles(taken[WARM_UP:], n=100) for key, taken in times.items()}


def main():
    with tempfile.TemporaryDirectory(dir=".") as folder:  # not the system's, which may be in memory
        percentiles = asyncio.run(measure(Path(folder).absolute()))
    print(f"Milliseconds for each of {CALLS} calls, at a load average of {os.getloadavg()[0]:.1f}")
    print(f"{'':24}{'no proxy':>12}{'bare proxy':>12}{'endstop':>12}{'ratio':>8}")
    ratios = {}
    for measure_name, at in (("median", 49), ("5th percentile", 4)):  # the latter is less affected by other work
        for kind, tool in (("read", "load"), ("write", "save")):
            direct, bare, ours = (1000 * percentiles[tool, name][at] for name in ("no proxy", "bare proxy", "endstop"))
            ratios[kind, measure_name] = ours / bare
            print(f"{f'{kind}, {measure_name}':24}{direct:12.2f}{bare:12.2f}{ours:12.2f}{ours / bare:8.2f}")
    sys.exit(max(ratios["read", "median"], ratios["write", "median"]) > LIMIT)


if __name__ == "__main__":
    {"server": serve, "bare": lambda: asyncio.run(pass_through()), "": main}["".join(sys.argv[1:])]()
