"""The statement that lists runs. It walks the index of whichever filter is rarest, and tests the others on each run.

A database's planner cannot know how rare a word is, so the choice is made here, from a sample of bounded size.
Appending '' to a column keeps either planner from using its index.
"""

from collections.abc import Callable
from typing import Any

from endstop.journal.index import Place, Where, storable, words_of
from endstop.journal.records import LAST_CHARACTER

COLUMNS = "r.id, r.agent, r.status, r.created, r.updated, r.title, r.cost, r.steps, r.denials"

Query = Callable[..., list[Any]]
_Test = tuple[Any, ...]  # a condition, then its values

_SAMPLE = 100
_HAS_WORD = "exists (select 1 from words o where o.word = ? and o.created = {} and o.run = {})"
_BY_FIELDS, _BY_ID = " fields", " id"  # no word has a space


def list_runs(query: Query, where: Where, limit: int) -> list[Any]:
    words = words_of(where.search)
    if where.search.strip() and not words:
        return []
    walked = _choose(query, where, words)
    tests, order = _walk(where, walked, words)
    if walked in words:
        tests.append(("r.id = w.run",))
    conditions, given = _joined(tests + _others(where, walked, words))
    source = "words w cross join runs r" if walked in words else "runs r"
    return query(f"select {COLUMNS} from {source} where {conditions} order by {order} limit ?", *given, limit)


def horizon(query: Query, where: Where, most: int) -> Place | None:
    words = words_of(where.search)
    walked = _choose(query, where, words)
    if not _others(where, walked, words):
        return None  # every run that is looked at fits, so a full page ends the walk
    tests, order = _walk(where, walked, words)
    conditions, given = _joined(tests)
    source = "w.created, w.run from words w" if walked in words else "r.created, r.id from runs r"
    found = query(f"select {source} where {conditions} order by {order} limit 2 offset ?", *given, most - 1)
    return found[0] if found[1:] else None


def _walk(where: Where, walked: str, words: list[str]) -> tuple[list[_Test], str]:
    """The stretch of the index that is walked, and the order."""
    time, id = _place(walked, words)
    tests = [("w.word = ?", walked)] if walked in words else _fields(where, "") if walked == _BY_FIELDS else []
    tests += [] if walked == _BY_ID else _times(where, time)
    if not where.prefix:
        places = [(f"({time}, {id}) < (?, ?)", where.after), (f"({time}, {id}) >= (?, ?)", where.last)]
        return tests + [(test, *place) for test, place in places if place], f"{time} desc, {id} desc"
    order, past = id if walked == _BY_ID else f"{id} || ''", where.after[1] if where.after else ""
    span = max(where.prefix, past), where.last[1] if where.last else where.prefix + LAST_CHARACTER, past
    return [*tests, (f"{order} >= ? and {order} <= ? and {order} <> ?", *span)], order


def _place(walked: str, words: list[str]) -> tuple[str, str]:
    return ("w.created", "w.run") if walked in words else ("r.created", "r.id")


def _others(where: Where, walked: str, words: list[str]) -> list[_Test]:
    """What is tested on each run."""
    tests = [] if walked == _BY_FIELDS else _fields(where, " || ''")
    tests += _times(where, "r.created + 0") if walked == _BY_ID else []
    has_word = _HAS_WORD.format(*_place(walked, words))  # so a run that lacks a word is never fetched
    return tests + [(has_word, word) for word in words if word != walked]


def _choose(query: Query, where: Where, words: list[str]) -> str:
    choices: dict[str, tuple[str, list[_Test]]] = {word: ("words r", [("r.word = ?", word)]) for word in words}
    if (fields := _fields(where, "")) or (not words and _times(where, "")):
        choices[_BY_FIELDS] = "runs r", fields
    if not where.prefix and len(choices) <= 1:
        return next(iter(choices), _BY_FIELDS)
    rarity = {
        name: _rarity(query, table, tests + _times(where, "r.created")) for name, (table, tests) in choices.items()
    }
    rarest = min(rarity, key=rarity.__getitem__, default=_BY_ID)
    # In the order of ids, another index is of use only if all that it finds can be sorted.
    return _BY_ID if where.prefix and rarity and rarity[rarest][0] >= _SAMPLE else rarest


def _rarity(query: Query, table: str, tests: list[_Test]) -> tuple[int, int]:
    """Lower for a filter that finds fewer runs or, past the sample, whose newest ones reach further back."""
    conditions, given = _joined(tests)
    sample = f"select r.created from {table} where {conditions} order by r.created desc limit {_SAMPLE}"
    found = query(f"select count(*), coalesce(min(created), 0) from ({sample}) s", *given)
    return found[0] if found else (0, 0)


def _fields(where: Where, suffix: str) -> list[_Test]:
    tests = [(f"r.status{suffix} = ?", where.status), (f"r.agent{suffix} = ?", where.agent)]
    return [test for test in tests if test[1] is not None]


def _times(where: Where, column: str) -> list[_Test]:
    return [test for test in [(f"{column} >= ?", where.since), (f"{column} < ?", where.until)] if test[1] is not None]


def _joined(tests: list[_Test]) -> tuple[str, list[object]]:
    given = [storable(each) if isinstance(each, str) else each for test in tests for each in test[1:]]
    return " and ".join(test[0] for test in tests) or "true", given
