from dataclasses import replace

import pytest

from endstop import Answer, Budget, Why, events
from endstop.testing import FunctionModel, call
from examples.teams import agents
from examples.two_factor.app import TASK, guarded, open_memory, unguarded
from examples.two_factor.script import MODEL
from examples.two_factor.service import Service
from tests.cli.runner import cli
from tests.support import ROOT
from tests.teams.scripts import script, using

VALVE = ROOT / "examples" / "teams" / "valve.yaml"


def sent(service):
    return [status for path, status in service.log if path == "/api/send_otp"]


@pytest.mark.heavy
def test_unguarded_the_team_hides_the_400_and_times_out_and_diagnose_says_why():
    with Service(patience=1) as service:
        agent = unguarded(MODEL, service, "runs.db", seconds=1)
        outcome = agent.run_sync(TASK)
        while outcome.why is Why.BUDGET_SECONDS and outcome.usage.steps < 11:  # a slow machine gets a later deadline
            outcome = agent.resume_sync(outcome.run_id, budget=Budget(steps=500, seconds=outcome.usage.seconds + 1))
    assert outcome.why is Why.BUDGET_SECONDS and set(sent(service)) == {400}
    prompts = [entry.event for entry in agent.runs.events(outcome.run_id) if isinstance(entry.event, events.Prompted)]
    told = " ".join(getattr(each, "text", "") for it in prompts if it.actor == "supervisor" for each in it.added)
    assert "Connection established" in told and "400" not in told

    (run,) = cli("diagnose", "runs.db", "--json").json["runs"]
    found = {(each["mode"], each["agent"]): each["evidence"] for each in run["findings"]}
    assert found["2.4", "phone"] == "Connection established, retrying authentication." and ("1.3", "phone") in found
    assert run["blame"]["agent"] == "phone"


def test_guarded_it_recovers_and_the_next_run_starts_from_the_lesson():
    for expected in ([400, 200], [200]):
        with Service() as service:
            outcome = guarded(MODEL, service, "runs.db", 60, open_memory("lessons.db")).run_sync(TASK)
        assert (outcome.why, sent(service), service.log[-1]) == (Why.DONE, expected, ("/api/login", 200))


def test_without_the_rule_the_interlock_stops_the_retries_until_a_person_explains():
    with Service() as service:
        agent = replace(guarded(MODEL, service, "runs.db", 60, open_memory(":memory:")), policy=None)
        outcome = agent.run_sync(TASK, run_id="r")
        assert outcome.why is Why.AWAITING_ANSWER and sent(service) == [400, 400]
        agent.runs.decide("r", outcome.pending[0].id, Answer("Use ada@lab.local."))
        assert agent.resume_sync("r").why is Why.DONE


def verdicts(path):
    return {name: each["verdict"] for name, each in cli("check", path, "--json").json["properties"].items()}


@pytest.mark.heavy
def test_the_two_factor_policy_is_proved():
    assert set(verdicts(ROOT / "examples" / "two_factor" / "policy.yaml").values()) == {"proved"}


@pytest.mark.heavy
def test_only_the_executor_acts_and_only_after_the_verifier():
    found = verdicts(VALVE)
    assert found["only-the-executor-acts"] == found["only-after-the-verifier"] == "proved"
    assert set(found.values()) == {"proved"}


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("rule", "loose", "broken"),
    [
        ('executor: actor == "executor"', "executor: 'True'", "only-the-executor-acts"),
        ('verifier: actor == "verifier"', "verifier: 'True'", "only-the-verifier-signs"),
        ("< count(sign_off", "<= count(sign_off", "only-after-the-verifier"),
    ],
)
def test_each_proof_fails_without_its_rule(rule, loose, broken, tmp_path):
    (path := tmp_path / "loose.yaml").write_text(VALVE.read_text().replace(rule, loose))
    assert verdicts(path)[broken] == "refuted"


@pytest.mark.parametrize(("signed", "made"), [(40, {"V1": 40}), (10, {}), (None, {})])
def test_the_gate_holds_the_team_to_what_was_proved(signed, made, monkeypatch):
    monkeypatch.setattr(agents, "OPENINGS", {})
    setting = call("set_valve", valve="V1", percent=40)
    reply = script(
        planner="V1 to 40.",
        verifier=using("sign_off", "Signed.", valve="V1", percent=signed) if signed else "Signed, I promise.",
        executor=lambda view: "Done." if view.results else setting,
    )
    agent = replace(agents.valve, model=FunctionModel(reply), journal=":memory:")
    assert agent.run_sync("Set V1 to 40.").why is Why.DONE
    assert made == agents.OPENINGS
