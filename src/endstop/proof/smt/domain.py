"""What depends on a value's type: unknown values, constants, order, and quantifying over all of a type."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import reduce
from itertools import count
from typing import Any

import z3

from endstop.policy import types as t
from endstop.policy.types import Type
from endstop.policy.values import in_order
from endstop.proof.smt import tables
from endstop.proof.smt.symbols import Symbols
from endstop.proof.smt.terms import (
    BOOLS,
    FALSE,
    INTS,
    ONE,
    REALS,
    TRUE,
    ZERO,
    Term,
    add,
    address,
    and_,
    apply,
    between,
    eq,
    for_all,
    implies,
    ite,
    known,
    le,
    lt,
    mul,
    not_,
    number,
    or_,
    smaller,
    sub,
    truth,
    whole,
)
from endstop.proof.smt.text import Texts
from endstop.proof.smt.values import DAY, LAST_DAY, Entry, Measure, Moment, Opt, Table, Value, choose, equal, optional

MICROSECOND = timedelta(microseconds=1)
ORIGIN = datetime(1, 1, 1, tzinfo=UTC)
_REAL_ONE = z3.RealVal(1)
_MOST_COMPARED = 12  # sums of one group, each of which is compared with each

_Part = Callable[[Value], Term]  # what a sum adds at a key


def _sort(kind: Type) -> Any:
    return BOOLS if kind == t.BOOL else REALS if kind == t.DECIMAL else INTS


def _is_zero_or_one(term: Term) -> bool:
    if z3.is_app_of(term, z3.Z3_OP_ITE):
        return all(map(_is_zero_or_one, term.children()[1:]))
    return address(term) in (address(ZERO), address(ONE))


def in_calendar(moment: Moment) -> Term:
    return between(0, add(moment.instant, moment.offset), LAST_DAY * DAY - 1)


class Domain(Symbols):
    """Makes and compares the symbolic values of each type.

    `limit` is the most items in an unknown collection, or `None` for any number.
    """

    def __init__(self, limit: int | None = None) -> None:
        super().__init__()
        self.limit = limit
        self.texts = Texts(self)
        self.rates: list[Term] = []  # numbers that may bound each term of a sum
        self.tails: list[int] = []  # how many items at the end of a list may be all that count in a sum
        self.compares_sums = True
        self._sums: dict[Hashable, dict[int, tuple[Term, _Part]]] = defaultdict(dict)

    def fresh(self, kind: Type, name: str = "value") -> Value:
        """Any value of the type."""
        return self.unknown(kind, self.unique(name), tuple(self.bound))

    def unknown(self, kind: Type, name: str, args: tuple[Term, ...]) -> Value:
        """Any value of the type, but the same one for the same name and equal `args`."""
        if kind == t.NEVER:
            return None
        if isinstance(kind, t.Maybe):
            none = TRUE if kind == t.NONE else apply(f"{name} is None", BOOLS, args)
            return Opt(none, self.unknown(kind.item, name, args))
        if isinstance(kind, t.Record):
            return tuple(self.unknown(item, f"{name}.{field}", args) for field, item in kind.fields)
        if isinstance(kind, t.ListOf | t.SetOf | t.DictOf):
            return self._unknown_table(kind, name, args)
        term = apply(name, _sort(kind), args)
        if kind == t.DATETIME:
            moment = Moment(term, apply(f"{name} offset", INTS, args))
            self.assume(and_(between(1 - DAY, moment.offset, DAY - 1), in_calendar(moment)))
            return moment
        self.assume(between(1, term, LAST_DAY) if kind == t.DATE else self.is_one_of(term, kind))
        return term

    def is_one_of(self, term: Term, kind: Type) -> Term:
        if not isinstance(kind, t.OneOf):
            return TRUE
        return or_(*[eq(term, self.texts.constant(text)) for text in sorted(kind.values)])

    def _unknown_table(self, kind: t.ListOf | t.SetOf | t.DictOf, name: str, args: tuple[Term, ...]) -> Table:
        limit = 0 if kind.item == t.NEVER else self.limit
        if isinstance(kind, t.ListOf):
            size = apply(f"{name} size", INTS, args)
            self.assume(le(ZERO, size) if limit is None else between(0, size, limit))
            if limit is None:
                return tables.list_of(self, size, lambda at: self.unknown(kind.item, f"{name}[]", (*args, at)), None)
            return tables.listed(self, [self.unknown(kind.item, f"{name}[{at}]", args) for at in range(limit)], size)
        is_set = isinstance(kind, t.SetOf)
        key_type, members = (kind.item, self.members(kind.item)) if is_set else (t.STR, None)
        table = tables.empty(self, "set" if is_set else "dict", key_type)
        if members is None and limit is not None:
            members = [self.unknown(key_type, f"{name} key {at}", args) for at in range(limit)]
        for at, key in enumerate(members or ()):
            value = key if is_set else self.unknown(kind.item, f"{name}[{at}]", args)
            table = tables.stored(table, key, value, apply(f"{name} has {at}", BOOLS, args))

        def find(key: Value) -> Entry:
            fits, place = self.as_arguments(key, key_type)
            present = and_(fits, apply(f"{name} has", BOOLS, (*args, *place)))
            if key_type == t.STR and is_set:
                return present, optional(key).value
            value = self.unknown(kind.item, f"{name}[]", (*args, *place))
            if is_set:
                self.assume(implies(present, equal(value, key)))
            return present, value

        return Table(self, table.shape, key_type, None, find) if members is None else table

    def members(self, kind: Type) -> list[Value] | None:
        """All the values of a type that has few."""
        if isinstance(kind, t.OneOf):
            return [self.texts.constant(text) for text in sorted(kind.values)]
        return [FALSE, TRUE] if kind == t.BOOL else None

    def constant(self, value: Any, kind: Type) -> Value:
        """A value as the gate holds it."""
        kind = t.present(kind)
        if value is None:
            return Opt(TRUE, None)
        if isinstance(kind, t.Record):
            return tuple(self.constant(item, of) for item, (_, of) in zip(value, kind.fields, strict=True))
        if isinstance(kind, t.ListOf):
            return tables.listed(self, [self.constant(item, kind.item) for item in value])
        if isinstance(kind, t.SetOf):
            return self.set_of([self.constant(item, kind.item) for item in in_order(value)], kind.item)
        if isinstance(kind, t.DictOf):
            return self.dict_of([(self.texts.constant(key), self.constant(value[key], kind.item)) for key in value])
        if isinstance(value, datetime):
            offset = value.utcoffset() or timedelta()
            return Moment(number((value - ORIGIN) // MICROSECOND), number(offset // MICROSECOND))
        if isinstance(value, date | timedelta):
            return number(value.toordinal() if isinstance(value, date) else value // MICROSECOND)
        if isinstance(value, str):
            return self.texts.constant(value)
        return truth(value) if isinstance(value, bool) else number(value)

    def set_of(self, items: Sequence[Value], kind: Type) -> Table:
        return reduce(lambda table, item: tables.stored(table, item, item), items, tables.empty(self, "set", kind))

    def dict_of(self, pairs: Sequence[tuple[Term, Value]]) -> Table:
        return reduce(lambda table, pair: tables.stored(table, *pair), pairs, tables.empty(self, "dict", t.STR))

    def as_arguments(self, value: Value, kind: Type) -> tuple[Term, tuple[Term, ...]]:
        """Whether a value is of the type, and if so terms that are equal only for equal values."""
        held = optional(value)
        if held.value is None or kind == t.NEVER:
            blank = self._blank(kind)
            return (held.none if isinstance(kind, t.Maybe) else FALSE), blank
        if isinstance(kind, t.Maybe):
            fits, terms = self.as_arguments(held.value, kind.item)
            blanked = [ite(held.none, *pair) for pair in zip(self._blank(kind.item), terms, strict=True)]
            return or_(held.none, fits), (held.none, *blanked)
        value, fits = held.value, TRUE
        if isinstance(kind, t.Record):
            parts = [self.as_arguments(item, of) for item, (_, of) in zip(value, kind.fields, strict=True)]
            fits, terms = and_(*[fit for fit, _ in parts]), tuple(term for _, each in parts for term in each)
        elif isinstance(value, Table):
            terms = (self._code(value),)
        elif kind == t.INT:
            fits, integer = whole(value)
            terms = (integer,)
        elif kind == t.DECIMAL:
            terms = (mul(value, _REAL_ONE) if value.is_int() else value,)
        else:
            fits, terms = self.is_one_of(value, kind), (value.instant if isinstance(value, Moment) else value,)
        return and_(not_(held.none), fits), terms

    def _blank(self, kind: Type) -> tuple[Term, ...]:
        if isinstance(kind, t.Maybe):
            return (TRUE, *self._blank(kind.item))
        if isinstance(kind, t.Record):
            return tuple(term for _, item in kind.fields for term in self._blank(item))
        return () if kind == t.NEVER else (FALSE if kind == t.BOOL else _REAL_ONE if kind == t.DECIMAL else ZERO,)

    def _code(self, table: Table) -> Term:
        name, args = self.depending_on("code", table.key, lambda key: self.spread(table.at(key)))
        return apply(name, INTS, args)

    def spread(self, value: Value) -> list[Term]:
        """Terms that together decide a value."""
        if isinstance(value, Opt | Moment):
            value = tuple(vars(value).values())
        if isinstance(value, tuple):
            return [term for item in value for term in self.spread(item)]
        return [] if value is None else [self._code(value) if isinstance(value, Table) else value]

    def bind(self, kind: Type) -> Value:
        """A value made of bound variables. It may lie outside the type, so a table must be asked if it is present."""
        return self._made_of(self.variable, kind)

    def instance(self, kind: Type, name: str) -> Value:
        """Any one of the values that `bind` ranges over, but the same one for the same name."""
        parts = count()
        return self._made_of(lambda sort: apply(f"instance {next(parts)} of {name}", sort), kind)

    def _made_of(self, symbol: Callable[[Any], Term], kind: Type) -> Value:
        if isinstance(kind, t.Maybe):
            return Opt(symbol(BOOLS), self._made_of(symbol, kind.item))
        if isinstance(kind, t.Record):
            return tuple(self._made_of(symbol, item) for _, item in kind.fields)
        if isinstance(kind, t.ListOf | t.SetOf | t.DictOf):
            return self.unknown(kind, f"each {kind!r}", (symbol(INTS),))
        term = None if kind == t.NEVER else symbol(_sort(kind))
        return Moment(term, ZERO) if kind == t.DATETIME else term

    def for_all(self, kind: Type, test: Callable[[Value], Term]) -> Term:
        with self.binding() as depth:
            body = test(self.bind(kind))
            return for_all(self.bound[depth:], body)

    def depending_on(
        self, purpose: str, kind: Type, describe: Callable[[Value], Sequence[Term]]
    ) -> tuple[str, tuple[Term, ...]]:
        """A name and arguments for `unknown`, for something that `describe` decides once it is known at every key."""
        with self.binding() as depth:
            return self.function_of(f"{purpose} {kind!r}", describe(self.bind(kind)), depth)

    def open_sum(self, table: Table, weight: Measure) -> Term:
        """The sum over a table of unknown size.

        A sum of any number of terms is unknown, but for what their signs, their extremes and other sums say.
        """

        def part(key: Value) -> Term:
            present, value = table.at(key)
            return ZERO if present is FALSE else ite(present, weight(key, value), ZERO)

        with self.binding():
            present, value = table.at(key := self.bind(table.key))
            sample = ZERO if present is FALSE else weight(key, value)
        if known(sample) is not None and table.sized:
            return mul(sample, table.size)
        name, args = self.depending_on("sum", table.key, lambda key: [part(key)])
        total = apply(name, INTS if sample.is_int() else REALS, args)
        if _is_zero_or_one(sample):
            self._bound_count(table, total, part, name, args)
        else:
            self._bound_sum(table, total, part)
        if self.compares_sums and not self.bound:
            self._compare_sums(table, total, part)
        return total

    def open_size(self, table: Table) -> Term:
        """A size of which little is said, for a table that is dear to look into."""
        size = self.fresh(t.INT, "size")
        self.assume(le(ZERO, size))
        if self.compares_sums and not self.bound:
            self._compare_sums(table, size, lambda key: ite(table.at(key)[0], ONE, ZERO))
        return size

    def _bound_count(self, table: Table, total: Term, part: _Part, name: str, args: tuple[Term, ...]) -> None:
        a, b = (self.unknown(table.key, f"{name} member {at}", args) for at in range(2))
        self.assume(and_(le(ZERO, total), le(total, table.size) if table.sized else TRUE))
        self.assume(and_(self.for_all(table.key, lambda key: le(part(key), total)), le(smaller(total, ONE), part(a))))
        if table.key == t.STR:  # two reviewers are not both the author
            self.assume(implies(lt(ONE, total), and_(le(ONE, part(b)), not_(eq(a, b)))))

    def _bound_sum(self, table: Table, total: Term, part: _Part) -> None:
        name, args = self.depending_on("term", table.key, lambda key: [table.at(key)[0], part(key)])
        for end, order in (("largest", le), ("least", lambda a, b: le(b, a))):
            extreme = part(key := self.unknown(table.key, f"{name} {end}", args))
            covers = self.for_all(table.key, lambda other, order=order: order(total, part(other)))  # type: ignore[misc]
            self.assume(implies(order(extreme, ZERO), and_(order(total, ZERO), covers)))
            if table.sized:
                bounds = [implies(order(extreme, it), order(total, mul(it, table.size))) for it in self.rates]
                self.assume(implies(lt(ZERO, table.size), and_(table.at(key)[0], *bounds)))

    def _compare_sums(self, table: Table, total: Term, part: _Part) -> None:
        """Relate two sums.

        One sum exceeds another only if it does so at some key. So a subset is smaller, and a window only drains.
        """
        is_list = table.shape == "list"
        group = self._sums[table if is_list else t.widened(table.key)]
        if address(total) in group or len(group) == _MOST_COMPARED:
            return

        def exceeds(a: Term, a_part: _Part, b: Term, b_part: _Part) -> None:
            key = self.fresh(t.widened(table.key), "witness")
            self.assume(implies(lt(b, a), lt(b_part(key), a_part(key))))

        others, group[address(total)] = list(group.values()), (total, part)
        for other in others:
            exceeds(total, part, *other)
            exceeds(*other, total, part)
        for items in self.tails if is_list else ():
            first = sub(table.size, number(items))
            tail = add(*[part(add(first, number(at))) for at in range(items)])
            exceeds(total, part, tail, lambda key, first=first: ite(le(first, key), part(key), ZERO))  # type: ignore[misc]

    def less(self, a: Value, b: Value, kind: Type) -> Term:
        """The order of `<`, and of a set's members."""
        if a is None or b is None:
            return FALSE
        if isinstance(a, Opt) or isinstance(b, Opt):
            a, b = optional(a), optional(b)
            return and_(not_(b.none), or_(a.none, self.less(a.value, b.value, kind)))
        kind = t.widened(t.present(kind))
        if isinstance(kind, t.Record):
            found = FALSE
            for x, y, (_, item) in reversed(list(zip(a, b, kind.fields, strict=True))):
                found = or_(self.less(x, y, item), and_(equal(x, y), found))
            return found
        if isinstance(a, Table):
            return apply("list before", BOOLS, (self._code(a), self._code(b)))
        if kind == t.STR:
            return self.texts.test("<", a, b)
        return and_(not_(a), b) if kind == t.BOOL else lt(*[x.instant if kind == t.DATETIME else x for x in (a, b)])

    def dense(self, view: Table) -> Table:
        """A view as a list. Any other table stays as it is."""
        if view.shape != "view":
            return view
        if view.keys is None:
            name, args = self.depending_on("nth", view.key, lambda key: [view.at(key)[0]])

            def item(index: Term) -> Value:
                present, value = view.at(self.unknown(view.key, name, (*args, index)))
                self.assume(implies(and_(le(ZERO, index), lt(index, view.size)), present))
                return value
        else:

            def item(index: Term) -> Value:
                found = None
                for present, key, value in view.entries:
                    before = [and_(has, self.less(k, key, view.key)) for has, k, _ in view.entries if k is not key]
                    found = choose(and_(present, eq(index, add(*[ite(x, ONE, ZERO) for x in before]))), value, found)
                return found

        made = tables.list_of(self, view.size, item, None if view.keys is None else len(view.entries))
        made.checked, made.summed = view.every, view.total
        return made
