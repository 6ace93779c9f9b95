"""Keeps the JSON that an SDK made of a conversation, so that the next request has it encode only the newest messages.

Gemini's and Bedrock's SDKs convert and validate every message of every request. So they are given the messages from an
assistant's onward, after a stand-in, and the earlier JSON takes the stand-in's place as the request leaves. Only a hook
that has seen a request keeps anything, so a client with no hook is always given the whole conversation.
"""

import json
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from endstop.core.codec import Json
from endstop.core.messages import Image, Message
from endstop.core.transcript import Transcript

_KEPT = "the SDK's JSON for the messages before this one"
_sending: ContextVar["History | None"] = ContextVar("sending", default=None)


class History:
    """The messages from `start` on, of which those from `begin` on need encoding. `key` names all else that JSON
    depends on. `checksum` is that of the prompt up to `begin`.
    """

    def __init__(self, messages: Transcript, start: int, key: Hashable, checksum: int) -> None:
        self._messages, self._key = messages, (key, checksum)
        self.begin, self.checksum, self._json = start, checksum, b""
        self._next: tuple[int, int] | None = None
        for at in range(len(messages) - 1, start, -1):
            if (kept := messages[at].memo.get(_KEPT)) and kept[0] == (self._key, messages.digest(at)):
                self.begin, self.checksum, self._json = at, kept[1], kept[2]
                break
            messages[at].memo.pop(_KEPT, None)  # left from before the window moved

    @property
    def is_shortened(self) -> bool:
        return bool(self._json)

    @contextmanager
    def sending(self, rest: Sequence[Message], checksums: Sequence[int]) -> Iterator[None]:
        """`rest` is what the SDK gets from `begin` on, and `checksums` are those of the prompt before each."""
        if (at := _last_reply(rest)) and self.begin + at < len(self._messages):
            self._next = self.begin + at, checksums[at] if checksums else 0
        token = _sending.set(self)
        try:
            yield
        finally:
            _sending.reset(token)

    def completed(self, body: bytes | str, field: str) -> bytes:
        """The request's body with the whole conversation in `field`."""
        fields = json.loads(body)
        turns = fields.pop(field)[self.is_shortened :]
        whole = _joined(self._json, turns)
        if self._next:
            (at, checksum), self._next = self._next, None  # an SDK that asks again may have added turns
            last = max(at for at, turn in enumerate(turns) if turn["role"] != "user")
            before = _joined(self._json, [_without_cache_points(turn) for turn in turns[:last]])
            self._messages[self.begin].memo.pop(_KEPT, None)
            self._messages[at].memo[_KEPT] = (self._key, self._messages.digest(at)), checksum, before
        others = json.dumps(fields).encode()[1:]
        return b"".join([b'{"%s": [' % field.encode(), whole, b"], " if fields else b"]", others])


def _last_reply(messages: Sequence[Message]) -> int:
    """The place of the assistant's last message if that is sure to be the request's last such turn, or else 0."""
    at = max((at for at, each in enumerate(messages) if each.role == "assistant"), default=0)
    if not at or messages[at - 1].role == "assistant" or not (messages[at].calls or messages[at].text.strip()):
        return 0
    if any(each.role == "system" for each in messages):  # it may be moved out of the conversation
        return 0
    # Some of Bedrock's models need an assistant's turn between a result and a picture, or a user's words.
    after = messages[at + 1 :]
    is_plain = all(each.role == "tool" and not any(isinstance(p, Image) for p in each.parts) for each in after)
    return at if is_plain or all(each.role == "user" for each in after) else 0


def _joined(earlier: bytes, turns: list[Json]) -> bytes:
    return b", ".join(filter(None, [earlier, json.dumps(turns).encode()[1:-1]]))


def _without_cache_points(turn: Json) -> Json:
    """A turn less its cache points. Bedrock takes four, and each request sets its own."""
    return turn | {"content": [b for b in turn["content"] if "cachePoint" not in b]} if "content" in turn else turn


def complete_for_bedrock(params: dict[str, Any], **_: Any) -> None:
    """A handler for boto3's `before-call`, which comes before the request is signed."""
    if history := _sending.get():
        params["body"] = history.completed(params["body"], "messages")


def complete_for_google(request: Any) -> Any:
    """An `auth` function for httpx, which is its one hook that may replace a request."""
    if not ((history := _sending.get()) and request.url.path.lower().endswith("generatecontent")):
        return request
    headers = [(name, text) for name, text in request.headers.raw if name.lower() != b"content-length"]
    body = history.completed(request.content, "contents")
    return type(request)(request.method, request.url, headers=headers, content=body, extensions=request.extensions)
