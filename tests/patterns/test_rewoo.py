import asyncio
import json
from functools import partial

import pytest

from endstop import Approve, Budget, Reject, tool
from endstop.patterns import Plan, PlanStep, rewoo
from tests.patterns.helpers import by_words, listening, nodes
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
    @pytest.mark.slow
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


def overlapping(plan, **options):
    """The most calls that were at work together. Every step must go through."""
    working, most = set(), [0]

    async def work(name):
        working.add(name)
        most.append(len(working))
        await asyncio.sleep(0.02)
        working.remove(name)
        return name

    @tool(effect="read")
    async def lookup(query: str) -> str:
        return await work(query)

    @tool(effect="read")
    async def log_in() -> str:
        return await work("log_in")

    @tool
    async def record(text: str) -> str:
        return await work(text)

    _, agent, outcome = Case(rewoo, following(plan), None).run(tools=[lookup, log_in, record], **options)
    assert agent.replay_sync(RUN) == outcome and {node.status for node in nodes(agent, "rewoo")} == {"ok"}
    return max(most)


def test_reads_that_do_not_need_each_other_run_at_once_and_never_across_a_write():
    a, b, c, after_a = (("lookup", {"query": query}) for query in ("a", "b", "c", "#E1!"))
    assert overlapping(planned(a, after_a, b, c)) == 3
    assert overlapping(planned(a, RECORD, b)) == 1


def test_reads_keep_their_order_where_the_policy_needs_it():
    rule = policy(
        "others: allow\ntools: {log_in: {effect: read}, lookup: {effect: read, require: {in: count(log_in) > 0}}}"
    )
    assert overlapping(planned(("log_in", {}), LOOKUP, ("lookup", {"query": "b"})), policy=rule) == 2


@pytest.mark.parametrize("reply", ["", "NO_RESULT", "I'm sorry, I can't tell. **NO_RESULT**"])
def test_an_llm_step_with_no_usable_reply_fails_like_any_other(reply):
    script = by_words(("Evidence", "42"), ("reply NO_RESULT", reply), ("Try again", ""), ("", GOOD))
    world, agent, outcome = Case(rewoo, script, None).run()
    assert [node.status for node in nodes(agent, "rewoo")] == ["ok", "failed", "skipped"]
    assert (outcome.why, world.wrote) == ("done", [])


@pytest.mark.parametrize("value", ["NaN", "[" * 97 + "]" * 97, "[" * 150 + "]" * 150], ids=["nan", "deep", "deeper"])
def test_a_plan_that_the_journal_cannot_hold_is_asked_for_again(value):
    plan = planned(("LLM", {"prompt": 0})).replace("0", value)
    assert Case(rewoo, following(plan), None).run()[2].why == "no_answer"


def mailing(to):
    sent = []

    @tool(effect="read")
    def find() -> dict:
        return {"people": [{"e-mail": "ann@x.example", "name": "Ann", "title": None}]}

    def mail(to: str) -> None:
        sent.append(to)

    script = following(planned(("find", {}), ("mail", {"to": to})))
    return Case(rewoo, script, None).run(tools=[find, mail])[2].why, sent


@pytest.mark.parametrize(
    ("to", "sent"),
    [
        ("#E1.people[0].name", ["Ann"]),
        ("#E1['people'][-1][\"e-mail\"]", ["ann@x.example"]),
        ("To #E1.people.0.name, in #E1E1E1, seat E1.", ["To Ann, in #E1E1E1, seat E1."]),
        ("#E1.people[1].name", []),
        ("Dear #E1.people[0].title", []),
    ],
)
def test_a_reference_is_resolved_or_its_step_is_not_run(to, sent):
    assert mailing(to) == ("done", sent)


@pytest.mark.parametrize(
    "to",
    ["#E1.people[*].name", "#E1.people[0:1]", "#E1.people.first()", "#E1.people[0].e-mail", "#E1->name", "#E1_name",
     "${E1}", "{{#E1.name}}", "#e1", "E1.people[0].name", "$E1", "<E1>"],
)  # fmt: skip
def test_a_reference_in_another_syntax_refuses_the_plan(to):
    assert mailing(to) == ("blocked", [])


@pytest.mark.parametrize(
    ("replies", "paid"),
    [(["**4**"], [(4, [4])]), (["It is 4, not 5.", "4"], [(4, [4])]), (["four", "true", "[4]"], [])],
)
def test_an_llm_step_fills_a_number_or_fails(replies, paid):
    made, left = [], iter(replies)

    def credit(amount: float, parts: list[int]) -> None:
        made.append((amount, parts))

    def reply(messages):
        return next(left) if messages[0].text.startswith("A tenth") else "Done."

    think = PlanStep("", "LLM", {"prompt": "A tenth of 40?"})
    plan = Plan([think, PlanStep("", "credit", {"amount": "#E1", "parts": ["#E1"]})])
    Case(partial(rewoo, plan=plan), reply, None).run(tools=[credit])
    assert made == paid


def test_a_reference_in_a_tuple_is_filled_like_one_in_a_list():
    step = PlanStep("Tell her.", "mail", {"to": ("#E1", "bob")})
    assert step.needs == [1] and step.call({1: "ann"}).args == {"to": ["ann", "bob"]}
