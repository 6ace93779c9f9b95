"""The cost of a step through each adapter as the history grows: `python -m benchmarks.model_steps`.

The server is a thread on loopback that does not parse the request. Only the agent's own thread is timed. A shared
machine's speed drifts, so each figure is the least of the 50 steps from that size on.
"""

import logging
import time
from itertools import pairwise

from endstop import Agent, Budget, tool
from endstop.models import Anthropic, OpenAIChat
from tests.models import wire

SIZES, SAMPLE = (10, 100, 1000), 50
ADAPTERS = {
    "chat": (OpenAIChat, "gpt-4.1"),
    "responses": (OpenAIChat, "gpt-6.1-sol"),
    "anthropic": (Anthropic, "claude-sonnet-5-5"),
}


def measure(api):
    """Milliseconds for a step near each size, and the last request's bytes."""
    kind, name = ADAPTERS[api]
    _, says, pays = wire.DIRECT[api]
    moments, lengths = [], []

    @tool(effect="read")
    async def pay(amount: int) -> str:
        moments.append(time.thread_time())
        return f"{len(moments)} {'x' * 200}"

    class Unparsed(wire.Handler):
        def read_request(self):
            lengths.append(len(self.rfile.read(int(self.headers["content-length"]))))

        def respond(self, request):
            body = pays.body.replace(": 1}", f": {len(lengths)}}}")
            return wire.Response(body) if len(lengths) <= SIZES[-1] + SAMPLE else says("Done.")

    with wire.serving(handler=Unparsed) as server:
        agent = Agent(wire.connected(kind, server, name), tools=[pay], budget=Budget(steps=None), journal=":memory:")
        assert agent.run_sync("Go.").value == "Done."
    steps = [1000 * (after - before) for before, after in pairwise(moments)]
    return [min(steps[size - 1 : size - 1 + SAMPLE]) for size in SIZES], lengths[-1]


if __name__ == "__main__":
    logging.getLogger("endstop").setLevel(logging.ERROR)  # the server's token counts are fixed
    print(f"{'ms at step':12}", *(f"{size:7}" for size in SIZES), "  ratio  last request")
    for api in ADAPTERS:
        times, length = measure(api)
        print(f"{api:12}", *(f"{each:7.2f}" for each in times), f"{times[-1] / times[0]:7.2f} {length / 1000:9.0f} kB")
