"""Every commit waits for the disk: a process outlives a restart of the server, and must find all that it wrote."""

from __future__ import annotations

import json
import time
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from endstop.core.errors import JournalError
from endstop.journal.chain import Row
from endstop.journal.index import Summary
from endstop.journal.postgres.address import parse_address
from endstop.journal.postgres.leases import Lease, Leases, lost
from endstop.journal.postgres.link import Link
from endstop.journal.sql import SqlStore, Statement, index_values
from endstop.journal.store import Release, Share

if TYPE_CHECKING:
    from psycopg import Connection


class PostgresStore(SqlStore):
    def __init__(self, url: str) -> None:
        address = parse_address(url)
        self.location, self.lease_seconds = address.location, address.lease_seconds
        self._link = Link(address, address.patience_seconds)
        self._leases = Leases(address, self._link)

    def exists(self) -> bool:
        return self._link.has_journal()

    def commit(self, rows: Sequence[Row], summaries: Sequence[Summary], *, durable: bool) -> None:
        latest = {summary.run_id: summary for summary in summaries}
        if self._append([_packed(rows, list(latest.values()), ())]) != [""]:
            raise self._moved()

    def commit_group(self, shares: Sequence[Share], *, durable: bool) -> Mapping[Share, JournalError]:
        shares, sent = [share for share in shares if share.rows], time.time()
        packed = [_packed(each.rows, [each.summary] if each.summary else [], _leases(each.locks)) for each in shares]
        refused: dict[Share, JournalError] = {}
        for share, verdict in zip(shares, self._append(packed), strict=True):
            if verdict:
                refused[share] = lost(share.rows[0].stream) if verdict == "lost" else self._moved()
            for lease in () if verdict else _leases(share.locks):
                lease.renewed = sent
        return refused

    def confirm(self, locks: Sequence[Release]) -> None:
        self._leases.confirm(_leases(locks))

    def query(self, sql: str, *given: object) -> list[Any]:
        if not self._link.has_journal():
            return []  # looking must not create a journal in the wrong database
        return self._link.run(lambda db, _: db.execute(_marked(sql), given, binary=True).fetchall())

    def change(self, sql: str, *given: object, landed: Callable[[], bool] | None = None, durable: bool = True) -> bool:
        def work(db: Connection[Any], again: bool) -> bool:
            return db.execute(_marked(sql), given).rowcount > 0 or bool(again and landed and landed())

        self._link.has_journal(create=True)
        return self._link.run(work)

    def transact(self, statements: Sequence[Statement], *, landed: Callable[[], bool] | None = None) -> None:
        def work(db: Connection[Any], again: bool) -> None:
            if not (again and landed and landed()):
                with db.transaction(), db.cursor() as cursor:
                    for sql, values in statements:
                        cursor.executemany(_marked(sql), values)

        self._link.has_journal(create=True)
        self._link.run(work)

    def compact(self) -> None:
        self.change("delete from leases where expires < clock_timestamp() - interval '1 day'")
        self.change("vacuum (analyze) events, runs, words, inbox")  # the planner's statistics quote values too

    def try_lock(self, name: str, *, shared: bool = False) -> Release | None:
        self._link.has_journal(create=True)
        return self._leases.take(name, shared)

    def is_locked(self, name: str) -> bool:
        return bool(self.query("select 1 from leases where name = ? and not shared and expires >= now()", name))

    def _append(self, shares: list[dict[str, object]]) -> list[str]:
        """For each share, "" or why it was left out. If the answer is lost, the same call finds what has landed."""
        self._link.has_journal(create=True)
        sql, given = "select * from append(%s::jsonb, %s, %s)", (json.dumps(shares), self._leases.seconds)
        return [said for (said,) in self._link.run(lambda db, again: db.execute(sql, (*given, again)).fetchall())]

    def _moved(self) -> JournalError:
        return JournalError(
            f"Cannot append to {self.location}: the stream does not end where this process left it. Another process "
            "wrote to it, or the database went back to an earlier state. Resume the run."
        )


def _marked(sql: str) -> str:
    return sql.replace("?", "%s")


def _leases(locks: Sequence[Release]) -> Sequence[Lease]:
    return cast("Sequence[Lease]", locks)


def _packed(rows: Sequence[Row], summaries: Sequence[Summary], leases: Sequence[Lease]) -> dict[str, object]:
    return {
        "leases": [(lease.epoch, lease.token) for lease in leases],
        "follows": {row.stream: row.seq - 1 for row in reversed(rows)},
        "rows": [(*row[:4], *(None if data is None else b64encode(data).decode() for data in row[4:])) for row in rows],
        "summaries": [index_values(summary) for summary in summaries],
    }
