"""Local times, days, weeks and months.

A zone's offset is an unknown function of the instant, and the month one of the day. A model is exact where each is
as it really is, which can be said for a few years at a time.
"""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from datetime import date, timedelta
from functools import cache, partial
from itertools import pairwise

import z3

from endstop.policy.values import Unevaluable
from endstop.policy.zones import find_zone
from endstop.proof.smt.domain import MICROSECOND, ORIGIN, Domain
from endstop.proof.smt.terms import (
    BOOLS,
    INTS,
    ONE,
    Term,
    add,
    address,
    and_,
    apply,
    between,
    eq,
    floor_div,
    known,
    mul,
    not_,
    number,
    number_in,
    or_,
    sub,
)  # fmt: skip
from endstop.proof.smt.values import DAY, LAST_DAY, Value

_HOUR, _MINUTE = DAY // 24, DAY // 1440
_Piece = tuple[int, int, int]  # from an argument to another, a function has a value


def _remainder(term: Term, divisor: int) -> Term:
    return sub(term, mul(number(divisor), floor_div(term, divisor)))


class Calendar:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._years = {date.today().year, date.today().year + 1}
        self._offsets: dict[int, tuple[Term, Term, Term]] = {}  # zone, instant and offset
        self._months: dict[int, tuple[Term, Term]] = {}  # day and month

    @property
    def is_used(self) -> bool:
        return bool(self._offsets or self._months)

    def local_time(self, instant: Term, zone: Term) -> tuple[Value, Term]:
        """The date, hour, minute and weekday, and whether the zone is unknown or the day off the calendar."""
        local = self._local(instant, zone)
        day, hour, minute = (floor_div(local, unit) for unit in (DAY, _HOUR, _MINUTE))
        at_an_end = not_(between(2 * DAY, instant, (LAST_DAY - 2) * DAY))
        fails = and_(at_an_end, apply("off the calendar", BOOLS, (instant, local, zone)))
        if known(zone) is None or not _is_zone(self._domain.texts.constants[zone.known]):
            fails = or_(fails, unknown := apply("is no zone", BOOLS, (zone,)))
            self._domain.prefer_exact(not_(unknown))
        return (add(day, ONE), _remainder(hour, 24), _remainder(minute, 60), _remainder(day, 7)), fails

    def period(self, instant: Term, each: str, zone: str) -> Term:
        """A number for the day, the week or the month."""
        day = floor_div(self._local(instant, self._domain.texts.constant(zone)), DAY)
        if each != "month":
            return day if each == "day" else floor_div(day, 7)  # the first day of the calendar is a Monday
        self._months[address(day)] = day, (month := apply("month", INTS, (day,)))
        return month

    def _local(self, instant: Term, zone: Term) -> Term:
        if known(zone) is not None and self._domain.texts.constants[zone.known] == "UTC":
            return instant
        offset = apply("offset", INTS, (zone, instant))
        self._domain.assume(between(1 - DAY, offset, DAY - 1))
        if not self._domain.bound:
            self._offsets[address(offset)] = zone, instant, offset
        return add(instant, offset)

    def exact(self) -> Term:
        texts, found = self._domain.texts, []
        for zone, instant, offset in self._offsets.values():
            names = [texts.constants[zone.known]] if known(zone) is not None else ["UTC", *texts.declared]
            ways = [(name, self._as(instant, offset, partial(_offsets, name))) for name in filter(_is_zone, names)]
            found.append(or_(*[and_(eq(zone, texts.constant(name)), real) for name, real in ways]))
        return and_(*found, *[self._as(day, month, _months) for day, month in self._months.values()])

    def _as(self, argument: Term, value: Term, pieces: Callable[[int], list[_Piece]]) -> Term:
        found = (piece for year in sorted(self._years) for piece in pieces(year))
        return or_(*[and_(between(low, argument, high), eq(value, number(real))) for low, high, real in found])

    def refine(self, rough: z3.ModelRef) -> None:
        """Take in the years of a model that could not be made exact."""
        days = [floor_div(instant, DAY) for _, instant, _ in self._offsets.values()]
        for day in (*days, *(day for day, _ in self._months.values())):
            year = date.fromordinal(min(max(int(number_in(rough, day) or 0), 1), LAST_DAY)).year
            self._years |= {each for each in (year - 1, year, year + 1) if 1 < each < 9999}


def _is_zone(name: str) -> bool:
    with suppress(Unevaluable):
        return bool(find_zone(name))
    return False


def _first_day(year: int, month: int = 1) -> int:
    return date(year + (month - 1) // 12, (month - 1) % 12 + 1, 1).toordinal() - 1


def _months(year: int) -> list[_Piece]:
    return [(_first_day(year, at), _first_day(year, at + 1) - 1, 12 * year + at) for at in range(1, 13)]


@cache
def _offsets(zone: str, year: int) -> list[_Piece]:
    """A zone's offsets from UTC. They are sampled once a day, so they serve only models, which are replayed."""

    def offset(instant: int) -> int:
        return ((ORIGIN + instant * MICROSECOND).astimezone(find_zone(zone)).utcoffset() or timedelta()) // MICROSECOND

    start, end = _first_day(year) * DAY, _first_day(year + 1) * DAY
    edges = [start]
    for day in range(start, end, DAY):
        if (before := offset(day)) != offset(day + DAY):
            edges.append(day + bisect_left(range(DAY), True, key=lambda at: offset(day + at) != before))
    return [(low, high - 1, offset(low)) for low, high in pairwise([*edges, end])]
