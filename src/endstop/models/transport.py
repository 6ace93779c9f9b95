"""Connections that live as long as their event loop, and JSON to and from a server."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AsyncExitStack
from typing import Any, NamedTuple, TypeVar

from endstop.core.codec import Json, loads
from endstop.core.model import ModelError
from endstop.models.failures import brief

T = TypeVar("T")

MAX_RESPONSE_BYTES = 128 * 2**20  # a stream spends some 300 bytes on each token
MAX_EVENT_BYTES = 16 * 2**20

DONE = object()


class _OpenConnections(NamedTuple):
    stack: AsyncExitStack
    opened: dict[Hashable, Any]
    closer: AsyncGenerator[None, None]


_held: dict[asyncio.AbstractEventLoop, _OpenConnections] = {}


async def per_loop(key: Hashable, open: Callable[[AsyncExitStack], Awaitable[T]]) -> T:
    """What `open` gives, once for the running loop. The stack that it is handed unwinds when that loop shuts down."""
    loop = asyncio.get_running_loop()
    if loop not in _held:
        for closed in [each for each in list(_held) if each.is_closed()]:  # closed by hand, with no shutdown
            _held.pop(closed, None)
        stack = AsyncExitStack()
        _held[loop] = _OpenConnections(stack, {}, _close_at_shutdown(loop, stack))
        await anext(_held[loop].closer)
    held = _held[loop]
    if key not in held.opened:
        held.opened.setdefault(key, await open(held.stack))
    found: T = held.opened[key]
    return found


async def _close_at_shutdown(loop: asyncio.AbstractEventLoop, stack: AsyncExitStack) -> AsyncGenerator[None, None]:
    # A loop has no shutdown hook, but it does finish every async generator that was started on it.
    try:
        yield
    finally:
        _held.pop(loop, None)
        if not loop.is_closed():
            await stack.aclose()


def well_formed(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, which UTF-8 cannot carry and providers refuse."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def joined(pieces: list[str]) -> str:
    """Streamed pieces as one text, with a surrogate pair that fell across two of them made whole."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


async def read_events(chunks: AsyncIterator[bytes]) -> AsyncGenerator[tuple[Json, bool], None]:
    """Each JSON value in a response, and whether it is the whole response. A stream's `[DONE]` is `DONE`.

    The SDKs' decoders do not serve: they round numbers, see nothing in a plain reply from a server that ignores
    `stream`, and lose a last event that has no blank line after it.
    """
    data: list[bytes] = []
    other = bytearray()
    name, streaming = b"", False
    async for line in _lines(chunks):
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.strip())
            streaming = True
        elif field == b"event":
            name = value.strip()
        elif not line:
            if any(data) and name != b"ping" and data != [b"null"]:  # keep-alives, which need not hold JSON
                yield _event(name, b"\n".join(data)), False
            data, name = [], b""
        elif field == b"error":  # older builds of llama-server
            yield _event(field, value), False
        elif field and not streaming:
            other += line
    if other.strip() and not streaming:
        yield _parsed(bytes(other)), True


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    rest, total = bytearray(), 0
    async for chunk in chunks:
        total += len(chunk)
        if total > MAX_RESPONSE_BYTES or len(rest) > MAX_EVENT_BYTES:
            limits = f"{MAX_RESPONSE_BYTES // 2**20} MiB in all, or {MAX_EVENT_BYTES // 2**20} MiB in one line"
            raise ModelError(f"sent more than {limits}. Give the model max_tokens=.")
        rest += chunk
        if b"\n" in chunk:
            *whole, rest = rest.split(b"\n")
            for line in whole:
                yield bytes(line).removesuffix(b"\r").removeprefix(b"\xef\xbb\xbf")
    yield bytes(rest).strip()
    yield b""


def _event(name: bytes, data: bytes) -> Json:
    if name == b"error" and not data.lstrip().startswith(b"{"):
        return {"error": data.decode(errors="replace")}
    if data == b"[DONE]":
        return DONE
    value = _parsed(data)
    return {"error": value} if name == b"error" and not value.get("error") else value


def _parsed(data: bytes) -> Json:
    try:
        return loads(data.decode("utf-8", "surrogatepass"))
    except ValueError:
        found = brief(data[:200].decode(errors="replace"))
        raise ModelError(f"sent something that is not whole JSON: {found}", retry=True) from None
