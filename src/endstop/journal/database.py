"""The one opener of Endstop's SQLite files: journals, memories, skills and learnt checks.

- A new file, and a new folder for it, is for its owner alone.
- No connection crosses a `fork`. A child would inherit SQLite's belief that it holds the parent's locks, so every
  connection is closed before a fork, and opened again at its next use.
- A file is created and migrated in one transaction, and one of a newer format is left as it is.
"""

import os
import sqlite3
import stat
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from endstop.core.errors import EndstopError, JournalError
from endstop.core.files import open_databases, part_in_use
from endstop.journal.locks import keep_wal

BUSY_SECONDS = 30.0
IN_MEMORY = ":memory:"

_HEADER_BYTES = 100
_IDENTITY = "select *, (select count(*) from sqlite_master) from pragma_application_id, pragma_user_version"


@dataclass(frozen=True)
class Format:
    """A kind of SQLite file.

    `mark`, of four bytes, and `version` stand in the file's header. `upgrades[n]` takes format n to the next.
    """

    name: str
    mark: bytes
    version: int
    schema: Sequence[str]
    upgrades: Mapping[int, Sequence[str]] = field(default_factory=dict)


def is_sqlite(path: str | os.PathLike[str]) -> bool:
    """Whether the file is a SQLite database. SQLite is asked, since reading the header here could drop its locks."""
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size < _HEADER_BYTES:
            return False
        if (part := part_in_use(found)) is not None:
            return not part
        with closing(sqlite3.connect(f"{Path(path).resolve().as_uri()}?immutable=1", uri=True)) as db:
            db.execute("pragma schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorname.startswith("SQLITE_CORRUPT")
    except (OSError, ValueError):
        return False  # whoever reads it as something else says why
    return True


class Database:
    """One file, which threads and processes may share. It is opened at its first use, so a replay never touches it."""

    error: ClassVar[type[EndstopError]] = JournalError
    settings: ClassVar[str] = ""
    advice: ClassVar[Mapping[str, str]] = {
        "SQLITE_FULL": "The disk is full. Free some space.",
        "SQLITE_IOERR": "The disk may be full or failing. Free some space.",
        "SQLITE_BUSY": "Another program holds the file. Close it, and try again.",
        "SQLITE_NOTADB": "This is not an Endstop {}. Give another path.",
        "SQLITE_CORRUPT": "The file is damaged. Restore it from a backup.",
    }

    def __init__(self, path: str | os.PathLike[str], format: Format) -> None:
        self.location = IN_MEMORY if path == IN_MEMORY else os.path.realpath(os.path.expanduser(path))
        self._format, self._mutex = format, threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._close: Callable[[], object] = lambda: None
        with _registering:
            _databases.add(self)

    def exists(self) -> bool:
        return self._db is not None or self.location == IN_MEMORY or os.path.exists(self.location)

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        """The connection, for this thread alone. SQLite's errors leave as `error`, with advice."""
        with self._mutex:
            try:
                yield self._db or self._open()
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from error

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[sqlite3.Connection]:
        """Open a transaction. One within another joins it."""
        with self.connection() as db:
            if db.in_transaction:
                yield db
                return
            with db:
                db.execute("begin immediate" if writes else "begin")
                yield db

    def _open(self) -> sqlite3.Connection:
        if is_file := self.location != IN_MEMORY:
            _create(self.location)
            open_databases.add(self)
        db = sqlite3.connect(self.location, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        with ExitStack() as closer:
            closer.callback(db.close)
            self._prepare(db)
            closer.pop_all()
            is_wal = is_file and db.execute("pragma journal_mode").fetchone() == ("wal",)
            closer.enter_context(keep_wal(self.location, db) if is_wal else closing(db))
            self._close = weakref.finalize(self, _close, closer.pop_all(), os.getpid())
        self._db = db
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        """Check the file's kind before anything is written to it, then bring it to the present format."""
        is_behind = self._version(db) < self._format.version
        _run_settings(db, self.settings)
        if not is_behind:
            return
        with db:
            db.execute("begin immediate")
            found, format = self._version(db), self._format  # another process may have been first
            steps = [format.upgrades[each] for each in range(found, format.version)] if found else [format.schema]
            for statement in (statement for step in steps for statement in step):
                db.execute(statement)
            db.execute(f"pragma application_id = {int.from_bytes(format.mark)}")
            db.execute(f"pragma user_version = {format.version}")
        if found and self.location != IN_MEMORY:
            _make_private(self.location)

    def _version(self, db: sqlite3.Connection) -> int:
        """The file's format, or 0 if it is empty."""
        (mark, found, tables), format = db.execute(_IDENTITY).fetchone(), self._format
        if tables and mark != int.from_bytes(format.mark):
            raise self.error(f"{self.location} is a database, but not an Endstop {format.name}. Give another path.")
        if tables and found != format.version and found not in format.upgrades:
            raise self.error(
                f"{self.location} is a {format.name} of format {found}, from a newer Endstop; this one reads format "
                f"{format.version}. The file is unchanged. Upgrade Endstop to open it."
            )
        return int(found) if tables else 0

    def _failure(self, error: Exception) -> EndstopError:
        code, name = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2]), self._format.name
        advice = self.advice.get(
            code, "Check that the path names a file in a folder that you can write, on a disk with room."
        )
        return self.error(f"Cannot use the {name} {self.location}: {error}. {advice.format(name)}")


def _create(path: str) -> None:
    """Make an empty file that only its owner can read. SQLite gives the same mode to the files beside it."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with _registering, suppress(FileExistsError):  # so no thread has locked the file before this descriptor is closed
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _make_private(path: str) -> None:
    """Take away the reading that an umask once granted. A group that may write the file was given it on purpose."""
    mode = stat.S_IMODE(os.stat(path).st_mode)
    for suffix in ("", "-wal", "-shm", "-lock"):
        with suppress(OSError):  # it is absent, or another user's
            os.chmod(path + suffix, mode & (0o770 if mode & stat.S_IWGRP else 0o700))


def _run_settings(db: sqlite3.Connection, settings: str) -> None:
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.executescript(settings)
            return
        except sqlite3.OperationalError as error:
            # Switching to WAL ignores the busy time-out, and processes that start together all try it.
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def _close(closer: ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        closer.close()
    else:
        _inherited.append(closer)  # closing it would roll back the parent's transaction


def _before_fork() -> None:
    """Wait until no thread uses a database, and close each file."""
    while True:
        with ExitStack() as held:
            held.enter_context(_registering)
            for database in (databases := list(_databases)):
                if not database._mutex.acquire(timeout=0.05):
                    break  # its thread may be waiting for one that is held here
                held.callback(database._mutex.release)
            else:
                for database in databases:
                    if database._db and database.location != IN_MEMORY and not database._db.in_transaction:
                        database._close()
                        database._db = None
                _forking.append(held.pop_all())
                return
        time.sleep(0.001)


def _after_fork_in_child() -> None:
    for database in _databases:
        if database.location != IN_MEMORY:
            database._db = None  # the fork came from inside a transaction
    _forking.pop().close()


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_registering = threading.RLock()
_forking: list[ExitStack] = []
_inherited: list[ExitStack] = []
os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _forking.pop().close(), after_in_child=_after_fork_in_child
)
