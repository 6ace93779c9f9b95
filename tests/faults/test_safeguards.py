"""Each of these fails under a break of breaks.yaml that the tests beside the broken code let through."""

import asyncio
from dataclasses import replace

import pytest

from endstop import Agent, Approve, Budget, Gate, Guard, JournalError, ToolError, Verdict, tool
from endstop.journal import SqliteStore
from endstop.runtime.gate import Waiting
from endstop.testing import FunctionModel, ScriptedModel, call
from tests.shop import Script, cut
from tests.support import policy
from tests.tools.test_arguments import Payment

MODEL = FunctionModel(lambda messages: "ok")


def recording(done, name, effect):
    async def work() -> None:
        done.append(name)
        await asyncio.sleep(0.005)
        done.append(f"{name} ended")

    return tool(work, name=name, effect=effect)


class Watched(SqliteStore):
    """`flushed` holds the rows that a power cut would spare."""

    def __init__(self):
        super().__init__(":memory:")
        self.written, self.flushed, self.refused = [], [], ""

    def commit(self, rows, summaries, *, durable):
        if any(row.kind == self.refused for row in rows):
            self.refused = ""
            raise JournalError("The disk is full.")
        super().commit(rows, summaries, durable=durable)
        self.written += [(row.stream, row.kind) for row in rows]
        self.flushed = list(self.written) if durable else self.flushed


def test_a_read_only_scope_keeps_only_the_reads_that_its_parent_has():
    async def pattern(run, task):
        return [spec.name for spec in run.scope(tools=["look", "put"]).scope(read_only=True).tools]

    tools = [recording([], *each) for each in (("look", "read"), ("peek", "read"), ("put", "idempotent"))]
    assert Agent(MODEL, tools=tools, pattern=pattern, journal=":memory:").run_sync("go").value == ["look"]


def test_an_inner_agent_makes_no_idempotent_call_in_a_read_only_scope():
    async def pattern(run, task):
        return (await run.scope(read_only=True).call("inner", task="go")).value

    done = []
    inner = Agent(ScriptedModel(call("put"), "tried"), tools=[recording(done, "put", "idempotent")], name="inner")
    outer = Agent(MODEL, tools=[inner.as_tool("Puts.")], pattern=pattern, journal=":memory:")
    assert outer.run_sync("go").value == "tried" and not done


def test_an_approval_does_not_cover_an_argument_that_a_deploy_has_added():
    def pay(tip: int = 100) -> None:
        paid.append(tip)

    paid, rules = [], policy("tools: {pay: {approve: {boss: 'True'}}}")
    agent = Agent(Script(call("pay")), tools=[recording(paid, "pay", "write")], policy=rules, journal=":memory:")
    agent.runs.decide("r", agent.run_sync("go", run_id="r").pending[0].id, Approve("ann"))
    assert [each.args for each in replace(agent, tools=[pay]).resume_sync("r").pending] == [{"tip": 100}] and not paid


def test_a_fork_does_not_inherit_an_approval_that_is_in_the_journal():
    rules = policy("tools: {pay: {approve: {boss: 'True', bank: 'True'}}}")
    agent = Agent(Script(call("pay")), tools=[recording([], "pay", "write")], policy=rules, journal=":memory:")
    agent.runs.decide("r", agent.run_sync("go", run_id="r").pending[0].id, Approve("ann"))
    assert [each.role for each in agent.resume_sync("r").pending] == ["bank"]
    assert [each.role for each in agent.fork_sync("r", writes=True).pending] == ["boss", "bank"]


def test_a_branch_that_raises_does_not_win_a_race():
    async def fail():
        raise ValueError

    async def pattern(run, task):
        return (await run.race(fail(), run.ask(task))).text

    assert Agent(MODEL, pattern=pattern, journal=":memory:").run_sync("go").value == "ok"


@pytest.mark.parametrize("crowd", [1, 3])
def test_every_intent_and_outcome_is_flushed_before_anyone_acts_on_it(crowd):
    store, seen = Watched(), []

    async def pay(run: str) -> None:
        seen.append((run, "Admitted") in store.flushed)

    async def pattern(run, task):
        await run.gather(run.call("pay", run=run.id), run.note("beside", 1))

    async def one(run_id):
        await agent.run("go", run_id=run_id)
        seen.append((run_id, "Stopped") in store.flushed)

    async def together():
        await asyncio.gather(*map(one, "abc"[:crowd]))

    agent = Agent(MODEL, tools=[pay], pattern=pattern, journal=store)
    asyncio.run(together())
    assert seen == [True] * 2 * crowd


def test_a_gate_goes_on_from_its_store_after_a_commit_failed():
    store, done = Watched(), []
    gate, store.refused = Gate(None, tools=[recording(done, "pay", "write")], journal=store), "Admitted"
    with pytest.raises(JournalError):
        gate.call_sync("r", "k", "pay", {})
    assert gate.call_sync("r", "k", "pay", {}).ok and done == ["pay", "pay ended"]


def cut_inside(effect):
    """A journal that ends with the intent of a call of `pay`."""
    agent = Agent(Script(call("pay")), tools=[recording([], "pay", effect)], journal=":memory:")
    agent.run_sync("go", run_id="r")
    return cut(agent.journal, "r", next(row.seq for row in agent.journal.read("r") if row.kind == "Admitted"))


def test_a_write_is_not_repeated_because_a_deploy_calls_it_idempotent():
    done = []
    agent = Agent(Script(call("pay")), tools=[recording(done, "pay", "idempotent")], journal=cut_inside("write"))
    assert agent.resume_sync("r").why == "in_doubt" and not done


def test_a_refusal_after_a_crash_says_nothing_of_the_attempt_before_it():
    @tool(effect="idempotent")
    async def pay() -> None:
        raise ToolError("declined")

    assert Agent(Script(call("pay")), tools=[pay], journal=cut_inside("idempotent")).resume_sync("r").why == "in_doubt"


async def offering(run, task):
    run.offer("4111")
    await run.ask(task)


def test_a_best_so_far_is_withheld_if_its_guard_breaks():
    class Broken(Guard):
        async def on_output(self, run, answer):
            raise RuntimeError

    outcome = Agent(MODEL, pattern=offering, guards=[Broken()], budget=Budget(steps=0), journal=":memory:").run_sync(
        "go"
    )
    assert (outcome.why, outcome.value) == ("budget_steps", None)


def test_a_best_so_far_is_withheld_if_the_run_was_cut_off_before_it_was_screened():
    class Cards(Guard):
        async def on_output(self, run, answer):
            return Verdict("deny", "A card's number.")

    agent = Agent(MODEL, pattern=offering, guards=[Cards()], budget=Budget(steps=0), journal=":memory:")
    agent.run_sync("go", run_id="r")
    store = cut(agent.journal, "r", agent.journal.last("r")[-1].seq - 1)
    assert replace(agent, journal=store).replay_sync("r").value is None


def test_a_write_whose_caller_was_cancelled_is_not_repeated_unasked():
    async def pay() -> None:
        paid.append(1)
        callers.pop().cancel()
        await asyncio.sleep(0.01)

    async def cancel_then_repeat():
        callers.append(first := asyncio.create_task(gate.call("r", "k1", "pay", {})))
        await asyncio.wait([first])
        with pytest.raises(Waiting, match="awaiting_approval"):
            await gate.call("r", "k2", "pay", {})

    paid, callers, gate = [], [], Gate(None, tools=[pay], journal=":memory:")
    asyncio.run(cancel_then_repeat())
    assert paid == [1]


def test_the_policy_sees_a_default_as_the_tool_gets_it_beside_simple_arguments():
    def send(note: str, payment: Payment = Payment(amount=5)): ...  # noqa: B008

    assert tool(send).bind({"note": "rent"}).json["payment"]["amount"] == 5
