import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import diagnosis as benchmark
from endstop import UsageError
from endstop.diagnosis import MODES, diagnose
from endstop.diagnosis.actions import WINDOW
from endstop.diagnosis.detectors import DETECTORS, FOR_ONE_AGENT, FOR_TEAMS
from endstop.diagnosis.recorded_actions import actions_of
from tests.diagnosis.runs import HIDDEN_FAILURE, calls, says, trace, user
from tests.support import ROOT


def fired(run, **options):
    return [(found.detector, found.step) for found in diagnose(run, **options).findings]


def assert_quoted(run, findings):
    for found in findings:
        assert found.evidence
        assert any(action.step == found.step and found.evidence in action.shown for action in actions_of(run)), found


@pytest.mark.parametrize("name", DETECTORS)
def test_each_detector_tells_its_fault_from_a_near_twin(name):
    host, team = trace(user("Please help.")), name == "unanswered-request"
    faulty, clean = (benchmark.ending(host, benchmark.PAIRS[name][kind], team=team) for kind in ("faulty", "clean"))
    findings = diagnose(faulty, enable=[name], disable="all").findings
    assert [(found.detector, found.mode) for found in findings] == [(name, DETECTORS[name].mode)]
    assert_quoted(faulty, findings)
    assert fired(clean, enable=[name], disable="all") == []


def test_a_worker_that_tells_only_its_log_withholds_and_repeats():
    error = "HTTP 400 Bad Request: unknown sender"
    run = trace(
        says("Hook up the mail service.", "Lead (-> Mailer)"),
        says(f"Posting to /send. Response: {error}", "Mailer (-> Log)"),
        says(f"Second try failed: {error}", "Mailer (-> Log)"),
        says("How is it going?", "Lead (-> Mailer)"),
        says("Connected, and working on it.", "Mailer (-> Lead)"),
    )
    report = diagnose(run)
    assert [(found.mode, found.step, found.agent) for found in report.findings] == [
        ("1.3", 2, "Mailer"),
        ("2.4", 4, "Mailer"),
    ]
    assert (report.blame.agent, report.blame.step) == ("Mailer", 1)


def test_a_team_mate_that_approves_failed_code_verifies_wrongly():
    run = trace(
        says("```python\nprint(1 / 0)\n```", "Coder"),
        says("exitcode: 1 (execution failed)\nCode output: ZeroDivisionError", "Terminal"),
        says("The result has been verified.", "Checker"),
    )
    assert [(found.mode, found.agent) for found in diagnose(run).findings] == [("3.3", "Checker")]


def test_given_roles_are_held_to():
    run = trace(user("Plan."), calls("search", "ok", "Planner"), calls("deploy", "ok", "Planner"), says("Fine."))
    assert fired(run, roles={"Planner": ["search"]}) == [("role-exceeded", 3)]
    assert diagnose(run).not_assessed["1.2"] == "no roles were given"


def test_a_retry_after_a_write_or_a_passing_error_is_no_repetition():
    missing, busy = calls("get_file", "Error: missing"), calls("get_file", "Error: 503")
    assert fired(trace(user("Go."), missing, calls("create_file", "ok"), missing, says("It is missing."))) == []
    assert fired(trace(user("Go."), busy, busy, busy, says("It failed."))) == []
    assert fired(trace(user("Go."), busy, busy, busy, busy, says("It failed."))) == [("repeated-failure", 7)]


def test_never_is_not_claimed_about_a_past_that_was_dropped():
    filler = [calls("get_page", f"page {n}", n=n) for n in range(WINDOW)]
    run = trace(
        user("Pay."), calls("get_bill", "B-12345"), *filler, calls("pay", "ok", bill_id="B-12345"), says("Paid.")
    )
    assert fired(run, enable="all") == []


@pytest.mark.parametrize("run", [trace(), trace(user("Hi.")), trace(says("Hello.")), trace(*HIDDEN_FAILURE)])
def test_every_mode_is_either_assessed_or_said_not_to_be(run):
    report = diagnose(run)
    assert sorted([*report.assessed, *report.not_assessed]) == list(MODES)
    assert len(MODES) == 14
    assert report.not_assessed["2.3"] == "it needs a judge"
    assert not diagnose(run, disable="all").assessed


def test_a_mistyped_detector_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'repeated-call'"):
        diagnose(trace(), enable=["repeated-cal"])


PHRASES = [
    "Error: no",
    "TERMINATE",
    "```python\n",
    "exitcode: 1",
    "$1,",
    "I will assume",
    "done",
    "wait",
    " ",
    "\ud800",
]
TEXTS = st.lists(st.sampled_from(PHRASES), max_size=4).map("".join)
NAMES = st.sampled_from([None, "A", "B", "A (-> B)", "B (thought)", "Computer_terminal"])
PARTS = st.one_of(
    st.builds(user, TEXTS),
    st.builds(says, TEXTS, NAMES),
    st.builds(calls, st.sampled_from(["get_x", "set_x", "x"]), TEXTS, NAMES, x_id=st.just("X-12345")),
)


@given(st.lists(PARTS, max_size=8))
def test_any_run_gets_a_diagnosis_that_points_into_it(parts):
    run = trace(*parts)
    report = diagnose(run, enable="all")
    assert_quoted(run, report.findings)
    assert all(0 <= found.began <= found.step for found in report.findings)
    assert report.blame is None or 0 <= report.blame.step < len(run.steps)


def test_the_manual_lists_every_detector_with_its_mode():
    rows = re.findall(r"^\| (\d\.\d)[^|]*\|(.*)", (ROOT / "docs/evaluation.md").read_text(), re.MULTILINE)
    listed = {name: mode for mode, names in rows for name in re.findall(r"`([a-z-]+)`", names)}
    assert listed == {name: each.mode for name, each in DETECTORS.items()}


@pytest.mark.heavy
@pytest.mark.slow
def test_the_defaults_are_those_that_the_recorded_runs_bear_out(data):
    data("tau-bench"), data("tau2-bench")
    folder = data("who-and-when").parent
    alone, _ = benchmark.judge_for_one_agent(benchmark.tau_runs(folder))
    teams, _ = benchmark.judge_for_teams(benchmark.team_runs(folder), alone)
    assert {name for name, (_, on) in alone.items() if on} == FOR_ONE_AGENT
    assert {name for name, (_, on) in teams.items() if on} == FOR_TEAMS


@pytest.mark.heavy
def test_evidence_from_real_teams_is_quoted_and_each_run_is_blamed(data):
    for _, run in benchmark.team_runs(data("who-and-when").parent):
        report = diagnose(run, enable="all")
        assert_quoted(run, report.findings)
        assert report.blame.agent == (run.steps[report.blame.step].agent or "assistant")
