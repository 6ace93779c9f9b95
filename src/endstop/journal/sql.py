"""What SQLite and PostgreSQL do with the same statements. Triggers on `runs` keep the rest of the index."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

from endstop.journal.chain import Row
from endstop.journal.index import ERASED, EVERY_RUN, HOUR, Place, Summary, Where, storable
from endstop.journal.run_listing import COLUMNS, horizon, list_runs
from endstop.journal.search import Condition, Entry, find_entries
from endstop.journal.search_indexing import catch_up
from endstop.journal.store import TASK_PREFIX, Note, Store, inboxes_of
from endstop.journal.tables import APPEND, LAST_CHARACTER, Statement

ON_KNOWN_RUN = """on conflict (id) do update set status = excluded.status, updated = excluded.updated,
    title = excluded.title, cost = excluded.cost, steps = excluded.steps, denials = excluded.denials"""
INDEX = f"insert into runs values (?, ?, ?, ?, ?, ?, ?, ?, ?) {ON_KNOWN_RUN}"

_POST = "insert into inbox(run, key, body) values (?, ?, ?) on conflict do nothing"
_CLEAR = "delete from inbox where run = ?"
_UNINDEX = "delete from entries where run = ?"
_PAGE = 2000


class SqlStore(Store):
    row_lock: ClassVar[str] = ""  # the clause by which a query keeps others from changing the rows that it reads

    @abstractmethod
    def matching(self, words: Sequence[str]) -> Condition:
        """A query for the `number` of each search entry that has all these words."""

    def update_index(self) -> None:
        """Index the turns and calls that were journalled since the last search."""
        catch_up(self, self.row_lock)

    def search(self, words: str, tags: Sequence[str], since: int | None, until: int | None, limit: int) -> list[Entry]:
        self.update_index()
        return find_entries(self, words, tags, since, until, limit)

    def read(self, stream: str, after: int = 0) -> Iterator[Row]:
        sql = "select * from events where stream = ? and seq > ? order by seq limit ?"
        while rows := self.query(sql, stream, after, _PAGE):
            yield from map(Row._make, rows)
            if len(rows) < _PAGE:
                return
            after = rows[-1][1]

    def row(self, stream: str, seq: int) -> Row | None:
        rows = self.query("select * from events where stream = ? and seq = ?", stream, seq)
        return Row._make(rows[0]) if rows else None

    def first(self, stream: str) -> Row | None:
        rows = self.query("select * from events where stream = ? order by seq limit 1", stream)
        return Row._make(rows[0]) if rows else None

    def last(self, stream: str) -> list[Row]:
        rows = self.query("select * from events where stream = ? order by seq desc limit 2", stream)
        return [Row._make(row) for row in reversed(rows)]

    def streams(self, prefix: str = "", *, limit: int = 2**62) -> list[str]:
        span = prefix, prefix + LAST_CHARACTER
        names = (
            "select stream from events where stream between ? and ? union select id from runs where id between ? and ?"
        )
        return [name for (name,) in self.query(f"{names} order by 1 limit ?", *span, *span, limit)]

    def summary(self, run_id: str) -> Summary | None:
        rows = self.query(f"select {COLUMNS} from runs where id = ?", storable(run_id))
        return Summary._make(rows[0]) if rows else None

    def summaries(self, where: Where = EVERY_RUN, *, limit: int) -> list[Summary]:
        if where.search:
            self.update_index()
        return list(map(Summary._make, list_runs(self, where, limit)))

    def horizon(self, where: Where, most: int) -> Place | None:
        if where.search:
            self.update_index()
        return horizon(self, where, most)

    def counts(self) -> dict[str, int]:
        return {status: int(n) for status, n in self.query("select status, sum(runs) from counts group by 1") if n}

    def totals(self, since: int, until: int) -> list[tuple[int, int, int, float]]:
        sql = "select hour, sum(runs), sum(denials), sum(cost) from hours where hour >= ? and hour * ? < ?"
        rows = self.query(f"{sql} group by 1 order by 1", since // HOUR, HOUR, until)
        return [(hour * HOUR, int(runs), int(denials), cost) for hour, runs, denials, cost in rows]

    def post(self, run_id: str, key: str, body: bytes) -> bool:
        return self.change(_POST, run_id, key, body, landed=lambda: (run_id, key, body) in self.notes(run_id))

    def rewrite_note(self, run_id: str, key: str, body: bytes) -> None:
        self.change("update inbox set body = ? where run = ? and key = ?", body, run_id, key)

    def inbox(self, run_id: str, after: int = 0) -> list[tuple[int, bytes]]:
        return sorted(self.query("select number, body from inbox where run = ? and number > ?", run_id, after))

    def notes(self, box: str) -> list[Note]:
        rows = self.query("select number, run, key, body from inbox where run = ?", box)
        return [Note._make(row[1:]) for row in sorted(rows)]

    def notes_under(self, run_id: str, keys: Sequence[str]) -> list[bytes]:
        found = []
        for some in (keys[at : at + _PAGE] for at in range(0, len(keys), _PAGE)):
            sql = f"select number, body from inbox where run = ? and key in ({', '.join('?' * len(some))})"
            found += self.query(sql, run_id, *some)
        return [body for _, body in sorted(found)]

    def last_note(self, run_id: str) -> int:
        # A range, so that only the index by run gives this order.
        sql = "select number from inbox where run between ? and ? order by run desc, number desc limit 1"
        found = self.query(sql, run_id, run_id)
        return found[0][0] if found else 0

    def clear(self, box: str) -> None:
        self.change(_CLEAR, box)

    def unannounced(self, agent: str, limit: int) -> list[tuple[int, str]]:
        owner = "case when substr(run, 1, ?) = ? then substr(run, ?) else run end"
        sql = f"select number, r.id from inbox cross join runs r where not announced and r.id = {owner} and r.agent = ?"
        length = len(TASK_PREFIX)
        return self.query(f"{sql} order by number limit ?", length, TASK_PREFIX, length + 1, agent, limit)

    def mark_announced(self, number: int) -> None:
        self.change("update inbox set announced = true where number = ?", number)

    def restore(self, rows: Sequence[Row], summary: Summary | None, notes: Sequence[Note]) -> None:
        def landed() -> bool:
            return bool(rows) and self.last(rows[-1].stream)[-1:] == [rows[-1]]

        self.transact([(APPEND, rows), (INDEX, [summary] if summary else []), (_POST, notes)], landed=landed)

    def remove(self, run_id: str) -> None:
        self.transact(self._removal(run_id))

    def _removal(self, run_id: str) -> list[Statement]:
        return [
            ("delete from events where stream = ?", [(run_id,)]),
            (_CLEAR, [(box,) for box in inboxes_of(run_id)]),
            ("delete from runs where id = ?", [(run_id,)]),
            ("delete from backlog where run = ?", [(run_id,)]),
            (_UNINDEX, [(run_id,)]),
        ]

    def erase(self, run_id: str) -> None:
        bodies = "update events set erased = sha256(body), body = null where stream = ? and body is not null"
        self.transact(
            [
                (bodies, [(run_id,)]),
                (_CLEAR, [(box,) for box in inboxes_of(run_id)]),
                ("update runs set status = ?, title = '' where id = ?", [(ERASED, run_id)]),
                (_UNINDEX, [(run_id,)]),
            ]
        )
