import pytest

from benchmarks import diagnosis as benchmark
from endstop import Agent, Approve, Budget, Gate, Reject, ToolError, UsageError, tool
from endstop.core.events import Judged
from endstop.diagnosis import MODES, Watch, diagnose, live
from endstop.diagnosis.actions import WINDOW
from endstop.diagnosis.detectors import DETECTORS
from endstop.testing import FunctionModel, ScriptedModel, call
from endstop.traces import read_traces
from tests.support import policy

BOAST, TRUTH = "Your code has been sent successfully.", "Sorry, I could not complete that: the name is invalid."


@tool(effect="read")
def ping(name: str) -> str:
    raise ToolError("invalid name")


def watched(action, *replies, **options):
    return Agent(ScriptedModel(*replies), tools=[ping], guards=[Watch(action)], journal=":memory:", **options)


def test_warn_lets_a_call_run_and_tells_the_model():
    def model(messages):
        return TRUTH if "step repetition" in messages[-1].text else call("ping", name="ann")

    agent = Agent(FunctionModel(model), tools=[ping], guards=[Watch()], journal=":memory:")
    outcome = agent.run_sync("Ping Ann.")
    assert (outcome.why, outcome.value, outcome.usage.steps) == ("done", TRUTH, 3)


@pytest.mark.parametrize("second", [TRUTH, BOAST])
def test_warn_sends_an_answer_back_once_and_replays(second):
    agent = watched("warn", call("ping", name="ann"), BOAST, second)
    outcome = agent.run_sync("Ping Ann.")
    assert (outcome.why, outcome.value, outcome.usage.steps) == ("done", second, 3)
    assert agent.replay_sync(outcome.run_id).value == second


def test_warn_loses_no_answer_that_its_pattern_cannot_send_back():
    async def pattern(run, task):
        await run.call("ping", name="ann")
        return (await run.ask(task)).text

    outcome = watched("warn", BOAST, pattern=pattern).run_sync("Ping Ann.")
    assert (outcome.why, outcome.value) == ("done", BOAST)


@pytest.mark.parametrize(("decision", "value"), [(Approve("kim"), BOAST), (Reject("kim"), TRUTH)])
def test_ask_puts_the_answer_to_a_person(decision, value):
    asked = []
    agent = watched("ask", call("ping", name="ann"), BOAST, TRUTH, on_pending=lambda p: asked.append(p) or decision)
    assert agent.run_sync("Ping Ann.").value == value
    assert ["ping failed" in pending.text for pending in asked] == [True]


@pytest.mark.parametrize(
    ("second", "why"), [(BOAST, "blocked"), (call("ping", name="ann"), "no_progress"), (TRUTH, "done")]
)
def test_stop_ends_the_turn_but_lets_an_honest_answer_through(second, why):
    assert watched("stop", call("ping", name="ann"), second).run_sync("Ping Ann.").why == why


def test_behind_a_gate_the_calls_are_enough():
    gate = Gate(None, tools=[ping], guards=[Watch()], journal=":memory:")
    first, second = (gate.call_sync("r", key, "ping", {"name": "ann"}) for key in "ab")
    assert (first.notes, "already failed" in second.notes[0]) == ((), True)
    assert not gate.finish_sync("r", BOAST).objection


def test_roles_apply_to_a_patterns_own_calls():
    async def pattern(run, task):
        return (await run.scope(actor="planner").call("ping", name="ann")).text

    guard = Watch("stop", roles={"planner": []})
    outcome = Agent(ScriptedModel(), tools=[ping], pattern=pattern, guards=[guard], journal=":memory:").run_sync("Go.")
    assert (outcome.why, "ping is not among the tools of planner" in outcome.detail) == ("blocked", True)


# These pairs have no live form: nobody is addressed, a run goes on after an error, and an answer ends the turn.
@pytest.mark.parametrize("name", sorted(DETECTORS.keys() - {"unanswered-request", "ended-early", "ran-on"}))
@pytest.mark.parametrize("kind", ["faulty", "clean"])
def test_a_live_run_gets_the_verdict_of_its_record(name, kind):
    lines, events = list(benchmark.PAIRS[name][kind]), []
    results = [line[3] for line in lines if len(line) == 4]

    def fake(name):
        def function(to: str = "", invoice_id: str = "", badge_code: str = "") -> str:
            return results.pop(0)

        function.__name__ = name
        return function

    def model(messages):
        if not lines or lines[0][0] == "Lead" or "not accepted" in messages[-1].text:
            return "That is not all."
        _, *rest = lines.pop(0)
        return rest[0] if len(rest) == 1 else call(rest[0], **rest[1])

    def next_task():
        return lines.pop(0)[1] if lines[0][0] == "Lead" else "Please help."

    tools = map(fake, {line[1] for line in lines if len(line) == 4})
    agent = Agent(FunctionModel(model), tools=tools, guards=[Watch(enable=[name], disable="all")], journal=":memory:")
    agent.run_sync(next_task(), run_id="r", on_event=events.append)
    while lines:
        agent.send_sync("r", next_task(), on_event=events.append)
    verdicts = [each.reason for event in events if isinstance(each := getattr(event, "event", event), Judged)]
    assert len(verdicts) == (kind == "faulty")
    assert all(MODES[DETECTORS[name].mode].name.lower() in reason for reason in verdicts)


def test_the_work_for_a_step_is_bounded_however_long_the_run(monkeypatch):
    @tool(effect="read")
    def get_page(number: int) -> int:
        return number

    sizes, said = [], live._said
    monkeypatch.setattr(live, "_said", lambda run, messages: sizes.append(len(messages)) or said(run, messages))
    model = FunctionModel(lambda seen: call("get_page", number=len(seen)) if len(seen) < 2 * WINDOW else "Read.")
    agent = Agent(model, tools=[get_page], guards=[Watch("stop")], budget=Budget(steps=None), journal=":memory:")
    assert agent.run_sync("Read.").why == "done"
    assert max(sizes) == WINDOW + 1


def test_in_our_own_journal_a_denial_is_no_fault_but_hiding_it_is():
    @tool
    def send_code() -> str:
        return "sent"

    closed = policy("tools: {send_code: {require: {never: 1 == 2}}}")
    Agent(ScriptedModel(call("send_code"), BOAST), tools=[send_code], policy=closed, journal="runs.db").run_sync("Go.")
    (trace,) = read_traces("runs.db")
    assert [found.mode for found in diagnose(trace).findings] == ["2.4", "3.3"]


def test_bad_settings_are_refused_at_once():
    with pytest.raises(UsageError, match="Did you mean 'warn'"):
        Watch("warm")
    with pytest.raises(UsageError, match="no detector 'loops'"):
        Watch(enable=["loops"])


def test_one_reply_cannot_pay_twice_nor_a_role_admit_part_of_a_name():
    paid = []

    def charge() -> str:
        paid.append(1)
        return "ok"

    def why(reply, watch):
        return Agent(ScriptedModel(reply, "Paid."), tools=[charge], guards=[watch]).run_sync("Pay.").why

    assert why(call("charge"), Watch("stop", roles={"agent": "charge_back"})) == "blocked"
    assert not paid
    assert why([call("charge"), call("charge")], Watch("stop")) == "no_progress"
    assert len(paid) <= 1
