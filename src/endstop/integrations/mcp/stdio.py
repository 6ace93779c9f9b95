"""Standard input and output on the event loop. By itself the SDK crosses to a thread three times for each call."""

import asyncio
import os
import signal
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, redirect_stdout, suppress
from typing import Any

import anyio
from mcp import stdio_server
from mcp.shared.message import SessionMessage

from endstop.integrations.mcp.address import MAX_MESSAGE_BYTES
from endstop.integrations.mcp.upstream import log


@asynccontextmanager
async def standard_streams() -> AsyncIterator[Any]:
    """The streams of messages from and to the client. On pipes, SIGTERM ends the input as closing it does."""
    if not _are_own_pipes():
        async with stdio_server() as streams:
            yield streams
        return
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MAX_MESSAGE_BYTES)
    incoming, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(os.dup(0), "rb"))
    outgoing, flow = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, os.fdopen(os.dup(1), "wb"))
    outgoing.set_write_buffer_limits(0)  # so that a flush means that all of it has left
    loop.add_signal_handler(signal.SIGTERM, incoming.close)
    lines: Any = _lines(reader)
    output: Any = _Output(asyncio.StreamWriter(outgoing, flow, None, loop))
    try:
        with redirect_stdout(sys.stderr):
            async with stdio_server(lines, output) as (messages, unused), unused:
                yield messages, output
    finally:
        incoming.close()
        outgoing.close()


def _are_own_pipes() -> bool:
    """Whether standard input and output are pipes of their own.

    A file cannot be waited on, and making a shared stream non-blocking would affect its other users.
    """
    try:
        found = [os.fstat(descriptor) for descriptor in (0, 1, 2)]
    except OSError:
        return False
    are_pipes = all(stat.S_ISFIFO(each.st_mode) or stat.S_ISSOCK(each.st_mode) for each in found[:2])
    return are_pipes and len({(each.st_dev, each.st_ino) for each in found}) == 3


async def _lines(reader: asyncio.StreamReader) -> AsyncIterator[str]:
    try:
        while line := await reader.readline():
            yield line.decode(errors="replace")
    except ValueError:
        log.error("The client sent a message of more than %d bytes, so its connection is closed.", MAX_MESSAGE_BYTES)
    except ConnectionError:
        pass


class _Output:
    """A file for the SDK's replies to malformed lines, and a stream whose `send` returns once a message has left."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        with suppress(ConnectionError):  # the client has left, which its end of input will tell
            await self._writer.drain()

    async def send(self, sent: SessionMessage) -> None:
        await self.write(sent.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n")
        try:
            await self._writer.drain()
        except ConnectionError:
            raise anyio.BrokenResourceError from None

    async def aclose(self) -> None:
        pass
