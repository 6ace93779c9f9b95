"""What holds for OpenAI's two APIs and Anthropic's alike."""

import asyncio
import json
import re
import subprocess
import sys
from dataclasses import dataclass

import pytest

from endstop import Agent, Budget, Price, UsageError, Why, events, tool
from endstop.core.messages import user
from endstop.core.model import ModelError, ModelRequest
from endstop.core.transcript import Transcript
from endstop.models import Anthropic, OpenAIChat, OpenAIResponses, sdk, transport
from tests.models.fake_server import (
    DIRECT,
    KEY,
    PIXEL,
    Response,
    answer,
    ask,
    chat,
    chunk,
    connected,
    output_text,
    payer,
    responses,
    serving,
    stream,
    whole,
)

each_api = pytest.mark.parametrize(("kind", "says", "pays"), DIRECT.values(), ids=DIRECT)
each_kind = pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses, Anthropic])
DOWN = whole({"error": {"message": "Down."}}, 503, retry_after="0")


@each_api
def test_a_run_retries_calls_streams_and_replays_with_no_server(kind, says, pays):
    paid, seen = [], []
    with serving(DOWN, pays, says("Paid.")) as server:
        agent = Agent(connected(kind, server), tools=[payer(paid)])
        outcome = agent.run_sync("go", run_id="r", on_event=seen.append)
        assert agent.replay_sync("r").value == outcome.value == "Paid."
    assert (paid, outcome.usage.tokens, len(server.requests)) == ([1], 220, 3)
    assert sum(isinstance(entry.event, events.Retried) for entry in agent.runs.events("r")) == 1
    assert "TextDelta" in repr(seen)


@each_api
def test_a_stream_cut_at_any_point_gives_the_whole_call_or_none(kind, says, pays):
    cuts = [Response(pays.body[:at]) for at in range(0, len(pays.body), 13)]

    async def every_cut(model):
        request = ModelRequest(Transcript([user("go")]))
        return [(await asyncio.gather(model.complete(request), return_exceptions=True))[0] for _ in cuts]

    with serving(*cuts) as server:
        found = asyncio.run(every_cut(connected(kind, server)))
    assert isinstance(found[1], ModelError)
    for each in found:
        assert each.retry if isinstance(each, ModelError) else [call.args for call in each.calls] == [{"amount": 1}]


@each_kind
@pytest.mark.parametrize(
    "response",
    [
        Response(""),
        Response("<html>Sign in</html>"),
        Response(b'data: {"a": "\xff"}\n\n'),
        Response("event: error\ndata: upstream closed\n\n"),
        Response("junk", headers={"content-encoding": "gzip"}),
        stream({}, then="drop"),
        stream([1]),
        whole(None),
        whole({"choices": [], "content": 5}),
        whole({"error": {"code": 502, "message": "Upstream failed."}}),
    ],
)
def test_a_response_that_is_no_reply_is_retried(kind, response):
    error = answer(response, kind)
    assert isinstance(error, ModelError) and error.retry


@each_kind
@pytest.mark.parametrize("then", ["hang", "ping"])
def test_a_server_that_never_finishes_times_out(kind, then):
    error = answer(stream({}, then=then), kind, timeout=0.1)
    assert error.retry and "0.1 seconds" in str(error)


@each_api
def test_a_finished_stream_that_stays_open_is_not_waited_for(kind, says, pays):
    assert answer(Response(says("Hi").body, then="hang"), kind, timeout=30).text == "Hi"


def test_a_budget_of_seconds_ends_a_hang():
    with serving(stream({}, then="hang")) as server:
        assert Agent(connected(OpenAIChat, server), budget=Budget(seconds=0.2)).run_sync("go").why is Why.BUDGET_SECONDS


def test_an_endless_response_is_refused(monkeypatch):
    monkeypatch.setattr(transport, "MAX_RESPONSE_BYTES", 1000)
    error = answer(chat(*[chunk(content="and")] * 100))
    assert not error.retry and "more than" in str(error)


@each_kind
def test_a_server_that_has_gone_is_named(kind):
    with serving() as server:
        model = connected(kind, server)
    error = ask(model)
    assert error.retry and f"127.0.0.1:{server.server_port}" in str(error)


@each_api
def test_a_redirect_is_not_followed(kind, says, pays):
    with serving(says("Hi")) as elsewhere:
        error = answer(whole({}, 307, location=elsewhere.url), kind)
    assert not error.retry and "307" in str(error) and not elsewhere.requests


@each_api
def test_a_connection_is_reused_and_is_closed_with_its_loop(kind, says, pays):
    with serving(pays, says("Paid."), pays, says("Paid.")) as server:
        agent = Agent(connected(kind, server), tools=[payer([])])
        assert [agent.run_sync("go").value for _ in range(2)] == ["Paid."] * 2
        assert [ended.wait(10) for ended in server.hung_up] == [True, True]
    assert not transport._held


@each_api
def test_lone_surrogates_cross_the_wire(kind, says, pays):
    with serving(says("a\ud800b")) as server:
        agent = Agent(connected(kind, server))
        assert agent.run_sync("x\udc80y", run_id="r").value == "a\ud800b"
        agent.send_sync("r", "more")
    assert "x\ufffdy" in server.raw[1] and "a\ufffdb" in server.raw[1]


@each_api
def test_a_tool_name_that_providers_refuse_is_translated_both_ways(kind, says, pays):
    paid = []
    with serving(says("Hi")) as server:
        agent = Agent(connected(kind, server), tools=[tool(payer(paid), name="bank.pay")])
        agent.run_sync("go")
        sent = re.search(r'"name":"(bank[\w-]+)"', server.raw[0])[1]
        server.script = (None, Response(pays.body.replace('"pay"', f'"{sent}"')), says("Paid."))
        agent.run_sync("go")
    assert paid == [1] and "bank.pay" not in server.raw[2]


@each_api
def test_an_image_reaches_the_server(kind, says, pays):
    with serving(says("A dot.")) as server:
        Agent(connected(kind, server)).run_sync("What is this?", images=[PIXEL])
    picture = (server.requests[0].get("messages") or server.requests[0]["input"])[0]["content"][1]
    assert picture == {
        OpenAIChat: {"type": "image_url", "image_url": {"url": PIXEL}},
        OpenAIResponses: {"type": "input_image", "image_url": PIXEL, "detail": "auto"},
        Anthropic: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}},
    }[kind]  # fmt: skip


@each_api
@pytest.mark.parametrize(("status", "said"), [(400, "Unable to download the file."), (413, "Too large.")])
def test_a_picture_that_the_server_refuses_does_not_end_the_chat(kind, says, pays, status, said):
    def reply(path, body):
        return whole({"error": {"message": said}}, status) if "expired" in str(body) else says("Seen.")

    with serving(reply) as server:
        agent = Agent(connected(kind, server))
        assert said in agent.run_sync("Look.", images=[f"{server.url}/expired.png"], run_id="r").detail
        assert len(server.raw) == 1  # the latest request keeps its own
        assert agent.send_sync("r", "And this?", images=[PIXEL]).value == "Seen."
    assert len(server.raw) == 3 and all(part in server.raw[2] for part in ("Look.", "left out", "iVBORw0KGgo="))
    assert agent.replay_sync("r").value == "Seen."


@dataclass
class Refund:
    amount: float
    note: str | None = None


CURRENT = {OpenAIChat: "gpt-5.5", OpenAIResponses: "gpt-5.5", Anthropic: "claude-sonnet-5-5"}


def native_format(request):
    holder = request.get("text") or request.get("output_config") or {}
    return holder.get("format") or request.get("response_format", {}).get("json_schema")


@each_api
def test_an_output_type_is_enforced_by_the_provider(kind, says, pays):
    with serving(says('{"amount": 5, "note": null}')) as server:
        assert Agent(connected(kind, server, CURRENT[kind]), output=Refund).run_sync("go").value == Refund(5)
    sent = native_format(server.requests[0])
    assert sent.get("strict", True) and sent["schema"]["additionalProperties"] is False
    assert sent["schema"]["required"] == ["amount", "note"][: 1 if kind is Anthropic else 2]


@each_api
def test_a_shape_that_cannot_be_enforced_is_asked_for_and_never_narrowed(kind, says, pays):
    mapping = {"type": "object", "properties": {}, "additionalProperties": {"type": "integer"}}
    with serving(says("{}")) as server:
        ask(connected(kind, server, CURRENT[kind]), schema=mapping)
        ask(connected(kind, server, structured=False), schema={"type": "object", "properties": {}})
    loose = native_format(server.requests[0])
    assert (
        "JSON alone" in server.raw[0] if kind is Anthropic else (loose["schema"], loose["strict"]) == (mapping, False)
    )
    assert not native_format(server.requests[1]) and "JSON alone" in server.raw[1]


@each_kind
def test_a_missing_key_stops_the_run_before_any_request(kind, monkeypatch):
    monkeypatch.delenv(kind._URL_VARIABLE)
    monkeypatch.setattr(sdk.SdkModel, "_exchange", lambda *_: pytest.fail("a request was about to be made"))
    outcome = Agent(kind("m")).run_sync("go")
    assert outcome.why is Why.MODEL_ERROR and f"Set {kind._KEY_VARIABLE}" in outcome.detail


@each_api
def test_the_environments_key_goes_only_to_the_environments_server(kind, says, pays, monkeypatch):
    with serving(says("Hi")) as own, serving(says("Hi")) as other:
        by_name = Agent(f"{kind.provider}:m")
        monkeypatch.setenv(kind._URL_VARIABLE, own.url)
        monkeypatch.setenv(kind._KEY_VARIABLE, f"{KEY}\n")
        assert ask(connected(kind, other, api_key=None)).text == by_name.run_sync("go").value == "Hi"
    assert KEY in json.dumps(own.heads) and KEY not in json.dumps(other.heads)


@each_kind
def test_a_key_is_never_shown(kind):
    error = answer(whole({"error": {"message": f"Bad key: {KEY}"}}, 401), kind)
    broken = answer(DOWN, kind, api_key=f"{KEY}\n{KEY}")
    assert not error.retry and not broken.retry and KEY not in f"{error} {broken} {kind('m', api_key=KEY)!r}"


def test_extras_and_headers_are_sent():
    settings = {"extra": {"top_k": 5, "stream_options": None}, "headers": {"x-team": "a"}, "max_tokens": 70}
    with serving(chat()) as server:
        ask(connected(OpenAIChat, server, **settings))
    sent = server.requests[0]
    assert (sent["top_k"], sent["max_tokens"], server.heads[0]["x-team"]) == (5, 70, "a")
    assert "stream_options" not in sent


@pytest.mark.parametrize(
    "setting",
    [{"base_url": "localhost:80"}, {"base_url": "http://a:b"}, {"timeout": 0}, {"price": (1, 2)}, {"max_tokens": -1},
     {"context_tokens": "8k"}, {"headers": {"a": "b\r\nc: d"}}, {"extra": {"max_tokens": 5}}, {"api_key": 5}],
)  # fmt: skip
def test_a_bad_setting_is_named(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        OpenAIChat("m", **setting)


def test_prices_come_from_the_table_with_cached_tokens_cheaper_or_from_the_user():
    in_chat = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 800}}
    in_responses = {"input_tokens": 1000, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 800}}
    listed = pytest.approx((200 * 2.5 + 800 * 1.25 + 10 * 10) / 1e6)
    assert answer(chat(usage=in_chat), name="gpt-4o").usage.cost == listed
    assert answer(responses(output_text("x"), usage=in_responses), OpenAIResponses, "gpt-4o").usage.cost == listed
    assert answer(chat(), name="gpt-4o", price=Price(1, 2)).usage.cost == pytest.approx(120 / 1e6)
    assert answer(chat(usage=in_chat), price=Price(1, 2, cache_read=0.5)).usage.cost == pytest.approx(620 / 1e6)
    with pytest.raises(UsageError, match="price="):
        Agent("openai:home-made", budget=Budget(cost=1))


def test_a_refusal_is_paid_for_and_no_fallback_is_asked():
    with serving(chat(chunk(refusal="No."))) as first, serving(chat(chunk(content="Yes."))) as second:
        outcome = Agent(connected(OpenAIChat, first), fallback=[connected(OpenAIChat, second)]).run_sync("go")
    assert (outcome.why, outcome.usage.tokens, second.requests) == (Why.MODEL_REFUSED, 110, [])


@pytest.mark.parametrize(
    ("failing", "attempts"), [(DOWN, 5), (whole({}, 429, retry_after="3600"), 1), (whole({}, 413), 1)]
)
def test_a_fallback_at_another_provider_takes_over_in_mid_run(failing, attempts):
    paid, thinking = [], stream(chunk(reasoning="Private thought.")).body
    with (
        serving(Response(thinking + DIRECT["chat"][2].body), failing) as first,
        serving(DIRECT["anthropic"][1]("Paid.")) as second,
    ):
        agent = Agent(connected(OpenAIChat, first), fallback=[connected(Anthropic, second)], tools=[payer(paid)])
        assert agent.run_sync("go", run_id="r").value == agent.replay_sync("r").value == "Paid."
    assert (paid, len(first.requests), len(second.requests)) == ([1], 1 + attempts, 1)
    assert "tool_result" in second.raw[0] and "Private thought" not in second.raw[0]
    retries = [entry.event for entry in agent.runs.events("r") if isinstance(entry.event, events.Retried)]
    assert retries[-1].model == "anthropic:m"


def counted(tokens):
    return chat(chunk(content="Fine."), usage={"prompt_tokens": tokens, "completion_tokens": 2})


@pytest.mark.parametrize(
    ("task", "counts", "warned"),
    [
        ("some plain words " * 1000, [3000, 3300], [False, False]),
        ("some plain words " * 1000, [500, 500], [True, True]),
        ("some plain words " * 1000, [3000, 3010], [False, True]),
        (("-" * 80 + " " * 80) * 200, [400, 700], [False, False]),
    ],
    ids=["whole", "far too few", "stalled", "padding"],
)
def test_dropped_context_is_noticed(task, counts, warned, caplog):
    with serving(*map(counted, counts)) as server:
        agent = Agent(connected(OpenAIChat, server))
        agent.run_sync(task, run_id="r")
        agent.send_sync("r", "some other words " * 100)
    replies = [entry.event.reply for entry in agent.runs.events("r") if isinstance(entry.event, events.Replied)]
    assert [bool(reply.warnings) for reply in replies] == warned
    assert ("dropped part" in caplog.text) == any(warned)


def test_building_an_agent_loads_no_sdk():
    code = """import sys, endstop
for name in ("openai:m", "ollama:m", "openai-responses:m", "anthropic:m", "google:m", "providers:groq:m"):
    endstop.Agent(name)
print({"openai", "anthropic", "pydantic_ai", "httpx2", "genai_prices"} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
