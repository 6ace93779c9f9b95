"""Real providers' replies, each served from loopback through the SDK."""

import json
from types import SimpleNamespace

import pytest

from endstop import Why
from endstop.core.messages import Reasoning, user
from endstop.core.model import ModelError
from endstop.models import Anthropic, OpenAIChat, OpenAIResponses
from endstop.models.replies import CUT
from tests.models.fake_server import Response, ask, connected, gemini, serving

BERLIN = ("weather", {"latitude": "52.5200", "longitude": "13.4050"})
FAMILY = [("retrieve_entity_info", {"name": name}) for name in ("Alice", "Bob", "Charlie", "Daisy")]


def reply(tokens, *calls, text="", problem="", thinks=False):
    return SimpleNamespace(why=None, tokens=tokens, calls=list(calls), text=text, problem=problem, thinks=thinks)


def error(says, why=Why.MODEL_ERROR, retry=False, wait=None, tokens=(0, 0)):
    return SimpleNamespace(why=why, says=says, retry=retry, wait=wait, tokens=tokens)


EXPECTED = {
    "anthropic-400-context-length.json": error("3333404 tokens", Why.CONTEXT_TOO_LONG),
    "anthropic-parallel-tools.json": reply((423, 202), *FAMILY, text="compare their ages."),
    "anthropic-stream-tool-2.sse": reply((633, 75), BERLIN),
    "anthropic-stream-tool.sse": reply((377, 65), ("get_weather", {"location": "Paris"}), text="in Paris for you."),
    "anthropic-stream-truncated-tool-json.sse": reply((450, 124), text="now.", problem=CUT),
    "anthropic-thinking-tool.json": reply((398, 155), ("get_user_country", {}), text="you're from.", thinks=True),
    "azure-429-retry-after.json": error("exceeded rate limit", retry=True, wait=1),
    "gemini-parallel-tools.json": reply((83, 220), *[("generate_topic", {})] * 3, thinks=True),
    "gemini-safety-stop.json": error("SAFETY", Why.MODEL_REFUSED, tokens=(14, 0)),
    "gemini-stream-tool.sse": reply((52, 5), ("get_capital", {"country": "France"})),
    "groq-400-tool-use-failed.json": reply((0, 0), problem="missing properties: 'name'"),
    "groq-stream-error-midway.sse": reply(None, problem="'invalid_param' not allowed"),
    "ollama-parallel-tools.json": reply((235, 320), BERLIN, ("best_language_to_learn", {}), thinks=True),
    "ollama-stream-tool.sse": reply((195, 140), BERLIN, thinks=True),
    "openai-chat-parallel-tools.json": reply(
        (71, 46), ("delete_file", {"path": ".env"}), ("create_file", {"path": "test.txt"})
    ),
    "openai-chat-stream-length.sse": reply((79, 1), text='{"', problem=CUT),
    "openai-chat-stream-parallel-tools.sse": reply((364, 40), ("get_country", {}), ("get_product_name", {})),
    "openai-chat-stream-refusal.sse": error("I'm sorry", Why.MODEL_REFUSED, tokens=(79, 11)),
    "openai-chat-stream-text.sse": reply((14, 30), text="a weather app."),
    "openai-chat-stream-tool.sse": reply((44, 16), ("get_weather", {"city": "New York City"})),
    "openai-responses-400-context-length.json": error("exceeds the context window", Why.CONTEXT_TOO_LONG),
    "openai-responses-401.json": error("Check the API key"),
    "openai-responses-parallel-tools.json": reply(
        (0, 0), ("get_location", {"loc_name": "Londos"}), ("get_location", {"loc_name": "London"})
    ),
    "openai-responses-stream-tool.sse": reply((255, 16), ("get_capital", {"country": "France"})),
    "openrouter-429.json": error("temporarily rate-limited upstream", retry=True),
}


@pytest.fixture
def recorded(data):
    folder = data("provider-replies")
    index = json.loads((folder / "index.json").read_text())
    return {e["file"]: Response((folder / e["file"]).read_bytes(), e["status"], e["headers"]) for e in index}


def model_for(file, server):
    if file.startswith("gemini"):
        return gemini(server, "gemini-3.5-flash", stream=file.endswith(".sse"))
    kinds = {"anthropic": Anthropic, "openai-responses": OpenAIResponses, "": OpenAIChat}
    return connected(next(kind for prefix, kind in kinds.items() if file.startswith(prefix)), server)


def test_no_recording_is_left_out(recorded):
    assert recorded.keys() == EXPECTED.keys()


@pytest.mark.parametrize("file", EXPECTED)
def test_recording(recorded, file):
    expected, shown = EXPECTED[file], []
    with serving(recorded[file]) as server:
        found = ask(model_for(file, server), on_text=shown.append)
    assert len(server.requests) == 1
    if expected.why:
        assert isinstance(found, ModelError) and expected.says in str(found)
        assert (found.why, found.retry, found.wait) == (expected.why, expected.retry, expected.wait)
    else:
        assert [(call.tool, call.args) for call in found.calls] == expected.calls
        assert found.text.endswith(expected.text) and bool(found.text) == bool(expected.text)
        assert "".join(shown) == found.text
        assert expected.problem in found.problem and bool(found.problem) == bool(expected.problem)
        assert any(isinstance(part, Reasoning) for part in found.message.parts) == expected.thinks
    if expected.tokens:
        assert (found.usage.input_tokens, found.usage.output_tokens) == expected.tokens
    else:
        assert found.usage.output_tokens > 0, "a stream that broke is billed by estimate"


def test_claudes_thinking_goes_back_as_it_came(recorded):
    response = recorded["anthropic-thinking-tool.json"]
    with serving(response) as server:
        model = connected(Anthropic, server)
        ask(model, user("go"), ask(model).message, user("on"))
    assert server.requests[1]["messages"][1]["content"] == json.loads(response.body)["content"]
