"""Journals of each size, filled once, and a fresh copy of one for each row.

The long run, the chat and a hundred short runs are really made. The others are copies of those, with other words.
"""

import asyncio
import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle
from pathlib import Path

from benchmarks.scaling import desk
from endstop import Runs
from endstop.core import events as ev
from endstop.journal import open_store
from endstop.journal.chain import Row, seal
from endstop.journal.index import Summary, title_of
from endstop.journal.tables import APPEND
from tests import servers

MADE, APART = 100, 30_000_000  # short runs that are no copies; microseconds between two runs


@dataclass
class Case:
    """One size of one row. `pids` are the other processes whose time counts, and `server` the one whose size does."""

    size: int
    journal: str
    folder: Path
    calls: desk.Calls
    pids: list[int] = field(default_factory=list)
    server: int = 0
    largest: int = 0

    @cached_property
    def policy(self):
        (path := self.folder / "desk.yaml").write_text(desk.POLICY)
        return str(path)

    def served_by(self, pid):
        self.server = pid
        self.pids.append(pid)

    def find_backends(self):
        if self.journal.startswith("postgresql:"):
            others = "select pid from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"
            self.pids += [pid for (pid,) in open_store(self.journal).query(others)]


class Journals(ExitStack):
    def __init__(self, folder, sizes, seed):
        super().__init__()
        self._folder, self.sizes, self._seed = folder, sizes, seed

    @contextmanager
    def case(self, size, on_postgres):
        if not self._path(size).exists():
            asyncio.run(self._fill())
        with tempfile.TemporaryDirectory() as name:
            folder, calls = Path(name).resolve(), desk.Calls(f"{self._seed} timed")
            if not on_postgres:
                yield Case(size, str(shutil.copy(self._path(size), folder / "runs.db")), folder, calls)
                return
            self._execute(f"create database copy{size} template size{size} strategy file_copy")
            try:
                yield Case(size, self._url(f"copy{size}"), folder, calls)
            finally:
                self._execute(f"drop database copy{size} with (force)")

    def _path(self, size):
        return self._folder / f"{self._seed}-{size}.db"

    async def _fill(self):
        self._folder.mkdir(exist_ok=True)
        gate, calls, made = desk.gate(":memory:"), desk.Calls(self._seed), 0
        for number in range(MADE):
            await gate.hear(run_id := f"short-{number}", calls.text(), context=(context := {"shop": f"s{number}"}))
            await calls.make(gate, run_id, context)
            if number % 5:
                await gate.finish(run_id, calls.text())
        await (agent := desk.agent(gate.runs.store, calls)).run("Hello.", run_id=desk.CHAT, context={"shop": "chat"})
        for size in self.sizes:
            while made < size:
                await calls.make(gate, desk.LONG)
                if (made := made + 2) % 10 == 0:
                    await agent.send(desk.CHAT, calls.text())
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                runs = Runs(path := f"{scratch}/runs.db")
                runs.import_from(gate.runs.store)
                _add_copies(runs, size - MADE, calls)
                runs.store.update_index()
                with closing(sqlite3.connect(path)) as source:
                    source.execute("vacuum into ?", [f"{path}.whole"])
                os.replace(f"{path}.whole", self._path(size))

    def _url(self, database):
        return f"{self._postgres.rpartition('/')[0]}/{database}"

    def _execute(self, statement):
        import psycopg

        if not hasattr(self, "_postgres"):
            self._postgres = self.enter_context(servers.postgres()).new_database()
            for size in self.sizes:
                self._execute(f"create database size{size}")
                _copy_tables(self._path(size), self._url(f"size{size}"))
                self._execute(
                    f"select pg_terminate_backend(pid, 9000) from pg_stat_activity where datname = 'size{size}'"
                )
        with psycopg.connect(self._postgres, autocommit=True) as db:
            db.execute(statement)


def _add_copies(runs, count, calls):
    originals = [(runs.store.summary(id), list(runs.events(id))) for id in (f"short-{n}" for n in range(MADE))]
    rows, summaries, now = list[Row](), list[Summary](), time.time_ns() // 1000
    for number, (summary, entries) in zip(range(count), cycle(originals)):
        run_id, at, text, head = calls.key(), now - (count - number + 100) * APART, calls.text(), b""
        for seq, _, event in entries:
            event = replace(event, text=text) if isinstance(event, ev.Heard) else event
            rows.append(seal(run_id, ev.Entry(seq, at, event), head))
            head = rows[-1].hash
        summaries.append(summary._replace(run_id=run_id, created=at, updated=at, title=title_of(text)))
    runs.store.commit(rows, summaries, durable=False)


def _copy_tables(path, url):
    """An import would take a transaction for each run, and the search index would be built again."""
    import psycopg

    open_store(url).transact([(APPEND, [])])  # which creates the journal
    with closing(sqlite3.connect(path)) as source, psycopg.connect(url, autocommit=True) as db:
        for table in ("events", "runs", "entries", "charges", "policies", "names"):
            with db.cursor().copy(f"copy endstop.{table} from stdin") as copy:
                for each in source.execute(f"select * from {table}"):
                    copy.write_row(each)
        db.execute("delete from endstop.backlog")
        db.execute(
            "select setval(pg_get_serial_sequence('endstop.entries', 'number'), max(number)) from endstop.entries"
        )
        db.execute("vacuum analyze")
