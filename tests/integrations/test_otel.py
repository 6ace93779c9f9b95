import json
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from endstop import Agent, Approve
from endstop.core.model import ModelError
from endstop.integrations.otel import Spans
from endstop.testing import FunctionModel, call
from endstop.traces import read_traces
from tests.integrations.frameworks.shop import RULES, new_gate
from tests.support import policy


@pytest.fixture
def exported(monkeypatch):
    """Spans stay in memory. `exported()` gives those that have ended."""
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def spans():
        return exporter.get_finished_spans()

    spans.provider = provider
    return spans


def refund(amount: float, note: str = "PRIVATE note") -> str:
    return "PRIVATE receipt"


def model(messages):
    amounts = [100, 300, 200]
    made = sum(message.role == "tool" for message in messages)
    return call("refund", amount=amounts[made]) if made < 3 else "PRIVATE answer"


def agent(observer, respond=model):
    return Agent(
        FunctionModel(respond),
        name="support",
        instructions="PRIVATE instructions",
        tools=[refund],
        policy=policy(RULES),
        journal="runs.db",
        observer=observer,
    )


def run_across_a_restart(exported, **options):
    first = agent(Spans(exported.provider, **options))
    (waiting,) = first.run_sync("PRIVATE task \ud800", run_id="r1").pending
    new_gate().runs.decide("r1", waiting.id, Approve(by="PRIVATE person"))
    second = agent(Spans(exported.provider, **options))
    assert second.resume_sync("r1").why == "done"
    return second


def imported(exported):
    Path("spans.jsonl").write_text("".join(span.to_json(indent=None) + "\n" for span in exported()))
    (trace,) = read_traces("spans.jsonl")
    return trace


def test_spans_follow_the_conventions_and_hold_no_content(exported):
    run_across_a_restart(exported)
    spans = exported()
    assert [span.name.removesuffix(" function") for span in spans] == [
        *("chat", "execute_tool refund", "chat", "endstop awaiting", "invoke_agent support"),
        *("endstop decided", "execute_tool refund", "chat", "execute_tool refund", "chat", "invoke_agent"),
    ]
    assert all(span.parent.span_id == spans[4].context.span_id for span in spans[:4])
    assert {span.attributes["gen_ai.conversation.id"] for span in spans} == {"r1"}
    assert "gen_ai.usage.input_tokens" in spans[0].attributes and spans[0].kind.name == "CLIENT"
    assert [spans[at].attributes["endstop.why"] for at in (4, 10)] == ["awaiting_approval", "done"]
    assert (spans[8].attributes["error.type"], spans[8].attributes["endstop.rules"]) == ("denied", ("cap",))
    assert not any("PRIVATE" in span.to_json() or "amount" in span.to_json() for span in spans)
    assert [(made.tool, made.result.error) for made in imported(exported).calls] == [
        *[("refund", False)] * 2,
        ("refund", True),
    ]


def test_with_content_the_importer_reads_the_run_back(exported):
    run_across_a_restart(exported, content=True)
    trace = imported(exported)
    assert (trace.task, trace.instructions) == ("PRIVATE task \ud800", "PRIVATE instructions")
    assert [(made.args["amount"], made.result.error) for made in trace.calls] == [
        (100, False),
        (300, False),
        (200, True),
    ]
    assert trace.calls[1].result.value == "PRIVATE receipt" and trace.steps[-1].text == "PRIVATE answer"
    assert all(str(value).encode() for span in exported() for value in span.attributes.values())


def test_a_later_turn_is_exported_and_a_replay_is_not(exported):
    finished = run_across_a_restart(exported, content=True)
    before = len(exported())
    finished.replay_sync("r1")
    assert len(exported()) == before
    finished.send_sync("r1", "And now?")
    assert json.loads(exported()[-2].attributes["gen_ai.input.messages"])[-1]["parts"][0]["content"] == "And now?"
    assert exported()[-1].name.startswith("invoke_agent")


def test_a_model_that_fails_ends_its_spans_in_error(exported):
    def failing(messages):
        raise ModelError("PRIVATE failure")

    agent(Spans(exported.provider), failing).run_sync("Go.")
    failed = [span.name.split()[0] for span in exported() if span.attributes.get("error.type") == "model_error"]
    assert failed == ["chat", "invoke_agent"]
    assert not any("PRIVATE" in span.to_json() for span in exported())


def test_a_gates_spans_join_the_callers_trace(exported):
    gate = new_gate(tools=[refund], observer=Spans(exported.provider, content=True))
    with exported.provider.get_tracer("app").start_as_current_span("request") as request:
        for key, amount in [("c1", 100), ("c1", 100), ("c2", 900)]:
            gate.call_sync("chat", key, "refund", {"amount": amount})
    assert [span.parent.span_id for span in exported()[:-1]] == [request.context.span_id] * 2
    calls = imported(exported).calls
    assert [(made.id, made.args["amount"], made.result.error) for made in calls] == [
        ("c1", 100, False),
        ("c2", 900, True),
    ]


def test_nothing_is_loaded_unless_it_is_asked_for():
    code = (
        "import sys, endstop, endstop.testing as t; endstop.Agent(t.FunctionModel(lambda m: 'Hi')).run_sync('Hi');"
        "sys.exit('opentelemetry' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


GUARDS = "guards:\n  private: {words: PRIVATE, action: redact}\n  birds: {words: falcon}\n"


def test_redacted_arguments_stay_out_of_spans_even_if_the_call_is_then_denied(exported):
    gate = new_gate(GUARDS, tools=[refund], observer=Spans(exported.provider, content=True))
    for key, note in enumerate(["PRIVATE", "PRIVATE falcon"]):
        gate.call_sync("chat", str(key), "refund", {"amount": 1, "note": note})
    calls = [span.attributes for span in exported() if span.name == "execute_tool refund"]
    assert [each["endstop.status"] for each in calls] == ["ok", "denied"]
    assert "[redacted]" in calls[0]["gen_ai.tool.call.arguments"]
    assert not any("PRIVATE" in span.to_json() for span in exported())


def test_a_made_up_name_is_content_even_if_a_guard_denies_the_call(exported):
    gate = new_gate(GUARDS, tools=[refund], observer=Spans(exported.provider))
    for key, (name, note) in enumerate([("refund", ""), ("refund", "falcon"), ("PRIVATE", "falcon")]):
        gate.call_sync("chat", str(key), name, {"amount": 1, "note": note})
    named = [span.attributes.get("gen_ai.tool.name") for span in exported()]
    assert list(filter(None, named)) == ["refund", "refund", "unknown"]
