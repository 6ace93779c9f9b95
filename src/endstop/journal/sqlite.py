"""The journal in one SQLite file, on a local disk."""

import os
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Any, ClassVar

from endstop.core.errors import JournalError
from endstop.journal.chain import Row
from endstop.journal.database import IN_MEMORY, Database, Format
from endstop.journal.database import is_sqlite as is_sqlite
from endstop.journal.index import HOUR, Summary
from endstop.journal.locks import LockTable, lock_table
from endstop.journal.sql import INDEX, SqlStore, Statement, index_values
from endstop.journal.store import Release

FORMAT = 1

# A statement with triggers keeps an undo log, which would otherwise be a temporary file.
_SETTINGS = "pragma journal_mode = wal; pragma synchronous = full; pragma fullfsync = on; pragma temp_store = memory"
_ROW = "(?, ?, ?, ?, nullif(?, 0), nullif(?, 0), ?)"
_APPENDS = [f"insert into events values {', '.join([_ROW] * count)}" for count in range(6)]
_COUNT = "insert into counts values ({}.status, {}) on conflict (status) do update set runs = runs + excluded.runs;"
_ADD_TO_HOUR = """on conflict (hour) do update set runs = runs + excluded.runs, denials = denials + excluded.denials,
    cost = cost + excluded.cost;"""
_ADD_WORDS = "insert into words select value, new.created, new.id from json_each(new.words);"
_DROP_WORDS = """delete from words where word in (select value from json_each(old.words)) and created = old.created
    and run = old.id;"""
_SCHEMA = (
    """create table events(stream text not null, seq integer not null, at integer not null, kind text not null,
       body blob, erased blob, hash blob not null, primary key(stream, seq))""",
    """create table runs(id text primary key, agent text not null, status text not null, created integer not null,
       updated integer not null, title text not null, cost real not null, steps integer not null,
       denials integer not null, words text not null) without rowid""",
    "create index runs_by_time on runs(created)",
    "create index runs_by_status on runs(status, created)",
    "create index runs_by_agent on runs(agent, created)",
    "create index runs_by_both on runs(status, agent, created)",
    "create table words(word text, created integer, run text, primary key(word, created, run)) without rowid",
    "create table counts(status text primary key, runs integer not null) without rowid",
    "create table hours(hour integer primary key, runs integer not null, denials integer not null, cost real not null)",
    f"""create trigger run_added after insert on runs begin {_COUNT.format("new", 1)} {_ADD_WORDS}
        insert into hours values (new.created / {HOUR}, 1, 0, 0) {_ADD_TO_HOUR}
        insert into hours select new.updated / {HOUR}, 0, new.denials, new.cost where new.denials or new.cost
        {_ADD_TO_HOUR} end""",
    f"""create trigger run_moved after update on runs when new.status <> old.status
        begin {_COUNT.format("old", -1)} {_COUNT.format("new", 1)} end""",
    f"""create trigger run_spent after update on runs when new.denials <> old.denials or new.cost <> old.cost begin
        insert into hours values (new.updated / {HOUR}, 0, new.denials - old.denials, new.cost - old.cost)
        {_ADD_TO_HOUR} end""",
    f"create trigger run_named after update on runs when new.words <> old.words begin {_DROP_WORDS} {_ADD_WORDS} end",
    f"create trigger run_removed after delete on runs begin {_COUNT.format('old', -1)} {_DROP_WORDS} end",
    """create table inbox(number integer primary key autoincrement, run text not null, key text not null,
       body blob not null, announced integer not null default false, unique(run, key))""",
    "create index inbox_unannounced on inbox(number) where not announced",
    "create table records(key text primary key, value blob not null) without rowid",
)


def _bindable(row: Row) -> tuple[object, ...]:
    """For each `bytes` or `None`, sqlite3 searches for an adapter, which takes half as long as the insert itself."""
    stream, seq, at, kind, body, erased, hash = row
    return stream, seq, at, kind, 0 if body is None else bytearray(body), erased or 0, bytearray(hash)


class SqliteStore(Database, SqlStore):
    settings = _SETTINGS
    advice: ClassVar[Mapping[str, str]] = {
        **Database.advice,
        "SQLITE_FULL": "The disk is full. Free some space, then resume the run.",
        "SQLITE_IOERR": "The disk may be full or failing. Free some space, then resume the run.",
        "SQLITE_BUSY": "Another program holds the database. Close it, then resume the run.",
        "SQLITE_CONSTRAINT": "Another process wrote to this run. Keep the journal and its -lock file on a local disk.",
    }

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, Format("journal", b"Ends", FORMAT, _SCHEMA))
        self._private_locks = LockTable(None) if path == IN_MEMORY else None
        self._durable = True

    def commit(self, rows: Sequence[Row], summaries: Sequence[Summary], *, durable: bool) -> None:
        with self._mutex:
            try:
                db = self._writer(durable)
                if 0 < len(rows) < len(_APPENDS) and not summaries:  # one statement is a transaction by itself
                    db.execute(_APPENDS[len(rows)], sum(map(_bindable, rows), ()))
                    return
                with db:
                    db.execute("begin immediate")
                    db.executemany(_APPENDS[1], map(_bindable, rows))
                    if summaries:
                        db.executemany(INDEX, map(index_values, summaries))
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from error

    def change(self, sql: str, *given: object, landed: Callable[[], bool] | None = None, durable: bool = True) -> bool:
        with self.connection():
            return self._writer(durable).execute(sql, given).rowcount > 0

    def transact(self, statements: Sequence[Statement], *, landed: Callable[[], bool] | None = None) -> None:
        with self._mutex:
            try:
                with self._writer(durable=True) as db:
                    db.execute("begin immediate")
                    for sql, values in statements:
                        db.executemany(sql, values)
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from error

    def compact(self) -> None:
        with self._mutex:
            self.query("pragma temp_store = file")  # the copy may be larger than memory
            self.query("vacuum")
            self.query("pragma temp_store = memory")
        if any(busy for busy, *_ in self.query("pragma wal_checkpoint(truncate)")):
            raise JournalError(
                f"Another program is reading {self.location}, so deleted text is still in its -wal file. "
                "Close that program, and run this again."
            )

    def try_lock(self, name: str, *, shared: bool = False) -> Release | None:
        try:
            with self._mutex:
                self._db or self._open()
            return self._locks().try_lock(name, shared)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def is_locked(self, name: str) -> bool:
        try:
            return self._locks().is_locked(name)
        except OSError as error:
            raise self._failure(error) from error

    def _locks(self) -> LockTable:
        return self._private_locks or lock_table(self.location)

    def query(self, sql: str, *given: object) -> list[Any]:
        with self._mutex:
            if not self.exists():
                return []  # looking must not create a journal at a mistyped path
            try:
                return (self._db or self._open()).execute(sql, given).fetchall()
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from error

    def _writer(self, durable: bool) -> sqlite3.Connection:
        db = self._db or self._open()
        if durable != self._durable:
            db.execute("pragma synchronous = full" if durable else "pragma synchronous = normal")
            self._durable = durable
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        db.create_function("sha256", 1, lambda body: sha256(body).digest())
        super()._prepare(db)
        self._durable = True
