"""Gemini, Bedrock and an OpenAI-style host, each through its own SDK with made-up credentials, on loopback."""

import gc
import json
from dataclasses import dataclass

import pytest

from endstop import Agent, UsageError, Why
from endstop.models import Bridge, resolve_model
from endstop.models.replies import CUT
from tests.models.fake_server import (
    AWS,
    KEY,
    PIXEL,
    Response,
    ask,
    aws_stream,
    calls,
    candidate,
    chunk,
    converse,
    fragment,
    gemini,
    payer,
    serving,
    stream,
    whole,
)

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:Model .* is deprecated")]

PAY = {"functionCall": {"name": "pay", "args": {"amount": 1}}}
USE = {"toolUse": {"input": '{"amount": 1}'}}


def bedrock(server):
    pytest.importorskip("boto3")
    return Bridge("bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0", base_url=server.url, connection=AWS)


def vllm(server):
    return Bridge("vllm:m", base_url=server.url, api_key=KEY)


def test_gemini_gets_images_results_and_its_thought_signature():
    paid = []
    with serving(whole(candidate(PAY | {"thoughtSignature": "c2ln"})), whole(candidate({"text": "Paid."}))) as server:
        agent = Agent(gemini(server), tools=[payer(paid)], instructions="Be brief.")
        outcome = agent.run_sync("go \ud800", images=[PIXEL])
    task, asked, answered = (turn["parts"] for turn in server.requests[1]["contents"])
    assert (outcome.value, paid) == ("Paid.", [1]) and "Be brief." in json.dumps(
        server.requests[1]["systemInstruction"]
    )
    assert "inlineData" in task[1] and asked[0]["thoughtSignature"] == "c2ln"
    assert answered[0]["functionResponse"]["name"] == "pay"


def test_gemini_streams_and_its_cache_is_priced():
    shown = []
    last = candidate({"text": "llo"}, cachedContentTokenCount=800)
    with serving(stream(candidate({"text": "He"}, finish=None), last)) as server:
        reply = ask(gemini(server), on_text=shown.append)
    assert (shown, reply.text, reply.usage.cache_read_tokens) == (["He", "llo"], "Hello", 800)
    assert reply.usage.cost == pytest.approx((200 * 0.3 + 800 * 0.03 + 10 * 2.5) / 1e6)


def test_gemini_enforces_an_output_type():
    @dataclass
    class Total:
        amount: int

    with serving(whole(candidate({"text": '{"amount": 5}'}))) as server:
        assert Agent(gemini(server), output=Total).run_sync("go").value == Total(5)
    assert "amount" in server.requests[0]["generationConfig"]["responseJsonSchema"]["properties"]


@pytest.mark.parametrize(
    "response",
    [stream(candidate(PAY, finish=None)), stream(candidate(PAY, finish=None), then="drop"), Response('data: {"ca\n\n')],
)
def test_a_gemini_stream_that_does_not_finish_is_retried(response):
    with serving(response) as server:
        assert ask(gemini(server), on_text=print).retry


def test_geminis_unusable_replies_and_blocked_prompts():
    endings = [whole(candidate(PAY, finish=finish)) for finish in ("MAX_TOKENS", "MALFORMED_FUNCTION_CALL")]
    with serving(*endings, whole({"promptFeedback": {"blockReason": "SAFETY"}})) as server:
        cut, malformed, blocked = (ask(gemini(server)) for _ in range(3))
    assert (cut.problem, cut.calls, malformed.calls, blocked.why) == (CUT, (), (), Why.MODEL_REFUSED)
    assert "malformed" in malformed.problem


def test_bedrocks_client_outlasts_an_event_loop_and_is_closed_with_its_model():
    with serving(converse({"text": "Hello."})) as server:
        model = bedrock(server)
        assert ask(model).text == "Hello." and (client := model._lasting.client)
        assert ask(model).text == "Hello." and model._lasting.client is client
        del model
        gc.collect()
        assert all(ended.wait(10) for ended in server.hung_up)


def test_bedrock_gets_its_reasoning_back_and_its_cache_is_counted():
    paid, thought = [], {"text": "Hm.", "signature": "c2ln"}
    first = converse({"reasoningContent": thought}, USE, stop="tool_use")
    with serving(first, converse({"text": "Paid."}, cacheReadInputTokens=900)) as server:
        outcome = Agent(bedrock(server), tools=[payer(paid)]).run_sync("go")
    assert (outcome.value, paid) == ("Paid.", [1])
    assert server.requests[1]["messages"][1]["content"] == [
        {"reasoningContent": {"reasoningText": thought}},
        {"toolUse": {"toolUseId": "c1", "name": "pay", "input": {"amount": 1}}},
    ]
    assert (outcome.usage.input_tokens, outcome.usage.cache_read_tokens) == (1100, 900) and outcome.usage.cost


@pytest.mark.parametrize("on_text", [None, print])
def test_a_cut_bedrock_stream_gives_no_call(on_text):
    with serving(converse(USE, stop="tool_use"), converse(USE, stop=None)) as server:
        model = bedrock(server)
        assert calls(ask(model, on_text=on_text)) == [("pay", {"amount": 1})]
        assert ask(model, on_text=on_text).retry


@pytest.mark.parametrize("on_text", [None, print])
@pytest.mark.parametrize("start", [chunk(content="Refund 25"), fragment("", "ping", id="a", index=0)])
def test_a_cut_chat_stream_gives_no_reply(start, on_text):
    head = {"id": "x", "model": "m", "created": 1, "object": "chat.completion.chunk"}
    with serving(stream(head | start), stream(head | start, head | chunk("stop"))) as server:
        assert ask(vllm(server), on_text=on_text).retry
        assert ask(vllm(server), on_text=print).message.parts


def test_an_error_in_mid_stream_is_retried():
    broken = converse(USE, stop=None)
    broken.body += aws_stream(("modelStreamErrorException", {"message": "Try again."})).body
    with serving(
        broken, stream(candidate(PAY, finish=None), {"error": {"code": 503, "message": "Try again."}})
    ) as server:
        errors = [ask(connect(server), on_text=print) for connect in (bedrock, gemini)]
    assert all(error.retry and "Try again." in str(error) for error in errors), errors


def test_bedrocks_guardrail_and_context_limit():
    long = whole({"message": "Input is too long for requested model."}, 400, x_amzn_errortype="ValidationException")
    with serving(converse({"text": "Blocked."}, stop="guardrail_intervened"), long) as server:
        assert [ask(bedrock(server)).why for _ in range(2)] == [Why.MODEL_REFUSED, Why.CONTEXT_TOO_LONG]


@pytest.mark.parametrize("connect", [gemini, bedrock, vllm])
@pytest.mark.parametrize(("status", "retry"), [(429, True), (503, True), (401, False)])
def test_the_sdk_never_retries(connect, status, retry):
    with serving(whole({"error": {"code": status, "message": "No."}}, status, retry_after="3")) as server:
        error = ask(connect(server))
    assert (error.retry, error.wait, len(server.requests)) == (retry, 3 if retry else None, 1)


def test_a_missing_key_is_not_retried(monkeypatch):
    pytest.importorskip("google.genai")
    for name in ("GOOGLE_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with serving() as server:
        error = ask(Bridge("google:m", base_url=server.url))
    assert not error.retry and "GOOGLE_API_KEY" in str(error)


def test_mistakes_in_the_set_up_are_named():
    assert resolve_model("providers:groq:llama").name == "groq:llama"
    with pytest.raises(UsageError, match="PROVIDER:NAME"):
        resolve_model("providers:groq")
    with pytest.raises(UsageError, match="no provider 'nobody'"):
        ask(Bridge("nobody:m"))
    with serving() as server, pytest.raises(UsageError, match="colour"):
        ask(Bridge("vllm:m", base_url=server.url, connection={"colour": "red"}))
