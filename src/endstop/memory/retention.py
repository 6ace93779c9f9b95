"""Compaction and erasure. A summary never replaces its sources: they move to the raw layer, and it points to them."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from endstop.core.codec import dumps
from endstop.core.errors import UsageError
from endstop.guards.finders.grounding import ungrounded
from endstop.guards.finders.text import Piece
from endstop.memory.documents import sentences
from endstop.memory.eviction import Eviction, check_eviction, first_to_go
from endstop.memory.items import COMPACTION, Item
from endstop.memory.prompt_slots import cleaned
from endstop.memory.search import terms
from endstop.memory.settings import Admission
from endstop.memory.store import AMONG, Store
from endstop.memory.vectors import Vectors
from endstop.memory.writing import Writer, drafted

Summariser = Callable[[Sequence[Item]], str]

SUPPORT = 0.6  # the share of a sentence's words that its sources must hold

_STEM = 5
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|s)$")
_NEGATION = re.compile(r"\b(?:no|not|never|none|cannot|without)\b|n['’]t\b", re.IGNORECASE)


@dataclass(frozen=True)
class Erased:
    """What an erasure removed. `runs` wrote or read the items, so their journals still hold the text."""

    items: list[str]
    runs: list[str]


@dataclass(frozen=True)
class Compacted:
    """The result of compacting one group. With a `problem`, there is no `summary`, and the sources are as they were."""

    sources: list[str]
    summary: str = ""
    problem: str = ""


def erase(store: Store, writer: Writer, ids: list[str], now: float) -> Erased:
    chosen = dumps(ids := list(dict.fromkeys([*ids, *store.descendants(ids)])))
    runs = store.rows(
        f"select run from items where id {AMONG} and run != '' union select run from reads where item {AMONG}",
        *(chosen, chosen),
    )
    for summary in store.items(f"id {AMONG} and state = 'published' and made_from != '[]'", chosen):
        if summary.is_summary:
            writer.restore(summary, now)
    store.remove(ids)
    return Erased(ids, sorted(run for (run,) in runs))


def outline(items: Sequence[Item]) -> str:
    """The first and last sentence of each episode, which as a rule are its task and its outcome."""
    told = (sentences(item.text.replace("\n", "\n\n")) for item in items)
    ends = (textwrap.shorten(end, 240, placeholder=" ...") for each in told for end in each[:1] + each[-1:])
    return "\n".join(dict.fromkeys(ends))


def invented(sentence: str, sources: Sequence[str]) -> list[str]:
    """The figures and ids in `sentence` that are in no source."""
    (hits,) = ungrounded([Piece(sentence)], sources, ("figures", "ids"))
    return [sentence[hit.start : hit.end] for hit in hits]


def unsupported(summary: str, sources: Sequence[str]) -> str:
    """Why the sources do not bear the summary out, or "". It goes by words: a rearrangement of them passes."""
    stated = [(each, _stems(each)) for text in sources for each in sentences(text.replace("\n", "\n\n"))]
    known = set().union(*(stems for _, stems in stated))
    for sentence in sentences(summary.replace("\n", "\n\n")):
        if any(each.startswith(sentence.removesuffix(" ...")) for each, _ in stated):
            continue
        stems = _stems(sentence)
        if found := invented(sentence, sources):
            return f"{found[0]!r} is in no source."
        if not stated or len(stems & known) < SUPPORT * len(stems):
            return f"Too few words of {sentence[:80]!r} are in the sources."
        nearest = max(stated, key=lambda each: len(stems & each[1]))[0]
        if bool(_NEGATION.search(sentence)) != bool(_NEGATION.search(nearest)):
            return f"Only one of {sentence[:80]!r} and its source, {nearest[:80]!r}, is negated."
    return ""


def _stems(text: str) -> set[str]:
    return {_ENDING.sub("", term)[:_STEM] for term in terms(text)}


@dataclass(frozen=True)
class Compactor:
    store: Store
    vectors: Vectors | None
    admission: Admission
    summarise: Summariser
    now: float

    def compact(self, keep: int, group: int, eviction: Eviction) -> list[Compacted]:
        """Summarise groups of items.

        Only whole groups are taken, so a second pass finds nothing to do. Items with a lifetime go by themselves.
        """
        if keep < 0 or group < 1:
            raise UsageError(f"keep is {keep} and group is {group}. Give keep from 0 up, and group from 1 up.")
        check_eviction(eviction)
        by_user, alike = defaultdict(list), defaultdict(list)
        for item in self.store.items("kind = 'episodic' and state = 'published' and layer = 'hot' and ttl is null"):
            by_user[item.user].append(item)
        for items in by_user.values():
            cold = {item.id for item in first_to_go(items, eviction)[: max(0, len(items) - keep)]}
            for item in (item for item in items if item.id in cold):
                if summary := self._summary_of(item):  # it was paged in since
                    self._move_to_raw_layer([item.id], summary)
                else:  # a summary must not mix users, tiers or conditions
                    alike[item.user, item.trust, dumps(item.conditions)].append(item)
        groups = [some[at : at + group] for some in alike.values() for at in range(0, len(some) - group + 1, group)]
        return list(map(self._summarised, groups))

    def _summary_of(self, item: Item) -> str:
        covering = "made_from != '[]' and layer = 'summary' and state = 'published' and instr(made_from, ?)"
        return next((id for (id,) in self.store.rows(f"select id from items where {covering}", item.id)), "")

    def _summarised(self, items: list[Item]) -> Compacted:
        ids, first = [item.id for item in items], items[0]
        if not isinstance(text := self.summarise(items), str) or not cleaned(text):
            return Compacted(ids, problem="The summariser gave no text.")
        summary = drafted(
            *(text, COMPACTION, first.user),
            kind="episodic",
            trust=first.trust,
            layer="summary",
            made_from=ids,
            conditions=first.conditions,
        )
        # It is as old as its oldest source, so that it passes no limit on age that they would not.
        summary = replace(summary, state="published", created=first.created, used=self.now, policy=self.admission.id)
        checked = replace(summary, source=first.source)
        problem = unsupported(summary.text, [item.text for item in items])
        if problem := problem or self.admission.suspicion(checked) or self.admission.objection(summary):
            return Compacted(ids, problem=problem)
        vector = self.vectors.embed([summary.text])[0] if self.vectors else None
        with self.store.transaction():
            if len(self.store.items(f"id {AMONG} and state = 'published' and layer = 'hot'", dumps(ids))) < len(ids):
                return Compacted(ids, problem="A source changed while it was being summarised.")
            if self.store.items("id = ?", summary.id):
                return Compacted(ids, problem=f"The same summary, {summary.id}, was withdrawn before.")
            if self.vectors and vector is not None:
                self.vectors.claim(len(vector), writes=True)
            self.store.insert(summary, None if vector is None else vector.tobytes())
            self.store.decide(summary.id, self.now, "published", COMPACTION, "Its sources bear it out.")
            self._move_to_raw_layer(ids, summary.id)
        return Compacted(ids, summary.id)

    def _move_to_raw_layer(self, ids: list[str], summary: str) -> None:
        for id in ids:
            self.store.decide(id, self.now, "raw", COMPACTION, f"It is summarised in {summary}.", layer="raw")
