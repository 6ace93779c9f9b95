"""The chat adapter against a real server and a real model."""

from dataclasses import dataclass
from typing import Literal

import pytest

from endstop import Agent, Budget, Why, tool
from endstop.models import OpenAIChat
from endstop.models.replies import CUT
from tests.models.fake_server import ask
from tests.models.llama import running

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with running(tmp_path_factory.mktemp("llama") / "server.log") as url:
        yield url


@pytest.mark.parametrize("stream", [True, False])
def test_the_model_calls_a_tool_and_reads_its_result(url, stream):
    asked = []

    @tool(effect="read")
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        asked.append(city)
        return f"It is 23 degrees and sunny in {city}."

    model = OpenAIChat("smollm2", base_url=url, stream=stream, max_tokens=80)
    agent = Agent(model, tools=[get_weather], budget=Budget(steps=2))
    outcome = agent.run_sync("Get the current weather in Paris.", run_id="r")
    assert (outcome.why, asked) == (Why.DONE, ["Paris"]) and "23" in outcome.value, outcome
    assert agent.replay_sync("r").value == outcome.value


def test_the_server_enforces_an_output_type(url):
    @dataclass
    class Capital:
        city: Literal["Rome", "Paris", "Berlin"]

    agent = Agent(OpenAIChat("smollm2", base_url=url, max_tokens=40), output=Capital, budget=Budget(steps=1))
    assert isinstance(agent.run_sync("What is the capital of France?").value, Capital)


def test_the_servers_limits_each_have_their_outcome(url):
    model = OpenAIChat("smollm2", base_url=url)
    assert Agent(model).run_sync("one two three " * 2000).why is Why.CONTEXT_TOO_LONG
    assert ask(model, tools=(), max_tokens=1).problem == CUT
