"""Opens a file that a user or a model named, unless it belongs to a database that this process has open.

POSIX locks belong to a process, and closing any descriptor of a file drops all its locks on that file. Another process
could then write beside this one, and commits would be lost.
"""

import errno
import os
from contextlib import suppress
from io import BufferedReader
from itertools import product
from typing import Protocol
from weakref import WeakSet

_SUFFIXES = ("", "-wal", "-shm", "-journal", "-lock")


class Located(Protocol):
    location: str


open_databases: WeakSet[Located] = WeakSet()


def _locations() -> set[str]:
    while True:
        with suppress(RuntimeError):  # another thread opened one meanwhile
            return {database.location for database in open_databases}


def part_in_use(found: os.stat_result) -> str | None:
    """Which file of an open database this is, by any name or link: "" for itself, or a suffix such as "-wal"."""
    for location, suffix in product(_locations(), _SUFFIXES):
        with suppress(OSError):
            if os.path.samestat(found, os.stat(location + suffix)):
                return suffix
    return None


def check_not_in_use(found: os.stat_result) -> None:
    """Raise `OSError` for a file that only SQLite may open, replace or delete."""
    if part_in_use(found) is not None:
        raise OSError(errno.EBUSY, "it is part of a database that is in use")


def open_to_read(path: str | os.PathLike[str]) -> BufferedReader:
    """`open(path, "rb")`, with an `OSError` for a file of an open database."""
    check_not_in_use(os.stat(path))
    return open(path, "rb")
