"""The operators that evaluate all their operands. Each gives a value, and the condition under which it fails."""

from datetime import timedelta

from endstop.policy import types as t
from endstop.policy.ir import Expr
from endstop.policy.types import Type
from endstop.proof.smt import tables
from endstop.proof.smt.domain import MICROSECOND, Domain, in_calendar
from endstop.proof.smt.terms import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Term,
    add,
    and_,
    between,
    floor_div,
    implies,
    ite,
    le,
    lt,
    mul,
    neg,
    not_,
    number,
    or_,
    sub,
    whole,
)
from endstop.proof.smt.values import DAY, LAST_DAY, Moment, Opt, Shape, Table, Value, choose, equal, optional, within

_Outcome = tuple[Value, Term]


def operate(domain: Domain, expr: Expr, values: list[Value]) -> _Outcome:
    first: Value = values[0] if values else None
    match expr.op:
        case "unwrap":
            return optional(first).value, optional(first).none
        case "is_none":
            return optional(first).none, FALSE
        case "convert":
            value, fits = convert(domain, first, expr.args[0].type, expr.type)
            return value, not_(fits)
        case "field":
            return first[expr.value], FALSE
        case "record":
            return tuple(values), FALSE
        case "not":
            return not_(first), FALSE
        case "==":
            return equal(*values), FALSE
        case "<" | "<=":
            return _compare(domain, expr, *values), FALSE
        case "date":
            return add(floor_div(add(first.instant, first.offset), DAY), ONE), FALSE
        case "duration":
            exact, micros = whole(mul(first, number(expr.value)))
            return micros, not_(and_(exact, _is_duration(micros)))
    subject = expr.args[-1 if expr.op == "in" else 0].type if expr.args else expr.type
    if expr.op in ("list", "set", "dict") or isinstance(subject, t.ListOf | t.SetOf | t.DictOf):
        return _on_collection(domain, expr, values)
    return _on_text(domain, expr, values) if t.widened(subject) == t.STR else _arithmetic(expr, values)


def _compare(domain: Domain, expr: Expr, a: Value, b: Value) -> Term:
    if isinstance(a, Table):
        if a.keys is None and b.keys is not None:
            domain.assume(implies(within(a, b), le(a.size, b.size)))
        return and_(within(a, b), TRUE if expr.op == "<=" else not_(within(b, a)))
    kind = expr.args[0].type
    return domain.less(a, b, kind) if expr.op == "<" else not_(domain.less(b, a, kind))


def _is_duration(micros: Term) -> Term:
    return between(timedelta.min // MICROSECOND, micros, timedelta.max // MICROSECOND)


def _arithmetic(expr: Expr, values: list[Value]) -> _Outcome:
    a, b, combine = values[0], values[-1], sub if expr.op == "-" else add
    if expr.type in (t.DATE, t.DATETIME):
        a, b = (b, a) if expr.args[0].type == t.DURATION else (a, b)
        if expr.type == t.DATE:
            day = combine(a, floor_div(b, DAY))
            return day, not_(between(1, day, LAST_DAY))
        moment = Moment(combine(a.instant, b), a.offset)
        return moment, not_(in_calendar(moment))
    if expr.args[0].type in (t.DATE, t.DATETIME):
        return sub(a.instant, b.instant) if isinstance(a, Moment) else mul(sub(a, b), number(DAY)), FALSE
    match expr.op:
        case "+" | "-":
            value = combine(a, b)
        case "*":
            value = mul(a, b)
        case "//":
            value = floor_div(a, b.known)
        case "%":
            value = sub(a, mul(b, floor_div(a, b.known)))
        case "neg":
            value = neg(a)
        case "abs":
            value = ite(le(ZERO, a), a, neg(a))
        case _:
            raise AssertionError(f"{expr.op} has no encoding")
    return value, not_(_is_duration(value)) if expr.type == t.DURATION else FALSE


def _position(index: Term, size: Term) -> tuple[Term, Term]:
    return ite(lt(index, ZERO), add(index, size), index), not_(and_(le(neg(size), index), lt(index, size)))


def _ends(values: list[Value]) -> list[Term | None]:
    return [None if isinstance(end, Opt) else end for end in values[1:]]


def _on_text(domain: Domain, expr: Expr, values: list[Value]) -> _Outcome:
    texts, first = domain.texts, values[0]
    match expr.op:
        case "in":
            return texts.test("contains", values[1], first), FALSE
        case "startswith" | "endswith":
            return texts.test(expr.op, *values), FALSE
        case "lower":
            return texts.lower(first), FALSE
        case "len":
            return texts.length(first), FALSE
        case "+":
            return texts.joined(*values), FALSE
        case "index":
            at, fails = _position(values[1], texts.length(first))
            return texts.part(first, at, ONE), fails
        case "slice":
            return texts.part(first, *tables.slice_bounds(texts.length(first), *_ends(values))), FALSE
    raise AssertionError(f"{expr.op} has no encoding")


def _on_collection(domain: Domain, expr: Expr, values: list[Value]) -> _Outcome:
    first: Value = values[0] if values else None
    match expr.op:
        case "list":
            return tables.listed(domain, values), FALSE
        case "set":
            assert isinstance(expr.type, t.SetOf)
            return domain.set_of(values, expr.type.item), FALSE
        case "dict":
            return domain.dict_of(list(zip(values[::2], values[1::2], strict=True))), FALSE
        case "in":
            return _contains(values[1], first), FALSE
        case "zip":
            return tables.zipped(values), FALSE
    assert isinstance(first, Table)
    match expr.op:
        case "collect":
            return first, FALSE
        case "len":
            return first.size, FALSE
        case "lookup":
            present, value = first.at(values[1])
            return value, not_(present)
        case "index":
            at, fails = _position(values[1], first.size)
            return domain.dense(first).at(at)[1], fails
        case "slice":
            return tables.sliced(first, *_ends(values)), FALSE
        case "+" | "-":
            return (tables.joined if expr.op == "+" else tables.without)(*values), FALSE
        case "items" | "values":
            by_key = expr.op == "items" and first.shape == "dict"
            view = tables.mapped(first, lambda key, value: (TRUE, key if by_key else value))
            view.sized = lambda: first.size
            return view, FALSE
        case "sum":
            return first.total(lambda _, item: item), FALSE
        case "min" | "max":
            return _extreme(domain, first, expr), not_(_has_items(first))
    raise AssertionError(f"{expr.op} has no encoding")


def _contains(table: Table, item: Value) -> Term:
    if table.shape == "dict":
        key = optional(item)
        return FALSE if key.value is None else and_(not_(key.none), table.at(key.value)[0])
    return table.at(item)[0] if table.shape == "set" else table.some(lambda _, other: equal(item, other))


def _has_items(table: Table) -> Term:
    return lt(ZERO, table.size) if table.shape == "list" else table.some(lambda key, item: TRUE)


def _extreme(domain: Domain, items: Table, expr: Expr) -> Value:
    def beats(a: Value, b: Value) -> Term:
        return domain.less(a, b, expr.type) if expr.op == "min" else domain.less(b, a, expr.type)

    if items.keys is None:
        name, args = domain.depending_on(expr.op, items.key, lambda key: domain.spread(items.at(key)))
        present, best = items.at(domain.unknown(items.key, name, args))
        unbeaten = items.every(lambda _, item: not_(beats(item, best)))
        domain.assume(implies(_has_items(items), and_(present, unbeaten)))
        return best
    seen, best = FALSE, None
    # Of equal datetimes the first wins, and it may be in another time zone.
    for present, _, item in (domain.dense(items) if expr.type == t.DATETIME else items).entries:
        seen, best = or_(seen, present), choose(and_(present, or_(not_(seen), beats(item, best))), item, best)
    return best


def convert(domain: Domain, value: Value, found: Type, wanted: Type) -> _Outcome:
    """A value with only the fields of `wanted`, and whether it is then of that type."""
    if value is None or t.join(found, wanted) == wanted:
        return value, TRUE
    if isinstance(value, Opt):
        inner, fits = convert(domain, value.value, t.present(found), t.present(wanted))
        if isinstance(wanted, t.Maybe):
            return Opt(value.none, inner), or_(value.none, fits)
        return inner, and_(not_(value.none), fits)
    found, wanted = t.present(found), t.present(wanted)
    if isinstance(found, t.Record) and isinstance(wanted, t.Record):
        held = {name: (item, kind) for item, (name, kind) in zip(value, found.fields, strict=True)}
        parts = [convert(domain, *held[name], kind) for name, kind in wanted.fields]
        return tuple(item for item, _ in parts), and_(*[fits for _, fits in parts])
    if isinstance(found, t.ListOf | t.SetOf | t.DictOf) and isinstance(wanted, t.ListOf | t.SetOf | t.DictOf):
        source, target = found.item, wanted.item
        fits = value.every(lambda _, item: convert(domain, item, source, target)[1])
        shape: Shape = "view" if value.shape == "set" else value.shape
        items = tables.mapped(value, lambda _, item: (TRUE, convert(domain, item, source, target)[0]), shape)
        return _as_set(items, target) if value.shape == "set" else items, fits
    if found == t.DECIMAL and wanted == t.INT:
        fits, integer = whole(value)
        return integer, fits
    return value, domain.is_one_of(value, wanted)


def _as_set(items: Table, kind: Type) -> Table:
    if items.keys is None:
        unknown: Table = items.domain.fresh(t.SetOf(kind), "converted")
        return unknown
    made = tables.empty(items.domain, "set", kind)
    for present, _, item in items.entries:
        made = tables.stored(made, item, item, or_(present, made.at(item)[0]))
    return made
