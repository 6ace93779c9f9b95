"""The rule language's types, and how they relate."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Scalar:
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class OneOf:
    """`Literal[...]`. A text constant has the `OneOf` of itself, and is not `declared`."""

    values: frozenset[str]
    declared: bool = field(default=True, compare=False)

    def __str__(self) -> str:
        return f"Literal[{', '.join(map(repr, sorted(self.values)))}]" if self.declared else "str"


@dataclass(frozen=True)
class Maybe:
    item: Type

    def __str__(self) -> str:
        return "None" if self.item == NEVER else f"{self.item} | None"


@dataclass(frozen=True)
class ListOf:
    item: Type

    def __str__(self) -> str:
        return f"list[{self.item}]"


@dataclass(frozen=True)
class SetOf:
    item: Type

    def __str__(self) -> str:
        return f"set[{self.item}]"


@dataclass(frozen=True)
class DictOf:
    item: Type

    def __str__(self) -> str:
        return f"dict[str, {self.item}]"


@dataclass(frozen=True)
class Record:
    """A type with named fields. Fields are sorted by name, so that records of the same shape are the same type."""

    fields: tuple[tuple[str, Type], ...]
    name: str = field(default="", compare=False)

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.fields]

    def __str__(self) -> str:
        return self.name or "{" + ", ".join(f"{name}: {kind}" for name, kind in self.fields) + "}"


Type = Scalar | OneOf | Maybe | ListOf | SetOf | DictOf | Record

BOOL, INT, DECIMAL, STR = Scalar("bool"), Scalar("int"), Scalar("decimal"), Scalar("str")
DATE, DATETIME, DURATION = Scalar("date"), Scalar("datetime"), Scalar("duration")
NEVER = Scalar("nothing")  # what an empty collection holds
NONE = Maybe(NEVER)
DECLARABLE = {kind.name: kind for kind in (BOOL, INT, DECIMAL, STR, DATE, DATETIME)}


def present(kind: Type) -> Type:
    """`T` for `T | None`."""
    return kind.item if isinstance(kind, Maybe) else kind


def maybe(kind: Type) -> Maybe:
    return Maybe(present(kind))


def widened(kind: Type) -> Type:
    """`str` for a `Literal`."""
    return STR if isinstance(kind, OneOf) else kind


def join(a: Type, b: Type) -> Type | None:
    """The narrowest type that holds the values of both as they are, if there is one."""
    if a == b or b == NEVER:
        return a
    if a == NEVER:
        return b
    if isinstance(a, Maybe) or isinstance(b, Maybe):
        item = join(present(a), present(b))
        return item and Maybe(item)
    if isinstance(a, OneOf) and isinstance(b, OneOf):
        return OneOf(a.values | b.values, a.declared and b.declared)
    if widened(a) == widened(b):
        return STR
    if {a, b} == {INT, DECIMAL}:
        return DECIMAL
    if isinstance(a, ListOf | SetOf | DictOf) and isinstance(b, ListOf | SetOf | DictOf) and type(a) is type(b):
        item = join(a.item, b.item)
        return item and type(a)(item)
    if isinstance(a, Record) and isinstance(b, Record) and a.names == b.names:
        joined = [(name, join(x, y)) for (name, x), (_, y) in zip(a.fields, b.fields, strict=True)]
        fields = tuple((name, kind) for name, kind in joined if kind)
        return Record(fields, a.name) if len(fields) == len(joined) else None
    return None


def meet(a: Type, b: Type) -> Type | None:
    """The type of the JSON values that fit both, if there is one. Records keep the fields of either."""
    if isinstance(a, Maybe) or isinstance(b, Maybe):
        item = meet(present(a), present(b))
        return item and (Maybe(item) if isinstance(a, Maybe) and isinstance(b, Maybe) else item)
    if isinstance(a, OneOf) and isinstance(b, OneOf):
        return OneOf(a.values & b.values) if a.values & b.values else None
    if isinstance(a, ListOf | SetOf | DictOf) and isinstance(b, ListOf | SetOf | DictOf) and type(a) is type(b):
        item = meet(a.item, b.item)
        return item and type(a)(item)
    if isinstance(a, Record) and isinstance(b, Record):
        mine, theirs = dict(a.fields), dict(b.fields)
        met = [(name, meet(mine.get(name, kind), kind)) for name, kind in sorted((mine | theirs).items())]
        fields = tuple((name, kind) for name, kind in met if kind)
        return Record(fields, b.name or a.name) if len(fields) == len(met) else None
    both = join(a, b)
    return both and (b if both == a else a)


def fits(found: Type, wanted: Type) -> bool:
    """Whether a value of `found` is one of `wanted`, once any fields that `wanted` lacks are dropped."""
    if isinstance(wanted, Maybe):
        return fits(present(found), wanted.item)
    if isinstance(found, Record) and isinstance(wanted, Record):
        held = dict(found.fields)
        return all(name in held and fits(held[name], kind) for name, kind in wanted.fields)
    if isinstance(found, ListOf | SetOf | DictOf) and isinstance(wanted, ListOf | SetOf | DictOf):
        return type(found) is type(wanted) and fits(found.item, wanted.item)
    return join(found, wanted) == wanted


def is_mutable(kind: Type) -> bool:
    """Whether a value holds a set or a dict, which statements change in place."""
    if isinstance(kind, Record):
        return any(is_mutable(item) for _, item in kind.fields)
    return is_mutable(kind.item) if isinstance(kind, Maybe | ListOf) else isinstance(kind, SetOf | DictOf)
