"""The types that have finitely many values."""

from collections.abc import Iterable
from itertools import product
from math import prod
from typing import Any

from endstop.policy import types as t

MOST_KEYS = 256


def is_finite(kind: t.Type) -> bool:
    if isinstance(kind, t.Maybe | t.SetOf):
        return is_finite(kind.item)
    if isinstance(kind, t.Record):
        return all(is_finite(item) for _, item in kind.fields)
    return kind in (t.BOOL, t.NEVER) or isinstance(kind, t.OneOf)


def values_of(kind: t.Type) -> list[Any]:
    """Every value of a finite type that holds no set. Other types, and records with too many, give none."""
    if isinstance(kind, t.Maybe):
        return [None, *inner] if (inner := values_of(kind.item)) else []
    if isinstance(kind, t.Record):
        return list(tuples_of(item for _, item in kind.fields))
    return sorted(kind.values) if isinstance(kind, t.OneOf) else [False, True] if kind == t.BOOL else []


def tuples_of(kinds: Iterable[t.Type]) -> Iterable[tuple[Any, ...]]:
    choices = list(map(values_of, kinds))
    return product(*choices) if prod(map(len, choices)) <= MOST_KEYS else ()
