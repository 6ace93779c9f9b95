"""Where events are kept: append-only, hash-chained streams, one for each run and each shared key."""

import os

from endstop.journal.sqlite import SqliteStore
from endstop.journal.store import Store

DEFAULT_PATH = ".endstop/runs.db"

Journal = Store | str | os.PathLike[str]

__all__ = ["DEFAULT_PATH", "Journal", "SqliteStore", "Store", "open_store"]


def open_store(journal: Journal | None) -> Store:
    """The store at a path, or `":memory:"` for one that lasts as long as the object. Nothing is opened until used."""
    return journal if isinstance(journal, Store) else SqliteStore(DEFAULT_PATH if journal is None else journal)
