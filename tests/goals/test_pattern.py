import json
import time
from dataclasses import replace

import pytest

from endstop import Agent, Approve, Budget, Reject, UsageError, Why, tool
from endstop.core.note_graphs import graphs
from endstop.goals import (
    BDI,
    Action,
    Evidence,
    GoalKind,
    GoalManager,
    Percept,
    Recipe,
    Reflex,
    Request,
    approved_by,
    overdue,
)
from endstop.testing import FunctionModel
from tests.patterns.suite import Case, Suite, run_embedded
from tests.support import policy

LOG = GoalKind("log", "Write a line about it in the log book.", lambda facts: "record" in facts, needs=["fact"])


async def look_up(run):
    return [Percept("a", "fact", (await run.call("lookup", query="a")).value, "lookup")]


def reply(messages):
    prompt = messages[-1].text
    if prompt.startswith("Which goals"):
        return json.dumps({"goals": [{"kind": "log", "subject": "a"}]})
    tool = "missing" if "There were none." in prompt else "record"
    return json.dumps({"reason": "asked", "actions": [{"tool": tool, "args": {"text": "a"}}], "assumes": ["fact"]})


class TestBDI(Suite):
    case = Case(
        BDI(GoalManager(LOG, subjects=["a"]), perceive=look_up),
        reply,
        expect=lambda report: report["log:a"]["status"] == "achieved",
        task="Log a.",
        writes=("a",),
        offers_after=1,
    )

    @pytest.mark.heavy
    @pytest.mark.slow
    def test_on_the_embedded_model(self):
        run_embedded(self.case.pattern, "Log a.", steps=3, tools=self.case.start()[0].tools)


class House:
    """Each room is painted in three coats. `then[n]` is what changes once n things were done."""

    def __init__(self, then=()):
        self.done, self.told, self.then = [], [], dict(then)
        self.seen = {"colour": "red", "sample": "red", "smoke": 0, "requests": []}

    def run(self, task=(("paint", "hall"),), *, agent=(), **options):
        @tool(effect="read")
        def look() -> dict:
            self.seen |= self.then.pop(len(self.done), {})
            return self.seen

        def work(what: str) -> str:
            self.done.append(what)
            return what

        kinds = [
            GoalKind(name, name, lambda facts: facts.get("work", "").endswith("3"), needs=["colour"], conflicts=clash)
            for name, clash in [("paint", []), ("paper", ["paint"])]
        ]
        usual = {"settle": 0, "perceive": self.perceive, "planner": self.plan, "escalate": self.escalate}
        design = BDI(GoalManager(*kinds), **usual | {"evidence": {"colour": Evidence(sources=2)}} | options)
        model = FunctionModel(lambda messages: "no idea")
        self.agent = Agent(model, tools=[look, work], pattern=design, journal=":memory:", **dict(agent))
        keys = ("kind", "subject", "priority", "deadline")
        text = task if isinstance(task, str) else json.dumps([dict(zip(keys, each, strict=False)) for each in task])
        return self.agent.run_sync(text, run_id="r")

    async def perceive(self, run):
        seen = (await run.call("look")).value
        facts = [("colour", "colour"), ("colour", "sample"), ("smoke", "smoke")]
        percepts = [Percept(room, fact, seen[by], by) for room in ("hall", "attic") for fact, by in facts]
        return percepts + [Request(**each) for each in seen["requests"]]

    async def plan(self, run, goal, beliefs):
        coats = [f"{goal.subject} {beliefs.about(goal.subject)['colour']} {coat}" for coat in (1, 2, 3)]
        return Recipe(goal.kind.name, [Action("work", {"what": coat}) for coat in coats], assumes=["colour"])

    async def escalate(self, run, subject, reason):
        await run.step("page", self.told.append, reason)

    @property
    def story(self):
        return " ".join("".join(word[0] for word in what.split()) for what in self.done)


BLUE = {"colour": "blue", "sample": "blue"}
URGENT = {"requests": [{"kind": "paint", "subject": "attic", "priority": "high"}]}
WITHDRAWN = {"requests": [{"kind": "paint", "subject": "hall", "withdrawn": True}]}


@pytest.mark.parametrize(
    ("commitment", "change", "story"),
    [
        ("blind", BLUE, "hr1 hr2 hr3"),
        ("single_minded", BLUE, "hr1 hb1 hb2 hb3"),
        ("open_minded", BLUE, "hr1 hb1 hb2 hb3"),
        ("blind", URGENT, "hr1 hr2 hr3 ar1 ar2 ar3"),
        ("single_minded", URGENT, "hr1 hr2 hr3 ar1 ar2 ar3"),
        ("open_minded", URGENT, "hr1 ar1 ar2 ar3 hr2 hr3"),
        ("single_minded", WITHDRAWN, "hr1 hr2 hr3"),
        ("open_minded", WITHDRAWN, "hr1"),
    ],
)
def test_commitment(commitment, change, story):
    house = House({1: change})
    assert house.run(commitment=commitment).why is Why.DONE and house.story == story


def test_a_suspended_plan_is_checked_before_it_goes_on():
    house = House({1: URGENT, 4: BLUE})
    house.run()
    assert house.story == "hr1 ar1 ar2 ar3 hb1 hb2 hb3"
    nodes = graphs(house.agent.runs.events("r"))["goals"]
    assert [nodes[f"paint:hall/{n}"].status for n in (1, 2)] == ["abandoned", "achieved"]


@pytest.mark.parametrize("commitment", ["blind", "open_minded"])
@pytest.mark.parametrize(("sample", "told"), [(None, "missing"), ("green", "conflicts")])
@pytest.mark.parametrize("after", [0, 1])
def test_bad_evidence_halts_whatever_the_commitment(commitment, sample, told, after):
    house = House({after: {"sample": sample}})
    outcome = house.run(commitment=commitment)
    assert outcome.why is Why.SAFE_HALT and told in outcome.detail and house.told == [outcome.detail]
    assert len(house.done) == after == len(outcome.value["paint:hall"]["actions"])


def test_reconsideration_is_budgeted():
    house = House({n: dict.fromkeys(BLUE, f"{n}") for n in range(1, 9)})
    outcome = house.run(reconsiderations=2)
    assert (outcome.why, house.story, len(house.told)) == (Why.ESCALATED, "hr1 h11 h21", 1)


def test_each_deliberation_is_budgeted_and_cannot_write():
    async def dithering(run, goal, beliefs):
        assert (await run.call("work", what="early")).status == "denied"
        while True:
            await run.ask("Well?")

    house = House()
    outcome = house.run(planner=dithering, deliberation=Budget(steps=2), reconsiderations=1)
    assert (outcome.why, outcome.usage.steps, house.done) == (Why.ESCALATED, 4, [])


def test_a_plan_that_the_policy_would_stop_half_way_is_not_begun():
    rules = policy("others: allow\ntools:\n  work: {require: {two: count(work) < 2}}")
    outcome = (house := House()).run(agent={"policy": rules})
    assert outcome.why is Why.ESCALATED and "would be denied" in outcome.detail and house.done == []


@pytest.mark.parametrize(("decision", "story"), [(Approve("kim"), "hr1 hr2 hr3"), (Reject("kim"), "")])
def test_a_person_can_be_an_adoption_filter(decision, story):
    house = House()
    (pending,) = house.run(filters=[approved_by("owner")], reconsiderations=0).pending
    assert "hall red 3" in pending.text and house.done == []
    house.agent.runs.decide("r", pending.id, decision)
    assert (house.agent.resume_sync("r").why is Why.DONE) == bool(story) and house.story == story


def test_what_changes_while_a_person_decides_is_seen_before_acting():
    house = House()
    (pending,) = house.run(filters=[approved_by("owner")]).pending
    house.seen |= BLUE
    house.agent.runs.decide("r", pending.id, Approve("kim"))
    assert "hall blue 1" in house.agent.resume_sync("r").pending[0].text and house.done == []


@pytest.mark.parametrize(("seconds", "story", "asked"), [(30, "hr1", "hall red 2"), (90, "", "hall blue 1")])
def test_an_approved_call_is_not_made_on_evidence_that_went_stale_meanwhile(monkeypatch, seconds, story, asked):
    house, rules = House(), policy("others: allow\ntools:\n  work: {approve: {owner: 'True'}}")
    (pending,) = house.run(agent={"policy": rules}, evidence={"colour": Evidence(sources=2, max_age=60)}).pending
    later = time.time_ns() + seconds * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    house.seen |= {} if story else BLUE
    house.agent.runs.decide("r", pending.id, Approve("kim"))
    assert (house.agent.resume_sync("r").pending[0].args["what"], house.story) == (asked, story)
    assert house.agent.replay_sync("r").why is Why.AWAITING_APPROVAL


def test_a_goal_that_is_asked_for_again_is_reopened_if_it_is_no_longer_met():
    hot = {"hall": 1, "attic": 1}

    async def perceive(run):
        hot.update({1: {"hall": 0}, 2: {"hall": 1, "attic": 0}, 3: {"hall": 0}}.get(len(run.calls), {}))
        alerts = [Request("cool", room) for room in hot if hot[room]]
        return alerts + [Percept(room, "hot", value, "probe") for room, value in hot.items()]

    async def plan(run, goal, beliefs):
        return Recipe("It is hot.", [Action("vent", {"room": goal.subject})])

    def vent(room: str) -> None:
        vented.append(room)

    vented, cool = [], GoalKind("cool", "Cool it.", lambda facts: not facts["hot"], needs=["hot"])
    design = BDI(GoalManager(cool), perceive=perceive, planner=plan)
    assert Agent(FunctionModel(str), tools=[vent], pattern=design).run_sync("[]").why is Why.DONE
    assert vented == ["hall", "attic", "hall"]


def test_a_failed_goal_leaves_the_others_to_be_met():
    house = House()
    outcome = house.run([("paint", "hall", None, "2001-01-01"), ("paint", "attic")], monitors=[overdue])
    assert (outcome.why, house.story) == (Why.ESCALATED, "ar1 ar2 ar3") and "deadline" in outcome.detail


def test_of_two_goals_in_conflict_the_higher_is_pursued():
    report = House().run([("paint", "hall"), ("paper", "hall", "high")]).value
    assert [goal["status"] for goal in report.values()] == ["dropped", "achieved"]


SMOKE = Reflex("smoke", "smoke", lambda level: level > 0, act=lambda room: Action("work", {"what": f"vent {room}"}))


@pytest.mark.parametrize(
    ("changes", "story", "why"),
    [
        ({}, "hr1 vh va hr2 hr3", Why.DONE),
        ({"escalate": "reconsider"}, "hr1 vh va hr1 hr2 hr3", Why.DONE),
        ({"escalate": "halt"}, "hr1 vh va", Why.SAFE_HALT),
        ({"goal": "paint"}, "hr1 vh va hr2 hr3 ar1 ar2 ar3", Why.DONE),
        ({"act": lambda room: Action("absent")}, "hr1", Why.SAFE_HALT),
    ],
)
def test_a_reflex_fires_once_before_the_plan_and_escalates_as_it_says(changes, story, why):
    house = House({1: {"smoke": 1}})
    outcome = house.run(reflexes=[replace(SMOKE, **changes)], commitment="blind")
    assert (house.story, outcome.why, outcome.usage.steps) == (story, why, 0)


@pytest.mark.parametrize("task", ["[]", "[1]", '{"kind": "paint"}', '{"kind": "fly", "subject": "x"}', "Do something"])
def test_an_unclear_task_does_nothing(task):
    outcome = (house := House()).run(task)
    assert (outcome.why, house.done) == (Why.NEEDS_CLARIFICATION, []) and outcome.detail


def test_cycles_are_bounded():
    assert House().run(cycles=2).why is Why.SAFE_HALT


@pytest.mark.parametrize(
    "options", [{"commitment": "firm"}, {"reconsiderations": -1}, {"reflexes": [replace(SMOKE, goal="flee")]}]
)
def test_bad_settings(options):
    with pytest.raises(UsageError):
        BDI(GoalManager(LOG), **options)


async def says_no(*given):
    return False


@pytest.mark.parametrize(
    "mistake",
    [
        {"filters": [says_no]},
        {"monitors": [lambda intention, beliefs: False]},
        {"monitors": [says_no]},
        {"reflexes": [Reflex("smoke", "smoke", says_no, act=lambda room: Action("work", {"what": "vent"}))]},
    ],
)
def test_a_check_that_gives_no_verdict_lets_nothing_be_done(mistake):
    house = House()
    with pytest.raises(UsageError, match=r"gave False|is async"):
        house.run(**mistake)
    assert house.done == []


def pursuit(achieved, reading):
    @tool(effect="read")
    def lookup(query: str) -> float:
        return reading

    def record(text: str) -> None:
        pytest.fail("It acted.")

    design = BDI(GoalManager(replace(LOG, achieved=achieved)), perceive=look_up)
    agent = Agent(FunctionModel(reply), tools=[lookup, record], pattern=design, journal=":memory:")
    return agent.run_sync('{"kind": "log", "subject": "a"}')


@pytest.mark.parametrize("achieved", [says_no, lambda facts: "Not yet.", lambda facts: float("nan")])
def test_only_true_achieves_a_goal(achieved):
    with pytest.raises(UsageError, match="`achieved` of log"):
        pursuit(achieved, 1)


@pytest.mark.parametrize("reading", ["nan", "inf", "-inf"])
def test_a_tools_reading_that_is_not_finite_is_no_evidence(reading):
    outcome = pursuit(LOG.achieved, float(reading))
    assert outcome.why is Why.SAFE_HALT and "missing" in outcome.detail


def test_unreadable_plans_escalate_although_each_cycle_perceives_the_same():
    @tool(effect="read")
    def lookup(query: str) -> str:
        return "unchanged"

    pattern = BDI(GoalManager(LOG, subjects=["a"]), perceive=look_up)
    agent = Agent(FunctionModel(lambda _: "I can't."), tools=[lookup], pattern=pattern, journal=":memory:")
    outcome = agent.run_sync('{"kind": "log", "subject": "a"}')
    assert outcome.why == Why.ESCALATED and "No plan was made" in outcome.detail
