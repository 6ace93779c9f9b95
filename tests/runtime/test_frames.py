"""Frames in a run: what the model sees, resume and replay, parallel branches, the Gate and the audit."""

import asyncio

import pytest

from endstop import Agent, Answer, Approve, Budget, Gate, ToolError, tool
from endstop.core.effects import ToolCall
from endstop.core.errors import UsageError
from endstop.core.events import Shadowed
from endstop.core.outcome import BudgetExceeded, Stop, Why
from endstop.patterns import atomic, react
from endstop.teams import END, USER, Edge, Role, Team
from endstop.testing import FunctionModel, ScriptedModel, call
from endstop.traces import read_traces
from endstop.traces.audit import Auditor
from tests.support import policy

TEXT = """
    tools:
      look: {effect: read, after: seen = True}
      pay: {args: {amount: int}, approve: {boss: args.amount > 100}}
    frames:
      main: {tools: [study, pay]}
      study:
        instructions: Study the topic.
        state: {seen: bool = False}
        tools: [look, study, pay]
        enter: {args: {topic: str}}
        leave: {args: {finding: str}, require: {looked: seen}}
"""
RULES = policy(TEXT)
STUDY, LOOK, LEAVE = call("study", topic="a"), call("look"), call("leave_study", finding="found a")


class World:
    """`scripts` holds the replies for main and for each topic."""

    def __init__(self, **scripts):
        self.scripts, self.prompts, self.paid = scripts, [], []

        @tool(effect="read")
        async def look() -> str:
            await asyncio.sleep(0)
            return "a clue"

        @tool
        async def pay(amount: int) -> str:
            self.paid.append(amount)
            return "paid"

        self.tools = [look, pay]

    def reply(self, messages):
        self.prompts.append(list(messages))
        task = next(each.text for each in messages if each.role == "user")
        script = self.scripts[task.split('"')[3] if task.startswith("The arguments") else "main"]
        turn = sum(each.role == "assistant" for each in messages)
        return script[turn] if turn < len(script) else "done"

    def agent(self, rules=RULES, **options):
        return Agent(FunctionModel(self.reply), tools=self.tools, policy=rules, **{"journal": "runs.db"} | options)

    @property
    def results(self):
        return [each.text for each in self.prompts[-1] if each.role == "tool"]


def nested():
    inner = [call("leave_study", finding="early"), LOOK, call("pay", amount=2), call("leave_study", finding="found b")]
    return World(main=[STUDY, call("pay", amount=1)], a=[LOOK, call("study", topic="b"), "I am done.", LEAVE], b=inner)


def test_a_frame_is_a_conversation_of_its_own_and_its_caller_gets_only_the_answer():
    world = nested()
    assert world.agent().run_sync("go").why == "done" and world.paid == [2, 1]
    assert world.results == ['{"finding":"found a"}', "paid"]
    texts = [each.text for prompt in world.prompts for each in prompt]
    assert any("[looked]" in text for text in texts), "the caller's `seen` must not count for the callee"
    assert any("call leave_study" in text and "Nobody reads" in text for text in texts)


def test_a_run_resumes_from_every_step_and_replays():
    for steps in range(1, 11):
        world = nested()
        assert world.agent(budget=Budget(steps=steps)).run_sync("go", run_id=f"r{steps}").why == "budget_steps"
        assert world.agent().resume_sync(f"r{steps}", budget=Budget()).why == "done"
        assert world.paid == [2, 1] and len(world.prompts) == 11
        assert world.agent().replay_sync(f"r{steps}").why == "done" and len(world.prompts) == 11


def test_a_crash_between_any_two_events_of_a_boundary_leaves_no_doubt():
    world = World(main=[STUDY], a=[LOOK, LEAVE])
    agent = world.agent()
    agent.run_sync("go", run_id="whole")
    rows = list(agent.journal.read("whole"))
    for length in range(2, len(rows)):
        cut = world.agent(journal=f"cut{length}.db")
        cut.journal.commit(rows[:length], [], durable=False)
        assert cut.resume_sync("whole").why == "done" and world.results == ['{"finding":"found a"}']


def test_an_approval_inside_a_frame_waits_and_a_new_turn_cannot_jump_out():
    world = World(main=[STUDY], a=[call("pay", amount=200), LOOK, LEAVE])
    agent = world.agent(budget=Budget(steps=3))
    (pending,) = agent.run_sync("go", run_id="r").pending
    agent.runs.decide("r", pending.id, Approve("ada"))
    assert agent.resume_sync("r").why == "budget_steps" and world.paid == [200]
    with pytest.raises(UsageError, match="inside a sub-task"):
        agent.send_sync("r", "more")
    assert agent.resume_sync("r", budget=Budget()).why == agent.send_sync("r", "more").why == "done"


def test_while_a_frame_is_open_no_other_branch_can_call_or_enter():
    world = World(main=[[STUDY, call("study", topic="b"), call("pay", amount=1)]], a=[LOOK, LEAVE])
    agent = world.agent()
    assert agent.run_sync("go", run_id="r").why == agent.replay_sync("r").why == "done"
    assert ["[frame]" in text for text in world.results] == [False, True, True] and not world.paid


def test_a_call_that_was_waiting_for_approval_does_not_run_in_a_frame_opened_since():
    world = World(main=[[call("pay", amount=200), STUDY]], a=[call("pay", amount=300), LOOK, LEAVE])
    agent = world.agent()
    outer, inner = agent.run_sync("go", run_id="r").pending
    agent.runs.decide("r", outer.id, Approve("ada"))
    assert [each.id for each in agent.resume_sync("r").pending] == [inner.id] and not world.paid


def test_a_frame_that_is_entered_by_hand_lets_nothing_else_through():
    async def pattern(run, task):
        await run.perform(ToolCall("study", {"topic": "a"}))
        assert (await run.call("pay", amount=1)).rules == ("frame",)
        return "done"

    world = World()
    outcome = world.agent(pattern=pattern).run_sync("go")
    assert outcome.why == "answer_rejected" and "still open" in outcome.detail and not world.paid


def stalled():
    """The inner of two frames waits for an approval. Told to leave, each finds that it must look first."""
    ending = [LEAVE, LOOK, LEAVE]
    return World(main=[STUDY], a=[call("study", topic="b"), *ending], b=[call("pay", amount=200), *ending])


@pytest.mark.parametrize("how", ["race", "budget"])
@pytest.mark.parametrize("then", [[], [1]])
def test_an_abandoned_frame_is_left_by_its_own_rules_before_its_caller_goes_on(how, then):
    async def pattern(run, task):
        if how == "race":
            await run.race(run.call(STUDY), run.question("Go on?"))
        else:
            with pytest.raises(BudgetExceeded):
                await run.scope(budget=Budget(steps=1)).call(STUDY)
        return [(await run.call("pay", amount=amount)).status for amount in then]

    world = stalled()
    world.scripts["b"] = world.scripts["b"][how == "budget" :]
    agent = world.agent(pattern=pattern, on_pending=lambda it: Answer("Yes.") if it.kind == "question" else None)
    outcome = agent.run_sync("go", run_id="r")
    assert outcome.value == agent.replay_sync("r").value == ["ok"] * len(then) and world.paid == then
    assert not agent.runs.get("r").pending
    for prompt in world.prompts:  # as providers demand
        assert [it.id for each in prompt for it in each.calls] == [each.call_id for each in prompt if each.call_id]
    told = [each.text for each in world.prompts[-1]]
    assert any("no longer wanted" in text for text in told) and any("[looked]" in text for text in told)


def test_a_run_that_is_cancelled_inside_a_frame_takes_another_turn_and_no_other_run_is_touched():
    world = stalled()
    agent = world.agent()
    assert agent.run_sync("go", run_id="r").why == "awaiting_approval"
    agent.runs.cancel("r")
    assert agent.resume_sync("r").why == "cancelled"
    assert agent.run_sync("go", run_id="other").why == "awaiting_approval"
    assert agent.send_sync("r", "more").why == agent.replay_sync("r").why == "done" and not world.paid


def test_an_abandoned_frame_keeps_the_tools_of_the_scope_that_entered_it():
    async def pattern(run, task):
        with pytest.raises(BudgetExceeded):
            await run.scope(budget=Budget(steps=1), tools=["study"]).call(STUDY)

    world = World(a=[LOOK, call("pay", amount=1), LEAVE])
    assert world.agent(pattern=pattern).run_sync("go").why == "done" and not world.paid


@pytest.mark.parametrize("narrower", [{"tools": ["study"]}, {"read_only": True}])
def test_a_scope_narrows_the_frames_inside_it(narrower):
    world = World(main=[STUDY], a=[call("study", topic="b"), LOOK, LEAVE], b=[call("pay", amount=1), LOOK, LEAVE])
    outcome = world.agent(pattern=lambda run, task: react(run.scope(**narrower), task)).run_sync("go")
    assert outcome.why == "done" and not world.paid


def test_a_scope_that_may_enter_a_frame_gets_the_tools_that_only_the_frame_has():
    world = World(main=[STUDY], a=[call("pay", amount=1), LOOK, LEAVE])
    rules = policy(TEXT.replace("main: {tools: [study, pay]}", "main: {tools: [study]}"))
    outcome = world.agent(rules, pattern=lambda run, task: react(run.scope(tools=["study"]), task)).run_sync("go")
    assert outcome.why == "done" and world.paid == [1]


def test_an_agent_that_is_a_tool_works_in_its_callers_frame():
    world = World(main=[STUDY], a=[call("helper", task="help"), LEAVE])
    helper = Agent(ScriptedModel(LOOK, "looked"), tools=world.tools[:1], name="helper", journal="runs.db")
    world.tools.append(helper.as_tool("Helps."))
    rules = policy(
        TEXT.replace("[look, ", "[helper, look, ").replace("  look: ", "  helper: {effect: read}\n      look: ")
    )
    assert world.agent(rules).run_sync("go").why == "done" and world.results == ['{"finding":"found a"}']


def test_a_member_of_a_team_enters_frames_with_its_own_tools_and_name():
    world = World(a=[call("pay", amount=1), LOOK, LEAVE])

    async def studies(run, task):
        found.append(await run.call(STUDY))
        raise Stop(Why.HANDED_OFF, "enough")

    found, roles = [], [Role("student", tools=["study"], pattern=studies)]
    team = Team(roles, [Edge("work", "student", "answer", USER, END)])
    rules = policy(TEXT.replace("{looked: seen}", "{looked: seen and actor == 'student'}"))
    assert world.agent(rules, pattern=team).run_sync("go").why == "handed_off"
    assert found[0].value == {"finding": "found a"} and not world.paid


def test_a_preview_takes_a_frame_to_have_returned():
    async def pattern(run, task):
        return [each.decision for each in await run.preview([STUDY, STUDY, call("pay", amount=1), LOOK])]

    rules = policy(TEXT.replace("approve: {boss: args.amount > 100}", "require: {studied: called(look)}"))
    assert World().agent(rules, pattern=pattern).run_sync("go").value == ["allow", "allow", "unknown", "deny"]


def test_a_saga_undoes_its_writes_from_inside_an_open_frame():
    paid = []

    @tool(compensate=lambda result, amount: ToolCall("pay", {"amount": -amount}))
    def pay(amount: int) -> None:
        if amount == 13:
            raise ToolError("declined")
        paid.append(amount)

    world = World(main=[STUDY], a=[call("pay", amount=5), call("pay", amount=13)])
    world.tools[1] = pay
    assert world.agent(pattern=atomic(react)).run_sync("go").why == "rolled_back" and paid == [5, -5]


@pytest.mark.heavy
def test_depth_is_not_limited_by_pythons_stack():
    depth = 400
    scripts = {f"t{at}": [call("study", topic=f"t{at + 1}"), LEAVE] for at in range(depth)}
    world = World(main=[call("study", topic="t0")], **scripts | {f"t{depth}": [LEAVE]})
    rules = policy(TEXT.replace(", require: {looked: seen}", ""))
    assert world.agent(rules, budget=Budget(steps=None)).run_sync("go").why == "done"


def test_shadow_mode_records_a_call_in_the_wrong_frame_and_lets_it_through():
    world = World(main=[LOOK, STUDY], a=[LEAVE])
    events = []
    assert world.agent(mode="shadow").run_sync("go", on_event=events.append).why == "done"
    assert world.results[0] == "a clue"
    assert {each.rules for each in events if isinstance(each, Shadowed)} == {("frame",), ("looked",)}


def test_a_gate_keeps_the_stack_across_processes():
    world = World()
    steps = [LOOK, STUDY, LEAVE, LOOK, STUDY, LEAVE, LOOK, LEAVE, LEAVE, LEAVE]
    found = []
    for at, step in enumerate(steps):
        gate = Gate(RULES, tools=world.tools, journal="gate.db")
        found.append(" ".join(gate.call_sync("r", str(at), step.tool, step.args).rules))
        assert bool(gate.finish_sync("r").objection) == (1 <= at < 8)
    assert found == ["frame", "", "looked", "", "", "looked", "", "", "", "frame looked"]


def test_the_audit_follows_the_frames_of_a_journal():
    nested().agent().run_sync("go")
    (trace,) = read_traces("runs.db")
    assert [each.rules for each in Auditor(RULES).audit(trace) if each.rules] == [["looked"]]
    stricter = policy(TEXT.replace("[look, study, pay]", "[look, study]"))
    denied = [each.call.args for each in Auditor(stricter).audit(trace) if each.rules == ["frame"]]
    assert denied == [{"amount": 2}]
