"""Shows and changes what runs share: the totals of limits, and shared variables."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from itertools import islice

from endstop.core.codec import Json, dumps, jsonable, loads
from endstop.core.errors import CodecError, RunBusy, UsageError, suggestion
from endstop.core.formatting import counted
from endstop.core.outcome import micros, moment
from endstop.gate.limits import amount_of
from endstop.journal.charges import Account, Charge, Reservation, replacing
from endstop.journal.halts import halts_in
from endstop.journal.keys import stored_key
from endstop.journal.policies import Name
from endstop.journal.store import SHARED_PREFIX, Store
from endstop.journal.tables import APPEND, Statement
from endstop.policy import Policy
from endstop.policy.changes import Change
from endstop.policy.evaluate import FAILURES, constant
from endstop.policy.types import ListOf
from endstop.policy.values import Mismatch, from_json, to_json
from endstop.runtime.operator import changes
from endstop.runtime.shared_streams import SharedStream, scopes_in, stream_name, streams_of
from endstop.runtime.stored_names import ANY_SHAPE, LIMIT, NEW, POLICY, VARIABLE, NameBook

BUSY_SECONDS = 30.0

_SINGLE = ""  # the key of a limit with no `per`


@dataclass(frozen=True)
class StateValue:
    """A `limit`'s use in its present window, or a shared `variable`'s value, for one key.

    `max` is a limit's, unless that depends on the run's context. `held_by` is a run whose write has no known outcome.
    """

    policy: str
    kind: str
    name: str
    key: Json
    value: Json
    max: Json = None
    window: str = ""
    held_by: str = ""


@dataclass(frozen=True)
class _Item:
    """A stored limit or variable, with the policy that used it last and its name there, if the journal has those."""

    row: Name
    policy: Policy | None


class State:
    """What the runs of a journal share. A change takes effect in every process, and is journalled with who and why."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def show(
        self, *, policy: str | None = None, name: str | None = None, key: Json = None, limit: int = 100
    ) -> list[StateValue]:
        """Each limit's use and each shared variable's value, for up to `limit` keys each, in the order of the keys."""
        book, found = NameBook(self._store), list[StateValue]()
        names: set[tuple[str, str, str]] = set()
        for shown, scope in self._policies(book, policy).items():
            for item in self._items(book, scope, every_name=name is not None):
                is_replaced = item.row[:3] in names  # by `reset --new`, though an earlier version may still use it
                names.add(item.row[:3])
                if name in (None, item.row.name):
                    values = self._totals if item.row.kind == LIMIT else self._values
                    note = f"an earlier version's, {item.row.shape}"
                    for each in islice(values(shown, item, key, limit), max(limit, 0)):
                        found.append(replace(each, window=f"{each.window} ({note})".strip()) if is_replaced else each)
        if name is not None and name not in (known := {each[2] for each in names}):
            where = f"The policy {policy!r}" if policy else self._store.location
            raise UsageError(f"{where} has no limit or shared variable {name!r}. {suggestion(name, known)}")
        return found

    def set(self, policy: str, name: str, value: Json, *, key: Json = None, by: str, reason: str) -> None:
        """Give a limit this total from now on, or a shared variable this value, for one key."""
        item, value = self._find(NameBook(self._store), policy, name), jsonable(value)
        if key is None and len(keys := self._keys(item)) == 1 and not self._is_keyed(item):
            key = keys[0]
        elif (key is None) == self._is_keyed(item):
            raise UsageError(f"{name} is {item.row.shape}, so it takes {'a' if key is None else 'no'} key.")
        _check_key(item, key)
        self._change("state set", policy, [item], key, _checked(item, value), by, reason)

    def reset(self, policy: str, name: str | None = None, *, key: Json = None, by: str, reason: str) -> None:
        """Start a limit or a variable afresh, or with no `name` all of the policy's, for one key or for all."""
        book = NameBook(self._store)
        (scope,) = self._policies(book, policy).values()
        items = [self._find(book, policy, name)] if name else self._items(book, scope)
        keyed = [item for item in items if key is None or self._is_keyed(item)]
        if not keyed:
            raise UsageError(f"Nothing that is named has {'a total' if key is None else 'keys'}, so nothing was reset.")
        if name:
            _check_key(keyed[0], key)
        self._change("state reset", policy, keyed, key, None, by, reason)

    def start(self, policy: str, name: str | None = None, *, by: str, reason: str) -> None:
        """Say that a refused name, or with none the policy, is no renaming. It starts from nothing."""
        event = changes.changed("state reset", by, reason, policy=policy, name=name, new=True)
        book = NameBook(self._store)
        scope = next(iter(self._policies(book, policy).values())) if name else ""
        changes.commit(self._store, event, [Name(scope, NEW, _new_name(name or policy), ANY_SHAPE, "").adding()])

    def rename(self, old: str, new: str, *, policy: str | None = None, by: str, reason: str) -> None:
        """Let a new name, or the same name under another key, go on with a total. With no `policy`, they are policies.

        Both names then stand for the one total, so an old and a new version can run side by side.
        """
        event = changes.changed("state rename", by, reason, policy=policy, old=old, new=_new_name(new))
        book = NameBook(self._store)
        if policy is None:
            (scope,) = self._policies(book, old).values()
            taken = self._policies(book, None).get(new, scope) != scope
            halts = [halt._replace(policy=new).imposing() for halt in halts_in(self._store) if halt.policy == old]
            statements = [Name("", POLICY, new, "", scope).adding(), *halts]
        else:
            row = self._find(book, policy, old).row
            known = book.items(row.scope)
            taken = old != new and any(it[1:3] == (row.kind, new) and it.stored != row.stored for it in known)
            statements = [it.adding() for it in (*known, row._replace(name=new, shape=ANY_SHAPE))]
        if taken:
            raise UsageError(f"{new!r} is in use, with a total of its own. Add to that with `endstop state set`.")
        changes.commit(self._store, event, statements)

    def _policies(self, book: NameBook, wanted: str | None) -> dict[str, str]:
        """The stored name of the wanted policy, or of each under its latest name."""
        known = {name: name for name in scopes_in(self._store)}
        known |= {row.name: row.stored for row in book.rows if row.kind == POLICY}
        if wanted is None:
            recent = [row.name for row in reversed(self._store.policies.all()) if row.name in known]
            return {name: scope for scope, name in sorted({known[it]: it for it in (*known, *recent)}.items())}
        if wanted not in known:
            raise UsageError(
                f"{self._store.location} has no totals of a policy {wanted!r}. {suggestion(wanted, known)}"
            )
        return {wanted: known[wanted]}

    def _items(self, book: NameBook, scope: str, *, every_name: bool = False) -> list[_Item]:
        """The policy's limits and variables, those of its latest version first."""
        known, found = book.items(scope), dict[object, _Item]()
        for policy, row in book.items_in_use(scope):
            found.setdefault((row.kind, row.stored, every_name and row.name), _Item(row, policy))
        for row in known:
            found.setdefault((row.kind, row.stored, every_name and row.name), _Item(row, None))
        return list(found.values())

    def _find(self, book: NameBook, policy: str, name: str) -> _Item:
        (scope,) = self._policies(book, policy).values()
        items = self._items(book, scope, every_name=True)
        for item in items:
            if item.row.name == name:
                return item
        hint = suggestion(name, [item.row.name for item in items])
        raise UsageError(f"The policy {policy!r} has no limit or shared variable {name!r} in this journal. {hint}")

    def _is_keyed(self, item: _Item) -> bool:
        if item.row.kind == LIMIT:
            return " per " in item.row.shape or (item.row.shape == ANY_SHAPE and any(self._keys(item)))
        return not (item.policy and item.policy.shared_key and item.policy.shared_key.op == "const")

    def _keys(self, item: _Item) -> list[Json]:
        scope, stored = item.row.scope, item.row.stored
        if item.row.kind == LIMIT:
            return [_shown(account.key) for account in self._store.charges.accounts(scope, stored, limit=2)]
        return [item.policy.shared_key.value] if item.policy and item.policy.shared_key else []

    def _accounts(self, item: _Item, key: Json, since: int = 0, limit: int = 2**62) -> list[Account]:
        scope, stored = item.row.scope, item.row.stored
        if not self._is_keyed(item):
            return [Account(scope, stored, _SINGLE)] if key is None else []
        if key is not None:
            return [Account(scope, stored, stored_key(dumps(jsonable(key))))]
        return self._store.charges.accounts(scope, stored, since=since, limit=limit)

    def _streams(self, item: _Item, key: Json, limit: int = 2**62) -> list[str]:
        scope = item.row.scope
        if key is None:
            return streams_of(self._store, scope, limit)
        return [stream_name(self._store, scope, dumps(jsonable(key)))]

    def _totals(self, policy: str, item: _Item, key: Json, limit: int) -> Iterator[StateValue]:
        declared = item.policy.limits[item.row.name] if item.policy else None
        start = declared and declared.since(moment(changes.now()))
        since, most, window = max(micros(start), 0) if start else 0, None, "for ever"
        if declared:
            window = (
                f"each {declared.each}"
                if declared.each
                else f"in {_span(declared.within)}"
                if declared.within
                else window
            )
            with suppress(*FAILURES):
                most = jsonable(constant(declared.max))
        for account in self._accounts(item, key, since, max(limit, 0)):
            total = jsonable(amount_of(str(self._store.charges.totals([Reservation(account, since)])[0])))
            yield StateValue(policy, LIMIT, item.row.name, _shown(account.key), total, most, window)

    def _values(self, policy: str, item: _Item, key: Json, limit: int) -> Iterator[StateValue]:
        for name in self._streams(item, key):
            state = (stream := SharedStream(self._store, name)).read().json()
            if item.row.stored in state or stream.holder:
                shown = _shown(name.removeprefix(f"{SHARED_PREFIX}{item.row.scope}:"))
                value = state[item.row.stored] if item.row.stored in state else _start(item)
                yield StateValue(policy, VARIABLE, item.row.name, shown, value, held_by=stream.holder)

    def _change(
        self, action: str, policy: str, items: list[_Item], key: Json, value: list[Json] | None, by: str, reason: str
    ) -> None:
        """Replace what is stored for one key, or for all, by the one `value` or by nothing: for every item or none."""
        changes.changed(action, by, reason)
        statements, edits = list[Statement](), defaultdict[str, list[Change]](list)
        records = [changes.new_stream(changes.now()) for _ in items]
        for item, record in zip(items, records, strict=True):
            if item.row.kind == LIMIT:
                for account in self._accounts(item, key):
                    statements += replacing(account, self._charges_for(account, value[0], record) if value else ())
            else:
                change = Change("set", (item.row.stored,), value[0]) if value else Change("delete", (item.row.stored,))
                for name in self._streams(item, key):
                    edits[name].append(change)
        with ExitStack() as locks:
            for name, wanted in edits.items():
                stream = locks.enter_context(self._at_rest(name))
                if made := [change for change in wanted if value or change.path[0] in stream.state.json()]:
                    statements.append((APPEND, [stream.next_row("", changes.now(), made, held=False)]))
            events = []
            for item in items:
                values = self._totals if item.row.kind == LIMIT else self._values
                is_one = key is not None or not self._is_keyed(item)
                was = next((each.value for each in values(policy, item, key, 1)), None) if is_one else None
                detail = {"policy": policy, "name": item.row.name, "key": key, "value": value and value[0], "was": was}
                events.append(changes.changed(action, by, reason, **detail))
            changes.commit_all(self._store, dict(zip(records, events, strict=True)), statements)

    def _charges_for(self, account: Account, total: Json, record: str) -> list[Charge]:
        """One charge of the new total. The earlier ones stay, at nothing, to show an erasure whose key this is."""
        earlier = [charge._replace(amount=Decimal(0)) for charge in self._store.charges.of(account)]
        return [*earlier, Charge(account, changes.now(), record, "", Decimal(str(total)))]

    @contextmanager
    def _at_rest(self, name: str) -> Iterator[SharedStream]:
        """A stream's fold, while no call uses the stream."""
        deadline = time.monotonic() + BUSY_SECONDS
        while (release := self._store.try_lock(f"{name} turn")) is None:
            if time.monotonic() > deadline:
                raise RunBusy(f"{name!r} has been in use for {BUSY_SECONDS:g} seconds. Halt its writes, and try again.")
            time.sleep(0.01)
        try:
            (stream := SharedStream(self._store, name)).read()
            if stream.holder:
                raise UsageError(
                    f"Run {stream.holder!r} has a write in doubt that holds {name!r}, so nothing was changed. "
                    "Resolve it and resume that run first."
                )
            yield stream
        finally:
            release()


def _start(item: _Item) -> Json:
    """A variable's value before anything has changed it."""
    variable = item.policy and item.policy.shared[item.row.name]
    return jsonable(to_json(constant(variable.start), variable.type)) if variable and variable.start else None


def _check_key(item: _Item, key: Json) -> None:
    """Refuse a single value where every key is a list, since it would change a total that no call reads."""
    if key is None or isinstance(key, list) or not (policy := item.policy):
        return
    if item.row.kind == LIMIT:
        tools = policy.expanded().tools.values()
        keys = [use.key for tool in tools for use in tool.charges if use.limit == item.row.name]
    else:
        keys = [policy.shared_key] if policy.shared_key else []
    if keys and all(isinstance(each.type, ListOf) for each in keys):
        raise UsageError(f"{item.row.name} is {item.row.shape}, so its key is a JSON list, not {key!r:.80}.")


def _checked(item: _Item, value: Json) -> list[Json]:
    """The value as it is stored, if it fits."""
    name = item.row.name
    if item.row.kind == LIMIT:
        is_count = "count" in item.row.shape.partition(" per ")[0]
        if type(value) not in ((int,) if is_count else (int, float, Decimal)) or value < 0:
            raise UsageError(f"The total of {name} is a {'whole ' * is_count}number from 0 up, not {value!r:.80}.")
    elif item.policy:
        kind = item.policy.shared[name].type
        try:
            value = jsonable(to_json(from_json(value, kind, name), kind))
        except Mismatch as error:
            raise UsageError(f"That value does not fit the policy: {error}.") from None
    return [value]


def _span(length: timedelta) -> str:
    units = {"day": timedelta(days=1), "hour": timedelta(hours=1), "minute": timedelta(minutes=1)}
    whole = (counted(length // size, unit) for unit, size in units.items() if not length % size)
    return next(whole, f"{length.total_seconds():g} seconds")


def _shown(key: str) -> Json:
    try:
        return loads(key) if key else None
    except CodecError:  # a long key is stored as its start and a hash
        return key


def _new_name(name: str) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= changes.MAX_NAME_CHARS and name.isprintable()):
        raise UsageError(f"Expected a name as it stands in the policy, found {name!r:.80}.")
    return name
