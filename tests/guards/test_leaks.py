"""What a content guard removes reaches neither the journal's files nor the stream of text. Models are scripts."""

import asyncio
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator

from endstop import Agent, Answer, Approve, Diverged, Gate, Guard, Resolve, Retry, ToolError, Verdict, events, tool
from endstop.runtime.temporal.segment import advance, enqueue
from endstop.testing import FunctionModel, ScriptedModel, call
from tests.guards.test_content import CARD, guarded

ACTIONS = pytest.mark.parametrize("action", ["redact", "block"])


def is_stored():
    return any(CARD.encode() in path.read_bytes() for path in Path().glob("runs.db*") if "lock" not in path.name)


def rules(action, place, rest="pay: {}"):
    return guarded(f"{{find: card, on: {place}, action: {action}}}", rest)


def results(agent):
    return [entry.event.result for entry in agent.runs.events("r") if isinstance(entry.event, events.Returned)]


def pay(note: str) -> str:
    return note


@ACTIONS
def test_a_patterns_own_arguments_are_masked_and_its_run_outlives_the_guard(action):
    def agent(policy, order=1):
        async def pattern(run, task):
            return (await run.call("pay", note=f"to {CARD}", **({} if order == 1 else {"order": order}))).text

        return Agent(ScriptedModel(), tools=[pay], policy=policy, pattern=pattern, journal="runs.db")

    said = agent(rules(action, "args")).run_sync("go", run_id="r").value
    assert said == "to [redacted card]" if action == "redact" else "[g] Found in the arguments: card." in said
    assert agent(None).resume_sync("r").value == said
    with pytest.raises(Diverged):
        agent(None, order=2).resume_sync("r")
    assert not is_stored()


def test_a_blocked_call_is_denied_whatever_a_validator_or_another_guard_makes_of_its_mark():
    def pay(note: Annotated[str, AfterValidator(str.upper)]) -> None:
        raise AssertionError

    policy = guarded("{find: card, on: args}\n  h: {words: [blocked], on: args, action: redact}", "pay: {}")
    agent = Agent(ScriptedModel(call("pay", note=CARD), "No."), tools=[pay], policy=policy, journal="runs.db")
    assert agent.run_sync("go", run_id="r").why == agent.replay_sync("r").why == "done"
    assert [each.rules for each in results(agent)] == [("g",)] and not is_stored()


def test_a_gate_gives_a_blocked_call_the_same_denial_again():
    gate = Gate(rules("block", "args"), tools=[pay], journal="runs.db")
    assert [gate.call_sync("r", "1", "pay", {"note": CARD}).rules for _ in "12"] == [("g",)] * 2
    assert gate.call_sync("r", "2", "pay", {"note": "[blocked by the firewall]"}).ok and not is_stored()


@pytest.mark.parametrize("typed", [False, True])
def test_a_writes_blocked_result_is_kept_only_for_a_policy_that_reads_it(typed):
    policy = rules("block", "result", "pay: {returns: str}" if typed else "pay: {}")
    gate = Gate(policy, tools=[tool(lambda: CARD, name="pay")], journal="runs.db")
    assert gate.call_sync("r", "1", "pay", {}).status == "withheld" and is_stored() == typed


@ACTIONS
@pytest.mark.parametrize("by", ["person", "hook"])
def test_the_result_of_a_resolved_write_is_masked(action, by):
    done = Resolve(done=True, result={"card": CARD})

    @tool(reconcile=lambda: done if by == "hook" else None)
    def pay() -> str:
        raise TimeoutError

    agent = Agent(ScriptedModel(call("pay"), "Paid."), tools=[pay], policy=rules(action, "result"), journal="runs.db")
    for pending in agent.run_sync("go", run_id="r").pending:
        agent.runs.decide("r", pending.id, done)
    assert agent.resume_sync("r").why == "done"
    assert [each.value for each in results(agent)] == [{"card": "[redacted card]"} if action == "redact" else None]
    assert not is_stored()


def test_an_approvers_edit_is_masked():
    policy = rules("redact", "args", "pay: {approve: {boss: 'True'}}")
    agent = Agent(ScriptedModel(call("pay", note="?"), "Paid."), tools=[pay], policy=policy, journal="runs.db")
    (pending,) = agent.run_sync("go", run_id="r").pending
    agent.runs.decide("r", pending.id, Approve("ada", args={"note": CARD}))
    assert agent.resume_sync("r").why == "done"
    assert [each.value for each in results(agent)] == ["[redacted card]"] and not is_stored()


def test_a_persons_answer_is_masked():
    async def pattern(run, task):
        return await run.question("Which card?")

    agent = Agent(ScriptedModel(), pattern=pattern, policy=rules("redact", "input"), journal="runs.db")
    (pending,) = agent.run_sync("go", run_id="r").pending
    agent.runs.decide("r", pending.id, Answer(CARD))
    assert agent.resume_sync("r").value == "[redacted card]" and not is_stored()


@ACTIONS
def test_a_queued_task_and_its_history_are_masked_whatever_guard_comes_first(action):
    policy = guarded(f"{{grounded: ids, on: args}}\n  h: {{untrusted: read}}\n  i: {{find: card, action: {action}}}")
    asked = {"id": "1", "function": {"name": "read", "arguments": {"card": CARD}}}
    earlier = [
        {"role": "assistant", "content": CARD, "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "1", "content": CARD},
    ]
    agent = Agent(FunctionModel(lambda messages: "Hello."), policy=policy, journal="runs.db")
    enqueue(agent, CARD, "r", None, messages=earlier)
    assert asyncio.run(advance(agent, "r"))[0] == ("done" if action == "redact" else "blocked")
    agent.run_sync("Hello.", messages=earlier)
    assert not is_stored()


class Polite(Guard):
    async def on_output(self, run, answer):
        return Verdict("deny", "Mend it.") if "4242" in answer else None


@pytest.mark.parametrize("options", [{"policy": guarded("{grounded: figures}")}, {"guards": [Polite()]}])
def test_only_the_answer_that_passes_is_streamed(options):
    seen = []
    Agent(ScriptedModel("It costs $4242.", "I do not know."), **options).run_sync("go", on_event=seen.append)
    assert [each.text for each in seen if isinstance(each, events.TextDelta)] == ["I do not know."]


def test_an_answer_under_review_is_streamed_once_it_is_approved():
    seen, agent = [], Agent(ScriptedModel(CARD), policy=rules("ask", "output"))
    (pending,) = agent.run_sync("go", run_id="r", on_event=seen.append).pending
    assert not any(isinstance(each, events.TextDelta) for each in seen)
    agent.runs.decide("r", pending.id, Approve("ada"))
    for _ in "12":
        agent.resume_sync("r", on_event=seen.append)
    assert [each.text for each in seen if isinstance(each, events.TextDelta)] == [CARD]


def test_the_error_of_a_retried_try_is_not_kept_under_a_guard_in_python():
    class Cards(Guard):
        async def on_result(self, run, call, result):
            return Verdict("redact", "A card.", "[card]") if CARD in result.text else None

    @tool(retry=Retry(2, first=0))
    def pay() -> None:
        raise ToolError(CARD, retry=True)

    gate = Gate(None, tools=[pay], guards=[Cards()], journal="runs.db")
    assert gate.call_sync("r", "1", "pay", {}).reason == "[card]" and not is_stored()
