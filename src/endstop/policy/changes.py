"""Changes to shared variables, as JSON.

A change is the least difference between two values, so it leaves alone what its policy does not declare: the
variables and the fields of records that another version keeps. Its size does not depend on that of the collection.
"""

from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any, Literal, NamedTuple

from endstop.core.codec import Json, frozen
from endstop.policy.ir import Variable
from endstop.policy.types import STR, DictOf, ListOf, Record, SetOf, Type, present
from endstop.policy.values import in_order, to_json

ABSENT: Any = object()

Wanted = dict[Any, "Wanted"] | None  # some keys or members, each with what is wanted of it, or `None` for a whole value


class Change(NamedTuple):
    """One change to a shared variable. `path` is a variable, then keys of dicts and fields of records.

    `set` and `delete` act on that place. `add` and `discard` take a set's member, and `edit` a member and changes to
    it. `extend` takes a list's new items. `splice` takes the positions that go and, for each item that comes, its
    position with either its value, or the position that it comes from and changes to that item.
    """

    op: Literal["set", "delete", "add", "discard", "edit", "extend", "splice"]
    path: tuple[str, ...]
    value: Json = None


def difference(path: tuple[str, ...], old: Any, new: Any, kind: Type) -> Iterator[Change]:
    """The changes that turn `old` into `new`. Either may be `ABSENT`."""
    kind = present(kind)
    if old == new:
        return
    if new is ABSENT:
        yield Change("delete", path)
    elif old is ABSENT or old is None or new is None or not isinstance(kind, Record | DictOf | SetOf | ListOf):
        yield Change("set", path, to_json(new, kind))
    elif isinstance(kind, Record):
        for before, after, (name, of) in zip(old, new, kind.fields, strict=True):
            yield from difference((*path, name), before, after, of)
    elif isinstance(kind, DictOf):
        for key in sorted(old.keys() | new.keys()):
            yield from difference((*path, key), old.get(key, ABSENT), new.get(key, ABSENT), kind.item)
    elif isinstance(kind, SetOf):
        yield from _set_difference(path, in_order(old - new), in_order(new - old), kind.item)
    else:
        yield from _list_difference(path, old, new, kind)


def _set_difference(path: tuple[str, ...], gone: Any, added: Any, kind: Type) -> Iterator[Change]:
    sources = _sources(dict(enumerate(gone)), dict(enumerate(added)), kind)
    edited = set(sources.values())
    yield from (Change("discard", path, to_json(item, kind)) for at, item in enumerate(gone) if at not in edited)
    for at, source in sources.items():
        yield Change("edit", path, [to_json(gone[source], kind), _item_changes(gone[source], added[at], kind)])
    yield from (Change("add", path, to_json(item, kind)) for at, item in enumerate(added) if at not in sources)


def _list_difference(path: tuple[str, ...], old: Any, new: Any, kind: ListOf) -> Iterator[Change]:
    """The changes that turn one list into another. Items that stay in order are left as they are stored."""
    if new[: len(old)] == old:
        yield Change("extend", path, to_json(new[len(old) :], kind))
        return
    places: dict[Any, list[int]] = {}
    for at, item in enumerate(old):
        places.setdefault(frozen(item), []).append(at)
    kept, added = [-1], {}
    for at, item in enumerate(new):
        equal = places.get(frozen(item), [])
        if (later := bisect(equal, kept[-1])) < len(equal):
            kept.append(equal[later])
        else:
            added[at] = item
    gone = {at: old[at] for at in sorted(set(range(len(old))).difference(kept))}
    sources = _sources(gone, added, kind.item)
    coming = [
        [at, sources[at], _item_changes(old[sources[at]], item, kind.item)]
        if at in sources
        else [at, to_json(item, kind.item)]
        for at, item in added.items()
    ]
    yield Change("splice", path, [list(gone), coming])


def _sources(gone: dict[int, Any], added: dict[int, Any], kind: Type) -> dict[int, int]:
    """For each added record that is a moved or edited one, the position of the record that it was.

    Lists and sets have no keys, so a record is known by its `id`, or else its fields named `*_id`. With neither, it is
    known by any one text field (any field, if it has no text), the most distinctive first.
    """
    if not isinstance(kind := present(kind), Record):
        return {}
    gone, added = ({at: item for at, item in each.items() if item is not None} for each in (gone, added))
    fields = range(len(kind.fields))
    ids = [at for at in fields if kind.fields[at][0] == "id"] or [
        at for at in fields if kind.fields[at][0][-3:] == "_id"
    ]
    singles = [at for at in fields if present(kind.fields[at][1]) == STR] or list(fields)
    singles.sort(key=lambda at: -len({frozen(item[at]) for item in gone.values()}))
    sources: dict[int, int] = {}
    for key in (list(fields), *([ids] if ids else ([at] for at in singles))):
        waiting = defaultdict[Any, deque[int]](deque)
        for at, item in gone.items():
            waiting[tuple(frozen(item[field]) for field in key)].append(at)
        for at, item in added.items():
            if at not in sources and (alike := waiting.get(tuple(frozen(item[field]) for field in key))):
                sources[at] = alike.popleft()
                del gone[sources[at]]
    return sources


def _item_changes(old: Any, new: Any, kind: Type) -> Json:
    return [[op, list(path), value] for op, path, value in difference(("",), old, new, kind)]


class Recorder:
    """Collects the changes that statements make to `shared` variables.

    A variable that is not yet `stored` has no value elsewhere to differ from, so all of it is given.
    """

    def __init__(self, shared: Mapping[str, Variable], stored: Collection[str]) -> None:
        self._shared, self._stored = shared, stored
        self._changes: list[Change] = []
        self._first: dict[str, Type] = {}
        # An edit may take two statements, one that removes a record and one that adds it, so their net effect counts.
        self._collections: dict[tuple[str, ...], tuple[Any, Any, Type]] = {}

    def record(self, path: tuple[str, ...], old: Any, new: Any) -> None:
        """Take in one write. For a set, `old` and `new` may leave out the members that stay."""
        if (variable := self._shared.get(path[0])) is None or old == new:
            return
        if variable.name not in self._stored:
            self._first[variable.name] = variable.type
            return
        kind = present(variable.type)
        for _ in path[1:]:
            assert isinstance(kind, DictOf)
            kind = present(kind.item)
        holds_records = isinstance(kind, ListOf | SetOf) and isinstance(present(kind.item), Record)
        if not holds_records or any(each is None or each is ABSENT for each in (old, new)):
            for inside in [each for each in self._collections if each[: len(path)] == path]:
                self._changes += difference(inside, *self._collections.pop(inside))
            self._changes += difference(path, old, new, kind)
        elif isinstance(kind, ListOf):
            self._collections[path] = self._collections.get(path, (old,))[0], new, kind
        else:
            gone, added, _ = self._collections.setdefault(path, (set(), set(), kind))
            for member in old ^ new:
                undone, done = (added, gone) if member in old else (gone, added)
                undone.remove(member) if member in undone else done.add(member)

    def changes(self, variables: Mapping[str, Any]) -> tuple[Change, ...]:
        net = (change for path, write in self._collections.items() for change in difference(path, *write))
        whole = (Change("set", (name,), to_json(variables[name], kind)) for name, kind in self._first.items())
        return (*self._changes, *net, *whole)


class _Members(dict[Any, Json]):
    """A set's members, by a key that is equal where they are."""


class SharedState:
    """Shared variables as JSON, kept up to date by changes. It needs no policy, so it keeps what any version wrote."""

    def __init__(self, state: Mapping[str, Json] | None = None) -> None:
        self._state: dict[str, Any] = deepcopy(dict(state or {}))

    def apply(self, changes: Iterable[Change]) -> None:
        for op, (*above, last), value in changes:
            holder = self._state
            for key in above:
                if holder.get(key) is None:
                    holder[key] = {}
                holder = holder[key]
            if op == "set":
                holder[last] = deepcopy(value)
            elif op == "delete":
                holder.pop(last, None)
            elif op == "extend":
                _items(holder, last).extend(deepcopy(value))
            elif op == "splice":
                holder[last] = _spliced(_items(holder, last), *value)
            elif op == "add":
                _members(holder, last)[frozen(value)] = deepcopy(value)
            elif op == "discard":
                _take(_members(holder, last), value)
            else:
                members = _members(holder, last)
                edited = [_edited(member, value[1]) for member in _take(members, value[0])]
                members.update((frozen(member), member) for member in edited)

    def json(self) -> dict[str, Json]:
        return dict(_plain(self._state))

    def excerpt(self, wanted: dict[str, Wanted], kinds: Mapping[str, Type]) -> dict[str, Json]:
        """The stored variables among those `wanted`, with only the wanted entries and members."""
        return {
            name: _cut(self._state, name, part, kinds[name]) for name, part in wanted.items() if name in self._state
        }


def _spliced(items: list[Json], gone: list[int], coming: list[Json]) -> list[Json]:
    dropped = set(gone)
    spliced = [item for at, item in enumerate(items) if at not in dropped]
    for at, value, *changes in coming:
        spliced.insert(at, _edited(items[value], changes[0]) if changes else deepcopy(value))
    return spliced


def _edited(item: Json, changes: list[Json]) -> Json:
    (state := SharedState({"": item})).apply(changes)
    return state.json()[""]


def _take(members: _Members, sought: Json) -> list[Json]:
    """Remove and return the members that are `sought` to a policy which sees only its fields."""
    is_compound = isinstance(sought, dict | list)
    keys = [key for key, member in members.items() if _reads_as(member, sought)] if is_compound else [frozen(sought)]
    return [members.pop(key) for key in keys if key in members]


def _reads_as(stored: Json, sought: Json) -> bool:
    if isinstance(stored, dict) and isinstance(sought, dict):
        return all(_reads_as(stored.get(name), value) for name, value in sought.items())
    if isinstance(stored, list) and isinstance(sought, list):
        return len(stored) == len(sought) and all(map(_reads_as, stored, sought))
    return bool(frozen(stored) == frozen(sought))


def _cut(holder: dict[str, Any], key: str, wanted: Wanted, kind: Type) -> Json:
    value, kind = holder[key], present(kind)
    if wanted is None:
        return _plain(value)
    if isinstance(kind, DictOf) and type(value) is dict:
        return {each: _cut(value, each, part, kind.item) for each, part in wanted.items() if each in value}
    if isinstance(kind, SetOf) and isinstance(value, list | _Members):
        members = _members(holder, key)
        sought = (frozen(to_json(member, kind.item)) for member in wanted)
        return [members[each] for each in sought if each in members]
    return [] if isinstance(kind, ListOf) and isinstance(value, list) else _plain(value)


def _items(holder: dict[str, Any], key: str) -> list[Json]:
    """The list at `key`, which another version may have used as a set."""
    held = holder.get(key) or []
    items: list[Json] = list(held.values()) if isinstance(held, _Members) else held
    holder[key] = items
    return items


def _members(holder: dict[str, Any], key: str) -> _Members:
    """The set at `key`, which is a list until it is first used as a set."""
    if not isinstance(held := holder.get(key) or [], _Members):
        held = holder[key] = _Members((frozen(item), item) for item in held)
    return held


def _plain(value: Any) -> Json:
    if isinstance(value, _Members | list):
        return [_plain(item) for item in (value.values() if isinstance(value, dict) else value)]
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value
