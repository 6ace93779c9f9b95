"""Named locks, as one-byte ranges of a file beside the journal. The system frees them when their process dies.

POSIX locks belong to a process, and closing any descriptor of the file drops them all. So a process has one table
for each file, which also keeps its own threads and tasks apart.
"""

import fcntl
import os
import threading
from hashlib import blake2b

from endstop.journal.store import Release

_EXCLUSIVE = -1


class LockTable:
    def __init__(self, path: str | None) -> None:
        self._path, self._mutex = path, threading.Lock()
        self._descriptor: int | None = None
        self._held: dict[str, int] = {}

    def try_lock(self, name: str, shared: bool) -> Release | None:
        with self._mutex:
            holders = self._held.get(name, 0)
            if holders == _EXCLUSIVE or (holders and not shared):
                return None
            try:
                if not holders and self._path:
                    fcntl.lockf(
                        self._open(), (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB, 1, _at(name)
                    )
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

    def _release(self, name: str) -> None:
        with self._mutex:
            if (holders := self._held.pop(name, 0)) > 1:
                self._held[name] = holders - 1
            elif self._descriptor is not None:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, _at(name))
                self._close_if_idle()

    def _open(self) -> int:
        if self._descriptor is None:
            self._descriptor = os.open(str(self._path), os.O_RDWR | os.O_CREAT, 0o666)
        return self._descriptor

    def _close_if_idle(self) -> None:
        if not self._held and self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _at(name: str) -> int:
    # Below the largest file offset of common file systems. Two names that collide only wait for each other.
    return int.from_bytes(blake2b(name.encode(), digest_size=5).digest())


_tables: dict[str, LockTable] = {}
os.register_at_fork(after_in_child=_tables.clear)


def lock_table(path: str) -> LockTable:
    return _tables.get(path) or _tables.setdefault(path, LockTable(path))
