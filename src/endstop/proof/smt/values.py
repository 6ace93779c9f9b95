"""Symbolic values: a term for a scalar, a tuple for a record, and the classes here. `None` is a value of no type.

A date is a day's ordinal, a duration is microseconds, and text is a code from `Texts`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, Literal, Protocol, TypeAlias

from endstop.policy.types import INT, NEVER, Type, join
from endstop.proof.smt.terms import FALSE, ONE, TRUE, ZERO, Term, add, address, and_, eq, implies, ite, not_, or_

Value: TypeAlias = Any
Entry: TypeAlias = tuple[Term, Value]  # whether there is one, and what it is
Measure: TypeAlias = Callable[[Value, Value], Term]  # of a key and its value
Shape: TypeAlias = Literal["list", "view", "set", "dict"]

DAY = 86_400_000_000
LAST_DAY = date.max.toordinal()


@dataclass(frozen=True, eq=False)
class Opt:
    """A value that may be `None`. One that cannot be is left bare, whatever its declared type."""

    none: Term
    value: Value


@dataclass(frozen=True, eq=False)
class Moment:
    """A datetime, in microseconds. The offset from UTC plays no part in comparisons, but decides the date."""

    instant: Term
    offset: Term


class Quantifiers(Protocol):
    """What a collection of unknown size needs of its problem. `Domain` implements it."""

    def assume(self, fact: Term) -> None: ...

    def count_lookup(self) -> None: ...

    def fresh(self, kind: Type, name: str) -> Value: ...

    def for_all(self, kind: Type, test: Callable[[Value], Term]) -> Term: ...

    def open_sum(self, table: Table, weight: Measure) -> Term: ...

    def dense(self, view: Table) -> Table: ...


@dataclass(eq=False)
class Table:
    """Any collection, as a function from keys to entries. It iterates in the order of its keys.

    A list's keys are 0, 1, ...; a set's are its members; a view is a list with gaps, or with its source's keys.
    `keys` covers all that can be present, and is `None` when there is no bound. The last three fields say how to get
    an answer from the collections that this one was made of, which solvers find much easier than a quantifier.
    """

    domain: Quantifiers
    shape: Shape
    key: Type
    keys: tuple[Value, ...] | None
    find: Callable[[Value], Entry]
    sized: Callable[[], Term] | None = None
    checked: Callable[[Measure], Term] | None = None
    summed: Callable[[Measure], Term] | None = None

    def __post_init__(self) -> None:
        self.at = remembered(self.find)
        self._answers: dict[Measure, Term] = {}

    @cached_property
    def size(self) -> Term:
        return self.sized() if self.sized else self.total(lambda key, value: ONE)

    @cached_property
    def entries(self) -> list[tuple[Term, Value, Value]]:
        """Presence, key and value, for a bounded table. No key is present twice."""
        assert self.keys is not None
        found: list[tuple[Term, Value, Value]] = []
        for key in self.keys:
            present, value = self.at(key)
            if present is not FALSE:
                found.append((and_(present, *[not_(equal(key, other)) for _, other, _ in found]), key, value))
        return found

    def every_key(self, test: Measure) -> Term:
        def passes(key: Value) -> Term:
            present, value = self.at(key)
            return TRUE if present is FALSE else implies(present, test(key, value))

        return self.domain.for_all(self.key, passes) if self.keys is None else and_(*map(passes, self.keys))

    def every(self, test: Measure) -> Term:
        """Whether every entry passes `test`. For a list, `test` must not use the key."""
        if test not in self._answers:
            self._answers[test] = (self.checked or self.every_key)(test)
        return self._answers[test]

    def some(self, test: Measure) -> Term:
        return not_(self.every(lambda key, value: not_(test(key, value))))

    def total(self, weight: Measure) -> Term:
        if weight not in self._answers:
            if self.summed:
                found = self.summed(weight)
            elif self.keys is None:
                found = self.domain.open_sum(self, weight)
            else:
                found = add(*[ite(present, weight(key, value), ZERO) for present, key, value in self.entries])
            self._answers[weight] = found
        return self._answers[weight]


def identity(value: Value) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(identity, value))
    if isinstance(value, Opt | Moment):
        return tuple(map(identity, vars(value).values()))
    return value if value is None or isinstance(value, Table) else address(value)


def remembered(function: Callable[[Value], Any]) -> Callable[[Value], Any]:
    answers: dict[Hashable, tuple[Value, Any]] = {}

    def recall(value: Value) -> Any:
        if (key := identity(value)) not in answers:
            answers[key] = value, function(value)  # keeping the value keeps its address from being reused
        return answers[key][1]

    return recall


def optional(value: Value) -> Opt:
    return value if isinstance(value, Opt) else Opt(FALSE, value)


def all_keys(*groups: tuple[Value, ...] | None) -> tuple[Value, ...] | None:
    if any(group is None for group in groups):
        return None
    return tuple({identity(key): key for group in groups for key in group or ()}.values())


def choose(test: Term, a: Value, b: Value) -> Value:
    """`a if test else b`."""
    if a is None or b is None:
        return b if a is None else a
    if a is b or test is TRUE or test is FALSE:
        return b if test is FALSE else a
    if isinstance(a, Opt) or isinstance(b, Opt):
        a, b = optional(a), optional(b)
        return Opt(ite(test, a.none, b.none), choose(test, a.value, b.value))
    if isinstance(a, Moment):
        return Moment(ite(test, a.instant, b.instant), ite(test, a.offset, b.offset))
    if isinstance(a, tuple):
        return tuple(choose(test, x, y) for x, y in zip(a, b, strict=True))
    return _choose_table(test, a.domain.dense(a), a.domain.dense(b)) if isinstance(a, Table) else ite(test, a, b)


def _choose_table(test: Term, a: Table, b: Table) -> Table:
    return Table(
        a.domain,
        a.shape,
        INT if a.shape == "list" else join(a.key, b.key) or NEVER,
        all_keys(a.keys, b.keys),
        lambda key: choose(test, a.at(key), b.at(key)),
        lambda: ite(test, a.size, b.size),
        lambda check: ite(test, a.every(check), b.every(check)),
        lambda weight: ite(test, a.total(weight), b.total(weight)),
    )


def equal(a: Value, b: Value) -> Term:
    if a is None or b is None or a is b:
        return FALSE if a is None or b is None else TRUE
    if isinstance(a, Opt) or isinstance(b, Opt):
        a, b = optional(a), optional(b)
        return or_(and_(a.none, b.none), and_(not_(a.none), not_(b.none), equal(a.value, b.value)))
    if isinstance(a, Moment):
        return eq(a.instant, b.instant)
    if isinstance(a, tuple):
        return and_(*map(equal, a, b))
    if not isinstance(a, Table):
        return eq(a, b)
    a, b = a.domain.dense(a), a.domain.dense(b)
    if a.shape != "list":
        return and_(within(a, b), within(b, a))
    a, b = (b, a) if a.keys is None else (a, b)
    return and_(eq(a.size, b.size), a.every_key(lambda index, item: equal(item, b.at(index)[1])))


def within(a: Table, b: Table) -> Term:
    """Whether each entry of a set or a dict is in another."""
    return a.every(lambda key, value: and_(b.at(key)[0], TRUE if a.shape == "set" else equal(value, b.at(key)[1])))
