"""Which errors show that a server did not run a tool. Those become a `ToolError`; any other leaves a write in doubt."""

import re
from typing import Any

import httpx2
from mcp import MCPError, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, OAuthUnavailableError
from mcp.shared.exceptions import SessionNotFoundError

from endstop.core.codec import as_text
from endstop.core.errors import PartialFailure, ToolError
from endstop.integrations.mcp.http_client import Refused
from endstop.integrations.mcp.oauth import SIGN_IN
from endstop.integrations.mcp.results import value_of

_REJECTIONS = (
    types.INVALID_PARAMS,
    types.METHOD_NOT_FOUND,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)

# What the SDKs put in an `isError` result on the tool's behalf: for an exception that it did not mean to raise, whose
# text they hide; for a time-out or an internal error; and for a result that was made and does not fit its schema.
_CRASH = re.compile(
    r"(Error executing tool \S+: )*"
    r"(Error executing tool \S+|Error calling tool '[^']*'|An error occurred invoking '[^']*'\.)\Z"
    r"|(MCP error -\d+: )?Output validation error|MCP error -32(001|603):"
)
_BAD_INPUT = re.compile(r"(MCP error -32602: )?Input validation error|MCP error -32602: Invalid arguments for tool")


class ToolCrashed(Exception):
    """A tool began, and ended in an error that it did not choose. It may have done part of its work, or all."""


def check_write(answer: types.CallToolResult) -> None:
    """Raise if a write's `isError` result does not show that nothing happened. Most SDKs give any exception as one."""
    if not answer.is_error:
        return
    first = answer.content[0] if answer.content else None
    text = first.text if isinstance(first, types.TextContent) else ""
    if _CRASH.match(text):
        raise ToolCrashed(text[:500])
    # Only the Python SDKs that name themselves in each result tell a tool's `ToolError` from its other exceptions.
    is_meant = text.startswith("Error executing tool ") and types.SERVER_INFO_META_KEY in (answer.meta or {})
    if not (is_meant or _BAD_INPUT.match(text)):
        raise PartialFailure(as_text(value_of(answer)))


class NeedsInput(Exception):
    """A server answered a call with questions for the client, in place of a result."""

    def __init__(self, requests: dict[str, Any]) -> None:
        super().__init__("The server asks for input, which Endstop does not pass on.")
        self.requests = requests


class BegunAndLost(Exception):
    """A later request of a call failed. Its first was taken up, so nothing shows that the tool did not run."""


def as_failure(error: Exception, server: str) -> ToolError | None:
    """The failure that `error` amounts to, if it ended a call's first request before the tool could run."""
    cause = error.__cause__ if isinstance(error, MCPError) and error.__cause__ else error
    if reason := access_problem(cause):
        may_pass = isinstance(cause, OAuthUnavailableError) or (isinstance(cause, Refused) and cause.status == 429)
        return ToolError(f"The MCP server {server!r} did not run the call: {reason}", retry=may_pass)
    if isinstance(error, NeedsInput):
        asked = [each.get("params") for each in error.requests.values() if isinstance(each, dict)]
        return ToolError(f"The MCP server {server!r} did not run the call. {error}{_questions(asked)}")
    if not isinstance(error, MCPError):
        return None
    # The SDK resumes a call that has begun with a GET, which can find no server too.
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST":
        return ToolError(f"The MCP server {server!r} did not answer, so nothing was sent.", retry=True)
    if error.code == types.URL_ELICITATION_REQUIRED:
        pages = error.data.get("elicitations") if isinstance(error.data, dict) else None
        return ToolError(f"The MCP server {server!r} did not run the call: {error.message}{_questions(pages)}")
    if isinstance(error, SessionNotFoundError):
        return ToolError(f"The MCP server {server!r} has lost its session, and did not run the call.", retry=True)
    return ToolError(error.message) if error.code in _REJECTIONS else None


def access_problem(error: BaseException | None) -> str:
    """Why a server or its issuer refused a request, in sentences; or "" for another kind of error."""
    if isinstance(error, OAuthError):
        return f"{str(error).rstrip('.')}. {SIGN_IN if isinstance(error, AuthorizationRequiredError) else ''}".strip()
    return str(error) if isinstance(error, Refused) else ""


def _questions(asked: object) -> str:
    """What the server wants of the user, such as a page on which to sign in."""
    parts = [each for each in asked if isinstance(each, dict)][:3] if isinstance(asked, list) else []
    return "".join(f"\n{part.get('message', '')!s:.300} {part.get('url', '')!s:.2000}".rstrip() for part in parts)
