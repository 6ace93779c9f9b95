"""Listing, moving, pruning and erasing real runs, in every store."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

from endstop import Agent, Approve, Gate, JournalError, RunBusy, Runs, UsageError, tool
from endstop.cli.commands.runs import runs_app
from endstop.journal.index import Summary
from endstop.testing import call
from endstop.traces import read_traces
from tests.shop import Script
from tests.support import policy

RULES = policy("""
    context: {user: str}
    shared: {key: '"all"', state: {paid: int = 0}}
    tools:
      pay:
        args: {amount: int}
        require: {cap: paid + args.amount <= 50}
        approve: {manager: args.amount == 7}
        after: paid += args.amount
""")
SOON = timedelta(minutes=1)


@tool
def pay(amount: int) -> str:
    if amount == 13:
        raise OSError("the line went dead")
    return "paid \ud83d\ude00\0"


def paying(store, *amounts):
    return Agent(Script(*(call("pay", amount=each) for each in amounts)), tools=[pay], policy=RULES, journal=store)


def run(store, run_id, *amounts, user="bob", task="Pay up"):
    return paying(store, *amounts).run_sync(task, run_id=run_id, context={"user": user})


@pytest.fixture
def runs(store):
    """One run that is done, and one whose approval is still in its inbox."""
    run(store, "done", 30, 30, user="zelda", task="Pay\nQuixotic Zelda")
    store.post("mcp-tools:done", "0 pay", b"a pin of Zelda's")
    Runs(store).decide("waits", run(store, "waits", 7).pending[0].id, Approve("ada"))
    return Runs(store)


def test_the_index_has_each_runs_title_and_figures(runs):
    (found,) = runs.list(search="ZELDA pay")
    assert (found.run_id, found.title, found.steps, found.denials) == ("done", "Pay Quixotic Zelda", 3, 1)
    assert runs.get("done").denials == 1 == sum(hour.denials for hour in runs.totals(since=found.created))
    assert runs.list(after=runs.list(limit=1)[0].cursor) == [found] == runs.list(until=runs.get("waits").created)
    assert runs.counts() == {"done": 1, "awaiting_approval": 1}
    with pytest.raises(UsageError, match="cursor"):
        runs.list(after="9" * 30 + ":a")


def test_runs_that_were_cut_off_are_paged_and_counted_as_interrupted(store):
    rows = [Summary(f"r{n}", "x", "running" if n % 2 else "interrupted", n, n) for n in range(6)]
    store.commit([], rows, durable=False)
    runs, release = Runs(store), store.try_lock("r1")
    first = runs.list(status="interrupted", limit=3)
    rest = runs.list(status="interrupted", after=first[-1].cursor)
    assert [each.run_id for each in first + rest] == ["r5", "r4", "r3", "r2", "r0"]
    assert [each.run_id for each in runs.list(status="running", limit=1)] == ["r1"]
    assert runs.counts() == {"running": 1, "interrupted": 5}
    release()


@pytest.mark.parametrize("through_file", [True, False])
def test_a_moved_run_goes_on_under_the_same_cap(runs, through_file):
    target = Runs("target.db")
    runs.export("runs.jsonl")
    source = "runs.jsonl" if through_file else runs.store
    assert target.import_from(source).runs == 2 and target.import_from(source).present == 3
    assert target.verify() == runs.verify() and target.list() == runs.list()
    assert target.store.notes("mcp-tools:done") == runs.store.notes("mcp-tools:done")
    assert paying(target.store, 7).resume_sync("waits").why == "done"
    run(target.store, "more", 14)
    assert target.get("more").denials == 1
    back = runs.import_from("target.db")
    assert (back.runs, back.shared, back.present) == (2, 1, 1) and runs.verify() == target.verify()
    assert runs.list(search="up") == target.list(search="up") and runs.counts() == {"done": 3}


def test_another_history_or_a_run_at_work_is_not_moved(runs):
    run("other.db", "early")
    run("other.db", "waits", 1)
    before = runs.verify()
    with pytest.raises(UsageError, match="other events"):
        runs.import_from("other.db")
    release = runs.store.try_lock("waits")
    with pytest.raises(RunBusy):
        runs.export("runs.jsonl")
    release()
    assert runs.verify() == before and not list(Path().glob("*export*")) and not Path("runs.jsonl").exists()
    assert runs.export("one.jsonl", ["done"], shared=False).runs == 1
    with pytest.raises(UsageError, match="exists already"):
        runs.export("one.jsonl")


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text.replace('amount\\":7', 'amount\\":8'), "altered"),
        (lambda text: text[: text.rindex('{"streams')], "cut short"),
        (lambda text: text[:-40], r"runs.jsonl:\d+"),
        (lambda text: "\n".join(text.splitlines()[:-2] + text.splitlines()[-1:]), "removed"),
        (lambda text: text.replace('export": 2', 'export": 3'), "Upgrade"),
        (lambda text: text.replace('"box": "waits"', '"box": "done"'), "another run"),
        (lambda text: text.replace('"steps": 3', '"steps": 1e99'), "whole number"),
        (lambda text: text.replace('"status": "awaiting_approval"', '"status": "done"'), "summary or the notes"),
        (lambda text: "[" * 100_000, "runs.jsonl:1"),
        (lambda text: "", "neither"),
    ],
)
@pytest.mark.parametrize("store", [":memory:"], indirect=True)
def test_nothing_is_imported_from_a_damaged_file(runs, damage, said):
    runs.export(path := Path("runs.jsonl"))
    path.write_text(damage(path.read_text()))
    with pytest.raises((UsageError, JournalError), match=said):
        Runs("target.db").import_from(path)
    assert not Path("target.db").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("store", [":memory:"], indirect=True)
def test_an_export_that_was_saved_again_still_imports(runs, encoding):
    runs.export(path := Path("runs.jsonl"))
    path.write_text(path.read_text() + "\n", encoding=encoding, newline="\r\n")
    assert Runs(":memory:").import_from(path).runs == 2


def test_retention_removes_only_whole_finished_runs_and_the_cap_outlives_them(runs):
    store, now = runs.store, datetime.now(UTC)
    run(store, "busy")
    release = store.try_lock("busy")
    assert runs.prune(now - SOON).runs == [] and runs.prune(now + SOON, dry_run=True).runs == ["done"]
    swept = runs.prune(now + SOON)
    release()
    assert (swept.runs, list(swept.kept)) == (["done"], ["busy"])
    assert store.streams() == ["busy", 'shared:test:"all"', "waits"] and not store.inbox("mcp-tools:done")
    assert not runs.list(search="zelda") and not any(each.problem for each in runs.verify())
    run(store, "more", 30)
    assert runs.get("more").denials == 1


def test_erasure_leaves_the_chain_and_nothing_of_the_person(runs):
    store = runs.store
    runs.decide("asks", run(store, "asks", 7, user="zelda").pending[0].id, Approve("Zelda's friend"))
    runs.export("before.jsonl")
    heads = runs.verify()
    assert runs.erase({"user": "zelda"}, dry_run=True).runs == ["asks", "done"] == runs.erase({"user": "zelda"}).runs
    runs.import_from("before.jsonl")
    assert runs.verify() == heads and not runs.list(search="quixotic") and runs.get("done").status == "erased"
    runs.export("after.jsonl")
    for path in (Path("after.jsonl"), *Path().glob("runs.db*")):
        assert not any(word in path.read_bytes().lower() for word in (b"zelda", b"quixotic")), path
    (copy := Runs("copy.db")).import_from("after.jsonl")
    assert copy.verify() == heads and [trace.id for trace in read_traces("copy.db")] == ["waits"]
    with pytest.raises(JournalError, match="erased"):
        paying(store, 7).resume_sync("asks")
    assert paying(store, 7).resume_sync("waits").why == "done"


def test_a_write_in_doubt_is_not_erased(store):
    run(store, "r", 13, user="17")
    swept = Runs(store).erase({"user": 17})
    assert swept.runs == [] and "in doubt" in swept.kept["r"]
    with pytest.raises(UsageError, match="whose runs"):
        Runs(store).erase({})


def test_a_gate_does_not_go_on_with_a_run_that_it_remembers_and_is_erased(store):
    gate = Gate(RULES, tools=[pay], journal=store)
    gate.call_sync("r", "1", "pay", {"amount": 99}, context={"user": "zelda"})
    assert Runs(store).list()[0].denials == 1 and Runs(store).erase({"user": "zelda"}).runs == ["r"]
    with pytest.raises(JournalError, match="erased"):
        gate.call_sync("r", "2", "pay", {"amount": 1})


@pytest.mark.parametrize("store", ["runs.db"], indirect=True)
def test_the_commands_change_nothing_without_yes(runs, command):
    assert "Would erase 1 run: done" in command("erase", "--context", '{"user": "zelda"}')
    assert "Would remove 1 run" in command("prune", "--days", "0") and runs.get("done").status == "done"
    assert "Erased 1 run" in command("erase", "--context", '{"user": "zelda"}', "--yes")
    assert "erased" in command("show", "done") and "2 runs" in command("export", "all.jsonl")
    assert json.loads(command("prune", "--days", "0", "--yes", "--json"))["runs"] == ["done"]
    assert "Imported 1 run" in command("import", "all.jsonl")


@pytest.fixture
def command():
    def said(*words):
        result = CliRunner().invoke(runs_app, [*words, "--journal", "runs.db"], catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    return said
