"""The memory file. An item, its index entry and its vector are written and removed in one transaction."""

import os
import re
import sqlite3
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from endstop.core.codec import Json, dumps, loads
from endstop.memory.database import Database, Format
from endstop.memory.items import Item

FORMAT = 1
AMONG = "in (select value from json_each(?))"  # takes a list of any length, as JSON

_FIELDS = tuple(each.name for each in fields(Item))
_AS_JSON = ("conditions", "meta", "links", "made_from")
_SCHEMA = (
    """create table items(number integer primary key autoincrement, id text not null unique, hash text not null,
       kind text not null, trust text not null, state text not null, layer text not null, user text, author text,
       run text not null, created real not null, used real not null, uses integer not null, ttl real,
       refresh integer not null, expires real, version integer not null, policy text not null,
       conditions text not null, source text not null,
       reason text not null, meta text not null, links text not null, made_from text not null, text text not null)""",
    "create index items_by_user on items(user, kind)",
    "create index items_by_hash on items(hash)",
    "create index items_by_source on items(source)",
    "create index items_made on items(number) where made_from != '[]'",
    "create virtual table words using fts5(text, content='', tokenize='porter unicode61 remove_diacritics 2')",
    "create table vectors(number integer primary key references items on delete cascade, vector blob not null)",
    """create table decisions(item text not null references items(id) on delete cascade, at real not null,
       what text not null, by text not null, reason text not null)""",
    "create index decisions_by_item on decisions(item)",
    """create table reads(item text not null references items(id) on delete cascade, run text not null,
       primary key(item, run)) without rowid""",
    "create index reads_by_run on reads(run)",
    """create table probes(item text primary key references items(id) on delete cascade, found text not null,
       settings text not null)""",
    "create table settings(name text primary key, value) without rowid",
    "insert into settings values ('removals', 0), ('embedder', null)",
)
# These scripts put no space between words, so each character is indexed alone.
UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff]")


def spaced(text: str) -> str:
    return text if text.isascii() else UNSPACED.sub(r" \g<0> ", text)


def _conditions_hold(conditions: str, facts: str) -> bool:
    """Whether an item's conditions hold for these facts.

    A condition on a fact that is not given does not hold. A list names the values that will do.
    """
    known = loads(facts)
    return all(
        name in known and (known[name] == wanted or (isinstance(wanted, list) and known[name] in wanted))
        for name, wanted in loads(conditions).items()
    )


class Store(Database):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, Format("memory", b"EndM", FORMAT, _SCHEMA))

    def _prepare(self, db: sqlite3.Connection) -> None:
        super()._prepare(db)
        db.create_function("holds", 2, _conditions_hold, deterministic=True)

    def setting(self, name: str) -> Json:
        return self.rows("select value from settings where name = ?", name)[0][0]

    def numbered(self, where: str, *given: Any) -> dict[int, Item]:
        found = {}
        for number, *row in self.rows(f"select number, {', '.join(_FIELDS)} from items where {where}", *given):
            values = dict(zip(_FIELDS, row, strict=True))
            values.update({name: loads(values[name]) for name in _AS_JSON}, refresh=bool(values["refresh"]))
            found[number] = Item(**values)
        return dict(sorted(found.items()))

    def items(self, where: str, *given: Any) -> list[Item]:
        return list(self.numbered(where, *given).values())

    def insert(self, item: Item, vector: bytes | None) -> None:
        values = [dumps(getattr(item, name)) if name in _AS_JSON else getattr(item, name) for name in _FIELDS]
        with self.transaction() as db:
            sql = f"insert into items({', '.join(_FIELDS)}) values ({', '.join('?' * len(_FIELDS))})"
            number = db.execute(sql, values).lastrowid
            db.execute("insert into words(rowid, text) values (?, ?)", (number, spaced(item.text)))
            if vector is not None:
                db.execute("insert into vectors values (?, ?)", (number, vector))

    def decide(self, id: str, at: float, what: str, by: str, reason: str = "", /, **changes: Any) -> None:
        """Change an item, and log who did so and why."""
        with self.transaction():
            if changes:
                columns = ", ".join(f"{name} = ?" for name in changes)
                self.rows(f"update items set {columns} where id = ?", *changes.values(), id)
            self.rows("insert into decisions values (?, ?, ?, ?, ?)", id, at, what, by, reason)

    def descendants(self, ids: Sequence[str]) -> list[str]:
        """The items that were made from these, at any remove."""
        found: dict[str, None] = {}
        made = (
            f"select items.id from items, json_each(made_from) as base where made_from != '[]' and base.value {AMONG}"
        )
        while ids := [id for (id,) in self.rows(made, dumps(list(ids))) if id not in found]:
            found.update(dict.fromkeys(ids))
        return list(found)

    def remove(self, ids: Sequence[str]) -> None:
        with self.transaction() as db:
            gone = self.rows(f"select number, text from items where id {AMONG}", dumps(list(ids)))
            unindex = "insert into words(words, rowid, text) values ('delete', ?, ?)"
            db.executemany(unindex, [(number, spaced(text)) for number, text in gone])
            db.executemany("delete from items where number = ?", [(number,) for number, _ in gone])
            if gone:
                db.execute("insert into words(words) values ('optimize')")  # a deletion only marks the words as gone
                db.execute("update settings set value = value + 1 where name = 'removals'")
