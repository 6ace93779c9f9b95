"""The journal in one SQLite file, on a local disk."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from endstop.core.errors import JournalError
from endstop.journal.chain import Row
from endstop.journal.locks import LockTable, lock_table
from endstop.journal.store import Release, Store, Summary

FORMAT = 1
BUSY_SECONDS = 30.0

_MEMORY = ":memory:"
_APPLICATION = int.from_bytes(b"Ends")
_PAGE = 2000
_SCHEMA = (
    """create table events(stream text not null, seq integer not null, at integer not null, kind text not null,
       body blob, erased blob, hash blob not null, primary key(stream, seq))""",
    """create table runs(id text primary key, agent text not null, status text not null, created integer not null,
       updated integer not null) without rowid""",
    "create index runs_by_time on runs(created)",
    "create index runs_by_status on runs(status, created)",
    """create table inbox(number integer primary key autoincrement, run text not null, key text not null,
       body blob not null, unique(run, key))""",
    f"pragma application_id = {_APPLICATION}",
    f"pragma user_version = {FORMAT}",
)
_ADVICE = {
    "SQLITE_FULL": "The disk is full. Free some space, then resume the run.",
    "SQLITE_IOERR": "The disk may be full or failing. Free some space, then resume the run.",
    "SQLITE_BUSY": "Another program holds the database. Close it, then resume the run.",
    "SQLITE_NOTADB": "This is not an Endstop journal. Give another path.",
    "SQLITE_CORRUPT": "The file is damaged. Restore it from a backup.",
    "SQLITE_CONSTRAINT": "Another process wrote to this run. Keep the journal and its -lock file on one local disk.",
}


def _close(db: sqlite3.Connection, owner: int) -> None:
    """The last to close folds the -wal file in, so that the journal is one file. A forked child leaves that alone."""
    if os.getpid() == owner:
        db.close()


class SqliteStore(Store):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.location = _MEMORY if path == _MEMORY else os.path.realpath(os.path.expanduser(path))
        self._private_locks = LockTable(None) if path == _MEMORY else None
        self._mutex = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._pid = 0
        self._durable = True

    def commit(self, rows: Sequence[Row], summaries: Sequence[Summary], *, durable: bool) -> None:
        with self._mutex:
            try:
                with self._writer(durable) as db:
                    db.execute("begin immediate")
                    db.executemany("insert into events values (?, ?, ?, ?, ?, ?, ?)", rows)
                    if summaries:
                        db.executemany("insert or replace into runs values (?, ?, ?, ?, ?)", summaries)
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from error

    def read(self, stream: str, after: int = 0) -> Iterator[Row]:
        while rows := self._query(
            "select * from events where stream = ? and seq > ? order by seq limit ?", stream, after, _PAGE
        ):
            yield from map(Row._make, rows)
            if len(rows) < _PAGE:
                return
            after = rows[-1][1]

    def last(self, stream: str) -> list[Row]:
        rows = self._query("select * from events where stream = ? order by seq desc limit 2", stream)
        return [Row._make(row) for row in reversed(rows)]

    def streams(self) -> list[str]:
        return [name for (name,) in self._query("select stream from events union select id from runs order by 1")]

    def summaries(self, *, limit: int, status: str | None = None) -> list[Summary]:
        where, given = ("where status = ?", [status]) if status else ("", [])
        return list(
            map(Summary._make, self._query(f"select * from runs {where} order by created desc limit ?", *given, limit))
        )

    def post(self, run_id: str, key: str, body: bytes) -> bool:
        with self._mutex:
            try:
                insert = "insert or ignore into inbox(run, key, body) values (?, ?, ?)"
                return self._writer(durable=True).execute(insert, (run_id, key, body)).rowcount == 1
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from error

    def inbox(self, run_id: str, after: int = 0) -> list[tuple[int, bytes]]:
        return sorted(self._query("select number, body from inbox where run = ? and +number > ?", run_id, after))

    def try_lock(self, name: str, *, shared: bool = False) -> Release | None:
        try:
            with self._mutex:
                self._connection()
            return self._locks().try_lock(name, shared)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def is_locked(self, name: str) -> bool:
        try:
            return self._locks().is_locked(name)
        except OSError as error:
            raise self._failure(error) from error

    def _locks(self) -> LockTable:
        return self._private_locks or lock_table(f"{self.location}-lock")

    def _query(self, sql: str, *given: object) -> list[Any]:
        with self._mutex:
            if self._db is None and self.location != _MEMORY and not os.path.exists(self.location):
                return []  # looking must not create a journal at a mistyped path
            try:
                return self._connection().execute(sql, given).fetchall()
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from error

    def _writer(self, durable: bool) -> sqlite3.Connection:
        db = self._connection()
        if durable != self._durable:
            db.execute("pragma synchronous = full" if durable else "pragma synchronous = normal")
            self._durable = durable
        return db

    def _connection(self) -> sqlite3.Connection:
        if self._db is None or self._pid != os.getpid():
            if self.location != _MEMORY:
                os.makedirs(os.path.dirname(self.location), exist_ok=True)
            db = sqlite3.connect(self.location, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            try:
                self._prepare(db)
            except BaseException:
                db.close()
                raise
            weakref.finalize(self, _close, db, os.getpid())
            self._db, self._pid, self._durable = db, os.getpid(), True
        return self._db

    def _prepare(self, db: sqlite3.Connection) -> None:
        is_new = self._is_new(db)
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                db.executescript("pragma journal_mode = wal; pragma synchronous = full; pragma fullfsync = on")
                break
            except sqlite3.OperationalError as error:
                # Switching to WAL ignores the busy time-out, and processes that start together all try it.
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)
        if is_new:
            with db:
                db.execute("begin immediate")
                for statement in _SCHEMA if self._is_new(db) else ():
                    db.execute(statement)

    def _is_new(self, db: sqlite3.Connection) -> bool:
        application, version, tables = db.execute(
            "select *, (select count(*) from sqlite_master) from pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION:
            raise JournalError(f"{self.location} is a database, but not an Endstop journal. Give another path.")
        if tables and version != FORMAT:
            raise JournalError(
                f"{self.location} has journal format {version}, from a newer Endstop; this one reads format {FORMAT}. "
                "The file is unchanged. Upgrade Endstop to open it."
            )
        return not tables

    def _failure(self, error: Exception) -> JournalError:
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        advice = _ADVICE.get(
            code, "Check that the path names a file in a folder that you can write, on a disk with room."
        )
        return JournalError(f"Cannot use the journal {self.location}: {error}. {advice}")
