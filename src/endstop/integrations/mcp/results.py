"""Between an MCP result, which has parts, and the one value that the policy, the guards and the journal see.

The value holds all of the result's text and structured content, so nothing that a model reads passes the gate unseen.
"""

from mcp import types
from referencing.exceptions import Unresolvable

from endstop.core.codec import Json, as_text, digest, jsonable, loads
from endstop.core.errors import CodecError
from endstop.core.results import ToolResult
from endstop.tools.schemas import InvalidSchema, validator_for

CONTENT = "_content"


def value_of(answer: types.CallToolResult) -> Json:
    texts = [part.text for part in answer.content if isinstance(part, types.TextContent)]
    content: Json = "\n".join(texts)
    structured = answer.structured_content
    if len(texts) < len(answer.content):
        parts = [part.model_dump(mode="json", by_alias=True, exclude_none=True) for part in answer.content]
        content, structured = _without_bytes(parts), _without_bytes(structured)
    elif structured is not None:
        if not texts and structured not in ({"result": None}, {"result": []}):
            return structured
        # Servers repeat structured content as text, and wrap a value that is no object under one key.
        inner = list(structured.values()) if isinstance(structured, dict) and len(structured) == 1 else []
        for value in (structured, *inner):
            if _spells(texts, value):
                return value
    if structured is None:
        return content
    is_record = isinstance(structured, dict) and CONTENT not in structured
    return {**(structured if is_record else {"result": structured}), CONTENT: content}


def _spells(texts: list[str], value: Json) -> bool:
    if len(texts) == 1 and _same(texts[0], value):
        return True
    if isinstance(value, list):
        return len(texts) == len(value) and all(map(_same, texts, value))
    return value is None and not texts


def _same(text: str, value: Json) -> bool:
    try:
        return bool(text == value or loads(text) == value)
    except CodecError:
        return False


def _without_bytes(value: Json) -> Json:
    """A result's part as the journal holds it. Images, sounds and blobs stand in the journal by their hashes."""
    if isinstance(value, list):
        return [_without_bytes(item) for item in value]
    if not isinstance(value, dict):
        return value
    binary = "data" if value.get("type") in ("image", "audio") else "blob" if "uri" in value else None
    return {
        key: f"[binary, hash {digest(item)}]" if key == binary else _without_bytes(item) for key, item in value.items()
    }


def refusal(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


def answer_for(
    result: ToolResult, original: types.CallToolResult | None, schema: dict[str, Json] | None
) -> types.CallToolResult:
    """What the client gets: the server's own answer if the gate let all of it by, and otherwise none of it."""
    if original is None or not _is_intact(result, original):
        return _rebuilt(result, schema) if result.ok else refusal(result.text)
    notes = [types.TextContent(text=f"[Note: {note}]") for note in result.notes]
    meta = {key: value for key, value in (original.meta or {}).items() if key != types.SERVER_INFO_META_KEY}
    return original.model_copy(
        update={"content": [*original.content, *notes], "is_error": not result.ok, "meta": meta or None}
    )


def _is_intact(result: ToolResult, original: types.CallToolResult) -> bool:
    if result.ok:
        return not original.is_error and bool(jsonable(value_of(original)) == result.value)
    try:
        return result.status == "failed" and as_text(value_of(original)) == result.reason
    except (CodecError, RecursionError):
        return False


def _rebuilt(result: ToolResult, schema: dict[str, Json] | None) -> types.CallToolResult:
    """An MCP result for a value that a guard changed or an operator gave.

    Clients refuse a success that breaks the schema.
    """
    content: list[types.ContentBlock] = [types.TextContent(text=result.text)]
    if schema is None:
        return types.CallToolResult(content=content)
    value, names = result.value, list(schema.get("properties") or ())
    whole = [{key: item for key, item in value.items() if key != CONTENT}] if isinstance(value, dict) else []
    for structured in (*whole, *([{names[0]: value}] if len(names) == 1 else ())):
        if _fits(structured, schema):
            return types.CallToolResult(content=content, structured_content=structured)
    return refusal(f"The call succeeded, so do not repeat it. Its result does not have the usual form: {result.text}")


def _fits(value: Json, schema: dict[str, Json]) -> bool:
    try:
        return bool(validator_for(schema).is_valid(value))
    except (InvalidSchema, Unresolvable):
        return False
