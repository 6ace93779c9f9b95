"""A request that changes something, caught on its way out. The approver sees it, and it is sent as it was caught."""

from base64 import b64decode
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from endstop.core.codec import Json, digest
from endstop.core.errors import ToolError
from endstop.worlds.web.network import FORM, PageRequest

MAX_BODY_BYTES = 20_000  # all of it is shown to a person

_ROUTINE = ("accept", "content-type", "cookie", "origin", "referer", "sec-", "upgrade-insecure-requests", "user-agent")


@dataclass(frozen=True)
class Submission:
    """A request that waits for approval.

    `key` is that of the call which it belongs to, and `page` is what the page said about it.
    """

    key: str
    request: PageRequest
    page: dict[str, Json]

    def shown(self) -> dict[str, Json]:
        request = self.request
        headers = {
            name: "(hidden)" if name == "authorization" else value
            for name, value in request.headers.items()
            if not name.startswith(_ROUTINE)
        }
        return {
            "sends": f"{request.method} {request.url}",
            **_content(request),
            **({"headers": headers} if headers else {}),
            "page_says": self.page,
            "checksum": digest([request.method, request.url, request.headers.get("content-type"), request.body]),
        }


def _content(request: PageRequest) -> dict[str, Json]:
    """Fields where they say all that the body does, and otherwise the body itself."""
    if request.media_type == FORM:
        try:
            pairs = parse_qsl(request.body, keep_blank_values=True, strict_parsing=True, errors="strict")
        except ValueError:
            return {"body": request.body}
        return {"fields": dict(pairs) if len(dict(pairs)) == len(pairs) else [list(pair) for pair in pairs]}
    return {"body": request.body}


def body_of(request: dict[str, Any]) -> str:
    """The body of a request that Chromium has paused, if a person could be shown all of it."""
    parts = request.get("postDataEntries") or ([{}] if request.get("hasPostData") else [])
    if not all("bytes" in part for part in parts):
        raise ToolError("The request holds a file or a stream, which cannot be shown for approval.")
    body = b"".join(b64decode(part["bytes"]) for part in parts)
    if len(body) > MAX_BODY_BYTES:
        raise ToolError(f"The request has {len(body)} bytes, and at most {MAX_BODY_BYTES} are shown for approval.")
    try:
        return body.decode()
    except UnicodeError:
        raise ToolError("The request is not UTF-8 text, so it cannot be shown for approval.") from None
