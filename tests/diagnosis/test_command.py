import json
from pathlib import Path

import pytest

from tests.cli.runner import cli
from tests.diagnosis.runs import HIDDEN_FAILURE, record, says, user


@pytest.fixture(autouse=True)
def runs_file(in_empty_folder):
    marked = says("[bold]I will assume\x1b[2J Paris.")
    runs = [record(*HIDDEN_FAILURE, id="a", reward=0), record(user("Hi."), marked, id="b", reward=1)]
    Path("runs.jsonl").write_text("".join(json.dumps(run) + "\n" for run in runs))


def test_json_gives_findings_blame_and_what_was_not_assessed():
    done = cli("diagnose", "runs.jsonl", "--json", "--role", "agent=get_order")
    first, second = done.json["runs"]
    assert done.code == 0
    assert [(each["mode"], each["step"]) for each in first["findings"]] == [
        ("1.2", 1),
        ("1.1", 2),
        ("2.4", 3),
        ("3.3", 3),
    ]
    assert all(each["guard"] and each["evidence"] and each["agent"] == "agent" for each in first["findings"])
    assert (first["blame"]["step"], second["blame"], first["not_assessed"]["2.3"]) == (1, None, "it needs a judge")


def test_the_terminal_shows_trace_text_as_text():
    shown = cli("diagnose", "runs.jsonl").out
    assert "[bold]I will assume\\x1b[2J Paris." in shown
    assert "A guess" not in shown
    assert "A guess at where it began: agent, step 1." in cli("diagnose", "runs.jsonl", "--blame").out
    assert "it needs a judge" in shown


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--enable", "nope"], "no detector 'nope'"), (["--role", "x"], "AGENT=TOOL"), (["--judge", "x"], "no provider")],
)
def test_bad_options_get_one_message(words, message):
    done = cli("diagnose", "runs.jsonl", *words)
    assert (done.code, done.out, message in done.err, "Traceback" in done.err) == (2, "", True, False)


def test_a_judge_that_cannot_work_loses_no_finding(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "not a URL")  # fails at once, where a closed port would be tried again
    done = cli("diagnose", "runs.jsonl", "--json", "--judge", "openai:with-no-key")
    assert (done.code, "The judge failed" in done.err) == (2, True)
    assert [len(run["findings"]) for run in done.json["runs"]] == [3, 1]
