"""What searching and planning patterns need of `Run`: notes, previews, what is left, read-only scopes and memory."""

import asyncio
from dataclasses import replace

import pytest

from endstop import Agent, Budget, Guard, Verdict, tool
from endstop.core.effects import UNKNOWN, MemoryOp
from endstop.core.errors import Diverged
from endstop.core.messages import Call
from endstop.core.note_graphs import graphs, notes
from endstop.core.outcome import BudgetExceeded
from endstop.testing import FunctionModel, ScriptedModel, call
from tests.support import policy

MODEL = FunctionModel(lambda messages: "ok")
RULES = """
state: {limit: decimal = 0}
tools:
  look:
    effect: read
    returns: decimal
    after: limit = result
  pay:
    args: {amount: decimal}
    require: {cap: 0 < args.amount and total(pay.amount) + args.amount <= 500}
    approve: {manager: args.amount > 200}
  lend:
    args: {amount: decimal}
    require: {limit: 0 < args.amount and args.amount <= limit}
"""


def tools(done):
    @tool(effect="read")
    def look() -> float:
        return 50

    def pay(amount: float, memo: str = "") -> None:
        done.append(amount)

    def lend(amount: float) -> None:
        done.append(amount)

    return [look, pay, lend]


def test_notes_make_a_graph_and_outlast_a_scopes_budget():
    async def pattern(run, task):
        inner = run.scope(budget=Budget(steps=0))
        await inner.note("tree", {"id": "a", "parents": [], "label": "root"})
        with pytest.raises(BudgetExceeded):
            await inner.ask(task)
        await inner.note("tree", {"id": "b", "parents": ["a"], "label": "hunter2"})
        await inner.note("tree", {"id": "b", "score": 0.5})
        await run.note("other", [1])
        return "done"

    agent = Agent(MODEL, pattern=pattern, secrets={"key": "hunter2"})
    assert agent.run_sync("go", run_id="r").value == agent.replay_sync("r").value == "done"
    entries = list(agent.runs.events("r"))
    node = graphs(entries)["tree"]["b"]
    assert (node.parents, node.label, node.score) == (("a",), "[secret key]", 0.5)
    assert notes(entries, "other") == [[1]]
    with pytest.raises(Diverged, match="Note tree"):
        replace(agent, pattern=lambda run, task: run.note("bush", 1)).replay_sync("r")


@pytest.mark.parametrize(
    ("plan", "decisions"),
    [
        ([("pay", 100), ("pay", 300), ("pay", 150)], ["allow", "ask", "deny"]),
        ([("pay", UNKNOWN), ("pay", 10), ("pay", -1)], ["unknown", "unknown", "deny"]),
        ([("lend", 10), ("look", None), ("lend", 10), ("lend", 0)], ["deny", "allow", "unknown", "deny"]),
        ([("pay", "ten"), ("steal", 1), ("look", UNKNOWN)], ["deny", "deny", "deny"]),
    ],
)
def test_a_preview_judges_a_plan_and_runs_nothing(plan, decisions):
    async def pattern(run, task):
        calls = [Call(name, {} if amount is None else {"amount": amount}) for name, amount in plan]
        return [each.decision for each in await run.preview(calls)] + [(await run.call("pay", amount=200)).status]

    done = []
    agent = Agent(MODEL, tools=tools(done), policy=policy(RULES), pattern=pattern)
    assert agent.run_sync("go", run_id="r").value == agent.replay_sync("r").value == [*decisions, "ok"]
    assert done == [200]


def test_remaining_is_the_least_over_scopes():
    async def pattern(run, task):
        inner = run.scope(budget=Budget(steps=2, calls={"look": 3}))
        before = inner.remaining.steps
        await run.gather(inner.ask(task), inner.call("look"))
        for _ in range(2):
            await run.ask(task)
        return [before, inner.remaining.steps, inner.remaining.calls, run.remaining.steps, run.remaining.cost]

    agent = Agent(MODEL, tools=tools([]), pattern=pattern, budget=Budget(steps=9))
    assert agent.run_sync("go", run_id="r").value == [2, 1, {"look": 2}, 6, None]
    assert replace(agent, budget=Budget(steps=99)).replay_sync("r").value[3] == 6


def test_a_read_only_scope_holds_for_inner_agents_and_memory():
    done = []
    inner = Agent(ScriptedModel(call("pay", amount=1), "tried"), tools=tools(done)[1:2], name="payer")

    async def pattern(run, task):
        safe = run.scope(read_only=True).scope(actor="searcher")
        await safe.perform(MemoryOp("write", {}, done.append, writes=True))
        await safe.call("payer", task="pay")
        await safe.call("lend", amount=1)
        return [spec.name for spec in safe.tools]

    look, _, lend = tools(done)
    agent = Agent(MODEL, tools=[look, lend, inner.as_tool("Pays.")], pattern=pattern)
    assert agent.run_sync("go").value == ["look", "payer"]
    assert done == []


def test_a_memory_write_is_made_once_and_never_in_a_dry_run():
    keys = []

    async def pattern(run, task):
        await run.perform(MemoryOp("write", {"text": task}, keys.append, writes=True))
        return await run.perform(MemoryOp("read", {}, lambda key: len(keys)))

    agent = Agent(MODEL, pattern=pattern)
    assert replace(agent, mode="dry_run").run_sync("go").value == 0
    assert agent.run_sync("go", run_id="r").value == agent.replay_sync("r").value == 1
    assert agent.run_sync("go").value == len(set(keys)) == 2


def test_a_budget_of_seconds_cuts_a_hanging_input_guard():
    class Asks(Guard):
        async def on_input(self, run, text):
            await run.ask(text)

    async def hang(messages):
        await asyncio.Event().wait()

    outcome = Agent(FunctionModel(hang), guards=[Asks()], budget=Budget(seconds=0.2)).run_sync("go")
    assert outcome.why in ("blocked", "budget_seconds")


@pytest.mark.parametrize(
    ("verdict", "value"),
    [
        (None, "4111"),
        (Verdict("redact", "", "[card]"), "[card]"),
        (Verdict("stop", ""), None),
        (Verdict("ask", ""), None),
    ],
)
def test_a_best_so_far_passes_the_guards_of_the_output(verdict, value):
    class Cards(Guard):
        async def on_output(self, run, answer):
            return verdict if answer == "4111" else None

    async def pattern(run, task):
        run.offer("4111")
        return (await run.ask(task)).text

    agent = Agent(MODEL, pattern=pattern, guards=[Cards()], budget=Budget(steps=0))
    for outcome in (agent.run_sync("go", run_id="r"), replace(agent, guards=[]).replay_sync("r")):
        assert (outcome.why, outcome.value) == ("budget_steps", value)
    assert agent.resume_sync("r", budget=Budget(steps=1)).value == "ok"
