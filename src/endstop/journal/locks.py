"""Named locks, as one-byte ranges of a file beside the journal. The system frees them when their process dies.

A POSIX lock belongs to a process, and closing any descriptor of its file drops it. Linux also has locks that belong to
one descriptor, which outlast a tool or a backup that reads the file; they are used where they exist. Either way a
process has one table for each file, which also keeps its own threads and tasks apart.
"""

import fcntl
import os
import sqlite3
import stat
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b

from endstop.journal.store import Release

_EXCLUSIVE = -1
_FLOCK = struct.Struct("hhqqi0q")  # type, whence, start, length and pid, on Linux
# The bytes on which each connection to a file in WAL mode holds a read lock: https://sqlite.org/walformat.html
_IN_USE = {"": (0x40000002, 510), "-shm": (128, 1)}

if sys.platform == "linux":

    def _set_lock(descriptor: int, kind: int, start: int, length: int = 1) -> None:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))

else:
    _COMMANDS = {fcntl.F_RDLCK: fcntl.LOCK_SH, fcntl.F_WRLCK: fcntl.LOCK_EX, fcntl.F_UNLCK: fcntl.LOCK_UN}

    def _set_lock(descriptor: int, kind: int, start: int, length: int = 1) -> None:
        command = _COMMANDS[kind]
        fcntl.lockf(descriptor, command if kind == fcntl.F_UNLCK else command | fcntl.LOCK_NB, length, start)


class LockTable:
    """The locks of the database at `path`, or with no path, of this process alone."""

    def __init__(self, path: str | None) -> None:
        self._database, self._path, self._mutex = path or "", path and f"{path}-lock", threading.Lock()
        self._descriptor: int | None = None
        self._held: dict[str, int] = {}

    def try_lock(self, name: str, shared: bool) -> Release | None:
        with self._mutex:
            holders = self._held.get(name, 0)
            if holders == _EXCLUSIVE or (holders and not shared):
                return None
            try:
                if not holders and self._path:
                    _set_lock(self._open(), fcntl.F_RDLCK if shared else fcntl.F_WRLCK, _at(name))
                self._held[name] = holders + 1 if shared else _EXCLUSIVE
            except BlockingIOError:
                return None
            finally:
                self._close_if_idle()
        return lambda: self._release(name)

    def is_locked(self, name: str) -> bool:
        with self._mutex:
            if name in self._held or not self._path or not os.path.exists(self._path):
                return self._held.get(name) == _EXCLUSIVE
            descriptor = self._open()
            try:
                os.lseek(descriptor, _at(name), os.SEEK_SET)
                os.lockf(descriptor, os.F_TEST, 1)
            except (BlockingIOError, PermissionError):
                return True
            finally:
                self._close_if_idle()
            return False

    def disown(self) -> None:
        """Let go of the descriptor in a forked child, so that the parent's locks end with the parent."""
        self._mutex, self._held = threading.Lock(), {}
        self._close_if_idle()

    def _release(self, name: str) -> None:
        with self._mutex:
            if (holders := self._held.pop(name, 0)) > 1:
                self._held[name] = holders - 1
            elif holders and self._descriptor is not None:
                _set_lock(self._descriptor, fcntl.F_UNLCK, _at(name))
                self._close_if_idle()

    def _open(self) -> int:
        if self._descriptor is None:
            try:
                self._descriptor = os.open(str(self._path), os.O_RDWR)
            except FileNotFoundError:
                self._descriptor = os.open(str(self._path), os.O_RDWR | os.O_CREAT, 0o600)
                with suppress(OSError):  # whoever may write the database may lock it, whatever the umask
                    os.fchmod(self._descriptor, stat.S_IMODE(os.stat(self._database).st_mode))
        return self._descriptor

    def _close_if_idle(self) -> None:
        if not self._held and self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _at(name: str) -> int:
    # Below the largest file offset of common file systems. Two names that collide only wait for each other.
    return int.from_bytes(blake2b(name.encode(), digest_size=5).digest())


def lock_table(path: str) -> LockTable:
    return _tables.get(path) or _tables.setdefault(path, LockTable(path))


@contextmanager
def keep_wal(path: str, db: sqlite3.Connection) -> Iterator[None]:
    """Hold a copy of the connection's read locks on descriptors of our own, and close the connection at the end.

    If the host's code reads the file, SQLite's locks are dropped. The next process to close the database would then
    think itself the last, and delete the write-ahead log from under this one.
    """
    held: list[tuple[str, int]] = []
    try:
        db.execute("pragma schema_version")  # which makes the -shm file
        for suffix, span in _IN_USE.items() if sys.platform == "linux" else ():
            held.append((suffix, descriptor := _descriptor_of(path + suffix)))
            _set_lock(descriptor, fcntl.F_RDLCK, *span)
        yield
    finally:
        for suffix, descriptor in held:
            _set_lock(descriptor, fcntl.F_UNLCK, *_IN_USE[suffix])
        db.close()  # the last to close folds the log in and deletes it, so that the database is one file
        for suffix, descriptor in held:
            _spare.setdefault(path + suffix, []).append(descriptor)
        if not os.path.exists(f"{path}-wal"):  # or closing these would drop the locks of another connection
            _close_spares(*(path + suffix for suffix in _IN_USE))


def _descriptor_of(path: str) -> int:
    with suppress(KeyError, IndexError):
        while not os.path.samestat(os.fstat(descriptor := _spare[path].pop()), os.stat(path)):
            os.close(descriptor)  # of a file that has been deleted since
        return descriptor
    return os.open(path, os.O_RDONLY)


def _close_spares(*paths: str) -> None:
    for path in paths:
        for descriptor in _spare.pop(path, ()):
            os.close(descriptor)


def _after_fork() -> None:
    for table in _tables.values():
        table.disown()
    _tables.clear()
    _close_spares(*_spare)


_tables: dict[str, LockTable] = {}
_spare: dict[str, list[int]] = {}
os.register_at_fork(after_in_child=_after_fork)
