"""The HTTP client under a connection. It tells which requests were refused, since the SDK drops their status."""

import json
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import httpx2
from mcp import types
from mcp.client.streamable_http import MCP_SESSION_ID

from endstop.integrations.mcp.address import Address
from endstop.integrations.mcp.oauth import SIGN_IN, user_auth, uses_oauth

_ACCESS_STATUSES = (401, 403, 429)
# Each of these says that the request was not taken up. 408, 409 and 5xx can come after a tool has begun.
_REFUSING_STATUSES = (*_ACCESS_STATUSES, 400, 402, 405, 406, 407, 411, 413, 414, 415, 421, 431)
_READ_BYTES, _SHOWN_CHARS = 65_536, 300


class Refused(httpx2.RequestError):
    """The server's HTTP status says that it did not act on a request. The SDK gives this as an error's cause."""

    def __init__(self, reason: str, status: int, request: httpx2.Request) -> None:
        super().__init__(reason, request=request)
        self.status = status


class HttpClient(httpx2.AsyncClient):
    def __init__(self, address: Address, auth: httpx2.Auth | None) -> None:
        super().__init__(headers=dict(address.headers), auth=auth, timeout=httpx2.Timeout(30.0, read=None))
        self._address = address

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        if (status := response.status_code) not in _REFUSING_STATUSES or request.method != "POST":
            return response
        message = json.loads(await request.aread())
        if "id" not in message or "method" not in message:
            return response
        if status == 400 and MCP_SESSION_ID in request.headers and await self._has_lost_session(request):
            response.status_code = 404  # as the specification has it, and as the SDK expects
            return response
        if status not in _ACCESS_STATUSES and message["method"] != "tools/call":
            return response
        body = await _start_of(response)
        code, said = _error_in(body)
        if status == 400 and code in (types.HEADER_MISMATCH, types.INTERNAL_ERROR):
            return httpx2.Response(status, headers={"content-type": "application/json"}, content=body, request=request)
        if status == 401 and uses_oauth(self._address) and not self.auth:
            self.auth = await user_auth(self._address)  # so that a later sign-in takes effect with no restart
        raise Refused(self._reason(response, said), status, request)

    async def _has_lost_session(self, request: httpx2.Request) -> bool:
        """Whether a ping in the same session gets 400 too. Servers word a lost session in many ways."""
        headers = {name: value for name, value in request.headers.items() if name != "content-length"}
        ping = {"jsonrpc": "2.0", "id": "endstop-ping", "method": "ping"}
        probe = self.build_request("POST", request.url, json=ping, headers=headers, timeout=10)
        probe.extensions = {**request.extensions, **probe.extensions}
        with suppress(httpx2.RequestError):
            await (response := await super().send(probe, stream=True)).aclose()
            return response.status_code in (400, 404)
        return False

    def _reason(self, response: httpx2.Response, said: str) -> str:
        sent = (response.request.headers.get("authorization", ""), *self._address.headers.values())
        for secret in (word for value in sent for word in value.split() if len(word) >= 8):
            said = said.replace(secret, "[secret]")  # a server may quote what it refuses, and this is journalled
        status, wait = HTTPStatus(response.status_code), response.headers.get("retry-after", "")
        said = " ".join(said.split())[:_SHOWN_CHARS].rstrip(".")
        reason = f"HTTP {status.value} {status.phrase}{said and f' ({said})'}."
        if status == 401:
            return f"{reason} {SIGN_IN if uses_oauth(self._address) else 'Check its credentials.'}"
        return f"{reason} Try again in {wait[:10]} seconds." if wait.isdecimal() else reason


async def _start_of(response: httpx2.Response) -> bytes:
    body = b""
    with suppress(httpx2.RequestError):
        async for chunk in response.aiter_bytes():
            if len(body := body + chunk) >= _READ_BYTES:
                break
    await response.aclose()
    return body


def _error_in(body: bytes) -> tuple[object, str]:
    """The code and the words of a JSON-RPC error, an OAuth error or plain text. A web page gives neither."""
    try:
        document = json.loads(body)
        if isinstance(error := document.get("error"), dict):
            return error.get("code"), str(error.get("message", ""))
        return None, str(document.get("error_description") or error or document.get("message") or "")
    except (ValueError, AttributeError, RecursionError):
        return None, "" if body.lstrip().startswith(b"<") else body.decode(errors="replace")
