from pathlib import Path

import pytest

from tests.cli.runner import cli, refused, shop  # noqa: F401 - the fixture forgets the modules that a test loads

SOURCE = """
from endstop import Agent
from endstop.testing import FunctionModel

def reply(messages):
    print("noise")
    with open("asked", "a") as file:
        file.write(".")
    return "4" if len(messages) > 1 or "easy" in messages[0].text else "5"

agent = Agent(FunctionModel(reply))

async def broken(run, task):
    raise ValueError("[red]\\x1b[2J")

def tagged(task, outcome):
    return task.data["tag"] == "a"
"""
EVAL = "eval", "sums.py:agent", "tasks.jsonl"


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "sums.py").write_text(SOURCE)
    lines = '{"task": "easy", "expected": 4, "tag": "b"}\n{"task": "hard", "expected": 4, "tag": "b"}\n'
    (tmp_path / "tasks.jsonl").write_text(lines)


def test_it_compares_patterns_and_a_second_time_asks_no_model():
    words = *EVAL, "--pattern", "direct", "--pattern", "chain_of_thought", "-k", 2
    direct, thought = cli(*words, "--json").json["results"]
    assert (direct["pass_rate"], direct["pass_hat"], direct["why"]) == (0.5, {"1": 0.5, "2": 0.5}, {"done": 4})
    assert (thought["per_success"]["steps"], thought["against_first"]) == (2, {"better": 1, "worse": 0, "p": 1})
    ran = cli(*words)
    assert ran.code == 0 and "pass^2" in ran.out and "100.0%" in ran.out and "noise" not in ran.out
    assert Path("asked").read_text() == "." * 12
    assert cli("runs", "show", direct["trials"][0]["run_id"]).code == 0


def test_the_failed_tasks_are_named_with_the_reason_and_diagnose_knows_them():
    ran, (result,) = cli(*EVAL, "--journal", "runs.db"), cli(*EVAL, "--journal", "runs.db", "--json").json["results"]
    assert result["failed"] == ["2"] and f"2: Expected 4, found 5. [{result['trials'][1]['run_id']}]" in ran.out
    outcomes = {run["id"]: run["succeeded"] for run in cli("diagnose", "runs.db", "--json").json["runs"]}
    assert outcomes == {trial["run_id"]: trial["passed"] for trial in result["trials"]}


def test_a_required_rate_gates_the_exit_code():
    assert [cli(*EVAL, "--require", rate).code for rate in (0.5, 0.6)] == [0, 1]
    assert cli(*EVAL, "--limit", 1, "--require", 1).code == 0


def test_a_scorer_of_ones_own_sees_the_whole_record():
    assert cli(*EVAL, "--score", "sums.py:tagged", "--json").json["results"][0]["pass_rate"] == 0


def test_unfinished_trials_are_reported_as_text():
    ran = cli(*EVAL, "--pattern", "sums.py:broken")
    assert ran.code == 1 and "2 unfinished" in ran.out and "[red]" in ran.out and "\x1b" not in ran.out


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["--pattern", "rewo"], "Did you mean 'rewoo'"),
        (["--pattern", "rag"], "memory"),
        (["--pattern", "sums.py:none"], "no function 'none'"),
        (["--score", "exakt"], "Did you mean 'exact'"),
        (["--model", "nobody:x"], "nobody"),
        (["-k", 5000], "k from 1"),
    ],
)
def test_bad_options_cost_nothing(words, error):
    assert error in refused(*EVAL, *words) and not Path("asked").exists()


def test_a_missing_file_is_refused():
    assert "gone.jsonl" in refused("eval", "sums.py:agent", "gone.jsonl")
