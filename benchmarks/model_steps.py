"""The cost of a turn through each adapter as a chat grows: `python -m benchmarks.model_steps`.

A turn is one `send`, with one model call. Three chats of different lengths take turns, so that a drift in the machine's
speed touches all alike. The server is a thread on loopback that parses nothing, and its CPU is timed too, since boto3
works on other threads.
"""

import asyncio
import logging
import statistics
import time
from functools import partial

from endstop import Agent
from endstop.models import Anthropic, Bridge, OpenAIChat
from tests.models import fake_server

SIZES, SAMPLE = (10, 100, 1000), 30
ADAPTERS = {
    "chat": (OpenAIChat, "gpt-4.1"),
    "responses": (OpenAIChat, "gpt-6.1-sol"),
    "anthropic": (Anthropic, "claude-sonnet-5-5"),
    "google": (Bridge, "google:gemini-3.8-flash"),
    "bedrock": (partial(Bridge, connection=fake_server.AWS), "bedrock:us.anthropic.claude-sonnet-5-5"),
}
REPLIES = {api: says for api, (_, says, _) in fake_server.DIRECT.items()} | {
    "google": lambda text: fake_server.whole(fake_server.candidate({"text": text})),
    "bedrock": lambda text: fake_server.converse({"text": text}),
}


async def measure(api):
    """The median milliseconds of a turn from each size on, and the longest request's bytes."""
    (kind, name), reply, lengths = ADAPTERS[api], REPLIES[api]("x" * 200), []

    class Unparsed(fake_server.Handler):
        def read_request(self):
            lengths.append(len(self.rfile.read(int(self.headers["content-length"]))))

        def respond(self, request):
            return reply

    async def turn(size):
        began = time.process_time()
        assert (await agent.send(str(size), f"Question {len(lengths)}")).why == "done"
        return 1000 * (time.process_time() - began)

    with fake_server.serving(handler=Unparsed) as server:
        agent = Agent(
            kind(name, base_url=server.url, api_key=None if api == "bedrock" else fake_server.KEY),
            tools=[fake_server.payer([])],
            journal=":memory:",
        )
        for size in SIZES:
            await agent.run("Hello.", run_id=str(size))
            for _ in range(size - 1):
                await turn(size)
        rounds = [[await turn(size) for size in SIZES] for _ in range(SAMPLE)]
    return list(map(statistics.median, zip(*rounds, strict=True))), max(lengths)


if __name__ == "__main__":
    logging.getLogger("endstop").setLevel(logging.ERROR)  # the server's token counts are fixed
    print(f"{'ms at turn':12}", *(f"{size:7}" for size in SIZES), "  ratio  last request")
    for api in ADAPTERS:
        times, length = asyncio.run(measure(api))
        print(f"{api:12}", *(f"{each:7.2f}" for each in times), f"{times[-1] / times[0]:7.2f} {length / 1000:9.0f} kB")
