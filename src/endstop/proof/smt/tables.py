"""Collections made of values, and of other collections."""

from collections.abc import Callable, Sequence
from functools import reduce

from endstop.policy.types import INT, NEVER, Record, Type, join
from endstop.proof.smt.terms import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Term,
    add,
    and_,
    eq,
    implies,
    ite,
    known,
    larger,
    le,
    lt,
    not_,
    number,
    or_,
    smaller,
    sub,
)
from endstop.proof.smt.values import (
    Entry,
    Measure,
    Quantifiers,
    Shape,
    Table,
    Value,
    all_keys,
    choose,
    equal,
    remembered,
)

MOST_SLICED = 32  # items, up to which a slice of a list of any length is written out


def indices(count: int) -> tuple[Term, ...]:
    return tuple(map(number, range(count)))


def list_of(domain: Quantifiers, size: Term, item: Callable[[Term], Value], most: int | None) -> Table:
    def find(index: Term) -> Entry:
        value = None if most == 0 else item(index)
        return FALSE if value is None else and_(le(ZERO, index), lt(index, size)), value

    return Table(domain, "list", INT, None if most is None else indices(most), find, lambda: size)


def listed(domain: Quantifiers, items: Sequence[Value], size: Term = None) -> Table:
    """The first `size` of the items, or all."""

    def item(index: Term) -> Value:
        return reduce(lambda rest, at: choose(eq(index, number(at)), items[at], rest), range(len(items)), None)

    return list_of(domain, number(len(items)) if size is None else size, item, len(items))


def empty(domain: Quantifiers, shape: Shape, key: Type) -> Table:
    return Table(domain, shape, key, (), lambda _: (FALSE, None))


def stored(base: Table, key: Value, value: Value, present: Term = TRUE, kind: Type = NEVER) -> Table:
    """A set or a dict with one entry put in, or taken out where it is not `present`. `kind` is the key's type."""
    had, old = base.at(key)
    if base.shape == "set":
        value = choose(had, old, value)  # the member that is there stays, though it may be in another time zone

    def summed(weight: Measure) -> Term:
        before = ZERO if had is FALSE else ite(had, weight(key, old), ZERO)
        return add(sub(base.total(weight), before), ite(present, weight(key, value), ZERO))

    def find(other: Value) -> Entry:
        base.domain.count_lookup()
        same, (has, held) = equal(other, key), base.at(other)
        return ite(same, present, has), choose(same, value, held)

    return Table(
        base.domain,
        base.shape,
        join(base.key, kind) or kind,
        base.keys if present is FALSE else all_keys(base.keys, (key,)),
        find,
        lambda: add(base.size, ite(had, ite(present, ZERO, number(-1)), ite(present, ONE, ZERO))),
        summed=summed,
    )


def mapped(source: Table, change: Callable[[Value, Value], Entry], shape: Shape = "view") -> Table:
    """A table filtered and mapped. `change` says whether an entry is kept, and what it becomes."""
    changed = remembered(lambda pair: change(*pair))

    def find(key: Value) -> Entry:
        present, value = source.at(key)
        kept, value = (FALSE, None) if present is FALSE else changed((key, value))
        return and_(present, kept), value

    def through(measure: Measure, combine: Callable[[Term, Term], Term], dropped: Term) -> Measure:
        def measured(key: Value, value: Value) -> Term:
            kept, value = changed((key, value))
            return dropped if kept is FALSE else combine(kept, measure(key, value))

        return measured

    def summed(weight: Measure) -> Term:
        return source.total(through(weight, lambda kept, amount: ite(kept, amount, ZERO), ZERO))

    def counted() -> Term:
        size = summed(lambda key, value: ONE)
        if source.keys is None:
            whole = source.every(lambda key, value: changed((key, value))[0])
            source.domain.assume(and_(le(size, source.size), eq(whole, eq(size, source.size))))
        return size

    def checked(test: Measure) -> Term:
        return source.every(through(test, implies, TRUE))

    sized = (lambda: source.size) if shape in ("list", "dict") else counted
    return Table(source.domain, shape, source.key, source.keys, find, sized, checked, summed)


def flattened(outer: Table) -> Table:
    """The items of each of the lists in a list."""
    domain = outer.domain
    if outer.keys is not None:
        parts = [choose(has, inner, listed(domain, ())) for has, _, inner in domain.dense(outer).entries]
        in_order: Table = reduce(joined, parts, listed(domain, ()))
        return in_order

    def find(key: Value) -> Entry:
        present, inner = outer.at(key[0])
        has, value = (FALSE, None) if inner is None else domain.dense(inner).at(key[1])
        return and_(present, has), value

    return Table(
        domain,
        "view",
        Record((("0", outer.key), ("1", INT))),
        None,
        find,
        checked=lambda test: outer.every(lambda _, inner: inner.every(test)),
        summed=lambda weight: outer.total(lambda _, inner: inner.total(weight)),
    )


def joined(first: Table, second: Table) -> Table:
    a, b = first.domain.dense(first), first.domain.dense(second)
    return Table(
        a.domain,
        "list",
        INT,
        None if a.keys is None or b.keys is None else indices(len(a.keys) + len(b.keys)),
        lambda index: _either(lt(index, a.size), a.at(index), b.at(sub(index, a.size))),
        lambda: add(a.size, b.size),
        lambda test: and_(a.every(test), b.every(test)),
        lambda weight: add(a.total(weight), b.total(weight)),
    )


def _either(test: Term, a: Entry, b: Entry) -> Entry:
    return or_(a[0], b[0]), choose(test, a[1], b[1])


def zipped(sources: Sequence[Table]) -> Table:
    lists = [source.domain.dense(source) for source in sources]
    most = min((len(each.keys) for each in lists if each.keys is not None), default=None)
    size = reduce(smaller, [each.size for each in lists])

    def item(index: Term) -> Value:
        items = tuple(each.at(index)[1] for each in lists)
        return None if any(item is None for item in items) else items

    return list_of(lists[0].domain, size, item, most)


def slice_bounds(size: Term, start: Term | None, end: Term | None) -> tuple[Term, Term]:
    """Where Python's slice begins, and its length."""

    def clamped(index: Term) -> Term:
        return ite(lt(index, ZERO), larger(add(index, size), ZERO), smaller(index, size))

    first = ZERO if start is None else clamped(start)
    return first, larger(sub(size if end is None else clamped(end), first), ZERO)


def sliced(source: Table, start: Term | None, end: Term | None) -> Table:
    items = source.domain.dense(source)
    first, size = slice_bounds(items.size, start, end)
    if start is not None and (known(start) or 0) > 0:
        first = start  # past the end the slice is empty, wherever it begins
    most = None if items.keys is None else len(items.keys)
    if most is None and end is not None and known(end) in range(MOST_SLICED + 1):
        most = end.known
    if start is not None and 0 < (last := -(known(start) or 0)) <= (MOST_SLICED if most is None else most):
        most = last
    return list_of(items.domain, size, lambda index: items.at(add(first, index))[1], most)


def without(a: Table, b: Table) -> Table:
    return mapped(a, lambda key, value: (not_(b.at(key)[0]), value), "set")
