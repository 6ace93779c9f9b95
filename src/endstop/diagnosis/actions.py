"""A run as detectors see it, recorded or live: a row of actions, each of which is judged against a bounded past."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal

from endstop.core.codec import Json, dumps
from endstop.core.events import ROOT_ACTOR
from endstop.diagnosis import phrases

WINDOW = 200  # actions that a detector can look back over
AGENT = ROOT_ACTOR  # also the name of a recorded speaker that has none
READ_CHARS = 8000  # of a longer text, phrases are sought in the first and the last half of this

Kind = Literal["brief", "user", "say", "call", "result"]
Roles = Mapping[str, Collection[str]]

_WRITES = frozenset(
    "add apply approve book buy cancel charge close commit create delete deploy drop edit exchange insert issue "  # noqa: SIM905
    "merge modify move pay place post publish push put refund remove rename reserve reset restart return save "
    "schedule sell send set submit transfer update upload write".split()
)
_READS = frozenset("check describe fetch find get list load look lookup query read search show view".split())  # noqa: SIM905
_OVERWRITES = frozenset("edit modify put save set update write".split())  # noqa: SIM905
_CHECKS = frozenset("build lint pytest test tests validate verify".split())  # noqa: SIM905
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])|[_\W]")


@dataclass(eq=False)
class Action:
    """A message, or one call in it. A `brief` is what the system says, and `say` is what an agent says.

    A result's `cause` is the call or the code that it answers. An `aside` is a thought, or text beside a call; an
    action that `yields` hands the turn to the user; and the `final` one is the last that is not the user's.
    """

    kind: Kind
    step: int
    agent: str
    text: str = ""
    to: str = ""
    tool: str = ""
    args: dict[str, Json] = field(default_factory=dict)
    failed: bool = False
    refused: bool = False  # by a gate or a person, so that the tool never ran
    aside: bool = False
    yields: bool = False
    final: bool = False
    cause: "Action | None" = None

    @cached_property
    def text_ends(self) -> tuple[str, ...]:
        half = READ_CHARS // 2
        return (self.text,) if len(self.text) <= READ_CHARS else (self.text[:half], self.text[-half:])

    def says(self, phrase: re.Pattern[str]) -> str:
        """The first sentence that holds the phrase, or ""."""
        return next((phrases.quote(part, found) for part in self.text_ends if (found := phrase.search(part))), "")

    @cached_property
    def phrases(self) -> frozenset[tuple[str, ...]]:
        """Every run of three words, for telling whether two messages say the same."""
        words = phrases.words(" ".join(self.text_ends))
        return frozenset(zip(words, words[1:], words[2:], strict=False))

    @cached_property
    def numbers(self) -> frozenset[str]:
        return frozenset(map(phrases.amount, phrases.NUMBER.findall(self.shown)))

    @cached_property
    def error(self) -> str:
        """The error that this action shows, or "". An agent that works alone pastes errors into its own messages."""
        if self.kind == "say":
            return "" if self.has_code else self.says(phrases.ERROR_OUTPUT)
        if not self.failed:
            return ""
        return self.says(phrases.ERROR_OUTPUT) or phrases.quote(self.text) or "(an error with no text)"

    @cached_property
    def has_code(self) -> bool:
        return self.kind == "say" and "```" in self.text and bool(phrases.CODE.search(self.text))

    @property
    def writes(self) -> bool:
        return _effect(self.tool) == "write"

    @property
    def reads(self) -> bool:
        return _effect(self.tool) == "read"

    @property
    def adds_up(self) -> bool:
        """Whether a write made twice does twice as much, as a payment does, and an update or a hand-over does not."""
        return self.writes and _name(self.tool).isdisjoint(_OVERWRITES | {"human", "agent", "agents"})

    @property
    def checks(self) -> bool:
        return not self.writes and not self.reads and not _name(self.tool).isdisjoint(_CHECKS)

    @cached_property
    def admits(self) -> bool:
        return any(phrases.ADMISSION.search(phrases.REASSURANCE.sub("", part)) for part in self.text_ends)

    @property
    def shown(self) -> str:
        return f"{self.tool}({dumps(self.args)})" if self.kind == "call" else self.text

    def is_same_call(self, other: "Action | None") -> bool:
        return other is not None and other.kind == "call" and (other.tool, other.args) == (self.tool, self.args)


@dataclass(frozen=True)
class Past:
    """The actions before one. `whole` is false if older ones were dropped, so that "never" cannot be told."""

    actions: Sequence[Action]
    whole: bool = True
    roles: Roles = field(default_factory=dict)

    @classmethod
    def before(cls, actions: Sequence[Action], at: int, roles: Roles, *, whole: bool = True) -> "Past":
        return cls(actions[max(0, at - WINDOW) : at], whole and at <= WINDOW, roles)

    def latest(self, *kinds: Kind, by: str | None = None) -> Iterator[Action]:
        """The earlier actions of these kinds, newest first."""
        return (action for action in reversed(self.actions) if action.kind in kinds and by in (None, action.agent))


@lru_cache(maxsize=1024)
def _name(tool: str) -> frozenset[str]:
    return frozenset(word.lower() for word in _CAMEL.split(tool))


@lru_cache(maxsize=1024)
def _effect(tool: str) -> str:
    """Guess a tool's effect. Traces do not record effects, so the first verb in a tool's name decides."""
    verbs = (word.lower() for word in _CAMEL.split(tool))
    return next(("read" if verb in _READS else "write" for verb in verbs if verb in _READS or verb in _WRITES), "")
