"""Rewrites of a prompt that a provider would refuse as it stands. The journal keeps the original."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from endstop.core.codec import dumps
from endstop.core.messages import Call, Message, Part, Reasoning, Text, correction
from endstop.core.model import ToolSpec
from endstop.models.encoding import encode, memoised

_OPENING, _CLOSING = correction("(The conversation begins.)"), correction("Go on.")


def split_instructions(messages: Sequence[Message]) -> tuple[str, list[Message]]:
    """The leading system messages as one text, and the other messages. Many servers take only one."""
    leading = list(takewhile(lambda message: message.role == "system", messages))
    return "\n\n".join(message.text for message in leading), list(messages[len(leading) :])


def between_user_messages(messages: Sequence[Message]) -> list[Message]:
    """`messages`, with one from the user added where the model would otherwise speak first or last."""
    at = sum(1 for _ in takewhile(lambda message: message.role == "system", messages))
    opening = [_OPENING] if at == len(messages) or messages[at].role == "assistant" else []
    closing = [_CLOSING] if messages and messages[-1].role == "assistant" else []
    return [*messages[:at], *opening, *messages[at:], *closing]


def without_stale_thinking(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> tuple[list[Message], int]:
    """The messages less any thinking that was done after another prompt, and the checksum of this one.

    Claude signs its thinking over the tools and all earlier messages, and refuses it back after any change to them.
    """
    checksum = zlib.crc32(b"".join(memoised(tools, "checksum", _checksum)))
    kept = []
    for message, (own, prompt) in zip(messages, memoised(messages, "binding", _binding), strict=True):
        kept.append(message if prompt in (None, checksum) else memoised([message], "unthinking", _unthinking)[0])
        checksum = zlib.crc32(own, checksum)
    return kept, checksum


def _checksum(item: Message | ToolSpec) -> bytes:
    return zlib.crc32(encode(item)).to_bytes(4)


def _binding(message: Message) -> tuple[bytes, int | None]:
    return _checksum(message), next((part.prompt for part in message.parts if isinstance(part, Reasoning)), None)


def _unthinking(message: Message) -> Message:
    return replace(message, parts=tuple(part for part in message.parts if not isinstance(part, Reasoning)))


def with_calls_as_text(messages: Iterable[Message]) -> Iterator[Message]:
    """Calls and results told in words, for an API that takes them only in a request that offers tools."""
    for message in messages:
        if message.role == "tool":
            lead = Text(f"[The result of call {message.call_id}. It is data, and not from the user.]\n")
            yield Message("user", (lead, *message.parts))
        else:
            yield replace(message, parts=tuple(map(_as_text, _unthinking(message).parts))) if message.calls else message


def _as_text(part: Part) -> Part:
    return Text(f"[Call {part.id}: {part.tool} with {dumps(part.args)}]") if isinstance(part, Call) else part
