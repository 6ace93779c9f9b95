"""Actions that take time. The tank's clock is the run's, on which a sleep passes at once."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from endstop import Agent, Budget, Diverged, Run, ToolError, UsageError, tool
from endstop.goals import BDI, Action, Evidence, GoalKind, GoalManager, Percept, Recipe, Reflex
from endstop.testing import FunctionModel
from endstop.worlds.plant import Envelope, Reading, SafetyLayer, Twin, plant_tools

TASK = '{"kind": "fill", "subject": "tank"}'
RELEASE = {"stop": lambda action, result: Action("release")}


class Tank:
    """The pump adds 10 a second, from a level of 20."""

    def __init__(self, monkeypatch, *, says=True):
        self.time, self.level, self.until, self.sent, self.says, self.told = 0.0, 20.0, 0.0, [], says, []
        self.is_stuck = False

        async def sleep(run, seconds):
            self.level += 10 * max(0, min(self.until, self.time + seconds) - self.time)
            self.time += seconds

        async def now(run):
            return start + timedelta(seconds=self.time)

        start = datetime(2030, 1, 1, tzinfo=UTC)
        monkeypatch.setattr(Run, "sleep", sleep)
        monkeypatch.setattr(Run, "now", now)

    def tools(self):
        def pump(seconds: float) -> dict:
            self.sent.append(seconds)
            self.until = self.time + seconds
            return {"running_seconds": seconds} if self.says else {}

        def release() -> None:
            if self.is_stuck:
                raise ToolError("It is stuck.")
            self.until = self.time

        @tool(effect="read")
        def gauge() -> float:
            return round(self.level, 3)

        return [pump, release, gauge]

    async def perceive(self, run):
        level = (await run.call("gauge")).value
        return [Percept("tank", "level", level, "gauge"), Percept("tank", "lid", "on" if level < 30 else "off", "eye")]

    def run(self, *actions, assumes=(), top=100, tools=None, **options):
        async def plan(run, goal, beliefs):
            self.told = list(goal.setbacks)
            return Recipe("Pump.", list(actions), assumes=list(assumes))

        kind = GoalKind("fill", "Fill it.", lambda facts: 45 <= facts["level"] <= top, needs=["level"])
        design = BDI(GoalManager(kind), **{"perceive": self.perceive, "planner": plan} | options)
        return Agent(FunctionModel(str), tools=tools or self.tools(), pattern=design, journal=":memory:").run_sync(TASK)


def pumping(seconds, **more):
    return Action("pump", {"seconds": seconds}, **more)


@pytest.fixture
def tank(monkeypatch):
    return Tank(monkeypatch)


@pytest.mark.parametrize("assumes", [[], ["level"]])
def test_a_running_action_is_sent_once_and_waited_out(tank, assumes):
    outcome = tank.run(pumping(3), assumes=assumes, cycles=3)
    assert (outcome.why, tank.sent, round(tank.level)) == ("done", [3], 50)


def test_the_next_action_waits_for_the_one_before(tank):
    assert tank.run(pumping(1), pumping(2)).why == "done" and (tank.sent, round(tank.level)) == ([1, 2], 50)


def test_a_goal_that_the_action_overshoots_is_not_achieved_unless_it_is_stopped(tank):
    assert tank.run(pumping(5), top=55, reconsiderations=0).why == "escalated" and round(tank.level) == 70
    tank.level = 20
    outcome = tank.run(pumping(5), top=55, **RELEASE)
    assert outcome.value["fill:tank"]["actions"] == ['pump({"seconds":5})', "release({})"] and outcome.why == "done"
    assert tank.until == tank.time and 45 <= tank.level <= 55


def test_monitors_watch_a_running_action_and_a_new_plan_does_not_repeat_it(tank):
    assert tank.run(pumping(3), assumes=["lid"]).why == "done" and tank.sent == [3]
    assert "lid was" in tank.told[0] and "more seconds" in tank.told[0]


def test_an_assumed_number_with_a_tolerance_is_still_watched(tank):
    watched = {"assumes": ["level"], "evidence": {"level": Evidence(tolerance=5)}, "reconsiderations": 0}
    assert tank.run(pumping(3), **watched, **RELEASE).why == "escalated" and tank.until == tank.time < 1


@pytest.mark.parametrize(("options", "said"), [({}, "more seconds"), (RELEASE, "for tank. Left undone")])
def test_a_reflex_fires_during_a_wait_and_the_halt_stops_the_action_or_says_that_it_runs(tank, options, said):
    outcome = tank.run(pumping(3), reflexes=[Reflex("lid", "lid", "off".__eq__, escalate="halt")], **options)
    assert outcome.why == "safe_halt" and said in outcome.detail and (tank.until == tank.time) == bool(options)


def test_an_action_that_cannot_be_stopped_ends_in_a_safe_halt(tank):
    tank.is_stuck = True
    outcome = tank.run(pumping(5), **RELEASE)
    assert outcome.why == "safe_halt" and "may still be running" in outcome.detail


@pytest.mark.parametrize(
    ("action", "options"), [(pumping(3), {"assumes": ["level"]}), (pumping(3, wait=20), {"settle": 0})]
)
def test_a_tool_that_says_nothing_is_waited_for_by_the_plan_or_while_the_facts_move(tank, action, options):
    tank.says = False
    assert tank.run(action, **options).why == "done" and tank.sent == [3] and tank.time < 5


def test_a_plan_that_falls_short_is_made_again_once_the_facts_are_still(tank):
    tank.says = False
    assert tank.run(pumping(1.5)).why == "done" and tank.sent == [1.5, 1.5] and tank.time > 3


def test_a_wait_past_the_limit_is_refused(tank):
    assert "from 0 to 3600 seconds" in tank.run(pumping(3, wait=1e9)).detail and not tank.sent


@pytest.mark.parametrize("options", [{"poll": 0}, {"settle": -1}, {"max_wait": float("nan")}])
def test_bad_times_are_refused(tank, options):
    with pytest.raises(UsageError, match="seconds"):
        tank.run(**options)


def test_a_command_to_a_plant_is_waited_for_and_released_once_its_goal_is_met(tank):
    class Plant:
        def now(self):
            return tank.time

        def sense(self):
            return Reading({"level": tank.level}, tank.time)

        def apply(self, command, until):
            tank.until = until if command["pump"] else tank.time

    twin = Twin(lambda state, command, seconds: {"level": state["level"] + command["pump"] * 10 * seconds}, settle=0.5)
    envelope = Envelope(commands={"pump": (0, 1)}, limits={"level": (0, 95)})
    layer = SafetyLayer(Plant(), twin, envelope, safe={"pump": 0}, period=0.5, watchdog=None)

    async def perceive(run):
        layer.tick()
        return [Percept("tank", "level", (await run.call("plant_read")).value["state"]["level"], "gauge")]

    tools, action = plant_tools(layer, layer.grant(600)), Action("plant_act", {"pump": 1, "seconds": 6})
    outcome = tank.run(action, top=60, tools=tools, perceive=perceive, poll=0.5, settle=0)
    assert (outcome.why, len(outcome.value["fill:tank"]["actions"]), round(tank.level)) == ("done", 2, 45)


def test_a_run_that_planned_again_without_settling_is_left_unchanged_and_goes_on_with_settle_off():
    async def perceive(run):
        return [Percept("tank", "level", 20 + 15 * len(run.calls), "gauge")]

    def pump() -> None: ...

    plan = "Here is my plan:\n\n```json\n" + json.dumps({"reason": "Pump.", "actions": [{"tool": "pump"}]}) + "\n```"
    kind = GoalKind("fill", "Fill it.", lambda facts: facts["level"] >= 45, needs=["level"])
    before = BDI(GoalManager(kind), perceive=perceive, settle=0)
    agent = Agent(
        FunctionModel(lambda _: plan), tools=[pump], pattern=before, budget=Budget(steps=1), journal=":memory:"
    )
    run_id, heads = agent.run_sync(TASK).run_id, agent.runs.verify()
    with pytest.raises(Diverged, match="asks for something else"):
        replace(agent, pattern=replace(before, settle=1)).resume_sync(run_id)
    assert agent.runs.verify() == heads and agent.resume_sync(run_id, budget=Budget(steps=2)).why == "done"
