"""`Memory`. Methods that take a run are journalled effects. The others are for the host, outside any run."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack
from weakref import WeakValueDictionary

from endstop.core.codec import Json, dumps, jsonable
from endstop.core.effects import MemoryOp
from endstop.core.errors import UsageError
from endstop.gate.calls import CallRecord
from endstop.gate.ledger import Ledger
from endstop.kernel.run import Run
from endstop.memory import retention, self_tests, tools
from endstop.memory.documents import read_passages
from endstop.memory.eviction import Eviction
from endstop.memory.items import (
    KINDS,
    LAYERS,
    MODEL,
    RUN,
    STATES,
    TIERS,
    WAITING,
    Hit,
    Item,
    Kind,
    Reader,
    State,
    Trust,
    one_of,
)
from endstop.memory.prompt_slots import cleaned, escaped, slotted
from endstop.memory.search import MAX_HITS, search, visible
from endstop.memory.settings import Admission, Lifetime, Retrieval
from endstop.memory.store import AMONG, Store
from endstop.memory.users import BY_CONTEXT, User, stored_name, user_of
from endstop.memory.vectors import Embedder, Vectors, minilm
from endstop.memory.writing import Details, Writer, drafted, listed
from endstop.tools.tool import AnyTool, ToolContext

DEFAULT_PATH = ".endstop/memory.db"


_ADMISSION, _RETRIEVAL = Admission(), Retrieval()


class Memory:
    """Episodic and semantic memory in one SQLite file, or in ":memory:".

    - `embedder`: texts to vectors. With `None`, only words are matched, and nothing beyond Python is needed.
    - `user_key`: the key of a run's context that names its user, which every run must then have. By default it is
      "user", and a run without one shares its notes only with runs that have the very same context.
    - `trusted_tools`: those whose results no outsider can write. After any other's, a run's writes are quarantined.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = DEFAULT_PATH,
        *,
        embedder: Embedder | None = minilm,
        user_key: str | None = None,
        trusted_tools: Iterable[str] = (),
        admission: Admission = _ADMISSION,
        retrieval: Retrieval = _RETRIEVAL,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._store = Store(path)
        self._vectors = Vectors(self._store, embedder) if embedder else None
        self._writer = Writer(self._store, self._vectors, admission)
        self._user_key, self._trusted = user_key, set(listed(trusted_tools))
        self._admission, self._retrieval, self._clock = admission, retrieval, clock
        # The runs in hand that were shown an untrusted item. A resume or a fork finds that again in its journal,
        # whereas the file's note of a read goes with the item, and is for one run's id.
        self._led: WeakValueDictionary[int, Ledger] = WeakValueDictionary()

    def __repr__(self) -> str:
        return f"Memory({self._store.location!r})"

    # From a run.

    async def retrieve(
        self,
        run: Run,
        query: str,
        *,
        k: int = 5,
        kind: Kind | None = None,
        facts: Mapping[str, Json] | None = None,
        retrieval: Retrieval | None = None,
    ) -> list[Hit]:
        """The best `k` that the run may see. Conditions are held against its context, and `facts` on top of that."""
        reader, policy = self._reader(run.context, run.id, facts), retrieval or self._retrieval
        _check_search(query, k, kind)

        def work(key: str) -> Json:
            hits = self._shown(reader, self._search(reader, query, k, kind, policy))
            settings = {"id": policy.id, "embedder": self._vectors and self._vectors.name, **jsonable(policy)}
            return {"settings": settings, "hits": jsonable(hits)}

        found = await run.perform(MemoryOp("retrieve", jsonable((query, k, kind, facts)), work))
        return await self._used(run, [Hit(**hit) for hit in found["hits"]], "use")

    async def write(
        self,
        run: Run,
        text: str,
        *,
        source: str | None = None,
        shared: bool = False,
        replaces: Iterable[str] = (),
        **details: Unpack[Details],
    ) -> str:
        """Keep `text` for the run's user, or with `shared` for all, and give its id. A dry run keeps nothing.

        Without `trust`, it is silver, and is quarantined if the run has read anything untrusted. With it, the calling
        code vouches for the text, so it must never come from a model.
        """
        reader, old = self._reader(run.context, run.id), listed(replaces or ())
        # A fork has another id and the same journal, so what is journalled as asked cannot hold the run's id.
        item = replace(
            drafted(text, source or RUN, None if shared else reader.user, **details), run=run.id, author=reader.user
        )

        def work(key: str) -> Json:
            own = replace(item, id=drafted(item.id, run.id, None).id) if item.kind == "working" else item
            taint = "" if details.get("trust") or item.kind == "working" else self._taint(reader, run.calls)
            self._writer.write(
                [own], self._clock(), taint=taint, replaces=[i.id for i in self._own(reader, old, shared)]
            )
            held = self.get(own.id)
            return {name: getattr(held, name) for name in ("id", "version", "state", "trust", "reason", "policy")}

        asked = (item.text, item.kind, item.source, item.meta, item.links, details.get("trust"), shared, old)
        written = await run.perform(MemoryOp("write", jsonable(asked), work, writes=True))
        return str(written["id"]) if written else item.id

    async def page_in(self, run: Run, ids: Iterable[str], *, facts: Mapping[str, Json] | None = None) -> list[Hit]:
        """Those of the items that the run may see, from any layer. The user's own raw ones become hot again."""
        reader, wanted = self._reader(run.context, run.id, facts), listed(ids)

        def work(key: str) -> Json:
            found = {item.id: Hit(**vars(item)) for item in self._reachable(reader, wanted)}
            return jsonable(self._shown(reader, [found[id] for id in dict.fromkeys(wanted) if id in found]))

        found = await run.perform(MemoryOp("page_in", jsonable((wanted, facts)), work))
        return await self._used(run, [Hit(**hit) for hit in found], "heat")

    async def evict(self, run: Run, ids: Iterable[str], *, reason: str = "", shared: bool = False) -> list[str]:
        """Move the user's items, or with `shared` everyone's, to the raw layer, which a search leaves out."""
        reader, wanted = self._reader(run.context, run.id), listed(ids)

        def work(key: str) -> Json:
            with self._store.transaction():
                for item in (own := self._own(reader, wanted, shared)):
                    if item.layer != "raw":
                        self._store.decide(item.id, self._clock(), "raw", f"run {run.id}", reason, layer="raw")
            return [item.id for item in own]

        return await run.perform(MemoryOp("evict", jsonable((wanted, reason, shared)), work, writes=True)) or []

    def tools(self, *, k: int = 5, lifetime: Lifetime | None = None) -> list[AnyTool]:
        """The tools `recall`, `remember` and `forget`, for a model. It chooses no user, source or trust."""
        _check_search("", k, None)

        async def find(run: Run, query: str) -> list[Hit]:
            paged = replace(self._retrieval, layers=LAYERS)
            return [
                *await self.retrieve(run, query, k=k),
                *await self.retrieve(run, query, k=k, kind="working", retrieval=paged),
            ]

        def keep(context: ToolContext, text: str) -> Item:
            reader = self._reader(context.context, context.run_id)
            item = replace(drafted(text, MODEL, reader.user, lifetime=lifetime), run=reader.run, author=reader.user)
            self._writer.write([item], self._clock(), taint=self._taint(reader, context.calls))
            return self.get(item.id)

        def drop(context: ToolContext, id: str) -> bool:
            reader = self._reader(context.context, context.run_id)
            with self._store.transaction():
                mine = [item for item in self._own(reader, [id], False) if item.source == MODEL]
                if mine and mine[0].state not in ("rejected", "replaced"):
                    self._writer.withdraw(id, self._clock(), "replaced", f"run {reader.run}", "The model forgot it.")
            return bool(mine)

        self._trusted.update(("remember", "forget"))
        return tools.for_model(find, keep, drop)

    # From the host.

    def add(self, text: str, source: str = "host", *, user: User | None = None, **details: Unpack[Details]) -> str:
        """Keep `text` for one user, or for all, and give its id."""
        return self.add_all([text], source, user=user, **details)[0]

    def add_all(
        self, texts: Iterable[str], source: str = "host", *, user: User | None = None, **details: Unpack[Details]
    ) -> list[str]:
        """Keep many texts of one source, in one transaction."""
        items = [drafted(text, source, stored_name(user), **details) for text in listed(texts)]
        self._writer.write(items, self._clock())
        return [item.id for item in items]

    def add_file(
        self,
        path: str | os.PathLike[str],
        source: str | None = None,
        *,
        user: User | None = None,
        **details: Unpack[Details],
    ) -> list[str]:
        """Keep a text, Markdown, HTML or PDF file, in passages.

        Those of an earlier version of the source are withdrawn.
        """
        file, items = Path(os.path.expanduser(path)), []
        for text, place in read_passages(file):
            details["meta"] = {**(details.get("meta") or {}), "place": place}
            if cleaned(text):
                items.append(drafted(text, source or str(file.resolve()), stored_name(user), **details))
        if not items:
            raise UsageError(f"{file} holds nothing but control tokens.")
        earlier = "select id from items where source = ? and user is ? and json_extract(meta, '$.place') is not null"
        old = [id for (id,) in self._store.rows(earlier, items[0].source, items[0].user)]
        self._writer.write(items, self._clock(), replaces=old)
        return [item.id for item in items]

    def search(
        self,
        query: str,
        *,
        k: int = 5,
        kind: Kind | None = None,
        user: User | None = None,
        facts: Mapping[str, Json] | None = None,
        retrieval: Retrieval | None = None,
    ) -> list[Hit]:
        """What a new run of `user` would retrieve. It counts as no use."""
        _check_search(query, k, kind)
        return self._search(
            Reader(stored_name(user) or "", "", facts or {}), query, k, kind, retrieval or self._retrieval
        )

    def get(self, id: str) -> Item:
        if not (found := self._store.items(f"id {AMONG}", dumps([id]))):
            raise UsageError(f"{self._store.location} has no item {id!r}.")
        return found[0]

    def items(self, *states: State, kind: Kind | None = None, user: User | None = None) -> list[Item]:
        """Items in these states, or in any, oldest first. With no `user`, everyone's."""
        for state in states:
            one_of("state", state, STATES)
        one_of("kind", kind or "semantic", KINDS)
        where = f"state {AMONG} and kind {AMONG} and (? is null or user = ?)"
        kinds = [kind] if kind else ["semantic", "episodic"]
        return self._store.items(
            where, dumps(list(states or STATES)), dumps(kinds), stored_name(user), stored_name(user)
        )

    def history(self, id: str) -> list[dict[str, Json]]:
        """Each decision about an item: when, what, by whom and why."""
        rows = self._store.rows(
            "select at, what, by, reason from decisions where item = ? order by rowid", self.get(id).id
        )
        return [dict(zip(("at", "what", "by", "reason"), row, strict=True)) for row in rows]

    def approve(self, id: str, *, by: str, trust: Trust = "silver") -> None:
        """Publish an item that waits, on a person's word, whatever it waits for."""
        one_of("trust tier", trust, TIERS)
        with self._store.transaction():
            if (item := self.get(id)).state not in WAITING or item.kind == "working":
                raise UsageError(f"{id} does not wait for review: it is a {item.kind} item, and {item.state}.")
            self._store.decide(id, self._clock(), "published", _reviewer(by), state="published", trust=trust, reason="")

    def reject(self, id: str, *, by: str, reason: str = "") -> None:
        """Withdraw an item for good. It stays on file, so that the same text is not let in again."""
        with self._store.transaction():
            self._writer.withdraw(self.get(id).id, self._clock(), "rejected", _reviewer(by), reason)

    def erase(self, *ids: str, user: User | None = None, source: str | None = None) -> retention.Erased:
        """Remove items, or all of a user's or a source's, with all that was made from them. It cannot be undone."""
        if [bool(ids), user is not None, source is not None].count(True) != 1:
            raise UsageError("Say what to erase by ids, by a user or by a source: by exactly one of them.")
        where = f"id {AMONG} or user {AMONG} or author {AMONG} or source = ?"
        users = dumps(self._parts_with(user) if isinstance(user, Mapping) and user else [stored_name(user)])
        source = source and cleaned(escaped(source))
        return self._erase(where, dumps([self.get(id).id for id in ids]), users, users, source)

    def sweep(self) -> retention.Erased:
        """Erase what has expired. Until then it is only hidden."""
        return self._erase("expires <= ?", self._clock())

    def compact(
        self,
        *,
        keep: int = 100,
        group: int = 8,
        eviction: Eviction = "lru",
        summarise: retention.Summariser = retention.outline,
    ) -> list[retention.Compacted]:
        """Leave each user `keep` hot episodes. The others are summarised, `group` at a time, and become raw."""
        compactor = retention.Compactor(self._store, self._vectors, self._admission, summarise, self._clock())
        return compactor.compact(keep, group, eviction)

    def check(self, *, stale_after: float | None = None, rebase: bool = False) -> list[self_tests.Alarm]:
        """Probe for poisoning, staleness and drift. Drift is from the first check, or the last with `rebase`."""
        checker = self_tests.Checker(self._store, self._vectors, self._admission, self._retrieval, self._clock())
        return [*checker.poisoning(), *checker.staleness(stale_after), *checker.drift(rebase)]

    def reindex(self) -> None:
        """Make every vector again, with this memory's embedder."""
        if self._vectors:
            self._vectors.fill(afresh=True)

    def _parts_with(self, values: Mapping[str, Json]) -> list[str]:
        """The parts of all contexts that hold these values."""
        names = "select user from items where user like ?1 union select author from items where author like ?1"
        contexts = {name: json.loads(name) for (name,) in self._store.rows(names, f"{BY_CONTEXT}%")}
        wanted = {key: str(value) for key, value in jsonable(dict(values)).items()}.items()
        return [name for name, found in contexts.items() if wanted <= {k: str(v) for k, v in found.items()}.items()]

    def _erase(self, where: str, *given: Json) -> retention.Erased:
        with self._store.transaction():
            ids = [id for (id,) in self._store.rows(f"select id from items where {where}", *given)]
            erased = retention.erase(self._store, self._writer, ids, self._clock())
            if self._vectors and ids:
                self._vectors.drop()
        return erased

    def _reader(self, context: Mapping[str, Json], run: str, facts: Mapping[str, Json] | None = None) -> Reader:
        return Reader(user_of(context, self._user_key), run, {**context, **(facts or {})})

    def _search(self, reader: Reader, query: str, k: int, kind: Kind | None, policy: Retrieval) -> list[Hit]:
        return search(self._store, self._vectors, query, k, policy, visible(reader, kind, policy, self._clock()))

    def _reachable(self, reader: Reader, ids: Sequence[str]) -> list[Item]:
        policy, found = replace(self._retrieval, layers=LAYERS), []
        for kind in KINDS:
            seen = visible(reader, kind, policy, self._clock())
            found += self._store.items(f"id {AMONG} and {seen.sql}", dumps(list(ids)), *seen.given)
        return found

    def _own(self, reader: Reader, ids: Sequence[str], shared: bool) -> list[Item]:
        where = f"id {AMONG} and (user = ? or ? and user is null) and (kind != 'working' or run = ?)"
        return self._store.items(where, dumps(list(ids)), reader.user, shared, reader.run)

    def _shown(self, reader: Reader, hits: list[Hit]) -> list[Hit]:
        """Note that a run has read items.

        A read is noted even in a read-only scope: the run may write later, and its journal now holds the text.
        """
        if hits:
            noted = f"insert or ignore into reads select id, ? from items where id {AMONG}"
            self._store.rows(noted, reader.run, dumps([hit.id for hit in hits]))
        return [replace(hit, author=None, trust=hit.trust if hit.state == "published" else "untrusted") for hit in hits]

    async def _used(self, run: Run, hits: list[Hit], name: str) -> list[Hit]:
        ids, user = [hit.id for hit in hits], self._reader(run.context, run.id).user
        if any(hit.trust == "untrusted" and hit.kind != "working" for hit in hits):
            self._led[id(run._ledger)] = run._ledger

        def work(key: str) -> None:
            now, chosen = self._clock(), dumps(ids)
            with self._store.transaction() as db:
                counted = "uses = uses + 1, used = ?, expires = iif(refresh, ? + ttl, expires)"
                db.execute(f"update items set {counted} where id {AMONG}", (now, now, chosen))
                cold = self._store.items(f"id {AMONG} and layer = 'raw' and user = ?", chosen, user)
                for item in cold if name == "heat" else ():
                    layer = "summary" if item.is_summary else "hot"
                    self._store.decide(item.id, now, layer, f"run {run.id}", "It was paged in.", layer=layer)

        if ids:
            await run.perform(MemoryOp(name, tuple(ids), work, writes=True))
        return hits

    def _taint(self, reader: Reader, calls: Sequence[CallRecord]) -> str:
        """Why what the run says may be an outsider's words, or ""."""
        read = dict(
            self._store.rows("select id, trust from reads join items on id = item where reads.run = ?", reader.run)
        )
        for call in list(calls):
            if call.tool in self._trusted or not (call.result and call.result.status in ("ok", "failed")):
                continue
            # This memory's `recall` is judged item by item. Another tool, or another memory's, may have its name.
            shown = slotted(call.result.text)
            if call.tool != "recall" or not (
                read.keys() >= set(shown) if shown else call.result.value == tools.NOTHING
            ):
                return f"Its run had read a result of {call.tool}, which is not among the trusted tools."
        is_led = any((ledger := held()) and ledger.run_id == reader.run for held in self._led.valuerefs())
        earlier = "Its run had read an item that was untrusted." if is_led else ""
        return next((f"Its run had read {id}, which is untrusted." for id in read if read[id] == "untrusted"), earlier)


def _reviewer(name: str) -> str:
    if not isinstance(name, str) or name.strip() in ("", "policy"):
        raise UsageError(f"A decision is logged with who made it. Give a person's name, not {name!r}.")
    return name


def _check_search(query: str, k: int, kind: Kind | None) -> None:
    if not isinstance(query, str):
        raise UsageError(f"A query must be a str, not a {type(query).__name__}.")
    if not (isinstance(k, int) and 1 <= k <= MAX_HITS):
        raise UsageError(f"k is {k!r}. Ask for 1 to {MAX_HITS} hits.")
    if kind is not None:
        one_of("kind", kind, KINDS)
