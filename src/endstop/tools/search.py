"""Ranks tools by how well they match a request: BM25 over their names, descriptions and parameters."""

import re
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator
from itertools import pairwise

from endstop.core.codec import Json
from endstop.core.model import ToolSpec

MAX_QUERY_WORDS = 256

_WORD = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_UNSPACED = re.compile(r"([\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af])")  # scripts that are split by letter
# The words in which requests are put. Descriptions seldom use them, so BM25 would take them for telling ones.
_CHATTER = re.compile(
    r"\d+|i|me|my|we|our|you|your|am|do|does|did|can|could|would|will|please|what|who|how|want|need|like|help|also|then"
)
_WEIGHTS = "3, 2, 1"  # of a match in the name, the description and the parameters


class ToolIndex:
    def __init__(self, tools: Iterable[ToolSpec]) -> None:
        specs = list(tools)
        self._names, self._mutex = [spec.name for spec in specs], threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("create virtual table tools using fts5(name, description, parameters, tokenize=porter)")
        texts = ((spec.name, spec.description, " ".join(_described(spec.parameters))) for spec in specs)
        self._db.executemany(
            "insert into tools values (?, ?, ?)", ([" ".join(_words(t)) for t in row] for row in texts)
        )

    def search(self, query: str) -> list[str]:
        """The names of the tools that share a word with `query`, best first. A tool that it names comes before all."""
        said = _words(query)
        # A number alone is most often an argument, but it may tell "pump 7" from the other pumps.
        numbered = (f"{word} {number}" for word, number in pairwise(said) if number.isdigit())
        terms = [*(word for word in said if not _CHATTER.fullmatch(word)), *numbered]
        words = list(dict.fromkeys(terms))[:MAX_QUERY_WORDS]
        if not words:
            return []
        ranking = f"select rowid from tools where tools match ? order by bm25(tools, {_WEIGHTS}), rowid"
        with self._mutex:
            rows = self._db.execute(ranking, [" OR ".join(f'"{word}"' for word in words)]).fetchall()
        named = {word.strip(".-") for word in re.findall(r"[\w.-]+", query) if not word.rstrip(".").isalpha()}
        named.add(query.strip())
        return sorted((self._names[row - 1] for (row,) in rows), key=lambda name: name not in named)


def _words(text: str) -> list[str]:
    return _WORD.findall(_UNSPACED.sub(r" \1 ", _HUMP.sub(" ", text)).lower())


def _described(schema: Json) -> Iterator[str]:
    """The names, descriptions and listed values in a schema."""
    if isinstance(schema, list):
        for each in schema:
            yield from _described(each)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key == "description" and isinstance(value, str):
                yield value
            elif key in ("enum", "properties") and isinstance(value, list | dict):
                yield from map(str, value)
            yield from _described(value)
