"""The settings of reading and of writing. Each has an id, which is kept with whatever it produced."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from endstop.core.codec import jsonable
from endstop.core.errors import UsageError
from endstop.memory.items import LAYERS, TIERS, Item, Layer, Trust, fingerprint, one_of

RANKING = 1  # raised whenever the same settings would rank otherwise


@dataclass(frozen=True)
class Retrieval:
    """How to search.

    - `words`: the share of BM25's rank in the score. The rest is the cosine's.
    - `min_similarity`: the cosine that an item needs if it shares no word with the query.
    - `min_trust`, `layers`, `max_age` (seconds): what may be found.
    """

    _: KW_ONLY
    words: float = 0.5
    min_similarity: float = 0.2
    min_trust: Trust = "silver"
    layers: Sequence[Layer] = ("hot", "summary")
    max_age: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.words <= 1:
            raise UsageError(f"Retrieval(words={self.words!r}) must be a share, from 0 to 1.")
        if not isinstance(self.max_age, int | float | None):
            raise UsageError(f"Retrieval(max_age={self.max_age!r}) must be a number of seconds.")
        one_of("trust tier", self.min_trust, TIERS)
        for layer in _several("layers", self.layers):
            one_of("layer", layer, LAYERS)

    @cached_property
    def id(self) -> str:
        return f"r{RANKING}-{fingerprint(jsonable(self))}"


@dataclass(frozen=True)
class Lifetime:
    """How long an item lasts.

    An item is not found after `seconds`. With `refresh`, each use by a run starts them again.
    """

    seconds: float
    _: KW_ONLY
    refresh: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.seconds, int | float) and 0 < self.seconds < float("inf")):
            raise UsageError(f"A lifetime is a finite number of seconds above 0, not {self.seconds!r}.")


def check_lifetime(given: object) -> None:
    if not isinstance(given, Lifetime):
        raise UsageError(f"Expected a lifetime, found {given!r}. Write Lifetime(seconds).")


@dataclass(frozen=True)
class Admission:
    """What a write must pass: quarantine, draft, verified, published.

    - `allow`: wildcards for the sources that may write. Any other source's text is quarantined.
    - `deny`: regular expressions. Text in which one is found, in any case of letters, is quarantined.
    - `verify(item)`: `True` makes a draft verified. Anything else leaves it a draft, and text is the reason.
    - `sources`: how many sources must state the same text before it is published.
    - `publish`: if off, verified items wait for a person.
    - `lifetimes`: by a wildcard for the source. The first that fits applies.
    """

    _: KW_ONLY
    allow: Sequence[str] = ("*",)
    deny: Sequence[str] = ()
    verify: Callable[[Item], bool | str] | None = None
    sources: int = 1
    publish: bool = True
    lifetimes: Mapping[str, Lifetime] = field(default_factory=dict)
    _denied: list[Any] = field(default_factory=list, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        _several("allow", self.allow)
        if self.sources < 1:
            raise UsageError(f"Admission(sources={self.sources!r}) must be 1 or more.")
        for lifetime in self.lifetimes.values():
            check_lifetime(lifetime)
        self._denied.extend(map(_compiled, _several("deny", self.deny)))

    @cached_property
    def id(self) -> str:
        verifier = getattr(self.verify, "__qualname__", type(self.verify).__name__)
        return "a1-" + fingerprint(*jsonable([self.allow, self.deny, verifier, self.sources, self.publish]))

    def suspicion(self, item: Item) -> str:
        if not any(fnmatchcase(item.source, allowed) for allowed in self.allow):
            return "Its source is not among those allowed."
        return next((f"It matches {each.pattern!r}." for each in self._denied if each.search(item.text)), "")

    def objection(self, item: Item) -> str:
        try:
            said = self.verify(item) if self.verify else True
        except Exception as error:
            return f"The verifier raised {type(error).__name__}."
        return "" if said is True else (isinstance(said, str) and said) or "The verifier did not pass it."

    def lifetime(self, source: str) -> Lifetime | None:
        return next((each for sources, each in self.lifetimes.items() if fnmatchcase(source, sources)), None)


def _several(name: str, given: Sequence[str]) -> Sequence[str]:
    if isinstance(given, str):
        raise UsageError(f"{name} must be a list. Write {name}=[{given!r}].")
    return given


def _compiled(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.case_sensitive = options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise UsageError(f"{pattern!r} is not a regular expression in RE2's syntax.") from None
