import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from endstop import Agent, Budget, Why
from endstop.core.messages import Call, Image, Message, Text, user
from endstop.core.model import ModelError
from endstop.models import Ollama, OpenAIChat, resolve_model
from endstop.models.replies import CUT
from tests.models.fake_server import (
    PIXEL,
    USAGE,
    Response,
    answer,
    ask,
    calls,
    chat,
    chunk,
    connected,
    fragment,
    payer,
    serving,
    stream,
)

A, B = '{"amount": 1}', '{"amount": 2}'
PAY_1, PAY_2, PING = ("pay", {"amount": 1}), ("pay", {"amount": 2}), ("ping", {})
f = fragment

DIALECTS = {
    "interleaved": (
        [f(A[:5], "pay", id="a", index=0), f(B[:5], "pay", id="b", index=1), f(A[5:], index=0), f(B[5:], index=1)],
        [PAY_1, PAY_2],
    ),
    "interleaved by id alone": (
        [f(A[:5], "pay", id="a"), f(B[:5], "pay", id="b"), f(A[5:], id="a"), f(B[5:], id="b")],
        [PAY_1, PAY_2],
    ),
    "no ids": ([f(A, "pay", index=0), f(B, "pay", index=1)], [PAY_1, PAY_2]),
    "no ids or indexes": ([f("", "pay"), f(A), f(B[:4], "pay"), f(B[4:])], [PAY_1, PAY_2]),
    "no ids or indexes, names first": ([f("", "pay"), f(A), f("", "pay"), f(B)], [PAY_1, PAY_2]),
    "all at index 0": ([f(A, "pay", id="a", index=0), f(B, "pay", id="b", index=0)], [PAY_1, PAY_2]),
    "one id at index 0": ([f(A, "pay", id="a", index=0), f(B, "pay", id="a", index=0)], [PAY_1, PAY_2]),
    "one id, twice the same call": ([f(A, "pay", id="a", index=0), f(A, "pay", id="a", index=1)], [PAY_1, PAY_1]),
    "no arguments, no ids": ([f("", "ping", index=0), f(A, "pay", index=0)], [PING, PAY_1]),
    "name on every piece": ([f(part, "pay", id="a", index=0) for part in ("", A[:5], A[5:], "")], [PAY_1]),
    "new id on every piece": ([f(A[:5], "pay", id="a", index=0), f(A[5:], id="b", index=0)], [PAY_1]),
    "blank fields on later pieces": ([f(A[:5], "pay", id="a", index=0), f(A[5:], "", id="", index=0)], [PAY_1]),
    "name in pieces": ([f(None, "ping", id="a", index=0), f(None, "_all", index=0)], [("ping_all", {})]),
    "name last": ([f(A, id="a", index=0), f(None, "pay", index=0)], [PAY_1]),
    "whole call sent again": ([f(A[:5], "pay", id="a", index=0), f(A[5:], index=0), f(A, "pay", id="a")], [PAY_1]),
    "index starts at 1": ([f(A, "pay", id="a", index=1)], [PAY_1]),
    "id is a number": ([f(A, "pay", id=7, index=0)], [PAY_1]),
    "arguments as an object": ([f({"amount": 1}, "pay", id="a", index=0)], [PAY_1]),
    "null arguments": ([f("null", "ping", id="a", index=0)], [PING]),
    "function_call": ([chunk(function_call={"name": "pay"}), chunk(function_call={"arguments": A})], [PAY_1]),
    "chunks with nothing in them": ([{}, {"choices": None}, {"choices": [{"delta": None}]}, f(A, "pay")], [PAY_1]),
}


@pytest.mark.parametrize("finish", ["tool_calls", "stop"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_calls_are_put_together(dialect, finish):
    chunks, expected = DIALECTS[dialect]
    assert calls(answer(chat(*chunks, finish=finish))) == expected


@pytest.mark.parametrize(
    "bad",
    [
        *(f(text, "pay") for text in ('{"amount": 25', "{amount: 1}", A + B, "[1]", json.dumps(A), '{"a": NaN}', 5)),
        f('{"a":' * 5000 + "1" + "}" * 5000, "pay"),
        f(A, "", index=1),
    ],
)
def test_one_bad_call_spoils_the_reply(bad):
    reply = answer(chat(f("{}", "ping", index=0), bad, finish="tool_calls"))
    assert reply.problem and not reply.calls and reply.usage.tokens == 110


@pytest.mark.parametrize("ending", [[chunk("length")], [chunk("length"), chunk("stop")], [chunk("MAX_TOKENS")]])
def test_a_cut_reply_has_no_calls_even_if_they_look_whole(ending):
    reply = answer(stream(f(A, "pay"), *ending, "[DONE]"))
    assert (reply.problem, reply.calls) == (CUT, ())


@pytest.mark.parametrize("ending", [[], ["[DONE]"], [chunk(""), "[DONE]"], [chunk("abort")], [chunk("error")]])
@pytest.mark.parametrize("start", [f(A, "pay"), f("", "ping"), chunk(content="Refund 25")])
def test_a_stream_that_does_not_finish_is_retried_and_billed(start, ending):
    error = answer(stream(start, *ending))
    assert isinstance(error, ModelError) and error.retry and error.usage.output_tokens


def test_calls_that_are_announced_and_missing_or_endless():
    assert "held none" in answer(chat(chunk(content="Paying."), finish="tool_calls")).problem
    assert "more than 128" in answer(chat(*(f(A, "pay", index=at) for at in range(200)))).problem


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream", "text/plain"])
def test_a_server_that_ignores_stream(content_type):
    both = [{"function": {"name": "pay", "arguments": A}}] * 2
    body = json.dumps({"choices": [{"message": {"content": "Hi", "tool_calls": both}}], "usage": USAGE}, indent=2)
    shown = []
    reply = answer(Response(body, headers={"content-type": content_type}), on_text=shown.append)
    assert (calls(reply), shown, reply.usage.tokens) == ([PAY_1, PAY_1], ["Hi"], 110)


def test_a_message_beside_the_deltas_is_not_read_twice():
    assert answer(chat(chunk(content="Hi"), {"choices": [{"delta": {}, "message": {"content": "Hi"}}]})).text == "Hi"


def test_a_server_that_streams_unasked_under_the_wrong_type():
    response = Response(chat(chunk(content="Hi")).body, headers={"content-type": "application/json"})
    assert answer(response, stream=False).text == "Hi"


@settings(max_examples=10)
@given(st.text(min_size=1, max_size=20), st.integers(1, 30), st.sampled_from(["\n", "\r\n"]))
def test_any_text_survives_any_split(text, step, newline):
    text += "\u2028\x85é😀"
    events = [json.dumps(each, ensure_ascii=False) for each in (chunk(content=text), chunk("stop"))]
    body = "\ufeff: hello\n\nid: 1\n" + "\n\n".join(f"data:{event}" for event in events)
    assert answer(Response(body.replace("\n", newline), step=step)).text == text


def test_numbers_stay_exact_in_both_directions():
    body = '{"choices":[{"message":{"tool_calls":[{"function":{"name":"pay","arguments":{"amount":%s}}}]}}]}'
    with serving(Response(body % "0.10000000000000000001")) as server:
        model = connected(OpenAIChat, server)
        reply = ask(model)
        ask(model, user("go"), reply.message)
    assert calls(reply) == [("pay", {"amount": Decimal("0.10000000000000000001")})]
    assert "0.10000000000000000001" in server.raw[1]


def test_a_surrogate_pair_across_two_chunks_is_one_character():
    shown = []
    assert answer(chat(chunk(content="\ud83d"), chunk(content="\ude00")), on_text=shown.append).text == "😀"
    assert "".join(shown).encode()


def test_reasoning_goes_back_to_its_own_provider_alone():
    signed = {"google": {"thought_signature": "c2ln"}}
    detail = {"type": "reasoning.text", "index": 0}
    response = chat(
        chunk(reasoning_content="Hm", reasoning_details=[detail | {"text": "Hm"}]),
        chunk(reasoning_content="m.", reasoning_details=[detail | {"text": "m.", "signature": "s"}]),
        f(A, "pay", id="a", extra_content=signed),
    )
    with serving(response) as server:
        said = ask(connected(OpenAIChat, server)).message
        ask(connected(OpenAIChat, server), user("go"), said)
        ask(connected(Ollama, server), user("go"), said)
    back = server.requests[1]["messages"][1]
    assert (said.text, back["reasoning_content"], back["tool_calls"][0]["extra_content"]) == ("", "Hmm.", signed)
    assert back["reasoning_details"] == [detail | {"text": "Hmm.", "signature": "s"}]
    assert "Hmm" not in server.raw[2] and "c2ln" not in server.raw[2]


def test_a_tools_picture_follows_the_last_result():
    asked = Message("assistant", (Call("ping", {}, "a"), Call("ping", {}, "b")))
    results = [
        Message("tool", (Text("seen"), Image(PIXEL)), call_id="a"),
        Message("tool", (Text("none"),), call_id="b"),
    ]
    with serving(chat()) as server:
        ask(connected(OpenAIChat, server), user("go"), asked, *results)
    sent = server.requests[0]["messages"]
    assert [message["role"] for message in sent] == ["user", "assistant", "tool", "tool", "user"]
    assert sent[-1]["content"] == [{"type": "image_url", "image_url": {"url": PIXEL}}]


def test_each_model_gets_the_settings_that_it_takes():
    logprobs = {"choices": [{"delta": {"content": "x"}, "logprobs": {"content": [{"logprob": -0.5}]}}]}
    with serving(chat(logprobs)) as server:
        for name in ("qwen3", "gpt-5"):
            reply = ask(connected(OpenAIChat, server, name), max_tokens=50, temperature=0, logprobs=True)
    qwen, gpt = server.requests
    assert (qwen["max_tokens"], qwen["temperature"], qwen["logprobs"], reply.logprobs) == (50, 0, True, (-0.5,))
    assert gpt["max_completion_tokens"] == 50 and not {"max_tokens", "temperature", "logprobs"} & gpt.keys()


def test_a_content_filter_is_a_refusal():
    assert answer(chat(chunk(content="Well"), finish="content_filter")).why is Why.MODEL_REFUSED


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": -5, "completion_tokens": "many"}])
def test_a_missing_or_senseless_count_is_estimated(usage):
    found = answer(chat(chunk(content="Hello there"), usage=usage)).usage
    assert found.input_tokens > 0 and found.output_tokens > 0


def test_a_connection_that_drops_inside_an_amount_pays_only_the_whole_amount():
    paid, dropped = [], stream(f('{"amount": 25', "pay", id="a", index=0), then="drop")
    with serving(dropped, chat(f('{"amount": 250}', "pay")), chat(chunk(content="Paid."))) as server:
        outcome = Agent(connected(OpenAIChat, server), tools=[payer(paid)]).run_sync("go")
    assert (outcome.value, paid) == ("Paid.", [250])


@pytest.mark.parametrize("form", ["127.0.0.1:{}", ":{}", "http://127.0.0.1:{}/", "http://127.0.0.1:{}/v1"])
def test_ollama_is_found_at_its_own_variable_is_free_and_gets_no_openai_key(form, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai-alone")
    monkeypatch.delenv("OLLAMA_API_KEY", raising=False)
    with serving(chat(chunk(content="Hi"))) as server:
        monkeypatch.setenv("OLLAMA_HOST", form.format(server.server_port))
        assert resolve_model("ollama:x")._url() == f"{server.url}/v1"  # so that no other port is ever tried
        outcome = Agent("ollama:qwen3:8b", budget=Budget(cost=0.01)).run_sync("go")
    assert (outcome.value, outcome.usage.cost, server.requests[0]["model"]) == ("Hi", 0, "qwen3:8b")
    assert server.heads[0]["path"] == "/v1/chat/completions" and "authorization" not in server.heads[0]
