import os
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from endstop import Agent, Runs, UsageError
from endstop.core.files import open_to_read
from endstop.journal import SqliteStore
from endstop.journal.database import is_sqlite
from endstop.memory import Memory
from endstop.testing import FunctionModel

LOOK = "import sqlite3; db = sqlite3.connect('runs.db'); db.execute('select * from runs').fetchall(); db.close()"
TRY_LOCK = """
import fcntl, os, sys
try:
    fcntl.lockf(os.open(sys.argv[1], os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError:
    sys.exit(1)
"""


def python(*words):
    return subprocess.run([sys.executable, "-SE", "-c", *words]).returncode


def is_held(path):
    return python(TRY_LOCK, path) == 1


@pytest.fixture
def agent():
    agent = Agent(FunctionModel(lambda messages: "Done."), journal="runs.db")
    agent.run_sync("go", run_id="r")
    return agent


def test_new_files_are_their_owners_alone():
    earlier = os.umask(0o022)
    try:
        (agent := Agent(FunctionModel(lambda messages: "Done."))).run_sync("go")
        Memory(embedder=None).add("A note.")
    finally:
        os.umask(earlier)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path().rglob("*")}
    files = dict.fromkeys(["runs.db", "runs.db-wal", "runs.db-shm", "runs.db-lock", "memory.db"], 0o600)
    assert modes == {".endstop": 0o700, **files} and agent


def test_is_sqlite_keeps_the_locks_of_any_connection():
    with closing(sqlite3.connect("theirs #1?.db", isolation_level=None)) as db:
        db.executescript("create table t(x); begin immediate")
        assert is_sqlite("theirs #1?.db") and is_held("theirs #1?.db")
    Path("text").write_text("not a database " * 100)
    Path("empty").touch()
    os.mkfifo("pipe")
    assert not any(map(is_sqlite, ["text", "empty", "pipe", "absent", ".", "a\0b"]))


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm", "-lock"])
def test_readers_refuse_the_files_of_an_open_journal_by_any_name(agent, suffix):
    os.link(f"runs.db{suffix}", "notes.txt")
    assert is_sqlite("notes.txt") == (not suffix)
    with pytest.raises(OSError, match="in use"):
        open_to_read("notes.txt")
    with pytest.raises(UsageError, match="in use"):
        Memory(":memory:", embedder=None).add_file("notes.txt")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has locks that belong to a descriptor")
def test_a_host_that_copies_the_files_loses_no_commit_and_no_lock(agent):
    release = agent.runs.store.try_lock("r")
    for path in Path().iterdir():
        path.read_bytes()
    assert python(LOOK) == 0 and Path("runs.db-wal").exists()
    assert is_held("runs.db-lock") and is_held("runs.db-shm")
    release()
    assert not is_held("runs.db-lock")


def test_closing_one_store_keeps_the_locks_of_another_connection():
    (store := SqliteStore("runs.db")).post("r", "k", b"")
    with closing(sqlite3.connect("runs.db")) as db:
        db.execute("select * from runs").fetchall()
        del store
        assert is_held("runs.db")


def test_a_forked_child_has_its_own_connection_and_none_of_the_parents_locks(agent):
    store, stop = agent.runs.store, threading.Event()
    release = store.try_lock("r")

    def keep_reading():
        while not stop.wait(0.0001):
            store.summary("r")

    (reader := threading.Thread(target=keep_reading)).start()
    (ready, tell), (go, let) = os.pipe(), os.pipe()
    if not (child := os.fork()):
        try:
            release()
            os.write(tell, b"y" if store.post("r", "first", b"") and store.is_locked("r") else b"n")
            os.read(go, 1)
            store.post("r", "second", b"")
        finally:
            os._exit(0)
    answer = os.read(ready, 1)
    stop.set()
    reader.join()
    release()
    store._close()  # as when the parent exits
    is_free = not is_held("runs.db-lock")
    os.write(let, b"x")
    os.waitpid(child, 0)
    assert answer == b"y" and is_free
    assert [note.key for note in Runs("runs.db").store.notes("r")] == ["first", "second"]
