"""A journal of format 2 opens whole: its runs, totals, shared state, policies, halts and search index."""

import json
import shutil
from pathlib import Path

import pytest

from endstop import Approve, Resolve, Runs
from endstop.sandbox import SkillLibrary
from tests.formats.payments import POLICY, Payments
from tests.formats.test_journals import postgres, restored  # noqa: F401 - a fixture

KEPT = Path(__file__).with_name("2")


@pytest.fixture(params=["sqlite", "export", pytest.param("postgres", marks=pytest.mark.heavy)])
def payments(request, samples):
    shutil.copytree(KEPT, ".", dirs_exist_ok=True)
    if request.param == "export":
        Runs("imported.db").import_from("export.jsonl")
        return Payments("imported.db")
    return Payments("journal.sqlite" if request.param == "sqlite" else restored(request.getfixturevalue("postgres")))


def test_all_that_was_stored_is_read(payments):
    runs = Runs(payments.journal)
    assert {it.stream: it.problem or it.head for it in runs.verify()} == json.loads(
        (KEPT / "expected.json").read_text()
    )
    totals = {each.key: each.value for each in runs.state.show() if each.kind == "limit"}
    assert totals == {"ada": 70.3, "bob": 499, "cy": 7, "doubt": 30, None: 107.3}
    assert len(runs.state.show(name="payees", key="ada")[0].value) == 7
    assert [each.action for each in runs.changes()] == ["state rename", "state set", "shadow start", "halt"]
    assert [each.tool for each in runs.halts()] == ["wire"]
    assert [[it.run_id for it in runs.list(search=word)] for word in ("köln", "latecomer")] == [["chat"], ["unindexed"]]
    (denied,) = runs.explain("denied")
    assert denied.policy_text == POLICY and "daily" in [rule.name for rule in denied.rules if rule.verdict == "fails"]
    assert [each.run_id for each in runs.shadow.report()[0].differences] == ["tried", "unindexed"]


def test_its_runs_go_on_under_the_same_totals(payments):
    runs = Runs(payments.journal)
    runs.decide("waiting", runs.get("waiting").pending[0].id, Approve("grace"))
    runs.decide("doubt", runs.get("doubt").pending[0].id, Resolve(True, "paid"))
    assert (
        payments.pay("waiting", 250, customer="waiting").ok
        and payments.pay("doubt", 30, to="silent", customer="doubt").ok
    )
    assert payments.pay("again", 1, to="office-5").rules == ("once",)
    assert [payments.pay(f"bob-{it}", it, customer="bob").rules for it in (1.01, 1)] == [("daily",), ()]


def test_each_users_skills_are_read():
    library = SkillLibrary(shutil.copy(KEPT / "skills.sqlite", "."))
    found = [[it.name for it in library.for_context({"user": user}).skills()] for user in ("ada", "bob")]
    assert found == [["count", "order"], ["count"]]
