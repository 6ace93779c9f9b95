"""Embeddings, held as one matrix that follows the file. SQLite needs no extension for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from endstop.core.errors import UsageError, missing_extra
from endstop.memory.store import Store
from endstop.models import encoder

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Gives one vector for each text. The file records its `name` attribute, or else its `__name__`.
Embedder = Callable[[Sequence[str]], Any]

_STORED = "<f4"
_BATCH = 1024


def minilm(texts: Sequence[str]) -> Any:
    encoder.check_installed("memory", "Searching a memory by meaning")
    return encoder.embed(texts)


class Vectors:
    def __init__(self, store: Store, embedder: Embedder) -> None:
        if not callable(embedder):
            raise UsageError(f"An embedder is a function from texts to vectors, or None, and not {embedder!r}.")
        self._store, self.embedder = store, embedder
        own = getattr(embedder, "name", None) or getattr(embedder, "__name__", type(embedder).__name__)
        self.name = encoder.ENCODER if embedder is minilm else str(own)
        self._removals, self._last, self._size = -1, 0, 0
        self._numbers: Any = None
        self._matrix: Any = None

    def embed(self, texts: Sequence[str]) -> NDArray[Any]:
        try:
            import numpy as np
        except ImportError:
            raise missing_extra("memory", "Searching a memory by meaning") from None

        made = np.asarray(self.embedder(texts), _STORED)
        if made.ndim != 2 or len(made) != len(texts) or not np.isfinite(made).all():
            raise UsageError(f"The embedder {self.name} must give one finite vector for each of {len(texts)} texts.")
        return np.asarray(made / np.linalg.norm(made, axis=1, keepdims=True).clip(1e-12), _STORED)

    def claim(self, width: int, *, writes: bool) -> None:
        """Tie the file to this embedder. Vectors of two embedders cannot be compared, so a file holds those of one."""
        mine = f"{self.name} ({width} numbers)"
        if (held := self._store.setting("embedder")) is None and writes:
            self._store.rows("update settings set value = ? where name = 'embedder'", mine)
        elif held not in (None, mine):
            raise UsageError(
                f"{self._store.location} was indexed by {held}, not {mine}. Use that embedder, or call reindex()."
            )

    def fill(self, *, afresh: bool = False) -> None:
        """Embed what was written without an embedder, or everything."""
        lacking = "select number, text from items where number > ? and number not in (select number from vectors)"
        if not (afresh or self._store.rows(f"{lacking} limit 1", self._last)):
            return
        with self._store.transaction() as db:
            if afresh:
                db.execute("delete from vectors")
                db.execute("update settings set value = null where name = 'embedder'")
                db.execute("update settings set value = value + 1 where name = 'removals'")
            after = 0
            while rows := self._store.rows(f"{lacking} order by number limit {_BATCH}", after):
                made, after = self.embed([text for _, text in rows]), rows[-1][0]
                self.claim(made.shape[1], writes=True)
                pairs = [(row[0], vector.tobytes()) for row, vector in zip(rows, made, strict=True)]
                db.executemany("insert into vectors values (?, ?)", pairs)

    def drop(self) -> None:
        """Let go of the matrix now. Another process does so at its next search."""
        self._removals, self._last, self._size = -1, 0, 0
        self._numbers = self._matrix = None

    def cosines(self, query: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Every item's number, ascending, and its cosine to `query`."""
        self.claim(len(query), writes=False)
        self._follow(len(query))
        return self._numbers[: self._size], self._matrix[: self._size] @ query

    def _follow(self, width: int) -> None:
        import numpy as np

        if (removals := self._store.setting("removals")) != self._removals:
            self._removals, self._last, self._size = removals, 0, 0
            self._numbers, self._matrix = np.empty(0, np.int64), np.empty((0, width), _STORED)
        if not (new := self._store.rows("select count(*) from vectors where number > ?", self._last)[0][0]):
            return
        if (needed := self._size + new) > len(self._numbers):
            room = needed + needed // 4  # so that a write does not cost a copy of the matrix
            numbers, matrix = np.empty(room, np.int64), np.empty((room, width), _STORED)
            numbers[: self._size], matrix[: self._size] = self._numbers[: self._size], self._matrix[: self._size]
            self._numbers, self._matrix = numbers, matrix
        page = f"select number, vector from vectors where number > ? order by number limit {_BATCH}"
        while rows := self._store.rows(page, self._last):
            span = slice(self._size, self._size + len(rows))
            self._numbers[span] = [number for number, _ in rows]
            self._matrix[span] = np.frombuffer(b"".join(vector for _, vector in rows), _STORED).reshape(-1, width)
            self._last, self._size = rows[-1][0], span.stop
