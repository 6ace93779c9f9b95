"""What is stored, what a search gives back, and who is asking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal, get_args

from endstop.core.codec import Json, dumps
from endstop.core.errors import EndstopError, UsageError, suggestion

Kind = Literal["semantic", "episodic", "working"]
Trust = Literal["untrusted", "silver", "gold"]
State = Literal["quarantined", "draft", "verified", "published", "rejected", "replaced"]
Layer = Literal["hot", "summary", "raw"]

KINDS: tuple[Kind, ...] = get_args(Kind)
TIERS: tuple[Trust, ...] = get_args(Trust)  # least first
STATES: tuple[State, ...] = get_args(State)
LAYERS: tuple[Layer, ...] = get_args(Layer)
WAITING: tuple[State, ...] = ("quarantined", "draft", "verified")

COMPACTION = "compaction-1"  # the source of summaries; raised whenever their making or their check changes
RUN = "run"  # the source of what a pattern writes, unless it names one
MODEL = "model"  # the source of all that a model writes by a tool, so that it cannot pose as several


class MemoryFileError(EndstopError):
    """The memory file cannot be read or written. What it already holds is intact."""


@dataclass(frozen=True, kw_only=True)
class Item:
    """One memory. Times are seconds from 1970.

    `user` is `None` for an item that everyone may read, and "" for one written by a run that has no user. `author` is
    the user of the `run` that wrote it. `policy` names the `Admission` that let it in, and `reason` says why it is in
    its state. `links` point to anything, and `made_from` to items whose words it may hold, with which it is erased.
    """

    id: str = ""
    text: str
    source: str
    hash: str = ""
    kind: Kind = "semantic"
    trust: Trust = "silver"
    state: State = "draft"
    layer: Layer = "hot"
    reason: str = ""
    user: str | None = None
    author: str | None = None
    run: str = ""
    created: float = 0.0
    used: float = 0.0
    uses: int = 0
    ttl: float | None = None
    refresh: bool = False
    expires: float | None = None
    version: int = 1
    policy: str = ""
    conditions: dict[str, Json] = field(default_factory=dict)
    meta: dict[str, Json] = field(default_factory=dict)
    links: list[Json] = field(default_factory=list)
    made_from: list[str] = field(default_factory=list)

    @property
    def is_summary(self) -> bool:
        """Whether compaction wrote it. It may have been evicted from its layer since."""
        return bool(self.made_from) and self.source.startswith("compaction-")


@dataclass(frozen=True, kw_only=True)
class Hit(Item):
    """An item as a search found it. `score`, from 0 to 1, only orders the hits of one search.

    `scores` holds its parts: `words` (BM25), `meaning` (the cosine) and `trust`. `retrieval` names the settings.
    """

    score: float = 0.0
    scores: dict[str, float] = field(default_factory=dict)
    retrieval: str = ""


@dataclass(frozen=True)
class Reader:
    """Who is asking. It comes from the host, never from a model. `facts` are what conditions are held against."""

    user: str = ""
    run: str = ""
    facts: Mapping[str, Json] = field(default_factory=dict)


def fingerprint(*values: Json) -> str:
    return sha256(dumps(list(values)).encode(errors="surrogatepass")).hexdigest()[:12]


def one_of(what: str, value: object, known: Sequence[str]) -> None:
    if value not in known:
        raise UsageError(f"{value!r} is no {what} of memory. {suggestion(str(value), known)}")
