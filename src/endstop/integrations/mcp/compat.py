"""Brings what real servers send into the form that the SDK insists on, wherever its meaning is plain."""

from collections.abc import Awaitable, Callable
from typing import Any

from mcp import MCPError, types
from mcp.types.methods import validate_server_result
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError

MAX_PAGES = 100

# The strictest about tools. What fits it can be listed to a client of any revision.
_REVISION = HANDSHAKE_PROTOCOL_VERSIONS[-1]


def repaired_result(result: dict[str, Any]) -> dict[str, Any]:
    """A tool's result less its null fields, and with no parts if it has only structured content or nothing."""
    result = {key: value for key, value in result.items() if value is not None}
    is_bare = result.keys() <= {"_meta", "isError", "resultType"} and result.get("resultType", "complete") == "complete"
    return {"content": [], **result} if is_bare or "structuredContent" in result else result


def repaired_listing(listing: dict[str, Any], on_invalid: Callable[[str, str], object]) -> dict[str, Any]:
    """A page of tools less each one that is not valid, whose name and fault go to `on_invalid`."""
    if not isinstance(listed := listing.get("tools"), list):
        return listing
    tools = []
    for tool in map(_repaired_tool, listed):
        if fault := _fault(tool):
            on_invalid(str(tool.get("name")), fault)
        else:
            tools.append(tool)
    return {**listing, "tools": tools}


def _repaired_tool(tool: object) -> dict[str, Any]:
    """A tool's definition in the form that the SDK takes.

    Arguments are always an object, whether or not the schema says so. An output schema can be done without.
    """
    fields = {key: value for key, value in tool.items() if value is not None} if isinstance(tool, dict) else {}
    if isinstance(schema := fields.get("inputSchema", {}), dict):
        stated = {key: value for key, value in schema.items() if value is not None or key in ("default", "const")}
        fields["inputSchema"] = {"type": "object", **stated}
    if "outputSchema" in fields and _fault(fields):
        del fields["outputSchema"]
    return fields


def _fault(tool: dict[str, Any]) -> str:
    try:
        validate_server_result("tools/list", _REVISION, {"tools": [tool]})
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'][2:]))}: {first['msg']}"
    return ""


async def all_pages(fetch: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    """The items of a listing. An empty cursor is a cursor, though some servers send one on their last page."""
    items: list[Any] = []
    cursor = None
    for _ in range(MAX_PAGES):
        try:
            page = await fetch(cursor=cursor)
        except MCPError as error:
            if cursor == "" and error.code == types.INVALID_PARAMS:
                return items
            raise
        found = getattr(page, field)
        if cursor == "" and all(item in items for item in found):
            return items
        items += found
        if (cursor := page.next_cursor) is None:
            return items
    raise MCPError(types.INTERNAL_ERROR, f"its list of {field} has more than {MAX_PAGES} pages")
