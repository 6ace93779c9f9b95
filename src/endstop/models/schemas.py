"""Output schemas in the subset that providers can enforce while they decode."""

from endstop.core.codec import Json, dumps
from endstop.core.messages import Message, correction

_SHAPES = frozenset({"type", "enum", "const", "anyOf", "$ref"})
_PLAIN = frozenset(
    {"type", "enum", "const", "$ref", "title", "description", "pattern", "multipleOf", "minItems", "maxItems"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class _Open(Exception):
    pass


def closed(schema: dict[str, Json]) -> dict[str, Json] | None:
    """`schema` with every property required and no others allowed, or `None` if it has no such form.

    Whatever fits the result fits `schema`.
    """
    try:
        return _close(schema)
    except _Open:
        return None


def _close(schema: Json) -> dict[str, Json]:
    if not isinstance(schema, dict) or not _SHAPES & schema.keys():
        raise _Open
    result: dict[str, Json] = {}
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            result[key] = {name: _close(each) for name, each in value.items()}
        elif key == "anyOf":
            result[key] = [_close(each) for each in value]
        elif key == "items":
            result[key] = _close(value)
        elif key in _PLAIN or (key == "format" and value in _FORMATS):
            result[key] = value
        elif key not in ("required", "default", "examples") and (key, value) != ("additionalProperties", False):
            raise _Open
    if "$ref" in result:  # OpenAI takes no description beside a reference
        return {key: value for key, value in result.items() if key not in ("title", "description")}
    kinds = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    if "array" in kinds and "items" not in result:
        raise _Open
    if "object" in kinds:
        if "properties" not in result or not result["properties"].keys() >= set(schema.get("required", ())):
            raise _Open
        result |= {"required": list(result["properties"]), "additionalProperties": False}
    return result


def in_words(schema: dict[str, Json]) -> Message:
    """The request for a shape that the provider cannot enforce."""
    return correction(f"Reply with JSON alone, fitting this schema: {dumps(schema)}")
