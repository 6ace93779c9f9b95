import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from endstop import Agent, JournalError, Resolve, Runs, UsageError, tool
from endstop.journal import SqliteStore
from endstop.testing import call
from tests.shop import Script, Shop, refund


def sql(statement):
    with closing(sqlite3.connect("runs.db")) as db, db:
        db.execute(statement)


def test_a_newer_format_is_refused_and_left_alone():
    Shop().agent().run_sync("go", run_id="r")
    sql("pragma user_version = 3")
    with pytest.raises(JournalError, match=r"format 3.*Upgrade"):
        Shop().agent().resume_sync("r")
    sql("pragma user_version = 2")
    assert Shop().agent().replay_sync("r").why == "done"


def test_other_files_are_not_touched():
    sql("create table mine(x)")
    Path("notes.txt").write_text("not a database, but long enough to have a header " * 5)
    for path in ("runs.db", "notes.txt"):
        before = Path(path).read_bytes()
        with pytest.raises(JournalError, match="not an Endstop journal"):
            Shop().agent(journal=path).run_sync("go")
        assert Path(path).read_bytes() == before


def test_a_journal_is_one_file_once_its_process_has_ended():
    code = (
        "import endstop, endstop.testing as t; a = endstop.Agent(t.ScriptedModel('hi')); a.run_sync('go', run_id='r')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    shutil.copy(".endstop/runs.db", "copy.db")
    assert Runs("copy.db").get("r").status == "done"


def test_looking_creates_nothing():
    with pytest.raises(UsageError, match="no run 'r'"):
        Shop().agent().resume_sync("r")
    assert Runs("runs.db").list() == [] and not list(Path().iterdir())


@pytest.mark.parametrize("pages", range(0, 12, 2))
@pytest.mark.heavy
def test_a_full_disk_stops_the_run_and_loses_nothing(pages):
    store, written = SqliteStore("runs.db"), []

    @tool
    def save(n: int) -> str:
        written.append(n)
        return "x" * 3000

    agent = Agent(Script(*(call("save", n=n) for n in range(20))), tools=[save], journal=store)
    db = store._open()
    db.execute(f"pragma max_page_count = {db.execute('pragma page_count').fetchone()[0] + pages}")
    with pytest.raises(JournalError, match="disk is full"):
        agent.run_sync("go", run_id="r")
    db.execute("pragma max_page_count = 100000")
    while (outcome := agent.resume_sync("r")).why == "in_doubt":
        agent.runs.decide("r", outcome.pending[0].id, Resolve(outcome.pending[0].args["n"] in written))
    assert outcome.why == "done" and written == list(range(20))


def test_a_tampered_run_does_not_resume():
    shop = Shop()
    shop.agent(refund(300)).run_sync("go", run_id="r")
    sql("update events set body = cast(replace(cast(body as text), '300', '100') as blob)")
    with pytest.raises(JournalError, match="altered"):
        shop.agent(refund(100)).resume_sync("r")
    assert not shop.paid and "altered" in Runs("runs.db").verify()[0].problem


def test_a_deleted_tail_shows_only_against_a_kept_head():
    Shop().agent().run_sync("go", run_id="r")
    runs = Runs("runs.db")
    (before,) = runs.verify()
    sql("delete from events where seq > 5")
    assert not runs.verify()[0].problem and "deleted" in runs.verify({"r": before.head})[0].problem
    sql("delete from events")
    assert "deleted" in runs.verify()[0].problem
