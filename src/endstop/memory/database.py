"""A SQLite file of memories, skills or learnt checks."""

from typing import Any

from endstop.journal import database
from endstop.journal.database import IN_MEMORY, Format
from endstop.memory.items import MemoryFileError

__all__ = ["IN_MEMORY", "Database", "Format"]


class Database(database.Database):
    """An open file of this kind.

    It keeps SQLite's rollback journal: a write-ahead log would hold erased text until it is folded in.
    """

    error = MemoryFileError
    settings = "pragma foreign_keys = on; pragma secure_delete = on"

    def rows(self, sql: str, *given: Any) -> list[Any]:
        """Run one statement. SQLite's text holds no lone surrogate, so each is written as JSON's own escape."""
        valid = [each.encode(errors="backslashreplace").decode() if isinstance(each, str) else each for each in given]
        with self.connection() as db:
            return db.execute(sql, valid).fetchall()
