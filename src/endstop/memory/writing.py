"""The write path: quarantine, draft, verified, published. Writing the same thing twice makes one item."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import TypedDict, Unpack

from endstop.core.codec import Json, dumps, jsonable, loads
from endstop.core.errors import UsageError, suggestion
from endstop.memory.items import (
    KINDS,
    LAYERS,
    MODEL,
    RUN,
    TIERS,
    WAITING,
    Item,
    Kind,
    Layer,
    Trust,
    fingerprint,
    one_of,
)
from endstop.memory.prompt_slots import cleaned, escaped
from endstop.memory.settings import Admission, Lifetime, check_lifetime
from endstop.memory.store import AMONG, Store
from endstop.memory.vectors import Vectors

MAX_TEXT_CHARS = 200_000
MAX_SOURCE_CHARS = 2000
MAX_DATA_CHARS = 1_000_000
WORKING_LIFETIME = Lifetime(30 * 86400, refresh=True)


class Details(TypedDict, total=False):
    kind: Kind
    trust: Trust | None
    layer: Layer
    meta: Mapping[str, object] | None
    links: Iterable[object] | None
    made_from: Iterable[str]
    conditions: Mapping[str, object] | None
    lifetime: Lifetime | None


def drafted(text: str, source: str, user: str | None, **details: Unpack[Details]) -> Item:
    """An item that is checked and cleaned, and has its id. It reads no file and no clock."""
    for unknown in details.keys() - Details.__optional_keys__:
        raise UsageError(f"A memory has no {unknown!r}. {suggestion(unknown, Details.__optional_keys__)}")
    text, source = _checked("text", text, MAX_TEXT_CHARS), _checked("source", source, MAX_SOURCE_CHARS)
    kind, trust, layer = details.get("kind", "semantic"), details.get("trust") or "silver", details.get("layer", "hot")
    one_of("kind", kind, KINDS)
    one_of("trust tier", trust, TIERS)
    one_of("layer", layer, LAYERS)
    conditions, meta = _mapping("conditions", details.get("conditions")), _mapping("meta", details.get("meta"))
    links, made_from = _stored(listed(details.get("links") or ())), _stored(listed(details.get("made_from", ())))
    life = details.get("lifetime") or (WORKING_LIFETIME if kind == "working" else None)
    if life:
        check_lifetime(life)
    return Item(
        id="m" + fingerprint(user, kind, text, source, conditions, meta, links, made_from),
        text=text,
        source=source,
        hash=sha256(text.encode()).hexdigest(),
        kind=kind,
        trust=trust,
        layer=layer,
        user=user,
        ttl=life.seconds if life else None,
        refresh=bool(life and life.refresh),
        conditions=conditions,
        meta=meta,
        links=links,
        made_from=made_from,
    )


def listed(given: Iterable[object]) -> list[Json]:
    return [given] if isinstance(given, str) else list(given)


def _checked(what: str, text: str, limit: int) -> str:
    if not isinstance(text, str):
        raise UsageError(f"The {what} of a memory must be a str, not a {type(text).__name__}.")
    if len(text) > limit:
        raise UsageError(f"The {what} of a memory has {len(text)} characters, past the limit of {limit}. Split it.")
    if not (text := cleaned(escaped(text) if what == "source" else text)):
        raise UsageError(f"The {what} of a memory is empty.")
    return text


def _mapping(what: str, given: Mapping[str, object] | None) -> Json:
    if not isinstance(given, Mapping | None):
        raise UsageError(f"The {what} of a memory must be a dict, not a {type(given).__name__}.")
    return _stored(dict(given or {}))


def _stored(value: object) -> Json:
    if len(text := dumps(jsonable(value))) > MAX_DATA_CHARS:
        raise UsageError(f"A memory's data has {len(text)} characters of JSON, past the limit of {MAX_DATA_CHARS}.")
    return loads(text.encode(errors="replace").decode())


class Writer:
    def __init__(self, store: Store, vectors: Vectors | None, admission: Admission) -> None:
        self._store, self._vectors, self._admission = store, vectors, admission

    def write(self, drafts: Sequence[Item], now: float, *, taint: str = "", replaces: Sequence[str] = ()) -> None:
        """Store drafted items. All or none. `taint` says why the writer may have been led."""
        judged = [self._judged(draft, now, taint) for draft in drafts]
        known = {
            id for (id,) in self._store.rows(f"select id from items where id {AMONG}", dumps([d.id for d in drafts]))
        }
        new = {item.id: item.text for item in judged if item.id not in known}
        made = self._vectors.embed(list(new.values())) if self._vectors and new else None
        vectors = {} if made is None else {id: vector.tobytes() for id, vector in zip(new, made, strict=True)}
        with self._store.transaction():
            if self._vectors and made is not None:
                self._vectors.claim(made.shape[1], writes=True)
            old = self._store.items(f"id {AMONG} and state not in ('rejected', 'replaced')", dumps(list(replaces)))
            version = 1 + max((item.version for item in old), default=0)
            for item in judged:
                self._put(replace(item, version=version), vectors.get(item.id), now)
            kept = {item.id for item in judged}
            # A run's write that is held back must not take away what stands.
            held = (
                self._store.items(f"id {AMONG} and run != '' and state != 'published'", dumps(list(kept)))
                if old
                else []
            )
            if not held:
                for item in old:
                    if item.id not in kept:
                        self.withdraw(item.id, now, "replaced", "policy", "A newer version was written.")

    def withdraw(self, id: str, now: float, state: str, by: str, reason: str) -> None:
        """Withdraw an item. Summaries of the item go with it, and their other sources can be found again."""
        self._store.decide(id, now, state, by, reason, state=state, reason=reason)
        made = self._store.items(f"id {AMONG} and state = 'published'", dumps(self._store.descendants([id])))
        for summary in (item for item in made if item.is_summary):
            why = f"It was made from {id}, which was {state}."
            self._store.decide(summary.id, now, "replaced", by, why, state="replaced", reason=why)
            self.restore(summary, now)

    def restore(self, summary: Item, now: float) -> None:
        for (id,) in self._store.rows(f"select id from items where id {AMONG}", dumps(summary.made_from)):
            self._store.decide(id, now, "hot", "policy", "Its summary is gone.", layer="hot")

    def _judged(self, item: Item, now: float, taint: str) -> Item:
        if item.ttl is None and (life := self._admission.lifetime(item.source)):
            item = replace(item, ttl=life.seconds, refresh=life.refresh)
        expires = None if item.ttl is None else now + item.ttl
        item = replace(item, created=now, used=now, expires=expires, policy=self._admission.id)
        if item.kind == "working":  # never published: only its own run reads it
            return item
        bases = self._store.rows(
            f"select iif(state = 'published', trust, 'untrusted') from items where id {AMONG}", dumps(item.made_from)
        )
        item = replace(item, trust=min([item.trust, *(trust for (trust,) in bases)], key=TIERS.index))
        if reason := "It is untrusted." if item.trust == "untrusted" else self._admission.suspicion(item):
            return replace(item, trust="untrusted", state="quarantined", reason=reason)
        if taint:
            return replace(item, state="quarantined", reason=taint)
        if reason := self._admission.objection(item):
            return replace(item, reason=reason)
        wanted = f"{self._admission.sources} sources" if self._admission.publish else "a person"
        return replace(item, state="verified", reason=f"It waits for {wanted}.")

    def _put(self, item: Item, vector: bytes | None, now: float) -> None:
        store, by = self._store, f"run {item.run}" if item.run else "host"
        held = next(iter(store.items("id = ?", item.id)), None)
        if held and held.run != item.run:  # both journals hold the text, and an erasure must name them
            for run in filter(None, (held.run, item.run)):
                store.rows("insert or ignore into reads values (?, ?)", item.id, run)
        if held and held.state == "published":
            self._restated(held, item, now, by)
            return
        rejected = "select 1 from items where hash = ? and (user is null or user = ?) and state = 'rejected'"
        if store.rows(rejected, item.hash, item.user):
            item = replace(item, state="quarantined", trust="untrusted", reason="The same text was rejected.")
        if held is None:
            store.insert(item, vector)
            store.decide(item.id, now, item.state, by, item.reason)
        elif held.state == item.state:  # the run that wrote it last may read it back
            store.rows("update items set run = ?, expires = ? where id = ?", item.run, item.expires, item.id)
        elif held.state == "replaced" or (held.state in WAITING and (item.state == "verified" or not item.run)):
            names = ("state", "reason", "trust", "layer", "run", "ttl", "refresh", "expires", "version", "policy")
            store.decide(item.id, now, item.state, by, item.reason, **{name: getattr(item, name) for name in names})
        if item.state == "verified" and self._admission.publish:
            self._corroborate(item, now)

    def _restated(self, held: Item, item: Item, now: float, by: str) -> None:
        """Handle a write of what is already stored.

        Only the host changes the trust of what is published, and its doubt does not undo a person's approval.
        """
        approvals = "select 1 from decisions where item = ? and what = 'published' and by != 'policy'"
        if item.state == "verified":  # said again, so it is fresh again
            renewed: dict[str, Json] = {"ttl": item.ttl, "refresh": item.refresh, "expires": item.expires}
            if not item.run:
                renewed["trust"] = item.trust
            if held.layer == "raw":
                renewed["layer"] = item.layer
            if any(getattr(held, name) != value for name, value in renewed.items()):
                self._store.decide(item.id, now, "renewed", by, **renewed)
        elif item.state == "quarantined" and not item.run and not self._store.rows(approvals, item.id):
            self.withdraw(item.id, now, "quarantined", by, item.reason)
            self._store.rows("update items set trust = 'untrusted' where id = ?", item.id)

    def _corroborate(self, item: Item, now: float) -> None:
        """Publish an item once enough sources state it.

        Only verified statements count, and all that names no source of its own is one: the model.
        """
        same = self._store.rows(
            """select id, state, source from items where hash = ? and user is ? and conditions = ?
               and state in ('verified', 'published') and (expires is null or expires > ?)""",
            *(item.hash, item.user, dumps(item.conditions), now),
        )
        count = len({MODEL if source == RUN else source for _, _, source in same})
        if count >= self._admission.sources and (item.id, "verified") in [row[:2] for row in same]:
            for id in [id for id, state, _ in same if state == "verified"]:
                why = f"It is stated by {count} sources." if self._admission.sources > 1 else ""
                self._store.decide(id, now, "published", "policy", why, state="published", reason=why)
