"""The life of a run that a `Gate` keeps: the user's words, facts, cancellation, doubt, and its end."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from endstop import Agent, Answer, Approve, Gate, Guard, Resolve, UsageError, Verdict, Waiting, events, tool
from endstop.runtime import cache
from endstop.runtime.detached_gate import DetachedGate
from endstop.testing import call
from endstop.tools.human_input import ask_user
from tests import shop as shops
from tests.shop import Crash, Script, skip_ahead
from tests.support import policy

LATER = datetime.now(UTC) + timedelta(days=365)
BOSS = policy("tools: {pay: {args: {n: int}, approve: {boss: args.n > 50}}}")


def pay(n: int = 0, to: str = "") -> str:
    if n == 13:
        raise Crash
    return "paid"


def waits(gate, key, n, run="r", **options):
    with pytest.raises(Waiting) as raised:
        gate.call_sync(run, key, "pay", {"n": n}, **options)
    return raised.value.pending[0]


def dies(gate, run="r", **options):
    with pytest.raises(Crash):
        gate.call_sync(run, "dies", "pay", {"n": 13}, **options)


def test_a_cancellation_ends_the_open_calls_and_no_later_one():
    gate = Gate(BOSS, tools=[pay], journal="runs.db")
    for turn in "ab":
        gate.runs.decide("r", waits(gate, turn, 60).id, Approve("ann"))
        gate.runs.cancel("r")
        gate.runs.cancel("r")
        assert (gate.runs.get("r").status, gate.runs.get("r").pending) == ("cancelled", ())
        assert gate.call_sync("r", turn, "pay", {"n": 60}).rules == ("cancelled",)
        assert gate.call_sync("r", None, "pay", {"n": 1}).ok and gate.runs.list()[0].status == "gated"


def test_a_guards_stop_lasts_until_the_user_speaks_again():
    class Stop(Guard):
        async def on_call(self, run, call):
            return Verdict("stop", "Enough.") if call.args["n"] == 7 else None

    gate = Gate(None, tools=[pay], guards=[Stop()])
    assert gate.call_sync("r", "a", "pay", {"n": 7}).status == "denied"
    with pytest.raises(Waiting, match="Enough"):
        gate.call_sync("r", "b", "pay", {"n": 1})
    assert not gate.hear_sync("r", "Try again.").objection and gate.call_sync("r", "b", "pay", {"n": 1}).ok


def test_a_run_that_died_in_a_write_is_listed_and_counted_as_in_doubt():
    dies(gate := Gate(None, tools=[pay], journal="runs.db"))
    assert [run.run_id for run in gate.runs.list(status="in_doubt")] == ["r"] and not gate.runs.list(status="gated")
    assert gate.runs.counts() == {"in_doubt": 1} and gate.runs.get("r").status == "in_doubt"


def test_a_run_in_the_middle_of_a_write_is_listed_as_gated():
    def look() -> list:
        return [[run.run_id for run in gate.runs.list(status=it)] for it in ("gated", "in_doubt")]

    gate = Gate(None, tools=[look], journal="runs.db")
    assert gate.call_sync("r", "k", "look", {}).value == [["r"], []]


SHARED = """
context: {who: str}
shared: {key: who, state: {spent: int = 0}}
tools: {pay: {args: {n: int}, require: {cap: spent + args.n <= 20}, after: spent += args.n}}
"""
ADA = {"context": {"who": "ada"}}


@pytest.mark.parametrize(("done", "status"), [(True, "denied"), (False, "ok")])
def test_a_resolved_doubt_frees_its_key_though_its_caller_never_returns(done, status):
    dies(gate := Gate(policy(SHARED), tools=[pay], journal="runs.db"), "dead", **ADA)
    doubt = waits(gate, "k", 10, **ADA)
    gate.runs.decide(doubt.run_id, doubt.id, Resolve(done))
    assert gate.call_sync("r", "k", "pay", {"n": 10}).status == status and gate.runs.counts() == {"gated": 2}


def test_an_agent_settles_another_of_its_runs_and_leaves_it_ready_to_resume():
    def agent(n):
        return Agent(Script(call("pay", n=n)), tools=[pay], policy=policy(SHARED), journal="runs.db")

    with pytest.raises(Crash):
        agent(13).run_sync("go", run_id="dead", **ADA)
    runs = agent(13).runs
    runs.decide("dead", runs.get("dead").pending[0].id, Resolve(True, "found"))
    assert agent(10).run_sync("go", run_id="r", **ADA).why == "done" and runs.get("r").denials == 1
    assert runs.get("dead").status == "interrupted" and agent(13).resume_sync("dead").why == "done"
    assert agent(13).replay_sync("dead").why == "done"


def test_only_a_gate_of_the_same_name_settles_a_run_since_its_guards_see_the_result():
    dies(gate := Gate(policy(SHARED), tools=[pay], journal="runs.db"), "dead", **ADA)
    gate.runs.decide("dead", gate.runs.get("dead").pending[0].id, Resolve(True))
    with pytest.raises(Waiting, match="'dead'"):
        Gate(policy(SHARED), tools=[pay], journal="runs.db", name="other").call_sync("r", "k", "pay", {"n": 1}, **ADA)


def test_a_finished_run_can_be_pruned_unless_it_has_gone_on_or_waits():
    gate = Gate(BOSS, tools=[pay], journal="runs.db")
    waits(gate, "k", 60, "waits")
    for run in ("done", "goes-on", "waits"):
        assert gate.call_sync(run, "a", "pay", {"n": 1}).ok and not gate.finish_sync(run, "bye").objection
    assert gate.call_sync("goes-on", "b", "pay", {"n": 2}).ok
    assert gate.runs.prune(LATER).runs == ["done"]


def test_an_expired_approval_does_not_keep_a_finished_run_waiting(monkeypatch):
    waits(gate := Gate(BOSS, tools=[pay], approval_seconds=60), "k", 60)
    skip_ahead(monkeypatch, 61)
    gate.finish_sync("r")
    assert gate.runs.prune(LATER).runs == ["r"]


def test_ending_a_run_withdraws_its_approvals_but_not_a_doubt():
    waits(gate := Gate(BOSS, tools=[pay], journal="runs.db"), "k", 60)
    dies(gate)
    with pytest.raises(Waiting, match="in_doubt") as raised:
        gate.end_sync("r")
    gate.runs.decide("r", raised.value.pending[0].id, Resolve(True))
    gate.end_sync("r")
    gate.end_sync("never-began")
    assert [(run.run_id, run.status) for run in gate.runs.list()] == [("r", "done")] and not gate.runs.get("r").pending


def test_the_cache_of_runs_changes_no_answer(monkeypatch):
    async def leaves() -> None:
        callers[-1].cancel()
        await asyncio.sleep(0.01)

    async def play():
        callers.append(asyncio.create_task(gate.call("r", "a", "leaves", {})))
        await asyncio.wait(callers)
        for other in "xyz":
            await gate.call(other, "k", "pay", {})
        with pytest.raises(Waiting, match="awaiting_approval"):
            await gate.call("r", "b", "leaves", {})

    monkeypatch.setattr(cache, "CACHED_EVENTS", 1)
    callers, gate = [], Gate(None, tools=[leaves, pay])
    asyncio.run(play())


def test_two_runs_too_long_for_the_cache_do_not_push_each_other_out():
    runs = cache.RunCache()
    for name in "ab":
        runs.put(name, name, 2 * cache.CACHED_EVENTS)
    assert [runs.take(name) for name in "ab"] == ["a", "b"]


def test_a_large_result_is_read_back_from_the_journal():
    gate = Gate(None, tools=[tool(lambda n: "x" * n, name="big", effect="read", schema={})])
    for _ in range(2):
        assert gate.call_sync("r", "k", "big", {"n": 50_000}).value == "x" * 50_000
    assert callable(gate._leases.cache.take("r").ledger.finished[0].stored)


def test_a_call_can_bring_its_own_tool_and_guards():
    class Asks(Guard):
        async def on_call(self, run, call):
            return Verdict("ask", "Sure?")

    gate = Gate(BOSS)
    assert gate.call_sync("r", "a", tool(pay), {"n": 1}).value == "paid"
    assert gate.call_sync("r", "b", "pay", {"n": 2}).rules == ("tool",)
    with pytest.raises(Waiting, match="operator"):
        gate.call_sync("r", "c", tool(pay), {"n": 3}, guards=[Asks()])


SAID = "others: allow\ntools: {pay: {args: {to: str}, require: {named: said(args.to)}}}"


def test_a_gate_hears_only_what_its_input_guards_let_through():
    class NoEve(Guard):
        async def on_input(self, run, text):
            return Verdict("deny", "No.") if "eve" in text else None

    gate = Gate(policy(SAID), tools=[pay], guards=[NoEve()], journal="runs.db")
    assert [gate.hear_sync("r", text).objection for text in ("Pay bob.", "Pay bob.", "Pay eve.")] == [
        "",
        "",
        "[NoEve] No.",
    ]
    gate = Gate(policy(SAID), tools=[pay], journal="runs.db")
    assert [gate.call_sync("r", to, "pay", {"to": to}).ok for to in ("bob", "eve")] == [True, False]
    assert len(shops.events("r", events.Heard)) == 1 and gate.runs.list()[0].title == "Pay bob."


def test_an_answer_is_said_and_the_question_is_not():
    model = Script(call("ask_user", question="Is it eve?"), call("pay", to="eve"), call("pay", to="bob"))
    Agent(model, tools=[pay, ask_user], policy=policy(SAID), on_pending=lambda _: Answer("No, bob.")).run_sync("Pay.")
    assert "[named]" in model.results[1] and model.results[2] == "paid"


FACTS = """
facts: {is_open: {args: {to: str}, returns: bool}}
tools: {pay: {args: {n: int, to: str}, require: {open: is_open(args.to)}, approve: {boss: args.n > 50}}}
"""


def test_a_fact_is_fetched_again_after_an_approval():
    answers = [True, False]
    gate = Gate(policy(FACTS), tools=[pay], facts={"is_open": lambda to: answers.pop(0)}, journal="runs.db")
    gate.runs.decide("r", waits(gate, "k", 60).id, Approve("ann"))
    assert gate.call_sync("r", "k", "pay", {"n": 60}).rules == ("open",)
    assert [each.value for each in shops.events("r", events.Fetched)] == [True, False]


async def hang(to):
    await asyncio.Event().wait()


@pytest.mark.parametrize("fact", [lambda to: 1 / 0, lambda to: "yes", lambda to: object(), hang])
def test_a_fact_that_fails_denies(monkeypatch, fact):
    monkeypatch.setattr("endstop.runtime.engine.facts.FACT_SECONDS", 0.05)
    assert Gate(policy(FACTS), tools=[pay], facts={"is_open": fact}).call_sync("r", "k", "pay", {}).rules == ("open",)


@pytest.mark.parametrize(
    ("facts", "told"), [({}, "no function is given"), ({"is_open": lambda iban: True}, "must take to")]
)
def test_a_fact_that_the_host_cannot_supply_is_refused_at_set_up(facts, told):
    with pytest.raises(UsageError, match=told):
        Gate(policy(FACTS), facts=facts)


def test_parallel_reads_each_count_their_before_and_none_is_judged_against_its_own():
    async def guess(n: int) -> str:
        await asyncio.sleep(0)
        return "wrong"

    rules = policy(
        "state: {tries: int = 0}\ntools: {guess: {effect: read, require: {few: tries < 2}, before: tries += 1}}"
    )
    model = Script([call("guess", n=n) for n in range(3)])
    agent = Agent(model, tools=[tool(guess, effect="read")], policy=rules)
    agent.run_sync("go", run_id="r")
    assert model.results[:2] == ["wrong"] * 2 and "[few]" in model.results[2] and agent.replay_sync("r").why == "done"


def test_detached_calls_overlap_and_count_once_they_are_reported():
    async def play():
        assert [await gate.start("r", key, "pay", {"n": 1}) for key in "ab"] == [None, None]
        assert (await gate.start("r", "c", "pay", {"n": 1})).rules == ("few",)
        assert (await gate.finish("r")).objection and (await gate.report("r", "b", "paid")).ok
        assert not (await gate.finish("r")).objection and (await gate.report("r", "b", error="late")).ok
        with pytest.raises(UsageError, match="not been admitted"):
            await gate.report("r", "never")

    rules = """
        state: {begun: int = 0}
        tools: {pay: {require: {few: begun < 2}, before: begun += 1}}
        finish: {paid: called(pay)}
    """
    gate = DetachedGate(policy(rules), tools=[pay])
    asyncio.run(play())
    assert not gate.runs.get("r").pending


def test_a_long_chat_that_finishes_at_every_turn_is_not_read_again(monkeypatch):
    async def chat(turns):
        for turn in turns:
            await gate.hear("r", f"Turn {turn}.")
            assert not (await gate.finish("r", f"Answer {turn}.")).objection

    gate, folded = Gate(None, journal="runs.db"), []
    asyncio.run(chat(range(30)))
    monkeypatch.setattr("endstop.runtime.engine.log.unseal", folded.append)
    asyncio.run(chat(range(30, 33)))
    assert not folded
