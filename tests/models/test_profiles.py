"""What Endstop knows of models, and what it learns from a refusal."""

import re
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from pydantic_ai.providers import infer_provider_class

from endstop import Agent, Budget, Options, Why, events
from endstop.models import RECOMMENDED, Anthropic, Bridge, OpenAIChat, resolve_model
from endstop.models.remote import THINKING_TOKENS
from endstop.models.replies import CUT
from tests.models.fake_server import AWS, DIRECT, answer, ask, chat, chunk, claude, connected, serving, whole

ROOT = Path(__file__).parents[2]
HELLO = chat(chunk(content="Hello"))


def test_no_model_that_users_are_pointed_to_is_to_be_retired():
    pages = (ROOT / "README.md").read_text() + (ROOT / "docs/models.md").read_text()
    names = {RECOMMENDED.partition(":")[2], *re.findall(r"\b(?:gpt-\d|claude-[a-z]+-\d|gemini-\d)[\w.-]*\b", pages)}
    providers = {"gpt": "openai", "claude": "anthropic", "gemini": "google"}
    pytest.importorskip("anthropic"), pytest.importorskip("google.genai")
    profiles = {name: infer_provider_class(providers[name.partition("-")[0]]).model_profile(name) for name in names}
    assert RECOMMENDED in pages and not [name for name, profile in profiles.items() if profile.get("deprecation")]


def test_a_retired_model_names_its_successor():
    assert "recommends gpt-6" in str(answer(whole({"error": "no such model"}, 404), name="gpt-5"))


@pytest.mark.parametrize(
    ("name", "extra", "api"),
    [
        ("gpt-6.1-terra", {}, "responses"),
        ("gpt-6.1-terra", {"reasoning_effort": "none"}, "chat"),
        ("gpt-5.4", {"reasoning_effort": "low"}, "responses"),
        ("gpt-9", {}, "responses"),
        ("gpt-4.1", {}, "chat"),
        ("qwen3", {}, "chat"),
    ],
)
def test_openai_picks_the_api_that_the_model_needs(name, extra, api):
    with serving(DIRECT[api][1]("Hello")) as server:
        assert ask(connected(OpenAIChat, server, name, extra=extra)).text == "Hello"
    assert api in server.heads[0]["path"] and ("reasoning_effort" not in server.requests[0] or api == "chat")


def test_the_window_is_known_unless_it_is_given():
    assert resolve_model(RECOMMENDED).context_tokens > 100_000 < resolve_model("google:gemini-3.8-flash").context_tokens
    assert (OpenAIChat("gpt-5.5", context_tokens=900).context_tokens, OpenAIChat("mine").context_tokens) == (900, None)


async def sampling(run, task):
    return [(await run.ask(task, options=Options(temperature=0.5, max_tokens=50))).text for _ in range(2)]


def test_a_deployment_under_any_name_is_refused_each_setting_once_and_keeps_its_limit():
    def deployment(path, body):
        for name in sorted({"max_tokens", "temperature"} & body.keys()):
            return whole({"error": {"message": "Unsupported parameter.", "param": name}}, 400)
        return HELLO

    with serving(deployment) as server:
        agent = Agent(connected(OpenAIChat, server, "support-prod"), pattern=sampling)
        assert agent.run_sync("Go.", run_id="r").value == ["Hello"] * 2
    assert len(server.requests) == 4 and server.requests[-1]["max_completion_tokens"] == 50
    assert sum(isinstance(entry.event, events.Retried) for entry in agent.runs.events("r")) == 2


@pytest.mark.parametrize(
    ("said", "attempts"), [("Unknown field: 'max_tokens', 'max_completion_tokens'", 2), ("temperature is too high", 1)]
)
def test_neither_the_limit_nor_a_bad_value_is_dropped(said, attempts):
    with serving(whole({"error": said}, 400)) as server:
        assert Agent(connected(OpenAIChat, server), pattern=sampling).run_sync("Go.").why is Why.MODEL_ERROR
    assert len(server.requests) == attempts


def test_a_schema_that_a_server_refuses_is_asked_for_in_words():
    with serving(whole({"error": "Invalid response_format"}, 400), chat(chunk(content="[1]"))) as server:
        assert Agent(connected(OpenAIChat, server), output=list[int]).run_sync("Go.").value == [1]
    assert "response_format" not in server.requests[1] and "JSON alone" in server.requests[1]["messages"][-1]["content"]


def test_a_thinking_model_has_room_to_think_but_not_past_its_window_or_the_budget():
    def limit(name, budget=None, **settings):
        with serving(HELLO) as server:
            Agent(connected(OpenAIChat, server, name, **settings), pattern=sampling, budget=budget).run_sync("Go.")
        return server.requests[0].get("max_tokens") or server.requests[0]["max_completion_tokens"]

    assert (limit("gpt-4.1"), limit("gpt-5.5")) == (50, 50 + THINKING_TOKENS)
    assert 7900 < limit("gpt-5.5", context_tokens=8000) < 8000 and 900 < limit("gpt-5.5", Budget(tokens=1000)) < 1000


@pytest.mark.parametrize(("first", "more"), [("length", THINKING_TOKENS), ("stop", 0)])
def test_an_unknown_model_gets_that_room_only_once_it_has_run_out(first, more):
    with serving(chat(chunk(reasoning_content="Hm."), finish=first), HELLO) as server:
        Agent(connected(OpenAIChat, server), pattern=sampling).run_sync("Go.")
    assert [request["max_tokens"] for request in server.requests] == [50, 50 + more]


@pytest.mark.parametrize(("limit", "budget"), [(9000, 3000), (3000, 1500), (500, None)])
def test_claudes_thinking_budget_stays_below_the_limit(limit, budget):
    extra = {"thinking": {"type": "enabled", "budget_tokens": 3000}}
    with serving(claude([{"type": "text", "text": "Hi"}])) as server:
        ask(connected(Anthropic, server, "claude-haiku-4-5", extra=extra), max_tokens=limit)
    assert server.requests[0].get("thinking", {}).get("budget_tokens") == budget


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_a_reply_that_reaches_its_limit_is_cut_whatever_the_server_says(api):
    kind, _, pays = DIRECT[api]
    cut = answer(pays, kind, max_tokens=10)
    assert (cut.problem, cut.calls) == (CUT, ()) and answer(pays, kind, max_tokens=11).calls


def test_the_time_out_reaches_bedrocks_client():
    pytest.importorskip("boto3")
    model = Bridge("bedrock:us.amazon.nova-pro-v1:0", base_url="http://127.0.0.1:9", connection=AWS, timeout=900)
    assert model._make_provider(AsyncExitStack(), "bedrock").client.meta.config.read_timeout == 900
