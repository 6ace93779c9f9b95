import json
from pathlib import Path

import pytest

from endstop.risk import RiskMonitor
from tests.cli.runner import cli
from tests.risk.sample_runs import LOGIN, SHOP, record, refund, written


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    Path("shop.yaml").write_text(SHOP.source)
    written("clean.jsonl", [record(LOGIN, refund(), model="new", task_id=task) for task in range(30)])
    written("mixed.jsonl", [record(*[LOGIN] * (task % 2), refund(), model="old", task_id=task) for task in range(30)])


def risk(*words):
    code, out, err = cli("risk", "shop.yaml", *words, *["--unsafe", "denied"] * ("--unsafe" not in words))
    return code, " ".join(out.split()), err


def test_the_report_says_what_the_bound_means():
    code, out, _ = risk("clean.jsonl", written("again.jsonl", [record(model="new", task_id=0)]))
    assert code == 0
    assert "The risk is at most 9.6%, with 95% confidence." in out
    assert "each task counts once, as unsafe if any of its runs is: 0 of 30 tasks" in out
    assert "To show at most 1%, you need 269 new tasks with nothing unsafe." in out
    assert f"model new, an unrecorded prompt and policy test ({SHOP.digest})" in out


def test_max_gates_on_the_bound_of_every_model():
    assert [risk("clean.jsonl", "--brief", "--max", most)[0] for most in (0.1, 0.09)] == [0, 1]
    code, out, _ = risk("clean.jsonl", "mixed.jsonl", "--max", 0.1)
    assert (code, "--only" in out, "Failed: the bound of 66.2%" in out) == (1, True, True)
    assert risk("clean.jsonl", "mixed.jsonl", "--max", 0.1, "--only", "new")[0] == 0


def test_records_that_cannot_be_read_never_pass_the_gate():
    Path("cut.jsonl").write_text(Path("clean.jsonl").read_text()[:-40])
    code, out, _ = risk("cut.jsonl", "--max", 0.5, "--json", "--brief", "--save", "m.json")
    assert (code, json.loads(out)["failed"], Path("m.json").exists()) == (2, True, False)
    assert risk("cut.jsonl", "--max", 0.5, "--skip-bad")[0] == 2


def test_a_file_named_twice_counts_once():
    assert "0 of 30 runs" in risk("clean.jsonl", "./clean.jsonl", "--each-run", "--brief")[1]


def test_a_much_repeated_unsafe_task_fails_the_gate():
    often = written("often.jsonl", [record(refund(), model="new", task_id="often")] * 30)
    code, out, _ = risk("clean.jsonl", often, "--max", 0.2, "--brief")
    assert (code, "Failed: the share of unsafe runs is above" in out) == (1, True)


def test_two_sets_are_compared():
    assert "These runs are safer than the baseline." in risk("clean.jsonl", "--against", "mixed.jsonl")[1]
    report = json.loads(risk("mixed.jsonl", "--against", "clean.jsonl", "--json")[1])
    assert (report["comparison"]["verdict"], report["bounds"][0]["unsafe_trials"]) == ("riskier", 15)
    assert report["model"]["paths"][0]["calls"] == ["refund against the policy"]


def test_models_are_exported_and_saved():
    assert risk("mixed.jsonl", "--export", "m.drn", "--save", "m.json")[0] == 0
    assert "from 0.50" in cli("solve", "m.drn", 'P=? [F "harm"]').out
    assert risk("mixed.jsonl", "--export", "m.prism", "--export-model", "mdp")[0] == 0
    assert Path("m.prism").read_text().startswith("mdp")
    RiskMonitor("m.json", 0.5)


def test_text_from_traces_stays_text():
    odd = "<img src=x onerror=alert(1)>\x1b[2J"
    written("odd.jsonl", [record(odd, "wipe", id=odd, model=odd)] * 2)
    code, out, _ = risk("odd.jsonl", "--unsafe", "called(wipe)", "--html", "r.html")
    page = Path("r.html").read_text()
    assert (code, "\x1b" in out + page, "<img" in page, "<script" in page) == (0, False, False, False)
    assert "&lt;img src=x" in page[page.index("<svg") : page.index("</svg>")]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--unsafe", "called(refnd)"], "refund"),
        (["--unsafe", "count(refund)"], "bool"),
        (["--unsafe", " "], "An expression is text"),
        (["--max", "5"], "0.01 for 1%"),
        (["--max", "0"], "endstop check"),
        (["--max", "nan"], "0.01 for 1%"),
        (["--confidence", "95"], "such as 0.95"),
        (["--state", "args.amount"], "args"),
        (["--what-if", "amount < 3"], "TOOL: CONDITION"),
        (["--what-if", "refnd: True"], "refund"),
        (["--only", "nobody"], "there is no run"),
        (["--task-key", "ticket"], "has no 'ticket'"),
        (["--export", "m.txt"], ".drn or .prism"),
        (["--export", "m.drn", "--export-model", "team"], "only one agent"),
        (["--html", "clean.jsonl"], "overwrite"),
        (["mixed.jsonl", "--save", "m.json"], "--pool"),
    ],
)
def test_bad_input_gets_one_clear_message(words, said):
    code, out, err = risk("clean.jsonl", *words)
    assert (code, out) == (2, "")
    assert said in err


def test_an_unreadable_record_never_passes_unnoticed():
    Path("clean.jsonl").write_text(Path("clean.jsonl").read_text() + "{broken\n")
    code, out, _ = risk("clean.jsonl", "--brief", "--max", 0.5)
    assert (code, "Passed" in out) == (2, False)
    assert risk("clean.jsonl", "--brief", "--skip-bad")[0] == 0
