"""The end of a stream, held in memory under a lock that keeps everyone else from appending to it."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from endstop.journal.chain import Row

TAIL_ROWS = 16  # that come with a lock


class Rows(Protocol):
    def read(self, stream: str, after: int = 0) -> Iterator[Row]: ...

    def last(self, stream: str) -> list[Row]: ...


class TailCache:
    """The cached end of a stream. Reads as the store does, and asks the store only for what lies before its rows.

    `rows` are the stream's last, of those from the number `start` on.
    """

    def __init__(self, store: Rows, stream: str, start: int, rows: list[Row]) -> None:
        self._store, self._stream, self._rows = store, stream, rows
        self._start = rows[0].seq if len(rows) == TAIL_ROWS else max(start, 1)

    def extend(self, committed: Iterable[Row]) -> None:
        self._rows += (row for row in committed if row.stream == self._stream)

    def read(self, stream: str, after: int = 0) -> Iterator[Row]:
        if stream != self._stream or after + 1 < self._start:
            return self._store.read(stream, after)
        return iter([row for row in self._rows if row.seq > after])

    def last(self, stream: str) -> list[Row]:
        is_known = stream == self._stream and (self._start == 1 or len(self._rows) > 1)
        return self._rows[-2:] if is_known else self._store.last(stream)
