import json
from functools import partial

import pytest

from endstop import Approve, Budget, Reject, tool
from endstop.patterns import Plan, PlanStep, rewoo
from tests.patterns.scripting import by_words, listening, nodes
from tests.patterns.suite import RUN, Case, Suite, World, run_embedded
from tests.support import policy


def planned(*steps):
    return json.dumps({"steps": [{"reason": "It is needed.", "tool": name, "args": args} for name, args in steps]})


LOOKUP, RECORD = ("lookup", {"query": "six"}), ("record", {"text": "first"})
GOOD = planned(LOOKUP, ("LLM", {"prompt": "Shorten: #E1"}), ("record", {"text": "#E2"}))


def following(plan):
    return by_words(("Evidence", "42"), ("Shorten: fact about six", "a fact"), ("", plan))


class TestRewoo(Suite):
    case = Case(rewoo, following(planned(LOOKUP, RECORD)), "42", writes=("first",), offers_after=1)

    @pytest.mark.heavy
    def test_on_the_embedded_model(self):
        run_embedded(rewoo, "Look up the height of Everest.", steps=2, tokens=64, tools=[World().lookup])


ONCE = policy("others: allow\ntools: {record: {require: {once: count(record) < 1}}}")


@pytest.mark.parametrize(
    ("last", "options", "problem"),
    [
        (("lokup", {"query": "x"}), {}, "Did you mean 'lookup'"),
        (("lookup", {"qery": "x"}), {}, "query"),
        (("lookup", {"query": "about #E2"}), {}, "no earlier step"),
        (("LLM", {"text": "x"}), {}, "one argument"),
        (("record", {"text": "#E1"}), {"policy": ONCE}, "[once]"),
        (RECORD, {"budget": Budget(calls={"record": 1})}, "the budget allows 1"),
        (("LLM", {"prompt": "x"}), {"budget": Budget(steps=2)}, "the budget allows 0"),
    ],
)
def test_a_plan_that_cannot_work_is_refused_before_its_first_write(last, options, problem):
    world, _, outcome = Case(partial(rewoo, replans=0), following(planned(RECORD, last)), None).run(**options)
    assert (outcome.why, world.wrote) == ("blocked", []) and problem in outcome.detail


def test_the_planner_mends_a_refused_plan_and_the_graph_follows_the_references():
    script = by_words(("[once]", GOOD), ("Evidence", "42"), ("Shorten", "a fact"), ("", planned(RECORD, RECORD)))
    world, agent, _ = Case(rewoo, script, None).run(policy=ONCE)
    first, second, third = nodes(agent, "rewoo")
    assert world.wrote == ["a fact"] and (second.parents, third.parents, third.status) == (
        (first.id,),
        (second.id,),
        "ok",
    )


@pytest.mark.parametrize(
    ("decision", "why", "wrote"), [(Approve("ann"), "done", ["a fact"]), (Reject("ann"), "blocked", [])]
)
def test_nothing_runs_until_the_plan_is_approved(decision, why, wrote):
    world, agent, outcome = Case(partial(rewoo, approver="lead", replans=0), following(GOOD), None).run()
    (pending,) = outcome.pending
    assert (pending.role, world.read) == ("lead", []) and '#E3 = record({"text":"#E2"})' in pending.text
    agent.runs.decide(RUN, pending.id, decision)
    assert (agent.resume_sync(RUN).why, world.wrote) == (why, wrote)


def test_references_keep_types_and_results_are_not_searched_for_more():
    paid = []

    @tool(effect="read")
    def order() -> dict:
        return {"lines": [{"total": 7}], "note": "#E1.lines"}

    def pay(amount: int, memo: str) -> None:
        paid.append((amount, memo))

    plan = Plan(
        [PlanStep("", "order", {}), PlanStep("", "pay", {"amount": "#E1.lines.0.total", "memo": "For #E1.note."})]
    )
    outcome = Case(partial(rewoo, plan=plan), following(None), None).run(tools=[order, pay])[2]
    assert (paid, outcome.usage.steps) == ([(7, "For #E1.lines.")], 1)


def test_after_a_step_fails_reads_go_on_and_writes_do_not():
    script, prompts = listening(following(planned(LOOKUP, ("lookup", {"query": "#E1.no"}), RECORD, LOOKUP)))
    world, agent, _ = Case(rewoo, script, None).run()
    assert [node.status for node in nodes(agent, "rewoo")] == ["ok", "skipped", "skipped", "ok"]
    assert world.wrote == [] and "#E1.no has no value" in prompts[-1][-1].text
