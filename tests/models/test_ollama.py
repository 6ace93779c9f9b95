"""No reply to a prompt that Ollama has cut is used. The server cuts prompts and lists models as Ollama 0.24 does."""

import json

import pytest

from endstop import Agent
from endstop.models import Ollama
from tests.models.fake_server import Handler, chat, chunk, connected, serving

WORDS = "one two six ten " * 100  # 400 tokens, at a token a word
EARLIER = [{"role": role, "content": WORDS} for role in ("user", "assistant") * 4]


class Cutting(Handler):
    def do_GET(self):
        assert self.path == "/api/ps"
        models = [{"name": "other:latest", "context_length": 9}, {"name": "m:latest"} | self.server.listed]
        self.send_response(200)
        self.send_header("content-length", len(body := json.dumps({"models": models}).encode()))
        self.end_headers()
        self.wfile.write(body)

    def respond(self, request):
        sizes, room = [len(each["content"].split()) for each in request["messages"]], self.server.context
        said = "cut" if sum(sizes) > room else "whole"
        while sum(sizes) > room and len(sizes) > 1:
            del sizes[0]
        return chat(chunk(content=said), usage={"prompt_tokens": min(sum(sizes), room), "completion_tokens": 1})


@pytest.fixture
def server():
    with serving(handler=Cutting) as server:
        server.context, server.listed = 2048, {"context_length": 2048}
        yield server


@pytest.mark.parametrize("given", [None, 100_000])
def test_prompts_are_fitted_to_the_servers_context(server, given):
    agent = Agent(connected(Ollama, server, context_tokens=given))
    assert [agent.run_sync("Go on.", messages=EARLIER).value for _ in "12"] == ["whole"] * 2
    assert len(server.requests) == 3


def test_a_request_that_cannot_fit_stops_the_run_until_the_server_has_room(server):
    agent = Agent(connected(Ollama, server))
    outcome = agent.run_sync(WORDS * 6, run_id="r")
    assert (outcome.why, outcome.value) == ("context_too_long", None) and "OLLAMA_CONTEXT_LENGTH" in outcome.detail
    server.context = server.listed["context_length"] = 8192
    assert agent.resume_sync("r").value == "whole" and agent.model.context_tokens == 8192


def test_a_server_that_does_not_say_its_context_is_still_used(server):
    server.listed = {}
    assert Agent(connected(Ollama, server)).run_sync(WORDS * 3).value == "whole"
