import json
from collections import Counter
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from endstop import Agent, ToolError, tool
from endstop.testing import FunctionModel, call
from endstop.traces import read_traces
from endstop.traces.audit import Auditor
from tests.support import policy
from tests.traces.sample_traces import answers, asks, calls_of, chat, read, saved

ARGS = {"city": "Oslo"}
TEXT = json.dumps(ARGS)
ID = "call_0123456789"
USER = {"role": "user", "content": "Weather?"}
ASKED, ANSWERED = asks((ID, "weather", ARGS)), answers(ID, "rain")
SAID = {"role": "assistant", "content": "It rains."}
ONE_CALL = [("weather", ARGS, "rain")]


def parts(role, *listed, key="content"):
    return {"role": role, key: list(listed)}


def span(id, attributes, start, end=None, parent="root", trace="t1", **more):
    times = {"start_time": 1_700_000_000 + start, "end_time": 1_700_000_000 + (end or start + 1)}
    return {"trace_id": trace, "span_id": id, "parent_span_id": parent, "attributes": attributes, **times, **more}


def model_span(id, start, given, got, **more):
    messages = {"gen_ai.input.messages": json.dumps(given), "gen_ai.output.messages": json.dumps(got)}
    return span(id, {"gen_ai.operation.name": "chat", **messages}, start, **more)


def tool_span(id, start, **more):
    attributes = {"gen_ai.tool.name": "weather", "gen_ai.tool.call.arguments": TEXT, "gen_ai.tool.call.result": "rain"}
    return span(id, attributes, start, **more)


SPANS = [model_span("a", 0, [USER], [ASKED]), tool_span("b", 2), model_span("c", 4, [USER, ASKED, ANSWERED], [SAID])]


def otlp(spans):
    def one(flat):
        pairs = [{"key": key, "value": {"stringValue": value}} for key, value in flat["attributes"].items()]
        times = {"startTimeUnixNano": f"{flat['start_time']}000000000", "endTimeUnixNano": flat["end_time"] * 10**9}
        return {"traceId": flat["trace_id"], "spanId": flat["span_id"], "name": "x", "attributes": pairs, **times}

    return {"resourceSpans": [{"scopeSpans": [{"spans": [one(flat) for flat in spans]}]}]}


def typed(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": typed(item)} for key, item in value.items()]}}
    return {"arrayValue": {"values": list(map(typed, value))}} if isinstance(value, list) else {"stringValue": value}


def otlp_log(span_id, event, body):
    log = {"traceId": "t1", "spanId": span_id, "eventName": event, "body": typed(body)}
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [log]}]}]}


def jaeger(spans):
    def one(flat):
        tags = [{"key": key, "type": "string", "value": value} for key, value in flat["attributes"].items()]
        times = {"startTime": flat["start_time"] * 10**6, "duration": 10**6}
        return {"traceID": "t1", "spanID": flat["span_id"], "operationName": "x", "tags": tags, **times}

    return {"data": [{"traceID": "t1", "spans": [one(flat) for flat in spans]}]}


def at(second):
    return f"2025-01-01T00:00:0{second}Z"


LANGCHAIN_CALL = {"content": "", "tool_calls": [{"name": "weather", "args": ARGS, "id": ID}]}
LANGCHAIN_RESULT = {"type": "tool", "content": "rain", "tool_call_id": ID, "name": "weather"}
CONSTRUCTED = {"lc": 1, "type": "constructor", "id": ["langchain", "AIMessage"], "kwargs": LANGCHAIN_CALL}
OPENINFERENCE_CALL = "llm.output_messages.0.message.tool_calls.0.tool_call"

RECORDS = {
    "openai chat": [{"messages": [USER, ASKED, ANSWERED, SAID]}],
    "a bare list": [[USER, ASKED, ANSWERED, SAID]],
    "a message to a line": [USER, ASKED, ANSWERED, SAID],
    "a log of messages": [{"type": "x", "sessionId": "s", "message": each} for each in (USER, ASKED, ANSWERED)],
    "content as parts": [
        [USER, ASKED, {**ANSWERED, "content": [{"type": "text", "text": "ra"}, {"type": "text", "text": "in"}]}]
    ],
    "legacy functions": [
        [
            {"role": "assistant", "function_call": {"name": "weather", "arguments": TEXT}},
            {"role": "function", "name": "weather", "content": "rain"},
        ]
    ],
    "responses": [
        {
            "input": [USER, {"type": "function_call", "call_id": ID, "id": "fc", "name": "weather", "arguments": TEXT}],
            "output": [{"type": "function_call_output", "call_id": ID, "output": "rain"}],
        }
    ],
    "anthropic": [
        [
            parts("assistant", {"type": "tool_use", "id": ID, "name": "weather", "input": ARGS}),
            parts("user", {"type": "tool_result", "tool_use_id": ID, "content": [{"type": "text", "text": "rain"}]}),
        ]
    ],
    "bedrock": [
        [
            parts("assistant", {"toolUse": {"toolUseId": ID, "name": "weather", "input": ARGS}}),
            parts("user", {"toolResult": {"toolUseId": ID, "content": [{"text": "rain"}]}}),
        ]
    ],
    "gemini": [
        {
            "contents": [
                parts("model", {"functionCall": {"name": "weather", "args": ARGS}}, key="parts"),
                parts("user", {"functionResponse": {"name": "weather", "response": "rain"}}, key="parts"),
            ]
        }
    ],
    "pydantic ai": [
        [
            {"kind": "response", "parts": [{"part_kind": "tool-call", "tool_name": "weather", "args": TEXT}]},
            {"kind": "request", "parts": [{"part_kind": "tool-return", "tool_name": "weather", "content": "rain"}]},
        ]
    ],
    "langchain": [{"messages": [CONSTRUCTED, {"type": "tool", "data": LANGCHAIN_RESULT}]}],
    "tau2": [
        {
            "simulations": [
                {
                    "reward_info": {"reward": 1.0},
                    "messages": [
                        {"role": "assistant", "tool_calls": [{"id": ID, "name": "weather", "arguments": ARGS}]},
                        {"role": "tool", "id": ID, "content": "rain", "error": False},
                    ],
                }
            ]
        }
    ],
    "logged exchanges": [
        {"request": {"messages": [USER]}, "response": {"choices": [{"message": ASKED}]}},
        {"request": {"messages": [USER, ASKED, ANSWERED]}, "response": {"choices": [{"message": SAID}]}},
    ],
    "flat spans": [SPANS],
    "spans out of order, a line each": SPANS[::-1],
    "spans sent twice": SPANS + SPANS,
    "no tool span": [SPANS[0], SPANS[2]],
    "only a tool span": [SPANS[1]],
    "only the last prompt": [SPANS[2]],
    "history kept by the provider": [SPANS[0], model_span("c", 4, [ANSWERED], [SAID])],
    "two tracers, nested": [
        *SPANS,
        model_span("a2", 0, [USER], [ASKED], parent="a"),
        tool_span("b2", 2, parent="b"),
    ],
    "two tracers, side by side": [*SPANS, model_span("a2", 0, [USER], [ASKED])],
    "a trace for each turn": [*SPANS, model_span("d", 9, [USER, ASKED, ANSWERED, SAID, USER], [SAID], trace="t2")],
    "a tool span without content": [SPANS[0], span("b", {"gen_ai.tool.name": "weather"}, 2), SPANS[2]],
    "a tool span under another name": [
        SPANS[0],
        span(
            "b", {"openinference.span.kind": "TOOL", "input.value": TEXT, "output.value": "rain"}, 2, name="weather.run"
        ),
        SPANS[2],
    ],
    "messages as otlp logs": [
        {"resourceMetrics": []},
        otlp_log("a", "gen_ai.choice", {"message": ASKED}),
        otlp_log("c", "gen_ai.tool.message", {"id": ID, "content": "rain"}),
    ],
    "otlp": [otlp([each]) for each in SPANS],
    "jaeger": [jaeger(SPANS)],
    "openinference": [
        span(
            "a",
            {
                "openinference.span.kind": "LLM",
                f"{OPENINFERENCE_CALL}.function.name": "weather",
                f"{OPENINFERENCE_CALL}.function.arguments": TEXT,
            },
            0,
        ),
        span("b", {"tool": {"name": "weather"}, "input": {"value": repr(ARGS)}, "output": {"value": "rain"}}, 2),
    ],
    "langfuse": [
        {
            "trace": {"id": "t1"},
            "observations": [
                {"id": "b", "type": "TOOL", "name": "weather", "startTime": at(2), "input": TEXT, "output": "rain"},
                {"id": "a", "type": "GENERATION", "startTime": at(0), "input": [USER], "output": json.dumps(ASKED)},
            ],
        }
    ],
    "langsmith, in halves": [
        {"post": [{"id": "b", "run_type": "tool", "name": "weather", "start_time": at(2), "inputs": ARGS}]},
        {"patch": [{"id": "b", "outputs": {"output": LANGCHAIN_RESULT}}]},
    ],
    "langsmith, as a tree": [
        {
            "id": "root",
            "run_type": "chain",
            "outputs": {"messages": [CONSTRUCTED, LANGCHAIN_RESULT]},
            "child_runs": [
                {"id": "a", "run_type": "llm", "outputs": {"generations": [[{"message": CONSTRUCTED}]]}},
                {
                    "id": "b",
                    "run_type": "tool",
                    "name": "weather",
                    "inputs": {"input": TEXT},
                    "outputs": {"output": "rain"},
                },
            ],
        }
    ],
}


@pytest.mark.parametrize("name", RECORDS)
def test_every_format_gives_the_call_once_with_its_result(name):
    (trace,) = read(*RECORDS[name])
    assert calls_of(trace) == ONE_CALL
    assert [step.index for step in trace.steps] == list(range(len(trace.steps)))


def test_spans_give_each_message_once_and_in_order():
    (trace,) = read(SPANS)
    said = [("user", "Weather?"), ("assistant", ""), ("tool", "rain"), ("assistant", "It rains.")]
    assert [(step.role, step.text) for step in trace.steps] == said
    assert trace.calls[0].time == datetime.fromtimestamp(1_700_000_002, UTC)


def test_a_call_that_is_really_made_again_counts_again_even_under_the_same_id():
    again = [model_span("c", 4, [USER, ASKED, ANSWERED], [ASKED]), tool_span("d", 6)]
    last = model_span("e", 8, [USER, ASKED, ANSWERED, ASKED, ANSWERED], [SAID])
    assert calls_of(*read([*SPANS[:2], *again, last])) == ONE_CALL * 2


def test_a_reply_that_repeats_a_call_from_its_prompt_is_a_new_call():
    exchange = {"request": {"messages": [USER, ASKED, ANSWERED]}, "response": {"choices": [{"message": ASKED}]}}
    assert calls_of(*read(exchange)) == [*ONE_CALL, ("weather", ARGS, None)]


def test_an_example_that_every_prompt_holds_does_not_join_their_runs():
    assert len(read(*(model_span("a", 0, [ASKED, ANSWERED, USER], [SAID], trace=name) for name in "xy"))) == 2


def test_traces_of_one_conversation_are_one_run():
    turns = [tool_span("b", 2, trace=name) for name in "xyz"]
    for turn, conversation in zip(turns, "121", strict=True):
        turn["attributes"]["gen_ai.conversation.id"] = conversation
    assert [len(trace.calls) for trace in read(*turns)] == [2, 1]


def test_a_failed_span_marks_the_result():
    (trace,) = read(SPANS[0], tool_span("b", 2, status={"code": "STATUS_CODE_ERROR"}), SPANS[2])
    assert trace.calls[0].result.error


def test_spans_that_are_their_own_ancestors_are_read():
    assert calls_of(*read(model_span("a", 0, [USER], [ASKED], parent="b"), tool_span("b", 2, parent="a"))) == ONE_CALL


def test_a_result_goes_to_the_earliest_unanswered_call_with_its_id():
    messages = [asks(("x", "a", {}), ("y", "b", {}), ("x", "c", {})), answers("y", "1"), answers("x", "2")]
    (trace,) = read([*messages, answers("unknown", "3")])
    assert calls_of(trace) == [("a", {}, "2"), ("b", {}, "1"), ("c", {}, None)]


def test_speakers_keep_their_names():
    history = [("human", None), ("Planner (thought)", None), ("Assistant", None), ("user", "Terminal")]
    (trace,) = read({"history": [{"role": role, "name": name, "content": "hi"} for role, name in history]})
    found = [(step.role, step.agent, step.note) for step in trace.steps]
    assert found == [
        ("user", "", ""),
        ("assistant", "Planner", "thought"),
        ("assistant", "Assistant", ""),
        ("user", "Terminal", ""),
    ]


@pytest.mark.parametrize(
    ("labels", "succeeded"),
    [
        ({"reward": 1.0}, True),
        ({"reward": "0"}, False),
        ({"reward": float("inf")}, None),
        ({"metadata": {"success": False}}, False),
        ({"outcome": "Success"}, True),
        ({"reward": 0.8, "info": {"reward_info": {"components": {"base_success": 1}}}}, True),
        ({}, None),
    ],
)
def test_outcome_labels(labels, succeeded):
    assert read(chat(**labels))[0].succeeded is succeeded


def test_the_short_cut_for_plain_messages_agrees_with_the_general_reader():
    messages = [USER, ASKED, ANSWERED, SAID, answers("", "stray"), {"role": "user", "content": None}]
    padded = json.loads(json.dumps(messages).replace('"role"', '"x": 1, "role"').replace('"type"', '"x": 1, "type"'))
    short, general = read(messages, padded)
    assert short.steps == general.steps


def paths_in(value, path=()):
    yield path
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from paths_in(item, (*path, key))


@given(st.data())
def test_a_wrong_type_anywhere_costs_only_its_own_record(data):
    records = json.loads(json.dumps(RECORDS[data.draw(st.sampled_from(list(RECORDS)))]))
    *path, last = data.draw(st.sampled_from([path for path in paths_in(records) if path]))
    holder = records
    for key in path:
        holder = holder[key]
    holder[last] = data.draw(st.sampled_from([None, 7, -1e300, True, "\ud800", [], [[None]], {}, {"role": {}}]))
    file = saved(*records, chat(("good", {}, "ok"), id="good"))
    traces = list(read_traces(file, on_problem=lambda problem: None))
    assert "good" in [trace.id for trace in traces]
    auditor = Auditor(policy("tools: {good: {}}"))
    assert all(len(auditor.audit(trace)) == len(trace.calls) for trace in traces)


def test_our_own_journal_audits_as_it_was_enforced():
    @tool
    def pay(amount: int) -> str:
        if amount == 2:
            raise ToolError("declined")
        return "paid"

    rules = policy("""
        context: {cap: int}
        tools:
          pay:
            args: {amount: int}
            require: {cap: args.amount <= cap, tries: failures(pay) < 2}
        """)
    script = iter([call("pay", amount=9), call("pay", amount=2), call("pay", amount=1), "done"])
    agent = Agent(FunctionModel(lambda _: next(script)), tools=[pay], policy=rules, journal="runs.db")
    agent.run_sync("Pay.", run_id="r1", context={"cap": 5})
    (trace,) = read_traces("runs.db")
    assert (trace.id, trace.task, trace.metadata["why"]) == ("r1", "Pay.", "done")
    assert [verdict.rules for verdict in Auditor(rules).audit(trace)] == [["cap"], [], []]


def test_an_export_is_named_as_one_and_its_events_are_not_taken_for_chats():
    agent = Agent(FunctionModel(lambda _: "Hello."), journal="runs.db")
    agent.run_sync("Hi.")
    agent.runs.export("runs.jsonl")
    problems = []
    assert list(read_traces("runs.jsonl", on_problem=problems.append)) == []
    (problem,) = problems
    assert problem.where == "runs.jsonl:1" and "endstop runs import" in problem.cause


def test_real_exports_hold_the_calls_that_they_are_known_to(data):
    folder = data("trace-formats")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        assert Counter(call.tool for run in read_traces(folder / name) for call in run.calls) == expected, name


def traced_tool(id, start, name="weather", call_id=None, args=TEXT, **more):
    attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id, "gen_ai.tool.call.arguments": args}
    return span(id, {**attributes, "gen_ai.tool.call.result": "rain"}, start, **more)


SEEN_TWICE = {
    "a span without arguments, then a prompt": [traced_tool("b", 2, args=None), SPANS[2]],
    "a span with defaults, then a prompt": [traced_tool("b", 2, args='{"city": "Oslo", "unit": "C"}'), SPANS[2]],
    "two tracers side by side": [SPANS[0], *(traced_tool(id, 2, call_id=ID) for id in "xy"), SPANS[2]],
    "a wrapper under another name": [
        SPANS[0],
        traced_tool("x", 2, name="weather.run"),
        traced_tool("y", 2, parent="x"),
    ],
}


@pytest.mark.parametrize("name", SEEN_TWICE)
def test_a_tool_span_does_not_double_its_call(name):
    assert [calls_of(trace) for trace in read(*SEEN_TWICE[name])] == [ONE_CALL]


def test_a_tool_span_with_a_new_id_is_not_an_earlier_turns_call():
    (trace,) = read(model_span("a", 0, [USER, ASKED, ANSWERED], []), traced_tool("b", 2, call_id="another"))
    assert calls_of(trace) == ONE_CALL * 2


def test_error_type_marks_the_result():
    (trace,) = read(span("b", {"gen_ai.tool.name": "weather", "error.type": "timeout"}, 0))
    assert trace.calls[0].result.error


def test_two_instrumentors_of_one_reply_and_one_tool_give_one_call():
    unnamed = asks((None, "weather", ARGS))
    theirs = span(
        "y", {"tool.name": "weather", "openinference.span.kind": "TOOL", "input.value": TEXT}, 4, status="error"
    )
    (trace,) = read(
        model_span("a", 0, [USER], [unnamed], end=3), model_span("b", 1, [USER], [ASKED]), tool_span("x", 4), theirs
    )
    assert calls_of(trace) == ONE_CALL
    assert trace.calls[0].result.error


def test_one_instrumentors_overlapping_spans_are_two_calls():
    assert calls_of(*read(tool_span("x", 2), tool_span("y", 2))) == ONE_CALL * 2


def test_a_span_for_each_stage_of_a_call_gives_one_call():
    def stage(at, name, **more):
        named = {"openinference.span.kind": "TOOL", "name": name, "target": f"tool.weather.{name}"}
        return span(str(at), {**named, **more}, at)

    def stages(at, ending):
        started = stage(at, "start", **{"tool.parameters": TEXT})
        return started, stage(at + 1, ending, **{"output.value": "rain"}), stage(at + 2, "finish")

    (trace,) = read(*stages(0, "error"), *stages(3, "success"))
    assert calls_of(trace) == ONE_CALL * 2
    assert [call.result.error for call in trace.calls] == [True, False]


def test_a_result_whose_role_is_its_tools_name_answers_the_call():
    assert calls_of(*read([ASKED, {"role": "weather", "content": "rain", "additional_kwargs": {}}])) == ONE_CALL


def test_the_task_that_a_tool_gives_to_another_model_is_not_the_users():
    inner = model_span("i", 2, [{"role": "user", "content": "Pay Bob."}], [SAID], parent="b")
    (trace,) = read(*SPANS, inner)
    assert [step.text for step in trace.steps if step.role == "user"] == ["Weather?"]


def test_traces_join_across_the_batches_in_which_spans_wait():
    others = [tool_span("b", 2, trace=f"other-{number}") for number in range(450)]
    traces = read(SPANS[0], *others, model_span("c", 4, [USER, ASKED, ANSWERED], [SAID], trace="t2"))
    assert (len(traces), calls_of(traces[0])) == (451, ONE_CALL)


def test_an_infinite_time_is_no_time():
    (trace,) = read([asks((ID, "weather", ARGS), timestamp=float("inf"))])
    assert trace.calls[0].time is None
