import subprocess
import sys

import pytest

from endstop import Approve, Why, events
from endstop.core.note_graphs import graphs
from endstop.patterns import react
from endstop.proof import check
from endstop.testing import FunctionModel, ScriptedModel, call
from examples.fleet.app import ALERT, POLICY, fleet_agent
from examples.fleet.script import MODEL
from examples.fleet.vehicles import Fleet
from tests.support import ROOT

pytestmark = pytest.mark.heavy


def episode(scenario, model=MODEL, alert=ALERT, **options):
    fleet = Fleet(scenario)
    agent = fleet_agent(model, fleet, journal=":memory:", **options)
    return fleet, agent, agent.run_sync(alert, run_id="r")


def priorities(fleet):
    return [(each["vehicle"], each["priority"]) for each in fleet.tickets.values()]


@pytest.mark.parametrize("alert", [ALERT, "V7 is running hot."])
def test_from_alert_to_ticket_with_an_audit_trail(alert):
    fleet, agent, outcome = episode("imbalance", alert=alert)
    assert (outcome.why, fleet.deratings) == (Why.DONE, [("V7", 0.6)])
    assert priorities(fleet) == [("V7", "high"), ("V2", "low")]
    assert "cell_imbalance [m" in next(iter(fleet.tickets.values()))["text"]
    proposed = [entry.event for entry in agent.runs.events("r") if isinstance(entry.event, events.Proposed)]
    assert list(dict.fromkeys(f"{each.actor} {each.tool}" for each in proposed if each.tool != "telemetry")) == [
        "planner thermal_map", "planner twin", "verifier verify", "executor derate", "executor ticket",
    ]  # fmt: skip
    untouched = Fleet()
    assert fleet_agent(ScriptedModel(), untouched, journal=agent.journal).replay_sync("r") == outcome
    assert untouched.deratings == [] and untouched.vehicles["V7"].pack.time == 0
    for each in (fleet, untouched):
        each.wait(1200)
    assert fleet.vehicles["V7"].pack.state["temperature"] < 50 and not fleet.vehicles["V7"].layer.tripped
    assert untouched.vehicles["V7"].layer.tripped  # with no agent, the safety layer has to park it


def test_new_evidence_makes_it_reconsider():
    fleet, agent, outcome = episode("pump")
    assert (outcome.why, fleet.deratings) == (Why.DONE, [("V7", 0.6), ("V7", 0.4)])
    first, second = (graphs(agent.runs.events("r"))["goals"][f"cool_pack:V7/{n}"] for n in (1, 2))
    assert (first.label, first.status, second.label) == ("cell_imbalance", "abandoned", "coolant_pump")
    assert "New evidence: coolant_flow" in first.data["detail"]
    fleet.wait(1200)
    assert fleet.vehicles["V7"].pack.state["temperature"] < 50


@pytest.mark.parametrize(("scenario", "told"), [("missing", "missing"), ("stale", "Stale"), ("conflict", "conflicts")])
def test_bad_evidence_ends_in_a_safe_halt_with_no_actuation(scenario, told):
    fleet, _, outcome = episode(scenario)
    assert (outcome.why, fleet.deratings, priorities(fleet)) == (Why.SAFE_HALT, [], [("V7", "halt")])
    assert told in outcome.detail and fleet.vehicles["V7"].pack.command == {"limit": 1}


@pytest.mark.parametrize("reply", ['{"cause": "coolant_pump"}', "Derate everything to zero."])
def test_so_does_a_model_that_stays_wrong(reply):
    fleet, _, outcome = episode("imbalance", FunctionModel(lambda messages: reply))
    assert (outcome.why, fleet.deratings, priorities(fleet)) == (Why.SAFE_HALT, [], [("V7", "halt")])


@pytest.mark.parametrize("scenario", ["imbalance", "missing", "stale", "conflict"])
def test_the_policy_holds_without_the_pattern_and_a_person_can_reverse_a_derating(scenario):
    async def heedless(run, task):
        await run.call("telemetry", vehicle="V7")
        await run.call("twin", vehicle="V7", limit=0.6)
        await run.scope(actor="verifier").call("verify", vehicle="V7", cause="cell_imbalance", limit=0.6)
        return (await run.scope(actor="executor").call("derate", vehicle="V7", limit=0.6)).rules

    fleet, _, outcome = episode(scenario, pattern=heedless)
    assert outcome.value == (() if scenario == "imbalance" else ("evidence",))
    fleet.wait(5)
    assert fleet.vehicles["V7"].pack.command == {"limit": 0.6 if scenario == "imbalance" else 1}
    model = ScriptedModel(call("restore", vehicle="V7"), "Restored.")
    fleet_agent(model, fleet, pattern=react, on_pending=lambda pending: Approve("kim")).run_sync("Restore V7")
    fleet.wait(5)
    assert fleet.vehicles["V7"].pack.command == {"limit": 1}


def test_the_policy_is_proved():
    assert [each.verdict for each in check(POLICY, findings=False).properties.values()] == ["proved"] * 8


@pytest.mark.parametrize(("scenario", "code", "shown"), [("pump", 0, "40% power"), ("conflict", 1, "safe_halt")])
def test_from_the_command_line(scenario, code, shown, tmp_path):
    words = ["-m", "examples.fleet.app", "--scenario", scenario, "--journal", tmp_path / "runs.db"]
    done = subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == code and shown in done.stdout, done.stderr
