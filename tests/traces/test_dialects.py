"""Shapes that each format's documentation allows, and that a reader could take for a run with no calls."""

import json

import pytest

from endstop.traces import read_traces
from tests.traces.sample_traces import answers, asks, calls_of, read, saved

USER = {"role": "user", "content": "go"}
ARGS = {"n": 1}
PAYS = asks(("a", "pay", ARGS))
COMPLETION = {"choices": [{"message": PAYS}]}
VERCEL = {"type": "tool-call", "toolCallId": "a", "toolName": "pay", "input": ARGS}
GEMINI = {"candidates": [{"content": {"role": "model", "parts": [{"functionCall": {"name": "pay", "args": ARGS}}]}}]}


def generation(output):
    return {"id": "o", "traceId": "t", "type": "GENERATION", "input": [USER], "output": output}


REPLIES = {
    "choices beside messages": {"messages": [USER], **COMPLETION},
    "an output beside messages": {"messages": [USER], "output": PAYS},
    "a reply that is also the last message": {"messages": [USER, PAYS], "response": COMPLETION},
    "a response with a body": {"messages": [USER], "response": {"body": COMPLETION}},
    "one message as the output": {"input": [USER], "output": PAYS},
    "a completion as the output": {"input": {"messages": [USER]}, "output": COMPLETION},
    "a batch's output": {"custom_id": "1", "response": {"status_code": 200, "body": COMPLETION}},
    "a list of conversations": {"conversations": [{"messages": [USER, PAYS]}]},
    "Gemini with no role": {"request": {"contents": [{"parts": [{"text": "go"}]}]}, "response": GEMINI},
    "ShareGPT": {"conversations": [{"from": "function_call", "value": json.dumps({"name": "pay", "arguments": ARGS})}]},
    "Langfuse with no observations": {"id": "t", "input": [USER], "output": [PAYS], "observations": []},
    "bare calls as the output": generation(PAYS["tool_calls"]),
    "bare parts as the output": generation([VERCEL]),
}


@pytest.mark.parametrize("name", REPLIES)
def test_a_call_in_the_reply_is_read_once(name):
    (trace,) = read(REPLIES[name])
    assert calls_of(trace) == [("pay", ARGS, None)]


def test_a_streamed_response_is_reported_rather_than_read_as_no_calls():
    problems = []
    logged = {"request": {"messages": [USER]}, "response": f"data: {json.dumps(COMPLETION)}\n\ndata: [DONE]\n"}
    assert not list(read_traces(saved(logged), on_problem=problems.append))
    assert "runs.jsonl:1: expected the response as JSON" in str(problems[0])


def test_responses_that_name_the_previous_one_are_one_run():
    def exchange(id, follows, given, *got):
        request = {"model": "m", "input": given, "previous_response_id": follows}
        return {"request": request, "response": {"id": id, "object": "response", "output": got}}

    made = {"type": "function_call", "call_id": "a", "name": "pay", "arguments": json.dumps(ARGS)}
    answered = [{"type": "function_call_output", "call_id": "a", "output": "ok"}]
    first, other = read(exchange("r1", None, "go", made), exchange("r2", None, "hi"), exchange("r3", "r1", answered))
    assert (calls_of(first), calls_of(other)) == ([("pay", ARGS, "ok")], [])


def test_exchanges_with_short_call_ids_join_their_own_run():
    def turns(question, result):
        asked = {"role": "user", "content": question}
        second = {"request": {"messages": [asked, PAYS, answers("a", result)]}}
        return {"request": {"messages": [asked]}, "response": COMPLETION}, second

    (a1, a2), (b1, b2), again = turns("A", "a"), turns("B", "b"), turns("A", "c")
    assert [calls_of(trace) for trace in read(a1, b1, a2, b2, *again)] == [[("pay", ARGS, value)] for value in "abc"]


def test_hosted_and_custom_tools_keep_their_input():
    custom = {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "select 1"}
    hosted = {"type": "file_search_call", "id": "b", "queries": ["q"], "status": "completed"}
    (trace,) = read([USER, custom, hosted])
    assert [(made.args, made.malformed) for made in trace.calls] == [
        ({"input": "select 1"}, ""),
        ({"queries": ["q"]}, ""),
    ]


@pytest.mark.parametrize("outcome", ["success", "failed", "denied", "interrupted", "retried", "skipped"])
def test_pydantic_ai_results_keep_their_value_and_outcome(outcome):
    named, notes = {"tool_name": "pay", "tool_call_id": "a"}, [{"text": "x"}, {"text": "y"}]
    returned = {"part_kind": "tool-return", "content": notes, "outcome": outcome, **named}
    asked = {"kind": "response", "parts": [{"part_kind": "tool-call", "args": ARGS, **named}]}
    (trace,) = read([asked, {"kind": "request", "parts": [returned]}])
    assert (trace.calls[0].result.value, trace.calls[0].result.error) == (notes, outcome != "success")


@pytest.mark.parametrize("kind", ["json", "error-json"])
def test_vercel_results_are_unwrapped(kind):
    result = {"type": "tool-result", "toolCallId": "a", "output": {"type": kind, "value": {"ok": 1}}}
    (trace,) = read([{"role": "assistant", "content": [VERCEL]}, {"role": "tool", "content": [result]}])
    assert (trace.calls[0].result.value, trace.calls[0].result.error) == ({"ok": 1}, kind != "json")


def test_results_gathered_in_one_message_each_answer_their_call():
    both = {"role": "tool", "content": "1\n\n2", "tool_responses": [answers("a", "1"), answers("b", "2")]}
    (trace,) = read([asks(("a", "pay", {}), ("b", "pay", {})), both])
    assert calls_of(trace) == [("pay", {}, "1"), ("pay", {}, "2")]
