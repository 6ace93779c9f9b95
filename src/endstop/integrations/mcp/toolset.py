"""An MCP server's tools as Endstop tools."""

import asyncio
import os
import shlex
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Self

import httpx2
from mcp import types

from endstop.core.codec import Json, as_text
from endstop.core.errors import ToolError, UsageError, suggestion
from endstop.core.results import ToolEffect
from endstop.integrations.mcp.failures import check_write
from endstop.integrations.mcp.results import value_of
from endstop.integrations.mcp.servers import address_of, is_url
from endstop.integrations.mcp.upstream import CALL_SECONDS, Upstream
from endstop.integrations.mcp.visibility import may_be_called
from endstop.policy import Policy
from endstop.runtime.setup import PolicySource, as_policy
from endstop.tools.tool import AnyTool, Tool, ToolContext

Send = Callable[[dict[str, Json], ToolContext], Awaitable[types.CallToolResult]]

READ_RESOURCE = types.Tool(
    name="resources.read",
    input_schema={"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
)
GET_PROMPT = types.Tool(
    name="prompts.get",
    input_schema={"type": "object", "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}}},
)


def make_tool(name: str, definition: types.Tool, policy: Policy | None, timeout: float | None, send: Send) -> AnyTool:
    """A tool whose calls go to `send`. Only the policy can make it less than a write, never the server's word."""
    rules = policy.rules_for(name) if policy else None
    is_own = definition is READ_RESOURCE or definition is GET_PROMPT
    effect = rules.effect if rules and rules.listed else "read" if is_own else "write"
    return Tool(
        _handler(send, effect),
        name=name,
        description=definition.description or definition.title or "",
        schema=definition.input_schema,
        effect=effect,
        timeout=timeout,
    )


def with_sender(tool: AnyTool, send: Send) -> AnyTool:
    """A copy of `tool` with another sender. It shares the compiled schema, so it is cheap enough for one call."""
    sending = copy(tool)
    sending.handler = copy(tool.handler)
    sending.handler.function = _handler(send, tool.effect)
    return sending


def _handler(send: Send, effect: ToolEffect) -> Callable[..., Awaitable[Json]]:
    async def handler(*, _endstop_context: ToolContext, **args: Json) -> Json:
        answer = await send(args, _endstop_context)
        if effect != "read":
            check_write(answer)
        if answer.is_error:
            raise ToolError(as_text(value_of(answer)))
        return value_of(answer)

    return handler


class MCPTools:
    """The tools of one MCP server, for `Agent(tools=...)` or `Gate(tools=...)`. This connects, and lists them.

    - `server`: a URL, a command line, or a list of a command's words. No shell is involved.
    - `policy`: gives each tool its effect, and leaves out those that it always denies. Without it, all are writes.
    - `only`: the tools to take, by the server's names. `prefix` goes before each name.
    - `env`, `cwd`: for a command, which otherwise gets few of this process's variables.
    - `headers`, `auth`: for a URL. Without credentials in either, those from `endstop login` are used.
    - `timeout`: seconds for each call.

    The connection serves any thread or event loop, until `close`, the end of a `with` block, or the end of the process.
    """

    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        policy: PolicySource | None = None,
        only: Iterable[str] | None = None,
        prefix: str = "",
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = CALL_SECONDS,
        auth: httpx2.Auth | None = None,
    ) -> None:
        rules, folder = as_policy(policy), cwd and os.fspath(cwd)
        address = address_of(_words(server), env=env or {}, headers=headers or {}, cwd=folder, prefix=prefix, auth=auth)
        self._upstream, self._loop = Upstream(address), asyncio.new_event_loop()
        # A loop of its own, since each `run_sync` has a new one and a server may keep state between calls.
        thread = threading.Thread(target=self._loop.run_forever, name="endstop-mcp", daemon=True)
        thread.start()
        self._finish = weakref.finalize(self, _stop, self._upstream, self._loop, thread)
        try:
            asyncio.run_coroutine_threadsafe(self._upstream.client(), self._loop).result()
            self._tools: list[AnyTool] = []
            for name, definition in self._chosen(only, rules).items():
                try:
                    self._tools.append(make_tool(name, definition, rules, timeout, self._sender(definition)))
                except UsageError as error:
                    if only is not None:
                        raise
                    self._upstream.leave_out(name, str(error))
        except BaseException:
            self.close()
            raise

    def _chosen(self, only: Iterable[str] | None, policy: Policy | None) -> dict[str, types.Tool]:
        listed = self._upstream.tools
        if only is None:
            return {name: each for name, each in listed.items() if may_be_called(name, policy)}
        wanted, known = {only} if isinstance(only, str) else set(only), {each.name for each in listed.values()}
        for name in sorted(wanted - known):
            raise UsageError(f"The MCP server {self._upstream.name!r} has no tool {name!r}. {suggestion(name, known)}")
        return {name: each for name, each in listed.items() if each.name in wanted}

    def _sender(self, definition: types.Tool) -> Send:
        async def send(args: dict[str, Json], context: ToolContext) -> types.CallToolResult:
            if not self._finish.alive:
                raise ToolError(f"The connection to the MCP server {self._upstream.name!r} has been closed.")
            call = self._upstream.call(definition, args, context.key)
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self._loop))

        return send

    def __iter__(self) -> Iterator[AnyTool]:
        return iter(self._tools)

    def close(self) -> None:
        """End the connection, and the server if it is a command."""
        self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


def _words(server: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    if not isinstance(server, str):
        return [os.fspath(word) for word in server]
    try:
        return [server] if is_url(server) else shlex.split(server)
    except ValueError as error:
        raise UsageError(f"The server's command cannot be split into words: {error}. Give it as a list.") from None


def _stop(upstream: Upstream, loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    async def finish() -> None:
        await upstream.close()
        if calls := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(calls, timeout=1)
        loop.stop()

    asyncio.run_coroutine_threadsafe(finish(), loop)
    if thread is not threading.current_thread():
        thread.join()
        loop.close()
