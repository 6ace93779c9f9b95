"""approve, answer, resolve, cancel and runs."""

import os
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli.runner import AGENT, cli, paid, refused, shop, waiting  # noqa: F401
from tests.support import endstop


def resumed(agent=AGENT):
    return cli("resume", agent, "r", "--json").json


def tamper(statement):
    with closing(sqlite3.connect(".endstop/runs.db")) as db, db:
        db.execute(statement)


def test_an_approved_call_runs_and_the_first_decision_stands():
    id = waiting()
    assert "Approved: pay(amount=300)" in cli("approve", "r", id, "--by", "ada").out
    assert "is decided" in cli("runs", "show", "r").out
    assert "nothing undecided" in refused("approve", "r", id, "--by", "bob", "--reject")
    assert (resumed()["why"], paid()) == ("done", [300])
    assert "approved by ada" in cli("runs", "show", "r").out


def test_the_model_reads_why_a_call_was_rejected():
    said = cli("approve", "r", waiting(), "--by", "ada", "--reject", "--reason", "Too much", "--json").json
    assert (said["decision"], said["by"], said["reason"]) == ("reject", "ada", "Too much")
    assert "Too much" in resumed()["value"]
    assert paid() == []


def test_an_edit_that_breaks_a_rule_is_refused_and_can_be_made_again():
    approve = "approve", "r", waiting(), "--by", "ada", "--args"
    refused = cli(*approve, '{"amount": 900}')
    assert refused.code and "[cap]" in refused.err and "still waits" in refused.err
    assert "pay(amount=250)" in cli(*approve, '{"amount": 250}').out
    assert (resumed()["why"], paid()) == ("done", [250])


def test_answer():
    assert cli("answer", "r", waiting("go", "shop.py:asker"), "Ada").code == 0
    assert resumed("shop.py:asker")["value"] == "Hello, Ada."


def test_cancel():
    waiting()
    assert cli("cancel", "r", "--by", "ada", "--json").json["decision"] == "cancel"
    assert (resumed()["why"], paid()) == ("cancelled", [])


@pytest.mark.parametrize(
    ("flags", "expected", "result"),
    [(["--done", "--result", '"found"'], [5], "found"), (["--not-done"], [5, 5], "paid 5")],
)
@pytest.mark.heavy
def test_a_write_cut_by_a_crash_is_resolved(flags, expected, result):
    endstop("run", AGENT, "pay 5", "--run-id", "r", env=os.environ | {"SIGNAL_IN_PAY": "SIGKILL"})
    assert [run["status"] for run in cli("runs", "list", "--json").json["runs"]] == ["interrupted"]
    (doubt,) = resumed()["pending"]
    assert cli("resolve", "r", doubt["id"], *flags).code == 0
    assert result in resumed()["value"]
    assert paid() == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("approve r a999 --by ada", "It waits for: ID"),
        ("approve other ID --by ada", "There is no run 'other'"),
        ("approve r ID --by ' '", "needs the name"),
        ("approve r ID --by ada --reason no", "Add --reject"),
        ("approve r ID --by ada --reject --args {}", "Leave out --reject or --args"),
        ("approve r ID --by ada --args null", "takes a JSON object"),
        ("""approve r ID --by ada --args '{"amout": 250}'""", "no argument 'amout'. Did you mean 'amount'?"),
        ("answer r ID yes", "approve or reject it"),
        ("resolve r ID", "exactly one of"),
        ("resolve r ID --done --not-done", "exactly one of"),
        ("resolve r ID --not-done --result 1", "has no result"),
        ("resolve r ID --done --result text", "Text needs double quotes"),
        ("runs list --status dnoe", "Did you mean 'done'?"),
        ("runs verify --journal typo.db", "There is no journal at typo.db"),
        ("runs verify --journal shop.py", "not an Endstop journal"),
        ("runs verify --head r=abc", "RUN=HASH"),
        ("runs verify --heads shop.py", "shop.py:1: not valid JSON"),
        ("runs verify --heads absent.json", "Cannot read absent.json"),
    ],
)
def test_bad_input_gets_one_message_and_decides_nothing(words, message):
    id = waiting()
    assert message.replace("ID", id) in refused(*shlex.split(words.replace("ID", id)))
    assert [each["id"] for each in cli("runs", "show", "r", "--json").json["pending"]] == [id]
    assert not Path("typo.db").exists()


def test_list_keeps_a_long_id_on_one_line():
    cli("run", AGENT, "go", "--run-id", id := "long-" * 40)
    _, line = cli("runs", "list").out.splitlines()
    assert line.split()[:2] == [id, "done"]


def test_list_filters_and_says_when_there_are_more():
    waiting()
    cli("run", AGENT, "go", "--run-id", "[bold]later")
    assert [line.split()[:2] for line in cli("runs", "list").out.splitlines()[1:]] == [
        ["[bold]later", "done"],
        ["r", "awaiting_approval"],
    ]
    assert cli("runs", "list", "--limit", 1, "--json").json["more"]
    assert [run["run_id"] for run in cli("runs", "list", "--status", "awaiting_approval", "--json").json["runs"]] == [
        "r"
    ]


def test_show_gives_every_event_as_json():
    waiting()
    events = cli("runs", "show", "r", "--json").json["events"]
    assert [each["seq"] for each in events] == list(range(1, len(events) + 1))
    assert [each["event"]["args"] for each in events if each["kind"] == "Proposed"] == [{"amount": 300}]


def test_verify_finds_an_edit():
    waiting()
    assert cli("runs", "verify").code == 0
    tamper("update events set at = at + 1 where seq = 3")
    ran = cli("runs", "verify", "--json")
    assert (ran.code, ran.json["ok"]) == (1, False)
    assert "event 3" in ran.json["streams"][0]["problem"]


@pytest.mark.parametrize("cut", ["seq > 3", "seq > 0"])
def test_heads_given_back_allow_growth_and_find_a_deleted_tail(cut):
    cli("run", AGENT, "pay 1", "--run-id", "a=b")
    head = cli("runs", "verify").out.split()[1]
    Path("heads.json").write_text(cli("runs", "verify", "--json").out, "utf-16")
    ways = [["--head", head], ["--heads", "heads.json"]]
    cli("chat", AGENT, "--run-id", "a=b", stdin="pay 2")
    assert [cli("runs", "verify", *way).code for way in ways] == [0, 0]
    tamper(f"delete from events where {cut}")
    assert [cli("runs", "verify", *way).code for way in ways] == [1, 1]
