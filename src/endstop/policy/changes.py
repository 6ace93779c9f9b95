"""Changes to shared variables, as JSON.

A change is the least difference between two values, so it leaves alone what its policy does not declare: the
variables and the fields of records that another version keeps. Its size does not depend on that of the collection.
"""

from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any, Literal, NamedTuple

from endstop.core.codec import Json, frozen
from endstop.policy.ir import Variable
from endstop.policy.types import DictOf, ListOf, Record, SetOf, Type, present
from endstop.policy.values import Mismatch, from_json, in_order, to_json

ABSENT: Any = object()

Wanted = dict[Any, "Wanted"] | None  # some keys or members, each with what is wanted of it, or `None` for a whole value


class Change(NamedTuple):
    """`path` is a variable, then keys of dicts and fields of records.

    `set` and `delete` act on that place, `add` and `discard` on a set's member. On a list, `value` holds items for
    `extend`, positions for `remove`, and pairs of a position and an item for `insert`.
    """

    op: Literal["set", "delete", "add", "discard", "extend", "insert", "remove"]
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
        yield from (Change("discard", path, to_json(item, kind.item)) for item in in_order(old - new))
        yield from (Change("add", path, to_json(item, kind.item)) for item in in_order(new - old))
    else:
        yield from _list_difference(path, old, new, kind)


def _list_difference(path: tuple[str, ...], old: Any, new: Any, kind: ListOf) -> Iterator[Change]:
    """Items that stay in order are left as they are stored."""
    if new[: len(old)] == old:
        yield Change("extend", path, to_json(new[len(old) :], kind))
        return
    places: dict[Any, list[int]] = {}
    for at, item in enumerate(old):
        places.setdefault(frozen(item), []).append(at)
    kept, added = [-1], []
    for at, item in enumerate(new):
        equal = places.get(frozen(item), [])
        if (later := bisect(equal, kept[-1])) < len(equal):
            kept.append(equal[later])
        else:
            added.append([at, to_json(item, kind.item)])
    if gone := sorted(set(range(len(old))).difference(kept)):
        yield Change("remove", path, gone)
    if added:
        yield Change("insert", path, added)


class Recorder:
    """Collects the changes that statements make to `shared` variables.

    A variable that is not yet `stored` has no value elsewhere to differ from, so all of it is given.
    """

    def __init__(self, shared: Mapping[str, Variable], stored: Collection[str]) -> None:
        self._shared, self._stored = shared, stored
        self._changes: list[Change] = []
        self._first: dict[str, Type] = {}

    def record(self, path: tuple[str, ...], old: Any, new: Any) -> None:
        if (variable := self._shared.get(path[0])) is None or old == new:
            return
        if variable.name not in self._stored:
            self._first[variable.name] = variable.type
            return
        kind = variable.type
        for _ in path[1:]:
            holder = present(kind)
            assert isinstance(holder, DictOf)
            kind = holder.item
        self._changes += difference(path, old, new, kind)

    def changes(self, variables: Mapping[str, Any]) -> tuple[Change, ...]:
        whole = (Change("set", (name,), to_json(variables[name], kind)) for name, kind in self._first.items())
        return (*self._changes, *whole)


def applied(value: Any, kind: Type, change: Change, depth: int = 1) -> Any:
    """A variable's `value` after `change`. Its sets and dicts change in place."""
    op, path, given = change
    inner, where = present(kind), f"shared.{path[0]}"
    if depth == len(path) and op == "set":
        return from_json(given, kind, where, stored=True)
    if depth < len(path) and value is not None and isinstance(inner, Record):
        return tuple(
            applied(item, of, change, depth + 1) if name == path[depth] else item
            for item, (name, of) in zip(value, inner.fields, strict=True)
        )
    if depth < len(path) and value is not None and isinstance(inner, DictOf):
        if op == "delete" and depth + 1 == len(path):
            value.pop(path[depth], None)
        else:
            value[path[depth]] = applied(value.get(path[depth]), inner.item, change, depth + 1)
        return value
    match op, inner:
        case _ if depth < len(path) or value is None:
            pass
        case "add" | "discard", SetOf(item=item):
            getattr(value, op)(from_json(given, item, where, stored=True))
            return value
        case "extend" | "insert" | "remove", ListOf(item=item):
            return tuple(_edit_list(list(value), op, given, lambda each: from_json(each, item, where, stored=True)))
    raise Mismatch(f"{where} was changed as if it had another type")


def _edit_list(items: list[Any], op: str, given: Json, read: Callable[[Json], Any]) -> list[Any]:
    """Changes `items` in place. `read` makes an item of its JSON."""
    if op == "extend":
        items += map(read, given)
    elif op == "insert":
        for at, item in given:
            items.insert(at, read(item))
    else:
        gone = set(given)
        items[:] = (item for at, item in enumerate(items) if at not in gone)
    return items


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
            elif op in ("extend", "insert", "remove"):
                held = holder.get(last) or []
                holder[last] = _edit_list(_plain(held) if isinstance(held, _Members) else held, op, value, deepcopy)
            elif op == "add":
                _members(holder, last)[frozen(value)] = deepcopy(value)
            else:
                _members(holder, last).pop(frozen(value), None)

    def json(self) -> dict[str, Json]:
        return dict(_plain(self._state))

    def excerpt(self, wanted: dict[str, Wanted], kinds: Mapping[str, Type]) -> dict[str, Json]:
        """The stored variables among those `wanted`, with only the wanted entries and members."""
        return {
            name: _cut(self._state, name, part, kinds[name]) for name, part in wanted.items() if name in self._state
        }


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


def _members(holder: dict[str, Any], key: str) -> _Members:
    """The set at `key`, which is a list until it is first used as a set."""
    if not isinstance(held := holder.get(key) or [], _Members):
        held = holder[key] = _Members((frozen(item), item) for item in held)
    return held


def _plain(value: Any) -> Json:
    if isinstance(value, _Members | list):
        return [_plain(item) for item in (value.values() if isinstance(value, dict) else value)]
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value
