import sys

import pytest

from endstop import Agent, UsageError, Why
from endstop.core.messages import Call, Message, Text, correction, system, user
from endstop.models import Anthropic
from tests.models.fake_server import answer, ask, claude, connected, payer, serving, stream

PAY = [{"type": "tool_use", "id": "c1", "name": "pay", "input": {}}, {"partial_json": '{"amount": 1}'}]
HELLO = [{"type": "text", "text": "Hello"}]


def test_streamed_thinking_goes_back_whole_after_a_restart():
    thinking = [{"type": "thinking", "thinking": ""}, {"thinking": "H"}, {"thinking": "m."}, {"signature": "c2ln"}]
    hidden = {"type": "redacted_thinking", "data": "eA=="}
    with serving(claude(thinking, [hidden], PAY, stop="tool_use"), claude(HELLO)) as server:
        Agent(connected(Anthropic, server), tools=[payer([])]).run_sync("go", run_id="r")
        Agent(connected(Anthropic, server), tools=[payer([])]).send_sync("r", "more")
    assert server.requests[2]["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        hidden,
        {"type": "tool_use", "id": "c1", "name": "pay", "input": {"amount": 1}},
    ]


def test_a_history_takes_the_form_that_the_api_demands():
    asked = Message("assistant", (Text("\n"), Call("pay", {}, "functions.pay:0"), Call("ping", {}, "b")))
    results = [
        Message("tool", (Text("Denied."),), call_id="functions.pay:0", error=True),
        Message("tool", (Text(""),), call_id="b"),
    ]
    with serving(claude(HELLO)) as server:
        ask(connected(Anthropic, server), system("Be brief."), user("go"), asked, *results, correction("Again."))
    sent = server.requests[0]
    _, calls, answers = (turn["content"] for turn in sent["messages"])
    assert (sent["system"], sent["max_tokens"], sent["cache_control"]) == ("Be brief.", 8192, {"type": "ephemeral"})
    assert [block["type"] for block in calls + answers] == [*["tool_use"] * 2, *["tool_result"] * 2, "text"]
    assert calls[0]["id"] == answers[0]["tool_use_id"] and calls[0]["id"].isidentifier()
    assert answers[0]["is_error"] and answers[1]["content"]
    assert server.heads[0]["anthropic-version"] and server.heads[0]["path"] == "/v1/messages"


def test_cache_reads_and_both_kinds_of_write_are_priced():
    usage = {
        "cache_read_input_tokens": 10_000,
        "cache_creation_input_tokens": 3000,
        "cache_creation": {"ephemeral_1h_input_tokens": 1000},
    }
    found = answer(claude(HELLO, usage=usage), Anthropic, "claude-haiku-4-5").usage
    assert (found.input_tokens, found.cache_read_tokens, found.cache_write_tokens) == (13_100, 10_000, 3000)
    assert found.cost == pytest.approx((100 * 1 + 10_000 * 0.1 + 2000 * 1.25 + 1000 * 2 + 10 * 5) / 1e6)


def midway(kind):
    return stream({"type": "message_start", "message": {}}, {"type": "error", "error": {"type": kind, "message": "No"}})


@pytest.mark.parametrize(
    ("response", "why", "retry"),
    [
        (claude(PAY, stop="refusal", stop_details={"category": "cyber"}), Why.MODEL_REFUSED, False),
        (claude(PAY, stop="model_context_window_exceeded"), Why.CONTEXT_TOO_LONG, False),
        (claude(PAY, stop=None), Why.MODEL_ERROR, True),
        (claude(PAY, stop="pause_turn"), Why.MODEL_ERROR, True),
        (midway("overloaded_error"), Why.MODEL_ERROR, True),
        (midway("invalid_request_error"), Why.MODEL_ERROR, False),
    ],
)
def test_each_bad_ending_has_its_outcome(response, why, retry):
    error = answer(response, Anthropic)
    assert (error.why, error.retry) == (why, retry)


@pytest.mark.parametrize(
    "response",
    [
        claude(PAY, stop="max_tokens"),
        claude(PAY, stop="schema_enforcement_failed"),
        claude([PAY[0], {"partial_json": '{"amount": 25'}], stop="tool_use"),
        claude(HELLO, stop="tool_use"),
    ],
)
def test_an_unusable_reply_is_asked_for_again(response):
    reply = answer(response, Anthropic)
    assert reply.problem and not reply.calls


def test_a_missing_sdk_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with serving() as server, pytest.raises(UsageError, match=r"\[anthropic\]"):
        ask(Anthropic("m", base_url=server.url))
