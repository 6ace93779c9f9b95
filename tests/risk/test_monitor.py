import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from endstop import Agent
from endstop.core.errors import UsageError
from endstop.core.outcome import Why
from endstop.kernel.guard import Guard, Verdict
from endstop.risk import RiskMonitor, assess
from endstop.testing import FunctionModel, call
from endstop.tools import tool
from endstop.traces import read_traces
from examples.booking.airline import TASK, Airline
from examples.booking.controllers import build
from examples.booking.risk import risk_of
from examples.booking.scripted import Fallible
from tests.cli.runner import cli
from tests.risk.sample_runs import assessed, run
from tests.support import policy

RULES = policy("tools: {a: {}, b: {}, look: {}, wipe: {}}")
RUNS = [run("a", "look", "look")] * 90 + [run("b", "look", "wipe")] * 10


def agent_for(plan, made, threshold, **options):
    def named(name):
        def work() -> str:
            """Do it."""
            made.append(name)
            return f"ok {len(made)}"

        work.__name__ = name
        return tool(work)

    def model(messages):
        done = sum(message.role == "tool" for message in messages)
        return call(plan[done]) if done < len(plan) else "Done."

    guard = RiskMonitor("risk.json", threshold, **options)
    return Agent(
        FunctionModel(model), tools=list(map(named, RULES.tools)), policy=RULES, guards=[guard], journal="j.db"
    )


@pytest.fixture(autouse=True)
def saved(in_empty_folder):
    assessed(RUNS, rules=RULES, refine=3).save("risk.json")


def test_a_run_is_stopped_in_a_risky_state_and_only_there():
    made = []
    assert agent_for(["a", "look", "look"], made, 0.3, action="stop").run_sync("Go.").why == Why.DONE
    agent = agent_for(["b", "look", "wipe"], made, 0.3, action="stop")
    assert agent.run_sync("Go.", run_id="r").why == Why.TOO_RISKY
    assert made == ["a", "look", "look", "b"]
    assert agent.replay_sync("r").why == Why.TOO_RISKY


def test_it_asks_and_another_process_follows_the_run_from_its_start():
    made, plan = [], ["b", "look", "wipe"]
    [pending] = agent_for(plan, made, 0.3, role="lead").run_sync("Go.", run_id="r").pending
    assert (pending.tool, pending.role) == ("look", "lead")
    assert cli("approve", "r", pending.id, "--by", "ada", "--journal", "j.db").code == 0
    [pending] = agent_for(plan, made, 0.3, role="lead").resume_sync("r").pending
    assert (pending.tool, made) == ("wipe", ["b", "look"])


@pytest.mark.parametrize("last", ["b", "wipe"], ids=["never seen", "unsafe already"])
def test_some_states_are_past_any_threshold(last):
    assessed([run("a", "look")] * 50, rules=RULES, states=["called(b)"]).save("risk.json")
    made = []
    assert agent_for(["a", last, "look"], made, 0.99, action="stop").run_sync("Go.").why == Why.TOO_RISKY
    assert made == ["a", last]


@pytest.mark.parametrize("part", ["model", "prompt", "policy"])
def test_a_changed_agent_is_past_any_threshold(part):
    agent = agent_for(["a"], [], 0.99, action="stop")
    agent.run_sync("Go.")
    assess(RULES, read_traces("j.db"), "called(wipe)")[0].save("risk.json")
    same = replace(agent, guards=[RiskMonitor("risk.json", 0.99, action="stop")])
    (other := FunctionModel(lambda messages: call("a") if len(messages) < 2 else "Done.")).name = "other"
    changes = {
        "model": {"model": other},
        "prompt": {"instructions": "Hurry."},
        "policy": {"policy": policy("tools: {a: {}}")},
    }
    changed = replace(same, **changes[part])
    assert same.run_sync("Go.").why == Why.DONE
    outcome = changed.run_sync("Go.")
    assert (outcome.why, f"another {part}," in outcome.detail) == (Why.TOO_RISKY, True)
    trusting = replace(changed, guards=[RiskMonitor("risk.json", 0.99, action="stop", any_agent=True)])
    assert trusting.run_sync("Go.").why == Why.DONE


def test_a_cautious_monitor_uses_the_top_of_the_range():
    assert agent_for(["a"], [], 0.15, action="stop").run_sync("Go.").why == Why.DONE
    assert agent_for(["a"], [], 0.15, action="stop", cautious=True).run_sync("Go.").why == Why.TOO_RISKY


@pytest.mark.heavy
def test_live_runs_with_frames_pass_through_the_states_that_were_saved():
    risk_of("context-free", ".", 30).save("risk.json")
    airline = Airline(random.Random("airline 0"), trouble=0.15)
    agent = build("context-free", Fallible(0), "again.db", airline)
    for threshold, is_stopped in ((0.99, False), (0.3, True)):
        watched = replace(agent, guards=[RiskMonitor("risk.json", threshold, action="stop")])
        assert any(watched.run_sync(TASK).why == Why.TOO_RISKY for _ in range(30)) == is_stopped


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"endstop_risk": 2}, "has format 2"),
        ({"start": {"state": [], "risk": float("nan"), "upper": 1}}, "damaged at start.risk"),
        ({"features": ["nonsense"]}, "nonsense"),
        ({"policy": "{"}, "Save the model again"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(change, said):
    Path("risk.json").write_text(json.dumps(json.loads(Path("risk.json").read_text()) | change))
    with pytest.raises(UsageError, match=said):
        RiskMonitor("risk.json", 0.5)


@pytest.mark.parametrize("text", ["", "[]", "{}", "[" * 100_000], ids=range(4))
def test_another_file_is_no_model(text):
    Path("risk.json").write_text(text)
    with pytest.raises(UsageError, match="is no risk model"):
        RiskMonitor("risk.json", 0.5)


@pytest.mark.parametrize(("threshold", "action"), [(20, "ask"), (float("nan"), "ask"), (0.2, "warn")])
def test_bad_options_are_refused(threshold, action):
    with pytest.raises(UsageError):
        RiskMonitor("risk.json", threshold, action=action)


SEEING = """
context: {tier: str = "free"}
state: {secret: bool = False}
tools:
  send: {}
  fetch: {args: {n: int}, returns: str | None, after: secret = result == "SECRET"}
  read: {effect: read, args: {n: int}, returns: str, ensure: {clean: result != "SECRET"}}
"""


class Withholding(Guard):
    async def on_result(self, run, call, result):
        return Verdict("deny", "It is secret.") if result.value == "SECRET" else None


def watched(first, unsafe, task, guards=(), context=None, **options):
    """A run that calls `first` and then `send`, under a model of 20 such runs. Two of those met a secret."""

    def work(n: int) -> str:
        return "plain" if n % 10 else "SECRET"

    def send() -> str:
        return "sent"

    def model(messages):
        replies = call(first, n=int(next(each.text for each in messages if each.role == "user"))), call("send"), "Done."
        return replies[sum(message.role == "tool" for message in messages)]

    rules, tools = policy(SEEING), [tool(work, name="fetch"), tool(work, name="read", effect="read"), send]
    agent = Agent(FunctionModel(model), tools=tools, policy=rules, guards=guards, journal="seen.db")
    for n in range(20):
        agent.run_sync(str(n))
    assess(rules, read_traces("seen.db"), unsafe, **options)[0].save("risk.json")
    agent = replace(agent, guards=[*guards, RiskMonitor("risk.json", 0.5)])
    assert agent.run_sync("1").why == Why.DONE
    return agent.run_sync(task, context=context)


def test_a_run_that_is_unsafe_from_its_start_makes_no_call():
    outcome = watched("read", "tier == 'gold' and not called(read)", "1", context={"tier": "gold"})
    assert [pending.tool for pending in outcome.pending] == ["read"]


@pytest.mark.parametrize(("unsafe", "why"), [("'clean' in broken_rules", Why.AWAITING_APPROVAL), ("secret", Why.DONE)])
def test_a_read_whose_result_broke_a_rule_is_followed_as_it_was_assessed(unsafe, why):
    assert watched("read", unsafe, "10", states=["last_tool"] if why != Why.DONE else []).why == why


def test_a_withheld_result_that_the_policy_reads_leaves_the_risk_unknown():
    [pending] = watched("fetch", "secret", "10", [Withholding()]).pending
    assert pending.tool == "send" and "withheld" in pending.text
