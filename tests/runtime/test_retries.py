"""Every try is admitted anew, and none starts while an earlier one may still land."""

import asyncio
import subprocess
import sys
import threading
from datetime import timedelta

import pytest

from endstop import (
    Agent,
    Approve,
    Budget,
    Call,
    Gate,
    Guard,
    Resolve,
    Retry,
    ToolError,
    UsageError,
    Verdict,
    Waiting,
    tool,
)
from endstop.runtime.engine.log import may_be_running
from endstop.testing import ScriptedModel, call
from tests.shop import Crash, Script, skip_ahead
from tests.support import policy

AGAIN = Retry(3, first=0)
BUSY, UNKNOWN = ToolError("busy", retry=True), OSError("no answer")
# A write that failed harmlessly, one that may have happened, and one whose process died.
FAILURES = pytest.mark.parametrize(
    ("effect", "error", "ending"),
    [("write", BUSY, "denied"), ("idempotent", UNKNOWN, "doubt"), ("idempotent", Crash(), "doubt")],
)


def failing_once(effect, error, meanwhile):
    tries = []

    async def pay() -> str:
        tries.append(1)
        if len(tries) == 1:
            meanwhile()
            raise error
        return "paid"

    return tool(pay, effect=effect, retry=AGAIN), tries


def ending_of(gate):
    try:
        return gate.call_sync("r", "k", "pay", {}).status
    except Crash:
        return ending_of(gate)
    except Waiting as waiting:
        return waiting.pending[0].kind


@FAILURES
def test_no_try_follows_a_cancellation(effect, error, ending):
    pay, tries = failing_once(effect, error, lambda: gate.runs.cancel("r"))
    gate = Gate(None, tools=[pay])
    assert (ending_of(gate), tries) == (ending, [1])


@FAILURES
def test_no_try_uses_an_approval_that_has_expired(monkeypatch, effect, error, ending):
    pay, tries = failing_once(effect, error, lambda: skip_ahead(monkeypatch, 61))
    rules = policy(f"tools: {{pay: {{effect: {effect}, approve: {{boss: 'True'}}}}}}")
    gate = Gate(rules, tools=[pay], approval_seconds=60)
    assert ending_of(gate) == "approval"
    gate.runs.decide("r", gate.runs.get("r").pending[0].id, Approve("ann"))
    assert (ending_of(gate), tries) == (ending, [1])


@FAILURES
def test_each_try_faces_the_guards(effect, error, ending):
    class Switch(Guard):
        async def on_call(self, run, call):
            return Verdict("deny", "Switched off.") if tries else None

    pay, tries = failing_once(effect, error, lambda: None)
    assert (ending_of(Gate(None, tools=[pay], guards=[Switch()])), tries) == (ending, [1])


@FAILURES
def test_no_try_starts_after_its_scopes_deadline(monkeypatch, effect, error, ending):
    async def pattern(run, task):
        return (await run.scope(until=await run.now() + timedelta(seconds=60)).call("pay")).rules

    pay, tries = failing_once(effect, error, lambda: skip_ahead(monkeypatch, 61))
    agent = Agent(ScriptedModel(), tools=[pay], pattern=pattern)
    try:
        outcome = agent.run_sync("go", run_id="r")
    except Crash:
        outcome = agent.resume_sync("r")
    assert tries == [1] and (outcome.value == ("expired",) if ending == "denied" else "[expired]" in outcome.detail)


def test_a_write_that_was_resolved_as_not_done_meets_its_deadline_again(monkeypatch):
    async def pattern(run, task):
        return (await run.scope(until=await run.now() + timedelta(seconds=60)).call("pay")).rules

    pay, tries = failing_once("write", UNKNOWN, lambda: skip_ahead(monkeypatch, 61))
    agent = Agent(ScriptedModel(), tools=[pay], pattern=pattern)
    agent.runs.decide("r", agent.run_sync("go", run_id="r").pending[0].id, Resolve(False))
    assert agent.resume_sync("r").value == ("expired",) and tries == [1]


def test_no_try_starts_for_a_caller_who_has_left():
    async def pay() -> None:
        tries.append(callers[0].cancel())
        await asyncio.sleep(0.01)
        raise BUSY

    async def leave():
        callers.append(asyncio.create_task(Gate(None, tools=[tool(pay, retry=AGAIN)]).call("r", "k", "pay", {})))
        await asyncio.wait(callers)

    tries, callers = [], []
    asyncio.run(leave())
    assert tries == [True] and callers[0].cancelled()


def test_a_crash_between_two_tries_leaves_no_doubt(monkeypatch):
    pay, tries = failing_once("write", BUSY, lambda: None)
    gate = Gate(None, tools=[tool(pay, retry=Retry(first=1000, longest=1000))])

    async def crash_while_waiting():
        caller = asyncio.create_task(gate.call("r", "k", "pay", {}))
        while not tries:
            await asyncio.sleep(0)
        await asyncio.sleep(0.01)
        caller.cancel()
        await asyncio.wait([caller])

    monkeypatch.setattr(Retry, "wait", lambda self, failures: 1000)
    asyncio.run(crash_while_waiting())
    assert not gate.runs.get("r").pending and ending_of(gate) == "ok" and tries == [1, 1]


@pytest.fixture
def hanging():
    """A gate whose write has timed out on a thread that runs until the returned event is set."""
    release, threads = threading.Event(), []
    pay = tool(lambda: threads.append(threading.current_thread()) or release.wait(60), name="pay", timeout=0.01)
    gate = Gate(None, tools=[pay], journal="runs.db")
    assert ending_of(gate) == "doubt"

    def end():
        release.set()
        with gate.runs._reader.open("r") as run:
            while may_be_running(gate.runs.store, run.ledger):
                threading.Event().wait(0.001)

    yield gate, gate.runs.get("r").pending[0].id, end
    release.set()


def test_nobody_can_say_that_a_write_did_not_happen_while_its_thread_runs(hanging):
    gate, pending, end = hanging
    with pytest.raises(UsageError, match="still be running"):
        gate.runs.decide("r", pending, Resolve(False))
    end()
    gate.runs.decide("r", pending, Resolve(False))
    assert not gate.runs.get("r").pending


ELSEWHERE = """
from endstop import Gate, Resolve, UsageError, Waiting, tool
gate = Gate(None, tools=[tool(lambda: print("ran"), name="pay", reconcile=lambda: Resolve(False))], journal="runs.db")
try:
    gate.call_sync("r", "k", "pay", {})
except Waiting as waiting:
    try:
        gate.runs.decide("r", waiting.pending[0].id, Resolve(False))
    except UsageError as error:
        print(error)
"""


def test_nor_can_a_hook_or_a_person_in_another_process(hanging):
    printed = subprocess.run([sys.executable, "-c", ELSEWHERE], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("pay may still be running")


def test_a_write_that_a_recovery_finished_is_not_repeated_unasked():
    pay, tries = failing_once("idempotent", Crash(), lambda: None)
    with pytest.raises(Crash):
        Gate(None, tools=[pay]).call_sync("r", "first", "pay", {})
    assert ending_of(Gate(None, tools=[pay])) == "approval" and tries == [1, 1]


def test_a_twin_that_waits_behind_a_write_whose_caller_leaves_is_asked_about():
    async def pay() -> None:
        paid.append(callers[0].cancel())
        await asyncio.sleep(0.01)

    async def both():
        callers.extend(asyncio.create_task(gate.call("r", key, "pay", {})) for key in "ab")
        await asyncio.wait(callers)

    paid, callers, gate = [], [], Gate(None, tools=[pay])
    asyncio.run(both())
    assert len(paid) == 1 and callers[1].exception().why == "awaiting_approval"


RULES = """
tools:
  pay:
    args: {amounts: "list[int]"}
    require: {few: len(args.amounts) < 3}
    approve: {boss: "args.amounts[0] > 5"}
"""


@pytest.mark.parametrize("mode", ["enforce", "shadow", "dry_run"])
@pytest.mark.parametrize("amounts", [[], [1], [9], [1, 2, 3], "x"])
@pytest.mark.parametrize("scope", ["plain", "read-only", "late"])
def test_a_preview_is_what_the_gate_then_says(mode, amounts, scope):
    def pay(amounts: list[int]) -> None: ...

    async def pattern(run, task):
        options = {"read-only": {"read_only": True}, "late": {"until": await run.now() - timedelta(seconds=1)}}
        inner = run.scope(**options.get(scope, {}))
        run.offer(*await inner.preview([asked := Call("pay", {"amounts": amounts})]))
        said.append(run._turn.best)
        return await inner.call(asked)

    said = []
    outcome = Agent(
        ScriptedModel(), tools=[pay], policy=policy(RULES), pattern=pattern, mode=mode, journal=":memory:"
    ).run_sync("go")
    if outcome.pending:
        assert said[0].decision == "ask"
    else:
        assert (said[0].decision, said[0].reason) == ("allow" if outcome.value.ok else "deny", outcome.value.reason)


def test_a_preview_counts_a_plans_own_calls_against_its_budget():
    async def pattern(run, task):
        return [it.decision for it in await run.scope(budget=Budget(calls={"pay": 1})).preview([Call("pay", {})] * 2)]

    assert Agent(Script(call("pay")), tools=[tool(lambda: 1, name="pay")], pattern=pattern).run_sync("go").value == [
        "allow",
        "deny",
    ]
