"""Typed form fields: for the arguments that an approver may change, and for the result of a call in doubt."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from endstop.core.codec import Json, dumps
from endstop.policy import types
from endstop.runtime.timeline import spaced

Kind = Literal["text", "number", "choice", "json"]

_YES_OR_NO = (True, False)


@dataclass(frozen=True)
class Field:
    """One input of a form.

    `path` leads to its place in a request's body. `value` is its text, which is JSON for all but the kind `text`.
    """

    path: tuple[str, ...]
    kind: Kind
    value: str = ""
    choices: tuple[Json, ...] = ()
    hint: str = ""
    is_required: bool = False


def argument_fields(args: dict[str, Json], schema: dict[str, Json] | None) -> list[Field]:
    schema = schema or {}
    return [_argument(name, value, _described(schema, name)) for name, value in args.items()]


def is_choice(schema: dict[str, Json] | None, name: str) -> bool:
    """Whether an argument is one of a few set values."""
    return "enum" in _described(schema or {}, name)


def _described(schema: dict[str, Json], name: str) -> dict[str, Json]:
    """An argument's own schema. An enum's stands among the definitions."""
    found = schema.get("properties", {}).get(name)
    if not isinstance(found, dict):
        return {}
    named = schema.get("$defs", {}).get(str(found.get("$ref")).removeprefix("#/$defs/"))
    return named | found if isinstance(named, dict) else found


def _argument(name: str, value: Json, schema: dict[str, Json]) -> Field:
    path, hint = ("args", name), str(schema.get("description", ""))
    choices = _YES_OR_NO if isinstance(value, bool) else tuple(schema.get("enum", ()))
    if dumps(value) in map(dumps, choices):
        return Field(path, "choice", spaced(value), choices, hint)
    if isinstance(value, int | float | Decimal):
        return Field(path, "number", dumps(value), hint=hint)
    # A text field would hide or change a character that does not show, which JSON writes as its escape.
    if isinstance(value, str) and value.replace("\n", "").isprintable():
        return Field(path, "text", value, hint=hint)
    return Field(path, "json", spaced(value), hint=hint)


def result_fields(kind: types.Type | None) -> list[Field]:
    """A field for each part of what the policy says that the tool returns."""
    if kind is None:
        return [Field(("result",), "json", hint="optional")]
    if isinstance(record := types.present(kind), types.Record):
        return [_typed(("result", name), part) for name, part in record.fields]
    return [_typed(("result",), kind)]


def _typed(path: tuple[str, ...], declared: types.Type) -> Field:
    kind, is_required = types.present(declared), not isinstance(declared, types.Maybe)
    choices = _YES_OR_NO if kind == types.BOOL else tuple(sorted(kind.values)) if isinstance(kind, types.OneOf) else ()
    is_number, is_text = kind in (types.INT, types.DECIMAL), isinstance(kind, types.Scalar)
    shape: Kind = "choice" if choices else "number" if is_number else "text" if is_text else "json"
    return Field(path, shape, choices=choices, hint="" if choices else str(declared), is_required=is_required)
