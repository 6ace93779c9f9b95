"""Risk under policies with patterns, `before`, facts and the user's words."""

from pathlib import Path

import pytest

from endstop import Agent, UsageError, load_policy
from endstop.risk import RiskMonitor, assess
from endstop.risk.possible_calls import PossibleCalls
from endstop.risk.walks import Walker
from endstop.testing import FunctionModel, call
from endstop.traces import read_traces
from tests.risk.sample_runs import assessed, run
from tests.support import policy

TAINT = policy("""
    state: {tainted: bool = False}
    tools:
      "read_*": {effect: read, before: tainted = True}
      send: {require: {clean: not tainted}}
""")


def test_a_tool_under_a_pattern_is_permitted_and_its_before_outlasts_a_failure():
    permissions = PossibleCalls(Walker(TAINT, "tainted"), ["read_mail", "other"], unenforced=False)
    found = {(it.tool, it.outcome): it.may_harm for it in permissions.possible_calls((("tainted", False),))}
    assert found == {("read_mail", it): True for it in ("ok", "failed", "refused")} | {("other", "refused"): False}


def test_a_call_that_needs_an_unrecorded_fact_is_not_taken_for_allowed():
    rules = policy("facts: {open: {returns: bool}}\ntools: {pay: {require: {r: open()}}, look: {}}")
    assert assessed([run("pay"), run("look")], "denied", rules, each_run=True).bound.unsafe_trials == 1


def test_a_monitor_follows_an_included_policy_that_reads_the_users_words(in_empty_folder):
    Path("base.yaml").write_text("endstop: 1\nname: base\ntools: {pay: {args: {to: str}, require: {r: said(args.to)}}}")
    Path("own.yaml").write_text("endstop: 1\nname: own\ninclude: [base.yaml]")
    rules = load_policy("own.yaml")

    def pay(to: str) -> str:
        return "Paid."

    def model(messages):
        return call("pay", to="ada") if sum(each.role == "tool" for each in messages) < 2 else "Done."

    parts = {"tools": [pay], "policy": rules, "journal": "runs.db"}
    Agent(FunctionModel(model), **parts).run_sync("Pay ada twice.")
    assert assess(rules, read_traces("runs.db"), 'said("ada")')[0].bound.unsafe_trials == 1
    assess(rules, read_traces("runs.db"), 'said("bob")')[0].save("words.json")
    assess(rules, read_traces("runs.db"), 'last_outcome == "breach"')[0].save("risk.json")
    Path("base.yaml").unlink()
    monitor = RiskMonitor("risk.json", 0.9, action="stop")
    assert Agent(FunctionModel(model), guards=[monitor], **parts).run_sync("Pay ada.").why == "done"
    with pytest.raises(UsageError, match="sees only calls"):
        RiskMonitor("words.json", 0.9)
