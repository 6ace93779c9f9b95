import json

import pytest

from endstop import Agent, Approve, Budget, Guard, Reject, Verdict, events
from endstop.guards import NoProgress
from endstop.testing import FunctionModel, call
from tests import shop as shops
from tests.shop import Script, Shop, refund


def guard(stage, verdict):
    """A guard that gives `verdict` at one stage; for calls and results, only for refunds."""

    async def judge(self, run, subject, result=None):
        if getattr(subject, "tool", "refund") == "refund":
            return verdict() if callable(verdict) else verdict
        return None

    return type("Strict", (Guard,), {f"on_{stage}": judge})()


def run(stage, verdict, *replies):
    shop = Shop()
    agent = shop.agent(*replies or [refund(5)], guards=[guard(stage, verdict)])
    return shop, agent, agent.run_sync("card 4111", run_id="r")


@pytest.mark.parametrize("verdict", [Verdict("deny", "No."), lambda: 1 / 0, "yes"])
def test_a_guard_that_denies_or_breaks_stops_the_call(verdict):
    shop, _, outcome = run("call", verdict)
    assert outcome.why == "done" and not shop.paid and "[Strict]" in shop.model.results[-1]


@pytest.mark.parametrize("stage", ["input", "call", "result"])
def test_a_warning_reaches_the_model(stage):
    shop, _, _ = run(stage, Verdict("warn", "Careful."))
    assert shop.paid == [5] and "Careful." in str(shop.model.seen)


@pytest.mark.parametrize(("stage", "hidden"), [("input", b"4111"), ("result", b"refunded")])
def test_redaction_comes_before_the_journal(stage, hidden):
    shop, agent, _ = run(stage, Verdict("redact", "private", "[gone]"))
    assert "[gone]" in str(shop.model.seen) and not any(hidden in row.body for row in agent.journal.read("r"))


def test_a_reply_is_redacted_before_it_is_journalled_or_streamed():
    class Hush(Guard):
        async def on_reply(self, run, reply):
            return Verdict("redact", "private", json.loads(json.dumps(reply).replace("4111", "A")))

    shop, seen = Shop(), []
    agent = shop.agent(refund(5, "4111"), "Card 4111.", guards=[Hush()])
    assert agent.run_sync("go", run_id="r", on_event=seen.append).value == "Card A." and shop.paid == [5]
    assert "4111" not in str(seen[1:]) and events.TextDelta("1.7", "Card A.") in seen


@pytest.mark.parametrize("verdict", [Verdict("deny", "No."), Verdict("ask", "Hm."), Verdict("redact", "x", "text")])
def test_a_refused_reply_runs_nothing(verdict):
    shop = Shop()
    assert (
        shop.agent(refund(5), guards=[guard("reply", verdict)], budget=Budget(steps=4)).run_sync("go").why
        == "budget_steps"
    )
    assert not shop.paid and "[Strict]" in shop.model.seen[-1].text


def test_redacted_arguments_still_face_the_policy():
    shop, _, _ = run("call", Verdict("redact", "more", {"order_id": "A", "amount": 900}))
    assert not shop.paid and "[cap]" in shop.model.results[-1]


def test_an_answer_can_be_redacted():
    _, agent, outcome = run("output", Verdict("redact", "private", "[gone]"))
    assert outcome.value == agent.replay_sync("r").value == "[gone]"


def test_a_withheld_write_still_counts():
    shop, agent, _ = run("result", Verdict("deny", "No."), refund(200), refund(198), refund(150))
    assert shop.paid == [200, 198] and "succeeded" in shop.model.results[2] and "refunded" not in str(shop.model.seen)
    assert agent.replay_sync("r").why == "done"


@pytest.mark.parametrize(("stage", "paid"), [("input", []), ("call", []), ("result", [5]), ("output", [5])])
def test_a_stop_ends_the_turn_for_good(stage, paid):
    shop, agent, outcome = run(stage, Verdict("stop", "Enough."))
    assert outcome.why == agent.resume_sync("r").why == agent.replay_sync("r").why == "blocked" and shop.paid == paid


@pytest.mark.parametrize("stage", ["input", "call", "result", "output"])
def test_a_guard_can_ask_and_is_not_asked_again_while_the_run_waits(stage):
    asked = []
    shop, agent, outcome = run(stage, lambda: asked.append(1) or Verdict("ask", "Look.", role="security"))
    seen = {"input": "card 4111", "result": "refunded", "output": "finished"}
    text = f"Look. The {stage}: {seen[stage]}" if stage in seen else "Look."
    assert [(each.role, each.text) for each in outcome.pending] == [("security", text)]
    assert agent.resume_sync("r").pending == outcome.pending and asked == [1]
    agent.runs.decide("r", outcome.pending[0].id, Approve("ann"))
    assert agent.resume_sync("r").why == "done" and shop.paid == [5]


def test_a_guard_that_was_added_during_a_wait_sees_the_approved_call():
    agent = (shop := Shop()).agent(refund(300))
    agent.runs.decide("r", agent.run_sync("go", run_id="r").pending[0].id, Approve("ann"))
    assert shop.agent(guards=[guard("call", Verdict("deny", "No."))]).resume_sync("r").why == "done" and not shop.paid


@pytest.mark.parametrize(("stage", "hidden"), [("input", "4111"), ("result", "refunded")])
def test_what_a_reviewer_rejects_never_reaches_the_model(stage, hidden):
    verdicts = [Verdict("ask", "Look.")]
    shop, agent, outcome = run(stage, lambda: verdicts.pop() if verdicts else None)
    agent.runs.decide("r", outcome.pending[0].id, Reject("ann"))
    agent.resume_sync("r")
    assert agent.send_sync("r", "Go on.").why == "done" and hidden not in str(shop.model.seen)


def test_a_guards_model_call_is_budgeted_and_not_replayed():
    class Judge(Guard):
        async def on_call(self, run, call):
            reply = await run.scope(model=FunctionModel(lambda _: "unsafe")).ask(f"Is {call.tool} safe?")
            return Verdict("deny", reply.text) if call.tool == "refund" else None

    shop = Shop()
    outcome = shop.agent(refund(5), guards=[Judge()]).run_sync("go", run_id="r")
    assert not shop.paid and outcome.usage.steps == 7 and shop.agent().replay_sync("r").why == "done"
    assert [each.reason for each in shops.events("r", events.Judged)] == ["unsafe"]


def test_a_guard_can_call_no_tool():
    class Meddler(Guard):
        async def on_call(self, run, call):
            await run.call("refund", order_id="A", amount=1)

    shop = Shop()
    shop.agent(guards=[Meddler()]).run_sync("go")
    assert not shop.paid and "can call no tool" in shop.model.results[-1]


def looping(calls, results=lambda n: "same", **options):
    made = []

    def poll(what: str) -> str:
        made.append(what)
        return results(len(made))

    agent = Agent(Script(*(call("poll", what=what) for what in calls)), tools=[poll], journal="runs.db", **options)
    return agent, agent.run_sync("go", run_id="r"), made


@pytest.mark.parametrize(("calls", "length"), [("a" * 30, 4), ("ab" * 15, 8), ("xyz" + "abc" * 10, 15), ([1] * 30, 0)])
def test_a_loop_is_stopped(calls, length):
    agent, outcome, made = looping(calls)
    assert (outcome.why, len(made)) == ("no_progress", length) and agent.resume_sync("r").why == "no_progress"


@pytest.mark.parametrize(
    "options",
    [{"calls": "a" * 12, "results": str}, {"calls": "abacadaeafag"}, {"calls": "a" * 12, "guards": [NoProgress(None)]}],
)
def test_progress_is_let_be(options):
    assert looping(**options)[1].why == "done"


def test_a_guard_is_asked_again_if_other_calls_finished_during_the_wait():
    class Once(Guard):
        async def on_call(self, run, call):
            return Verdict("deny", "Once.") if any(past.wrote for past in run.calls) else None

    shop = Shop()
    shop.agent([refund(201), refund(202)], guards=[Once()], on_pending=lambda _: Approve("ann")).run_sync("go")
    assert shop.paid == [201]


def test_a_cancellation_that_comes_while_the_input_is_judged_is_not_lost():
    class Slow(Guard):
        async def on_input(self, run, text):
            await run.step("meanwhile", lambda: agent.runs.cancel("r"))

    agent = (shop := Shop()).agent(refund(5), guards=[Slow()])
    assert agent.run_sync("go", run_id="r").why == agent.send_sync("r", "again").why == "cancelled" and not shop.paid


@pytest.mark.parametrize("returned", [False, "", 0, True])
def test_a_best_so_far_is_withheld_by_whatever_is_no_verdict(returned):
    async def offering(run, task):
        run.offer("4111")
        await run.ask(task)

    agent = Agent(Script(), pattern=offering, guards=[guard("output", returned)], budget=Budget(steps=0))
    outcome = agent.run_sync("go")
    assert (outcome.why, outcome.value) == ("budget_steps", None)
