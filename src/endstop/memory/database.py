"""One SQLite file of a known kind and format, which threads and processes may share."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from endstop.memory.items import MemoryFileError

BUSY_SECONDS = 30.0
IN_MEMORY = ":memory:"

_ADVICE = {
    "SQLITE_FULL": "The disk is full. Free some space.",
    "SQLITE_BUSY": "Another program holds the file. Close it, and try again.",
    "SQLITE_NOTADB": "This is not an Endstop {}. Give another path.",
    "SQLITE_CORRUPT": "The file is damaged. Restore it from a backup.",
}


@dataclass(frozen=True)
class Format:
    """`mark`, of four bytes, and `version` stand in the file's header."""

    name: str
    mark: bytes
    version: int
    schema: Sequence[str]


def _close(db: sqlite3.Connection, owner: int) -> None:
    if os.getpid() == owner:
        db.close()


class Database:
    """Opens its file at the first use, so that a replay never touches it."""

    def __init__(self, path: str | os.PathLike[str], format: Format) -> None:
        self.location = IN_MEMORY if path == IN_MEMORY else os.path.realpath(os.path.expanduser(path))
        self._format, self._mutex = format, threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._pid = 0

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        with self._mutex:
            try:
                if self._db is None or (self._pid != os.getpid() and self.location != IN_MEMORY):
                    self._db, self._pid = self._open(), os.getpid()
                    weakref.finalize(self, _close, self._db, self._pid)
                yield self._db
            except (sqlite3.Error, OSError) as error:
                name = self._format.name
                advice = _ADVICE.get(getattr(error, "sqlite_errorname", ""), "Check the path and its permissions.")
                raise MemoryFileError(
                    f"Cannot use the {name} {self.location}: {error}. {advice.format(name)}"
                ) from error

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[sqlite3.Connection]:
        """One within another joins it."""
        with self.connection() as db:
            if db.in_transaction:
                yield db
                return
            with db:
                db.execute("begin immediate" if writes else "begin")
                yield db

    def rows(self, sql: str, *given: Any) -> list[Any]:
        """SQLite's text holds no lone surrogate, so each is written as JSON's own escape."""
        valid = [each.encode(errors="backslashreplace").decode() if isinstance(each, str) else each for each in given]
        with self.connection() as db:
            return db.execute(sql, valid).fetchall()

    def _open(self) -> sqlite3.Connection:
        if self.location != IN_MEMORY and not os.path.exists(self.location):
            os.makedirs(os.path.dirname(self.location), exist_ok=True)
            os.close(os.open(self.location, os.O_CREAT | os.O_WRONLY, 0o600))
        db = sqlite3.connect(self.location, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(db)
        except BaseException:
            db.close()
            raise
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        """The file keeps SQLite's rollback journal: a write-ahead log would hold erased text until it is folded in."""
        db.execute("pragma foreign_keys = on")
        db.execute("pragma secure_delete = on")
        name, mark, version = self._format.name, int.from_bytes(self._format.mark), self._format.version
        tables = "select count(*) from sqlite_master"
        if not db.execute(tables).fetchone()[0]:
            making = (*self._format.schema, f"pragma application_id = {mark}", f"pragma user_version = {version}")
            with db:
                db.execute("begin immediate")
                for statement in () if db.execute(tables).fetchone()[0] else making:
                    db.execute(statement)
        if db.execute("pragma application_id").fetchone()[0] != mark:
            raise MemoryFileError(f"{self.location} is a database, but not an Endstop {name}. Give another path.")
        if (found := db.execute("pragma user_version").fetchone()[0]) != version:
            raise MemoryFileError(
                f"{self.location} is a {name} of format {found}, and this Endstop reads {version}. Upgrade Endstop."
            )
