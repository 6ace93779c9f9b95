"""Values at run time, and their way to and from JSON.

A decimal is an `int` or a `Decimal`, a list is a tuple, a record is a tuple of its declared fields in the order of
their names, and a duration is a `timedelta`. Sets and dicts are Python's own.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import MAX_PREC, Context, Decimal
from math import isfinite
from typing import Any

from endstop.core.codec import Json, dumps, jsonable, loads
from endstop.core.errors import CodecError
from endstop.policy.types import (
    BOOL,
    DATE,
    DATETIME,
    DECIMAL,
    INT,
    STR,
    DictOf,
    ListOf,
    Maybe,
    OneOf,
    Record,
    Scalar,
    SetOf,
    Type,
    present,
    widened,
)

# Python takes any character between a date and its time, and so would read 2024-05-15+02:00 as two in the morning.
_DATE_THEN_TIME = re.compile(r"\d{4}-?(\d\d-?\d\d|W\d\d-?\d)([Tt ].+)?")
_LONG_NUMBER = re.compile(r"exactly (-?\d+(\.\d+)?(E[-+]\d{1,4})?)")
_UNROUNDED = Context(prec=MAX_PREC)


class Mismatch(Exception):
    """A JSON value is not of the declared type. The text names the place and the type, and never quotes the value."""


class Unevaluable(ValueError):
    """An expression has no value. The text says why, as a clause that quotes no value."""


def from_json(value: Json, kind: Type, where: str, stored: bool = False) -> Any:
    """Convert JSON to a value of a type, or raise `Mismatch`.

    `stored` is for what `to_json` wrote, in which a number that is too long for the journal is text.
    """
    if isinstance(kind, Scalar):
        if stored and kind in (INT, DECIMAL) and type(value) is str and (long := _LONG_NUMBER.fullmatch(value)):
            value = Decimal(long[1]) if long[2] or long[3] else int(Decimal(long[1]))
        if (scalar := _scalar(value, kind.name)) is not None:
            return scalar
    elif isinstance(kind, Maybe):
        return None if value is None else from_json(value, kind.item, where, stored)
    elif isinstance(kind, OneOf):
        if isinstance(value, str) and value in kind.values:
            return value
    elif isinstance(kind, ListOf | SetOf):
        if isinstance(value, list):
            items = (from_json(item, kind.item, f"{where}[{at}]", stored) for at, item in enumerate(value))
            return tuple(items) if isinstance(kind, ListOf) else set(items)
    elif isinstance(value, dict):
        if isinstance(kind, DictOf):
            return {key: from_json(item, kind.item, f"{where}[...]", stored) for key, item in value.items()}
        return tuple(from_json(value.get(name), item, f"{where}.{name}", stored) for name, item in kind.fields)
    hint = " in ISO 8601" if kind in (DATE, DATETIME) else ""
    raise Mismatch(f"{where} must be {kind}{hint}, but is {_describe(value, kind)}")


def _scalar(value: Json, name: str) -> Any:
    found = type(value)
    if found is str:
        return value if name == "str" else parse_time(value, name) if name in ("date", "datetime") else None
    if found is int:
        return value if name in ("int", "decimal") else None
    if name == "decimal" and found in (float, Decimal):
        return Decimal(str(value)) if (isfinite(value) if found is float else value.is_finite()) else None
    return value if found is bool and name == BOOL.name else None


def parse_time(text: str, name: str) -> date | None:
    try:
        if name == "date":
            return date.fromisoformat(text)
        parsed = datetime.fromisoformat(text)
    except ValueError:
        return None
    if not _DATE_THEN_TIME.fullmatch(text):
        return None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def _describe(value: Json, wanted: Type) -> str:
    text = "other text" if widened(wanted) in (STR, DATE, DATETIME) else "text"
    names = {str: text, bool: "a bool", int: "an int", list: "a list", dict: "an object"}
    return "missing or null" if value is None else names.get(type(value), "a number that is no int")


def result_from_json(value: Json, kind: Type) -> Any:
    """Convert a tool's result. Text is taken as it is for a text-like type, and parsed as JSON otherwise."""
    if isinstance(value, str) and widened(present(kind)) not in (STR, DATE, DATETIME):
        try:
            value = loads(value)
        except CodecError:
            raise Mismatch(f"result must be {kind}, but is text that is not JSON") from None
    return from_json(value, kind, "result")


def to_json(value: Any, kind: Type) -> Json:
    """Convert a value of a type to JSON."""
    kind = present(kind)
    if value is None:
        return None
    if isinstance(kind, Record):
        return {name: to_json(item, of) for item, (name, of) in zip(value, kind.fields, strict=True)}
    if isinstance(kind, DictOf):
        return {key: to_json(value[key], kind.item) for key in sorted(value)}
    if isinstance(kind, ListOf | SetOf):
        return [to_json(item, kind.item) for item in (in_order(value) if isinstance(kind, SetOf) else value)]
    with suppress(CodecError):
        return jsonable(value)
    return f"exactly {Decimal(value)}"  # a sum such as 100 + 1e-300 is exact, and longer than the journal's numbers


def as_key(value: Any, kind: Type) -> str:
    """Text that is the same for equal values, however they were written: 1 and 1.0, or one instant in two zones."""

    def canonical(item: Any) -> Any:
        if isinstance(item, tuple | set):
            return type(item)(map(canonical, item))
        if isinstance(item, dict):
            return {key: canonical(entry) for key, entry in item.items()}
        if isinstance(item, Decimal):
            return int(item) if item == int(item) else item.normalize(_UNROUNDED)
        return item.astimezone(UTC) if isinstance(item, datetime) else item

    return dumps(to_json(canonical(value), kind))


def convert(value: Any, found: Type, wanted: Type) -> Any:
    """A copy of `value` that shares no set or dict with it, and has only the fields of `wanted`."""
    found, wanted = present(found), present(wanted)
    if value is None or isinstance(found, Scalar | OneOf):
        return value
    if isinstance(found, Record):
        assert isinstance(wanted, Record)
        held = {name: (item, kind) for item, (name, kind) in zip(value, found.fields, strict=True)}
        return tuple(convert(*held[name], kind) for name, kind in wanted.fields)
    assert isinstance(wanted, ListOf | SetOf | DictOf)
    if isinstance(found, DictOf):
        return {key: convert(item, found.item, wanted.item) for key, item in value.items()}
    return type(value)(convert(item, found.item, wanted.item) for item in value)


def in_order(items: Iterable[Any]) -> tuple[Any, ...]:
    """Sorted, with `None` first."""
    return tuple(sorted(items, key=_rank))


def _rank(value: Any) -> tuple[Any, ...]:
    return (0,) if value is None else (1, tuple(map(_rank, value)) if isinstance(value, tuple) else value)
