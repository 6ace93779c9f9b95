"""Each of these fails under a break of breaks.yaml that the tests beside the broken code let through."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from endstop import (
    Agent,
    Approve,
    Budget,
    Gate,
    Guard,
    JournalError,
    RateLimit,
    Resolve,
    Retry,
    ToolError,
    UsageError,
    Verdict,
    tool,
)
from endstop.core.events import Cancelled, Decided, Returned
from endstop.journal import SqliteStore
from endstop.runtime.engine.log import post
from endstop.runtime.gate import Waiting
from endstop.runtime.turns import runner as driver
from endstop.testing import FunctionModel, ScriptedModel, call
from tests.shop import Script, cut, events, skip_ahead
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
        self.written, self.flushed, self.refused, self.commits = [], [], "", []

    def commit(self, rows, summaries, *, durable):
        if any(row.kind == self.refused for row in rows):
            self.refused = ""
            raise JournalError("The disk is full.")
        super().commit(rows, summaries, durable=durable)
        self.commits.append([row.kind for row in rows])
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


def test_an_intent_is_flushed_though_it_shares_a_commit_with_events_that_need_no_flush():
    store, seen = Watched(), []

    async def pay() -> None:
        seen.append(("payer", "Admitted") in store.flushed)

    async def pattern(run, task):
        if run.id == "payer":
            await run.call("pay")
        while not seen:
            await run.note("chatter", 1)
            await run.step("pass", asyncio.sleep, 0)

    async def together():
        await asyncio.gather(*(agent.run("go", run_id=name) for name in ("before", "payer", "after")))

    agent = Agent(MODEL, tools=[pay], pattern=pattern, journal=store)
    asyncio.run(together())
    assert seen == [True]


def test_a_lone_run_does_not_write_if_its_intent_could_not_be_committed():
    store, done = Watched(), []
    store.refused = "Admitted"
    with pytest.raises(JournalError):
        Agent(Script(call("pay")), tools=[recording(done, "pay", "write")], journal=store).run_sync("go")
    assert not done


def test_a_gate_goes_on_from_its_store_after_a_commit_failed():
    store, done = Watched(), []
    gate, store.refused = Gate(None, tools=[recording(done, "pay", "write")], journal=store), "Admitted"
    with pytest.raises(JournalError):
        gate.call_sync("r", "k", "pay", {})
    assert gate.call_sync("r", "k", "pay", {}).ok and done == ["pay", "pay ended"]


def test_a_gate_goes_on_after_the_commit_of_an_intent_alone_failed():
    store, done = Watched(), []
    gate, store.refused = Gate(None, tools=[recording(done, "pay", "write")], journal=store), "Admitted"
    asyncio.run(gate.check("r", "k", "pay", {}))
    with pytest.raises(JournalError):
        gate.call_sync("r", "k", "pay", {})
    assert gate.call_sync("r", "k", "pay", {}).ok


def test_a_try_that_did_nothing_frees_shared_state_in_the_commit_that_says_so():
    store, errors = Watched(), [ToolError("Busy.", retry=True)]

    @tool(retry=Retry(2, first=0))
    def pay() -> None:
        if errors:
            raise errors.pop()

    rules = policy(
        "context: {who: str = 'all'}\nshared: {key: who, state: {n: int = 0}}\ntools: {pay: {after: n += 1}}"
    )
    assert Gate(rules, tools=[pay], journal=store).call_sync("r", "k", "pay", {}).ok
    (kinds,) = (kinds for kinds in store.commits if "Released" in kinds)
    assert kinds[-2:] == ["Released", "Published"]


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


def test_every_guard_that_asks_about_a_result_is_heard():
    class Asks(Guard):
        def __init__(self, role):
            self.role = role

        async def on_result(self, run, call, result):
            return Verdict("ask", "May the model see it?", role=self.role)

    model, look = Script(call("look")), tool(lambda: "private", name="look", effect="read")
    agent = Agent(model, tools=[look], guards=[Asks("legal"), Asks("boss")], journal=":memory:")
    agent.runs.decide("r", agent.run_sync("go", run_id="r").pending[0].id, Approve("ann"))
    assert [each.role for each in agent.resume_sync("r").pending] == ["boss"] and not model.results


def test_a_cancellation_does_not_reach_into_a_later_turn():
    agent = Agent(MODEL, budget=Budget(steps=0), journal=":memory:")
    agent.run_sync("go", run_id="r")
    agent.runs.cancel("r")
    assert agent.resume_sync("r").why == "cancelled"
    assert agent.send_sync("r", "again").why == "budget_steps"
    assert agent.resume_sync("r", budget=Budget()).why == "done"


def test_a_cancellation_that_is_posted_after_its_turn_has_ended_is_dropped():
    async def pattern(run, task):
        if task == "again":
            post(agent.runs.store, "r", Cancelled(1, "late"))
            await run.call("pay")

    agent = Agent(MODEL, tools=[recording([], "pay", "write")], pattern=pattern, journal=":memory:")
    agent.run_sync("go", run_id="r")
    assert agent.send_sync("r", "again").why == "done"


def test_reads_with_before_statements_do_not_overlap():
    async def pattern(run, task):
        await run.gather(run.call("look"), run.call("look"))

    done, rules = [], policy("state: {n: int = 0}\ntools: {look: {effect: read, before: n += 1}}")
    Agent(MODEL, tools=[recording(done, "look", "read")], policy=rules, pattern=pattern, journal=":memory:").run_sync(
        "go"
    )
    assert done == ["look", "look ended"] * 2


def test_a_frame_is_not_entered_while_a_read_of_its_caller_runs():
    rules = policy("tools: {look: {effect: read}}\nframes: {main: {tools: [look, study]}, study: {tools: []}}")
    replies = iter([[call("look"), call("study")], call("leave_study"), "done"])
    model = FunctionModel(lambda messages: next(replies))
    agent = Agent(model, tools=[recording([], "look", "read")], policy=rules, journal="runs.db")
    assert agent.run_sync("go", run_id="r").why == "done"
    results = [(each.result.tool, each.result.status) for each in events("r", Returned)]
    assert results == [("look", "ok"), ("study", "ok"), ("leave_study", "ok")]


def run_by_the_clock(pay, rule, *replies):
    rules = policy(f"context: {{began: datetime}}\ntools:\n  pay:\n    {rule}")
    agent = Agent(Script(*replies), tools=[pay], policy=rules, journal=":memory:")
    return agent.run_sync("go", context={"began": datetime.now(UTC)})


def test_the_rules_are_checked_again_after_a_wait_for_the_rate_limit(monkeypatch):
    waits, paid = [0.001, 0], []
    monkeypatch.setattr(RateLimit, "take", lambda self: skip_ahead(monkeypatch, 7200) or waits.pop(0))
    pay = tool(lambda: paid.append(1), name="pay", rate=RateLimit(1, 1))
    assert run_by_the_clock(pay, "require: {soon: now < began + hours(1)}", call("pay")).why == "done"
    assert waits == [0] and not paid


def test_a_retry_does_not_skip_a_role_that_has_become_necessary(monkeypatch):
    @tool(retry=Retry(first=0))
    async def pay() -> None:
        tries.append(skip_ahead(monkeypatch, 7200))
        raise ToolError("busy", retry=True)

    tries = []
    run_by_the_clock(pay, "approve: {boss: now > began + hours(1)}", call("pay"))
    assert len(tries) == 1


def test_a_write_is_not_retried_after_a_guard_elsewhere_has_stopped_the_turn():
    class Stops(Guard):
        async def on_reply(self, run, reply):
            return Verdict("stop", "Enough.")

    @tool(retry=Retry(first=0))
    async def pay() -> None:
        tries.append(1)
        await asyncio.sleep(0.02)
        raise ToolError("busy", retry=True)

    async def pattern(run, task):
        await run.gather(run.call("pay"), run.ask(task))

    tries = []
    Agent(MODEL, tools=[pay], pattern=pattern, guards=[Stops()], journal=":memory:").run_sync("go")
    assert tries == [1]


def test_a_person_who_resolves_a_doubt_while_its_hook_runs_has_the_last_word(monkeypatch):
    async def reconcile():
        agent.runs.decide("r", agent.runs.get("r").pending[0].id, Resolve(done=True))
        while not events("r", Decided):
            await asyncio.sleep(0.005)
        return Resolve(done=False)

    @tool(reconcile=reconcile)
    async def pay() -> None:
        raise OSError

    monkeypatch.setattr(driver, "POLL_SECONDS", 0.005)
    agent = Agent(model := Script(call("pay")), tools=[pay], journal="runs.db")
    assert agent.run_sync("go", run_id="r").why == "done" and "confirmed as done" in model.results[0]


def test_a_run_whose_clock_is_behind_sees_no_earlier_time_than_shared_state_has(monkeypatch):
    rules = policy("""
        shared: {key: '"all"', state: {last: datetime | None = None}}
        tools:
          pay: {require: {ordered: last is None or last <= now}, after: last = now}
    """)
    agent = Agent(Script(call("pay")), tools=[recording(done := [], "pay", "write")], policy=rules, journal=":memory:")
    agent.run_sync("go")
    skip_ahead(monkeypatch, -3600)
    agent.run_sync("go")
    assert done.count("pay") == 2


def test_a_slow_writes_statements_see_the_time_that_its_rules_saw(monkeypatch):
    rules = policy("""
        state: {last: datetime | None = None}
        tools:
          pay: {require: {hourly: last is None or now > last + hours(1)}, after: last = now}
    """)
    paid = []
    pay = tool(lambda: paid.append(skip_ahead(monkeypatch, 7200)), name="pay")
    Agent(Script(call("pay"), call("pay")), tools=[pay], policy=rules, journal=":memory:").run_sync("go")
    assert len(paid) == 2


def test_a_key_does_not_give_its_result_to_another_actor():
    gate = Gate(None, tools=[recording([], "look", "read")], journal=":memory:")
    assert gate.call_sync("r", "k", "look", {}, actor="clerk").ok
    with pytest.raises(UsageError, match="was used for"):
        gate.call_sync("r", "k", "look", {}, actor="guest")
