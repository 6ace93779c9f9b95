import os
from pathlib import Path

import pytest

from endstop import Agent, Approve, Budget, Resolve, ToolError, Why, events, tool
from endstop.journal import SqliteStore
from endstop.sandbox import execution
from endstop.testing import ScriptedModel
from tests.patterns.suite import RUN, World, begun_writes, recorded
from tests.support import policy

CHANCY = """
import datetime, os, random, time
first = f"{random.random()} {random.Random().random()} {os.urandom(4).hex()} {time.time()} {list({'a', 'b', 'c'})}"
record(first)
time.sleep(0.001)
second = f"{datetime.datetime.now()} {datetime.date.today()} {random.randrange(10**9)} {lookup('x')}"
record(text=second)
[first, second]
"""


def start(box, code, **options):
    async def pattern(run, task):
        done = await box.execute(run, code)
        return done.value if done.ok else done.text

    world = World()
    return world, Agent(ScriptedModel(), **{"tools": world.tools, "pattern": pattern, "journal": ":memory:", **options})


def restarted(box, code, rows):
    store = SqliteStore(":memory:")
    store.commit(rows, [], durable=False)
    return start(box, code, journal=store)


def children():
    return {pid for task in Path("/proc/self/task").glob("*/children") for pid in task.read_text().split()}


def test_calls_from_code_pass_the_gate(sandbox):
    rules = policy("others: allow\ntools: {record: {args: {text: str}, require: {short: len(args.text) < 3}}}")
    code = "said = [f('a') for f in [lookup]]\nfor text in ('ok', 'too long', 7):\n"
    code += " try: said.append(record(text))\n except PermissionError: said.append('denied')\n"
    code += " except RuntimeError: said.append('invalid')\nsaid"
    world, agent = start(sandbox(), code, policy=rules)
    value = agent.run_sync("Go").value
    assert value[:3] == ["fact about a", "recorded", "denied"] and value[3] in ("denied", "invalid")
    assert world.wrote == ["ok"]


def test_a_failure_says_which_calls_stand(sandbox):
    @tool(name="pay.out")
    def pay(amount: int):
        raise ToolError("The bank is shut.")

    world = World()
    text = start(sandbox(), "record('a')\npay_out(1)", tools=[*world.tools, pay])[1].run_sync("Go").value
    assert "RuntimeError: Error: The bank is shut." in text and text.endswith("they stand: record.")


@pytest.mark.parametrize("then", ["record('b')", "time.sleep(99)", "time.sleep(-1)"])
def test_a_program_that_is_stopped_for_what_it_asks_keeps_its_output(sandbox, then):
    code = f"import time\nprint('one')\nrecord('a')\nprint('two')\n{then}"
    agent = start(sandbox(calls=1), code)[1]
    assert agent.run_sync("Go", run_id=RUN).value.startswith("one\ntwo\n")
    steps = [event.value for _, _, event in agent.runs.events(RUN) if isinstance(event, events.Completed)]
    assert [step["ask"] for step in steps if isinstance(step, dict) and "output" in step] == ["end"]


@pytest.mark.parametrize("call", ["record('a', 'b')", "record('a', text='b')", "record()", "erase()"])
def test_a_wrong_call_runs_nothing(sandbox, call):
    world, agent = start(sandbox(), call)
    assert "Error" in agent.run_sync("Go").value and not world.wrote


def test_a_tool_outside_the_scope_is_no_function(sandbox):
    async def pattern(run, task):
        return (await sandbox().execute(run.scope(read_only=True), "lookup('a')\nrecord('a')")).error

    world, agent = start(None, "", pattern=pattern)
    assert "NameError" in agent.run_sync("Go").value and (world.read, world.wrote) == (["a"], [])


@pytest.mark.heavy
def test_a_program_with_time_and_chance_resumes_from_every_prefix(sandbox):
    box = sandbox()
    whole, first = start(box, CHANCY)
    assert first.run_sync("Go", run_id=RUN).value == whole.wrote and len(whole.wrote) == 2
    rows = list(first.journal.read(RUN))
    for length in range(next(row.seq for row in rows if row.kind == "Said"), len(rows)):
        world, agent = restarted(box, CHANCY, rows[:length])
        earlier = [call.args["text"] for call in begun_writes(agent)]
        if (outcome := agent.resume_sync(RUN)).why is Why.IN_DOUBT:
            agent.runs.decide(RUN, outcome.pending[0].id, Resolve(True, "recorded"))
            outcome = agent.resume_sync(RUN)
        # The program's own variables hold what was really written, before the crash and after it.
        assert outcome.value == earlier + world.wrote, f"after event {length}"


def test_a_replay_starts_no_interpreter(sandbox, monkeypatch):
    box = sandbox()
    first = start(box, CHANCY)[1]
    outcome = first.run_sync("Go", run_id=RUN)
    monkeypatch.setitem(execution._BACKENDS, box.backend, None)
    world, agent = start(box, CHANCY, journal=first.journal)
    assert agent.replay_sync(RUN) == outcome and not world.wrote


def test_two_runs_draw_different_numbers(sandbox):
    agent = start(sandbox(), "import random\nrandom.random()")[1]
    assert agent.run_sync("Go").value != agent.run_sync("Go").value


def test_a_program_that_does_not_repeat_itself_is_ended(sandbox):
    box = sandbox()
    first = start(box, "record('a')\nrecord('b')")[1]
    first.run_sync("Go", run_id=RUN)
    rows = list(first.journal.read(RUN))
    cut = next(row.seq for row in rows if row.kind == "Returned")
    world, agent = restarted(box, "record('other')\nrecord('b')", rows[:cut])
    assert "did not ask for the same things" in agent.resume_sync(RUN).value and not world.wrote


@pytest.mark.skipif(not os.path.exists("/proc/thread-self/children"), reason="needs Linux to list processes")
def test_a_program_waits_for_approval_with_no_process(sandbox):
    rules = policy("others: allow\ntools: {record: {args: {text: str}, approve: {boss: args.text == 'b'}}}")
    world, agent = start(sandbox(), "record('a')\nrecord('b')\n'both'", policy=rules)
    before = children()
    outcome = agent.run_sync("Go", run_id=RUN)
    assert (outcome.why, world.wrote) == (Why.AWAITING_APPROVAL, ["a"]) and children() <= before
    agent.runs.decide(RUN, outcome.pending[0].id, Approve(by="Bo"))
    assert agent.resume_sync(RUN).value == "both" and world.wrote == ["a", "b"] and children() <= before


def test_the_runs_budget_of_seconds_ends_a_program(sandbox):
    world, agent = start(sandbox(seconds=0.4), "while True: pass", budget=Budget(seconds=0.1))
    assert agent.run_sync("Go", run_id=RUN).why is Why.BUDGET_SECONDS
    assert not recorded(agent, events.Proposed) and not world.wrote


def test_no_tool_is_called_with_a_stand_in_for_an_object(sandbox):
    sent = []

    def send(what):
        sent.append(what)

    code = "import datetime\nclass Order: pass\nsend(datetime.timedelta(hours=2))\nsend([Order()])"
    done = sandbox().evaluate(code, [send])
    assert sent == ["2:00:00"] and "only numbers, text" in done.error
    if sandbox().backend == "cpython":
        assert sandbox().evaluate("from fractions import Fraction as F\nF(1, 3), F(4, 2)").value == ["1/3", 2]
