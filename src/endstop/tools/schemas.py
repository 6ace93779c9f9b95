"""JSON Schemas as people and pydantic write them, put into the form that models and validators expect."""

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import cache
from typing import Any

from endstop.core.codec import Json

# What schemas written for models call JSON Schema's types. Case is ignored, since Gemini's are in capitals.
_TYPE_NAMES = {
    "dict": "object", "list": "array", "tuple": "array", "str": "string", "int": "integer", "long": "integer",
    "float": "number", "double": "number", "bool": "boolean", "none": "null",
}  # fmt: skip
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_INNER_SCHEMAS = (
    "items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames", "unevaluatedItems",
    "unevaluatedProperties", "allOf", "anyOf", "oneOf", "not", "if", "then", "else",
)  # fmt: skip


def _rewritten(schema: Json, change: Callable[[dict[str, Json]], dict[str, Json]]) -> Json:
    """`change` applied to a schema and each one inside it, but not to data such as a default."""
    if isinstance(schema, list):
        return [_rewritten(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    changed = dict(schema)
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            changed[key] = {name: _rewritten(item, change) for name, item in value.items()}
        elif key in _INNER_SCHEMAS:
            changed[key] = _rewritten(value, change)
    return change(changed)


def untitled(schema: Json) -> Json:
    return _rewritten(schema, _untitled)


def standardised(schema: Json) -> Json:
    return _rewritten(schema, _standard)


def _untitled(schema: dict[str, Json]) -> dict[str, Json]:
    """Titles repeat the names, and cost tokens on every call."""
    return {key: value for key, value in schema.items() if key != "title"}


def _standard(schema: dict[str, Json]) -> dict[str, Json]:
    """Python's names for types, and OpenAPI's `nullable`, as JSON Schema says them. A standard schema is unchanged."""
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


@cache
def with_exact_multiples(dialect: Any) -> Any:
    """In floats, 19.99 is no multiple of 0.01."""
    import jsonschema

    def multiple_of(validator: Any, step: Json, value: Json, schema: Json) -> Iterator[Exception]:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")

    return jsonschema.validators.extend(dialect, {"multipleOf": multiple_of})  # type: ignore[no-untyped-call]


def defaults_of(schema: Mapping[str, Json]) -> dict[str, Json]:
    properties = schema.get("properties") or {}
    return {name: it["default"] for name, it in properties.items() if isinstance(it, dict) and "default" in it}
