"""What an agent holds true, with who said so and when. What is missing, stale or disputed is not believed."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from itertools import combinations

from endstop.core.codec import Json, dumps
from endstop.core.errors import UsageError

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # as a tool's result has them, since JSON has no such numbers


@dataclass(frozen=True)
class Percept:
    """One source's word on one fact, `age` seconds old. A value of `None` takes its earlier word back."""

    subject: str
    fact: str
    value: Json
    source: str
    _: KW_ONLY
    age: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What it takes to believe a fact: so many `sources`, none older than `max_age` seconds, that agree.

    With a `tolerance`, only numbers count, and those that differ by no more than it are the same.
    """

    sources: int = 1
    max_age: float = math.inf
    tolerance: float | None = None

    def __post_init__(self) -> None:
        if not (self.sources >= 1 and self.max_age > 0 and (self.tolerance is None or self.tolerance >= 0)):
            raise UsageError(f"{self} needs sources from 1 up, a max_age above 0 and a tolerance from 0 up.")

    def accepts(self, value: Json) -> bool:
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            return isinstance(value, int) or math.isfinite(value)
        return value is not None and value not in _NOT_FINITE and self.tolerance is None

    def agree(self, one: Json, other: Json) -> bool:
        if self.tolerance is None:
            return bool(one == other)
        return abs(Decimal(str(one)) - Decimal(str(other))) <= Decimal(str(self.tolerance))


class Beliefs:
    """The facts that an agent believes. `now` is the journalled time of the present cycle, in seconds since 1970."""

    def __init__(self, evidence: Mapping[str, Evidence]) -> None:
        self.now = 0.0
        self._evidence = evidence
        self._told: dict[str, dict[str, dict[str, tuple[Json, float]]]] = {}  # by subject, fact and source

    @property
    def subjects(self) -> list[str]:
        return list(self._told)

    def rule(self, fact: str) -> Evidence:
        return self._evidence.get(fact) or Evidence()

    def is_unchanged(self, fact: str, then: Json, now: Json) -> bool:
        """Whether two values of a fact are the same within its tolerance. `None` is a fact that is not believed."""
        return now is then if None in (now, then) else self.rule(fact).agree(then, now)

    def tell(self, percept: Percept) -> None:
        sources = self._told.setdefault(percept.subject, {}).setdefault(percept.fact, {})
        is_dated = isinstance(percept.age, int | float | Decimal) and float(percept.age) >= 0
        if is_dated and self.rule(percept.fact).accepts(percept.value):
            sources[percept.source] = (percept.value, self.now - float(percept.age))
        else:
            sources.pop(percept.source, None)

    def reports(self, subject: str, fact: str) -> dict[str, Json]:
        """Each source's word, if it is fresh, whether or not they agree."""
        told, oldest = self._told.get(subject, {}).get(fact, {}), self.now - self.rule(fact).max_age
        return {source: value for source, (value, at) in told.items() if at >= oldest}

    def expiry(self, subject: str, fact: str) -> float:
        """When too few of a believed fact's reports will be fresh."""
        rule, times = self.rule(fact), sorted(at for _, at in self._told[subject][fact].values())
        return times[-rule.sources] + rule.max_age

    def doubt(self, subject: str, fact: str) -> str:
        """Why the fact is not believed, or ""."""
        rule, reports = self.rule(fact), self.reports(subject, fact)
        if len(reports) < rule.sources:
            stale = [source for source in self._told.get(subject, {}).get(fact, {}) if source not in reports]
            why = f" Stale: {', '.join(stale)}." if stale else ""
            return f"Evidence of {subject}'s {fact} is missing: {len(reports)} of {rule.sources} sources.{why}"
        for (one, first), (other, second) in combinations(reports.items(), 2):
            if not rule.agree(first, second):
                said = f"{one} says {dumps(first)[:200]}, and {other} says {dumps(second)[:200]}"
                return f"Evidence of {subject}'s {fact} conflicts: {said}."
        return ""

    def about(self, subject: str) -> dict[str, Json]:
        """The facts that are believed, each as its first source gave it."""
        facts = [fact for fact in self._told.get(subject, {}) if not self.doubt(subject, fact)]
        return {fact: next(iter(self.reports(subject, fact).values())) for fact in facts}
