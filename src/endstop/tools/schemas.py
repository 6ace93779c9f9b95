"""JSON Schemas as people and pydantic write them, put into the form that models and validators expect."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from endstop.core.codec import Json, to_bytes
from endstop.core.errors import UsageError

# What schemas written for models call JSON Schema's types. Case is ignored, since Gemini's are in capitals.
_TYPE_NAMES = {
    "dict": "object", "list": "array", "tuple": "array", "str": "string", "int": "integer", "long": "integer",
    "float": "number", "double": "number", "bool": "boolean", "none": "null",
}  # fmt: skip
_MARKED = "$required"  # holds a draft 3 mark until the enclosing object is rewritten
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_INNER_SCHEMAS = (
    "items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames", "unevaluatedItems",
    "unevaluatedProperties", "allOf", "anyOf", "oneOf", "not", "if", "then", "else",
)  # fmt: skip


class InvalidSchema(UsageError):
    """A JSON Schema is not valid. The text says where and why, as in "at $.type: ..."."""


def rewritten(schema: Json, change: Callable[[dict[str, Json]], dict[str, Json]]) -> Json:
    """`change` applied to a schema and each one inside it, but not to data such as a default."""
    if isinstance(schema, list):
        return [rewritten(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    changed = dict(schema)
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            changed[key] = {name: rewritten(item, change) for name, item in value.items()}
        elif key in _INNER_SCHEMAS:
            changed[key] = rewritten(value, change)
    return change(changed)


def untitled(schema: Json) -> Json:
    return rewritten(schema, _untitled)


def standardised(schema: Json) -> Json:
    return rewritten(rewritten(schema, _with_required_listed), _standard)


def _untitled(schema: dict[str, Json]) -> dict[str, Json]:
    """A schema without its title. Titles repeat the names, and cost tokens on every call."""
    return {key: value for key, value in schema.items() if key != "title"}


def _with_required_listed(schema: dict[str, Json]) -> dict[str, Json]:
    """A schema with its required properties in a list.

    Draft 3 marks a required property in its own schema, and later drafts list it in its object's.
    """
    if isinstance(schema.get("required"), bool):
        schema[_MARKED] = schema.pop("required")
    properties = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
    for name, each in properties.items():
        if isinstance(each, dict) and each.pop(_MARKED, False) and name not in schema.get("required", ()):
            schema["required"] = [*schema.get("required", ()), name]
    return schema


def _standard(schema: dict[str, Json]) -> dict[str, Json]:
    """Python's names for types, and OpenAPI's `nullable`, as JSON Schema says them. A standard schema is unchanged."""
    schema.pop(_MARKED, None)
    written = schema.get("type")
    names: list[Json] = written if isinstance(written, list) else [written]
    if not names or not all(isinstance(name, str) for name in names):
        return schema
    types = [_TYPE_NAMES.get(name.lower(), name.lower()) for name in names]
    if schema.pop("nullable", None) is True:
        types.append("null")
    types = list(dict.fromkeys(types))
    if "any" in types:
        return {key: value for key, value in schema.items() if key != "type"}
    return {**schema, "type": types if len(types) > 1 or isinstance(written, list) else types[0]}


def validator_for(schema: dict[str, Json]) -> Any:
    """A `jsonschema` validator that fetches no `$ref`, and reads patterns as ECMA-262. Raises `InvalidSchema`."""
    import jsonschema
    from referencing import Registry

    dialect: Any = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        dialect.check_schema(schema, format_checker=None)  # which would compile patterns with Python's `re`
    except jsonschema.SchemaError as error:
        raise InvalidSchema(f"at {error.json_path}: {error.message}") from None
    rewritten(schema, _with_patterns_checked)
    # A `$ref` to a root that names its dialect would bring back the stock validator.
    return _extended(dialect)({key: it for key, it in schema.items() if key != "$schema"}, registry=Registry())


def _with_patterns_checked(schema: dict[str, Json]) -> dict[str, Json]:
    for pattern in (schema.get("pattern"), *schema.get("patternProperties", ())):
        if isinstance(pattern, str):
            _compiled(pattern)
    return schema


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Callable[[str], object]:
    """Its search function. Servers written in Python send that dialect, so it is tried last."""
    import regress

    for flags in ("u", None):
        # Outside Unicode mode, ECMA-262 would read Python's anchors as the letters A and Z.
        if flags or not re.search(r"\\[AZz]", pattern):
            with suppress(regress.RegressError, UnicodeError):
                return regress.Regex(pattern, flags).find
    try:
        return re.compile(pattern).search
    except re.error as error:
        raise InvalidSchema(f"at the pattern {pattern!r}: {error}") from None


def _matches(pattern: str, text: str) -> bool:
    return _compiled(pattern)(to_bytes(text).decode(errors="replace")) is not None


@cache
def _extended(dialect: Any) -> Any:
    import jsonschema

    def multiple_of(validator: Any, step: Json, value: Json, schema: Json) -> Iterator[Exception]:
        """In floats, 19.99 is no multiple of 0.01."""
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")

    def pattern(validator: Any, wanted: str, value: Json, schema: Json) -> Iterator[Exception]:
        if isinstance(value, str) and not _matches(wanted, value):
            yield jsonschema.ValidationError(f"{value!r} does not match {wanted!r}")

    def pattern_properties(validator: Any, schemas: Json, value: Json, schema: Json) -> Iterator[Exception]:
        for name in value if isinstance(value, dict) else ():
            for wanted in (each for each in schemas if _matches(each, name)):
                yield from validator.descend(value[name], schemas[wanted], path=name, schema_path=wanted)

    def additional_properties(validator: Any, allowed: Json, value: Json, schema: Json) -> Iterator[Exception]:
        if isinstance(value, dict):
            patterns = schema.get("patternProperties", ())
            rest = {name: item for name, item in value.items() if not any(_matches(each, name) for each in patterns)}
            named = {"properties": schema.get("properties", {})}
            yield from dialect.VALIDATORS["additionalProperties"](validator, allowed, rest, named)

    keywords = {
        "multipleOf": multiple_of,
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
    }
    return jsonschema.validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]


def defaults_of(schema: Mapping[str, Json]) -> dict[str, Json]:
    properties = schema.get("properties") or {}
    return {name: it["default"] for name, it in properties.items() if isinstance(it, dict) and "default" in it}
