"""Read-only queries of a SQLite database. SQLite itself enforces the limits: the query's text is never inspected."""

import os
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from endstop.core.codec import Json, dumps, jsonable, to_bytes
from endstop.core.errors import ToolError, UsageError, suggestion
from endstop.tools.ready.limits import check_limits
from endstop.tools.tool import AnyTool, Tool

MAX_QUERY_BYTES = 20_000
MAX_VALUE_BYTES = 1_000_000
MAX_COLUMNS = 200

_HARMLESS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE, sqlite3.SQLITE_FUNCTION)
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_JSON_TABLES = ("json_each", "json_tree")


class _Authoriser:
    """SQLite asks this about each thing that a statement would do, as it compiles it."""

    def __init__(self, connection: sqlite3.Connection, tables: Collection[str]) -> None:
        stored = connection.execute("SELECT tbl_name, rootpage FROM sqlite_master").fetchall()
        modules = [name for (name,) in connection.execute("PRAGMA module_list")]
        self.allowed = {*tables, *_JSON_TABLES}
        self.pages = {page for name, page in stored if name in self.allowed}
        self.real = {name.lower() for name in (*(name for name, _ in stored), *modules)}
        self.refusal = "Only one SELECT statement is allowed."

    def __call__(self, action: int, first: str | None, second: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_READ:
            return sqlite3.SQLITE_OK if self._may_read(first or "", second or "") else sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_OK if action in _HARMLESS and second not in _UNSAFE_FUNCTIONS else sqlite3.SQLITE_DENY

    def _may_read(self, table: str, column: str) -> bool:
        # With no column, as in count(*), the name is spelt as in the query, and may be that of a WITH clause.
        name = table.lower()
        if table in self.allowed or (not column and name in map(str.lower, self.allowed)):
            return True
        if not (column or name in self.real or name.startswith(("sqlite_", "pragma_"))):
            return True
        self.refusal = f"The table {table!r} is out of reach."
        return False

    def check_plan(self, connection: sqlite3.Connection, query: str, parameters: list[Json]) -> None:
        """Refuse a query that opens a table out of reach.

        SQLite does not ask about the columns of a USING or NATURAL join, so also see what the program opens.
        """
        for _, operation, _, page, *_ in connection.execute(f"EXPLAIN {query}", parameters):
            if operation in ("OpenRead", "ReopenIdx") and page not in self.pages:
                raise ToolError("The query joins a table that is out of reach.")
            if operation in ("OpenWrite", "Vacuum"):
                raise ToolError(self.refusal)


@dataclass(frozen=True)
class _Database:
    path: Path
    tables: Collection[str] | None
    timeout: float
    max_rows: int
    max_bytes: int

    def schema(self) -> dict[str, str]:
        """Show the tables that can be queried, each with the SQL that created it."""
        with self._connected() as connection:
            return self._visible(connection)

    def query(self, query: str, parameters: list[str | int | float | None] | None = None) -> dict[str, Json]:
        """Run one SQLite SELECT statement. Each ? in it takes the next of `parameters`."""
        with self._connected() as connection:
            connection.execute("BEGIN")  # the schema that is checked is the one that is queried
            visible = self._visible(connection)
            authoriser = _Authoriser(connection, visible)
            self._confine(connection)
            connection.set_authorizer(authoriser)
            try:
                authoriser.check_plan(connection, query, parameters or [])
                return self._rows(connection.execute(query, parameters or []))
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_AUTH:
                    raise ToolError(authoriser.refusal) from None
                raise

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        deadline = time.monotonic() + self.timeout
        try:
            with closing(
                sqlite3.connect(f"{self.path.as_uri()}?mode=ro", timeout=self.timeout, uri=True)
            ) as connection:
                connection.execute("PRAGMA query_only = ON")
                connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
                yield connection
        except (sqlite3.Error, ValueError, OverflowError) as error:
            if time.monotonic() > deadline:
                raise ToolError(f"The query took more than {self.timeout:g} seconds. Ask for less.") from None
            raise ToolError(f"SQLite says: {error}") from None

    def _visible(self, connection: sqlite3.Connection) -> dict[str, str]:
        found = connection.execute(
            "SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        )
        return {name: sql for name, sql in found if self.tables is None or name in self.tables}

    def _confine(self, connection: sqlite3.Connection) -> None:
        for name in _JSON_TABLES:  # a virtual table's first use looks like a change of the schema
            connection.execute(f"SELECT 1 FROM {name}('[]')")
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.setlimit(sqlite3.SQLITE_LIMIT_SQL_LENGTH, MAX_QUERY_BYTES)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        connection.setlimit(sqlite3.SQLITE_LIMIT_COLUMN, MAX_COLUMNS)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1000)

    def _rows(self, cursor: sqlite3.Cursor) -> dict[str, Json]:
        columns, room = [column[0] for column in cursor.description or ()], self.max_bytes
        rows: list[Json] = []
        for found in cursor:
            row = jsonable([f"<{len(value)} bytes>" if isinstance(value, bytes) else value for value in found])
            room -= len(to_bytes(dumps(row)))
            if len(rows) == self.max_rows or room < 0:
                return {"columns": columns, "rows": rows, "truncated": True}
            rows.append(row)
        return {"columns": columns, "rows": rows, "truncated": False}


def sql_tools(
    database: str | os.PathLike[str],
    *,
    tables: Collection[str] | None = None,
    name: str = "sql",
    timeout: float = 10,
    max_rows: int = 200,
    max_bytes: int = 100_000,
) -> list[AnyTool]:
    """`NAME_schema` and `NAME_query`, both reads, on a SQLite file. `tables` puts every other table out of reach."""
    check_limits(timeout=timeout, max_rows=max_rows, max_bytes=max_bytes)
    if "://" in str(database) or not (path := Path(os.path.expanduser(database)).resolve()).is_file():
        shown = str(database).partition("://")[0]  # a URL may hold a password
        raise UsageError(f"The SQL tools take the path of a SQLite file, and there is none at {shown!r}.")
    try:
        known = _Database(path, None, timeout, max_rows, max_bytes).schema()
    except ToolError as error:
        raise UsageError(f"Cannot read {path} as a SQLite database. {error}") from None
    listed = None if tables is None else frozenset([tables] if isinstance(tables, str) else tables)
    if missing := sorted((listed or set()) - known.keys()):
        raise UsageError(f"{path} has no table {missing[0]!r}. {suggestion(missing[0], known)}")
    source = _Database(path, listed, timeout, max_rows, max_bytes)
    # SQLite cannot be interrupted inside one function call, so the run also has a time limit of its own.
    return [
        Tool(getattr(source, verb), effect="read", name=f"{name}_{verb}", timeout=timeout + 1)
        for verb in ("schema", "query")
    ]
