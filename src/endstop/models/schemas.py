"""Tools' and outputs' schemas in the forms that providers take. Endstop checks values against the originals."""

from typing import TYPE_CHECKING

from endstop.core.codec import Json, dumps
from endstop.core.messages import Message, correction
from endstop.models.profiles import Profile
from endstop.tools.schemas import rewritten

if TYPE_CHECKING:
    from pydantic_ai.models import Model

_SHAPES = frozenset({"type", "enum", "const", "anyOf", "oneOf", "$ref"})
_COMBINATORS = ("anyOf", "oneOf", "allOf")


def portable(schema: dict[str, Json], profile: Profile) -> dict[str, Json]:
    """`schema` as the profile's transformer writes it, less what providers refuse even outside strict mode."""
    result: dict[str, Json] = rewritten(_transformed(schema, profile, strict=False) or schema, _with_members)
    return result


def tool_parameters(schema: dict[str, Json], profile: Profile) -> dict[str, Json]:
    """A portable schema with a plain object at its top. Alternatives there are merged, and told in its description."""
    schema = portable(schema, profile)
    if not (top := {key: schema.pop(key) for key in (*_COMBINATORS, "not", "enum") if key in schema}):
        return schema
    branches = [each for key in _COMBINATORS for each in top.get(key, ()) if isinstance(each, dict)]
    properties = {name: it for each in (*branches, schema) for name, it in each.get("properties", {}).items()}
    told = f"{schema.get('description', '')} The arguments must also fit: {dumps(top)}".strip()
    return schema | {"type": "object", "properties": properties, "description": told}


def strict(schema: dict[str, Json], profile: Profile) -> dict[str, Json] | None:
    """The form of `schema` that a provider can enforce while it decodes, if there is one."""
    return _transformed(schema, profile, strict=True) if is_closed(schema) else None


def enforceable(model: "Model", schema: dict[str, Json]) -> dict[str, Json] | None:
    """The form in which one of Pydantic AI's models would have `schema` enforced, unless it cannot be."""
    from pydantic_ai.exceptions import ModelRequestRejectedError, UserError
    from pydantic_ai.models import ModelRequestParameters
    from pydantic_ai.output import OutputObjectDefinition

    if not is_closed(schema) and "anthropic_max_output_tokens" in model.profile:  # Claude has strict mode alone
        return None
    asked = ModelRequestParameters(output_mode="native", output_object=OutputObjectDefinition(schema, "answer"))
    try:
        output = model.prepare_request(None, asked)[1].output_object
    except (ModelRequestRejectedError, UserError, ValueError):
        return None
    return output.json_schema if output else None


def is_closed(schema: dict[str, Json]) -> bool:
    """Whether every value has a type and every key a name. Strict mode would force a `dict[str, int]` to be empty."""
    found = []

    def check(node: dict[str, Json]) -> dict[str, Json]:
        kinds = _kinds(node)
        named = "properties" in node and node["properties"].keys() >= set(node.get("required", ()))
        named = named and not node.get("additionalProperties") and "patternProperties" not in node
        listed = isinstance(node.get("items"), dict) and "prefixItems" not in node
        found.append(_SHAPES & node.keys() and (named or "object" not in kinds) and (listed or "array" not in kinds))
        return node

    rewritten(schema, check)
    return all(found)


def in_words(schema: dict[str, Json]) -> Message:
    """The request for a shape that the provider cannot enforce."""
    return correction(f"Reply with JSON alone, fitting this schema: {dumps(schema)}")


def _transformed(schema: dict[str, Json], profile: Profile, *, strict: bool) -> dict[str, Json] | None:
    from pydantic_ai.exceptions import UserError

    transformer = profile.get("json_schema_transformer")
    try:
        return transformer(schema, strict=strict).walk() if transformer else schema
    except (UserError, ValueError):
        return None


def _kinds(node: dict[str, Json]) -> list[Json]:
    return node["type"] if isinstance(node.get("type"), list) else [node.get("type")]


def _with_members(node: dict[str, Json]) -> dict[str, Json]:
    """A schema whose objects and arrays describe their members.

    OpenAI refuses an object with no `properties`, and an array without one schema for its `items`.
    """
    if "object" in _kinds(node):
        node.setdefault("properties", {})
    if "array" in _kinds(node) and not isinstance(items := node.get("items"), dict):
        places = items if isinstance(items, list) else node.get("prefixItems", [])
        distinct = list({dumps(each): each for each in places}.values())
        node["items"] = {"anyOf": distinct} if len(distinct) > 1 else distinct[0] if distinct else {}
    return node
