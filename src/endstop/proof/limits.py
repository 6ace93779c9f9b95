"""The totals of limits, as functions of their keys.

A proof knows no single reservation. It knows what is `used`, and the part that is `kept`: what successful calls have
added to a limit with no window. Between two calls, a total may fall to anything down to that. A search knows each
reservation, and adds up those in the window.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

from endstop.policy import types as t
from endstop.policy.ir import Limit, Policy, Use
from endstop.proof.ir_analysis import Place, Total, all_nodes
from endstop.proof.smt.domain import MICROSECOND
from endstop.proof.smt.encoder import Encoder
from endstop.proof.smt.terms import TRUE, ZERO, Term, add, and_, eq, ite, larger, le, lt, number, smaller, sub
from endstop.proof.smt.values import Value, equal, remembered

Key = tuple[Value, ...]
Totals = Mapping[Place, Callable[[Key], Value]]  # each gives what is used and what is kept


class Reservation(NamedTuple):
    """A symbolic reservation under a limit.

    It is made `when` that holds, by a call that has `succeeded` or `failed`, or neither. One that `is_counted` was made
    in an earlier step.
    """

    limit: str
    key: Key
    amount: Term
    at: Term
    when: Term
    succeeded: bool
    failed: bool
    is_counted: bool

    def under(self, key: Key, counts: Term = TRUE) -> Term:
        return ite(and_(self.when, equal(key, self.key), counts), self.amount, ZERO)


def is_timed(limit: Limit) -> bool:
    return bool(limit.within or limit.each)


class Limits:
    """Encodes the totals of a policy's limits."""

    def __init__(self, policy: Policy, encoder: Encoder) -> None:
        self._limits, self._encoder = policy.limits, encoder
        keys = [(node.value, node.args) for node in all_nodes(policy) if node.op == "used"] if policy.limits else []
        keys += [(use.limit, use.key.args) for tool in policy.tools.values() for use in tool.charges]
        self._kinds = {name: [t.widened(each.type) for each in key] for name, key in keys}
        self._wider = {name: list(_wider(policy, limit)) for name, limit in policy.limits.items()}

    def empty(self) -> Totals:
        return {Total(name): lambda _: (ZERO, ZERO) for name in self._limits}

    def any(self) -> Totals:
        def total(name: str) -> Callable[[Key], Value]:
            used, kept = self._unknown(name), self._unknown(name)

            def at(key: Key) -> Value:
                least = ZERO if is_timed(self._limits[name]) else kept(key)
                self._encoder.assume(and_(le(ZERO, least), le(least, used(key))))
                return used(key), least

            return at

        return self._ordered({name: total(name) for name in self._limits})

    def after_wait(self, totals: Totals) -> Totals:
        """The totals after any wait, in which calls leave their windows and pending ones fail."""

        def total(name: str) -> Callable[[Key], Value]:
            left = self._unknown(name)

            def at(key: Key) -> Value:
                used, kept = totals[Total(name)](key)
                return larger(kept, smaller(used, left(key))), kept

            return at

        return self._ordered({name: total(name) for name in self._limits})

    def charged(self, totals: Totals, reservations: Sequence[Reservation]) -> Totals:
        """The totals at once after a call. What a failed one reserved is released only in a later wait."""

        def total(name: str) -> Callable[[Key], Value]:
            mine = [each for each in reservations if each.limit == name]
            new = [each for each in mine if not each.is_counted]
            lasting = [] if is_timed(self._limits[name]) else [each for each in mine if each.succeeded]

            def at(key: Key) -> Value:
                pairs = zip(totals[Total(name)](key), (new, lasting), strict=True)
                return tuple(add(before, *[each.under(key) for each in added]) for before, added in pairs)

            return remembered(at)

        return {Total(name): total(name) for name in self._limits}

    def exact(self, reservations: Iterable[Reservation], now: Term) -> Totals:
        """The totals of just these reservations."""
        held = [each for each in reservations if not each.failed]

        def total(limit: Limit) -> Callable[[Key], Value]:
            def at(key: Key) -> Value:
                mine = (each for each in held if each.limit == limit.name)
                return add(*[each.under(key, self._in_window(limit, each.at, now)) for each in mine]), ZERO

            return remembered(at)

        return {Total(name): total(limit) for name, limit in self._limits.items()}

    def _in_window(self, limit: Limit, at: Term, now: Term) -> Term:
        if limit.within:
            return lt(sub(now, at), number(limit.within // MICROSECOND))
        if limit.each:
            return eq(*[self._encoder.calendar.period(each, limit.each, limit.zone) for each in (at, now)])
        return TRUE

    def _unknown(self, limit: str) -> Callable[[Key], Term]:
        encoder, name = self._encoder, self._encoder.unique(f"total of {limit}")

        def at(key: Key) -> Term:
            terms = (encoder.as_arguments(*pair)[1] for pair in zip(key, self._kinds[limit], strict=True))
            return encoder.unknown(self._limits[limit].type, name, tuple(term for each in terms for term in each))

        return at

    def _ordered(self, totals: Mapping[str, Callable[[Key], Value]]) -> Totals:
        """The totals, with the fact that none is above that of a limit which counts all that it counts."""

        def total(name: str) -> Callable[[Key], Value]:
            def at(key: Key) -> Value:
                mine = totals[name](key)
                for other, positions in self._wider[name]:
                    self._encoder.assume(le(mine[0], totals[other](tuple(key[at] for at in positions))[0]))
                return mine

            return remembered(at)

        return {Total(name): total(name) for name in totals}


def _wider(policy: Policy, limit: Limit) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each limit that counts the same amounts for as long or longer, with where its key's parts are in this one's."""

    def uses(name: str) -> dict[str, Use]:
        return {tool.name: use for tool in policy.tools.values() for use in tool.charges if use.limit == name}

    mine = uses(limit.name)
    for other in policy.limits.values():
        theirs = uses(other.name)
        if other is limit or not mine or not mine.keys() <= theirs.keys() or not _spans(other, limit):
            continue
        pairs = [(use, theirs[tool]) for tool, use in mine.items()]
        for positions in permutations(range(len(pairs[0][0].key.args)), len(pairs[0][1].key.args)):
            if all(a.amount == b.amount and tuple(a.key.args[at] for at in positions) == b.key.args for a, b in pairs):
                yield other.name, positions
                break


def _spans(wide: Limit, narrow: Limit) -> bool:
    """Whether one window always holds the other."""
    if wide.within:
        return bool(narrow.within and narrow.within <= wide.within)
    return not wide.each or (narrow.each in ("day", wide.each) and narrow.zone == wide.zone)
