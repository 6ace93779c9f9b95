"""Reads values out of a model, and looks for a model that a person would want to read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, timezone
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import count

import z3

from endstop.core.codec import MAX_DIGITS, Json, jsonable
from endstop.policy import types as t
from endstop.policy.types import Type
from endstop.proof.smt.domain import MICROSECOND, ORIGIN, Domain
from endstop.proof.smt.encoder import Encoder
from endstop.proof.smt.terms import (
    ONE,
    TRUE,
    ZERO,
    Term,
    add,
    and_,
    between,
    eq,
    is_true,
    le,
    mul,
    not_,
    number,
    number_in,
    whole,
)
from endstop.proof.smt.values import DAY, Opt, Table, Value, optional

_MOST_ITEMS, _MOST_TEXTS = 1000, 40
_REFINEMENTS = 3
_Solve = Callable[[Sequence[Term]], z3.ModelRef | None]
_YEARS = date(2000, 1, 1).toordinal(), date(2100, 1, 1).toordinal()


class Unreadable(Exception):
    """The model has a value with no JSON form, such as a third, or a set of unknown size."""


class Reader:
    """Reads values out of a model.

    Text that no rule looks into is made up, from the `hint` under which it is first read.

    If the model `is_rough`, and so knows no spelling, other text is built to pass its tests.
    """

    def __init__(self, domain: Domain, model: z3.ModelRef, *, is_rough: bool = False) -> None:
        self._domain, self._model, spelled = domain, model, domain.texts.spelled.values()
        if is_rough:
            self._texts = {self._number(code): text for code, _ in spelled if (text := domain.texts.built(model, code))}
        else:
            self._texts = {self._number(code): self._string(text) for code, text in spelled}
        self._texts |= {Fraction(code): text for code, text in enumerate(domain.texts.constants)}

    def json(self, value: Value, kind: Type, hint: str = "text") -> Json:
        """A value as JSON. A duration, which has no JSON form of its own, is a number of microseconds."""
        if isinstance(value, Opt):
            return None if is_true(self._model, value.none) else self.json(value.value, kind, hint)
        kind = t.widened(t.present(kind))
        if isinstance(kind, t.Record):
            return {name: self.json(item, of, name) for item, (name, of) in zip(value, kind.fields, strict=True)}
        if isinstance(kind, t.DictOf):
            return {self._text(key, "key"): self.json(item, kind.item, hint) for key, item in self._entries(value)}
        if isinstance(kind, t.ListOf | t.SetOf):
            return [self.json(item, kind.item, hint) for _, item in self._entries(self._domain.dense(value))]
        if kind == t.STR:
            return self._text(value, hint)
        if kind == t.DATE:
            return date.fromordinal(int(self._number(value))).isoformat()
        if kind == t.DATETIME:
            instant, offset = int(self._number(value.instant)), int(self._number(value.offset))
            local = ORIGIN + (instant + offset) * MICROSECOND
            return local.replace(tzinfo=timezone(offset * MICROSECOND)).isoformat()
        return is_true(self._model, value) if kind == t.BOOL else _decimal(self._number(value))

    def _entries(self, table: Table) -> list[tuple[Value, Value]]:
        if table.keys is not None:
            return [(key, item) for present, key, item in table.entries if is_true(self._model, present)]
        if table.shape != "list" or (size := int(self._number(table.size))) > _MOST_ITEMS:
            raise Unreadable("a collection has no bound")
        return [(number(at), table.at(number(at))[1]) for at in range(size)]

    def _number(self, term: Term) -> Fraction:
        if (found := number_in(self._model, term)) is None:
            raise Unreadable("a number is not rational")
        return found

    def _string(self, term: Term) -> str:
        found = self._model.eval(term, model_completion=True)
        if not z3.is_string_value(found):
            raise Unreadable("some text is left open")
        size = z3.Z3_get_string_length(found.ctx_ref(), found.ast)
        return "".join(chr(z3.simplify(z3.StrToCode(z3.SubString(found, at, 1))).as_long()) for at in range(size))

    def _text(self, term: Term, hint: str) -> str:
        if (code := self._number(term)) not in self._texts:
            stem, taken = hint.lower().removesuffix("_ids").removesuffix("_id"), set(self._texts.values())
            self._texts[code] = next(text for at in count(1) if (text := f"{stem}-{at}") not in taken)
        return self._texts[code]


def _decimal(exact: Fraction) -> Json:
    for places in range(MAX_DIGITS // 4):
        if (scaled := exact * 10**places).denominator == 1 and abs(scaled) < 10 ** (MAX_DIGITS // 2):
            return jsonable(Decimal(f"{scaled.numerator}e-{places}"))
    raise Unreadable("a number is no finite decimal")


def _scalars(value: Value, kind: Type, name: str = "") -> Iterator[tuple[Value, Type, str]]:
    value, kind = optional(value).value, t.present(kind)
    if value is None:
        return
    yield value, kind, name
    if isinstance(kind, t.Record):
        for item, (field, of) in zip(value, kind.fields, strict=True):
            yield from _scalars(item, of, field)
    elif isinstance(kind, t.ListOf | t.SetOf | t.DictOf):
        for key in value.keys or ():
            yield from _scalars(value.at(key)[1], kind.item, name)


def _distinct_texts(domain: Domain, texts: list[tuple[Term, str]]) -> Iterator[list[Term]]:
    """That no text is one of the policy's own words by chance, and that texts are equal just if their names are."""
    for at, (text, name) in enumerate(texts[:_MOST_TEXTS]):
        unlisted = not_(between(0, text, len(domain.texts.constants) - 1))
        apart = and_(unlisted, *[not_(eq(text, other)) for other, called in texts[:at] if called != name])
        namesakes = [other for other, called in texts[:at] if called == name]
        yield [*(and_(apart, eq(text, other)) for other in namesakes[-1:]), apart, unlisted]


def exact_model(encoder: Encoder, solve: _Solve, rough: z3.ModelRef) -> tuple[z3.ModelRef, Term] | None:
    """A model in which each unknown function is as in the gate, and the condition that keeps it so.

    If it can be, it is one in which all text can be evaluated, since that shows more.
    """
    if encoder.exact() is TRUE:
        return rough, TRUE
    plain = and_(*encoder.texts.well_formed)
    for tries_left in range(_REFINEMENTS if encoder.can_refine else 0, -1, -1):
        if (model := solve([exact := and_(encoder.exact(), plain)])) is not None:
            return model, exact
        if not tries_left or (rough := solve([plain])) is None:
            break
        if shown := encoder.parsed.shown():
            rough = readable_model(encoder, solve, rough, shown, [plain, *encoder.parsed.simplest()])
        with suppress(Unreadable):
            reader, built = Reader(encoder, rough), partial(encoder.texts.built, rough)
            encoder.calendar.refine(rough)
            encoder.parsed.refine(reader.json, built)
            encoder.paths.refine(partial(reader.json, kind=t.STR, hint="name"), built)
    model = None if plain is TRUE else solve([exact := encoder.exact()])
    return None if model is None else (model, exact)


def readable_model(
    domain: Domain,
    solve: _Solve,
    model: z3.ModelRef,
    shown: Iterable[tuple[Value, Type]],
    first: Sequence[Term] = (),
    *,
    spells: bool = True,
) -> z3.ModelRef:
    """A model in which the `shown` values are plain, as far as that can be had.

    `solve` gives a model under further conditions, or `None`. The conditions in `first` come before those of taste.
    """
    scalars = [pair for value, kind in shown for pair in _scalars(value, kind)]

    def all_of(wanted: Callable[[Type], bool], condition: Callable[[Value], Term]) -> Term:
        return and_(*[condition(value) for value, kind, _ in scalars if wanted(kind)])

    def places(digits: int) -> Term:
        return all_of(lambda kind: kind == t.DECIMAL, lambda x: whole(mul(x, number(10**digits)))[0])

    def numbers(least: Term) -> Term:
        return all_of(lambda kind: kind in (t.INT, t.DECIMAL), lambda x: le(least, x))

    def times(condition: Callable[[Value], Term]) -> Term:
        return all_of(lambda kind: kind == t.DATETIME, condition)

    ladders: list[Iterable[Term]] = [
        *([condition] for condition in first),
        map(places, (0, 1, 2, 4, 9, 20)),
        map(numbers, (ONE, ZERO)),
        [all_of(lambda kind: isinstance(kind, t.ListOf), lambda items: le(items.size, ONE))],
        [times(lambda x: eq(x.offset, ZERO)), times(lambda x: eq(x.offset % (DAY // 24), ZERO))],
        [times(lambda x: between(_YEARS[0] * DAY, add(x.instant, x.offset), _YEARS[1] * DAY))],
        [times(lambda x: eq(x.instant % (DAY // 24), ZERO)), times(lambda x: eq(x.instant % 1_000_000, ZERO))],
        [all_of(lambda kind: kind == t.DATE, lambda day: between(_YEARS[0], day, _YEARS[1]))],
        *_distinct_texts(domain, [(value, name) for value, kind, name in scalars if kind == t.STR]),
        [domain.texts.printable()] if spells else [],
    ]
    granted: list[Term] = []
    for ladder in ladders:
        for condition in ladder:
            if (better := model if is_true(model, condition) else solve([*granted, condition])) is not None:
                model = better
                granted.append(condition)
                break
    return model
