"""Passes on all but tools: prompts, resources, completions, and news of changes. `resources` gates the first two."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
from mcp import Client, MCPError, types
from mcp.server import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ResourceUpdated, ServerEvent, event_to_notification
from mcp.shared.uri_template import UriTemplate
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from endstop.integrations.mcp.approvals import Context
from endstop.integrations.mcp.compat import all_pages
from endstop.integrations.mcp.resources import GuardedResources
from endstop.integrations.mcp.toolset import GET_PROMPT, READ_RESOURCE
from endstop.integrations.mcp.upstream import Unreachable, Upstream

R = TypeVar("R", bound=types.Result)

_MAX_QUEUED = 1024


class Passthrough:
    _resources: GuardedResources  # given by `install`

    def __init__(self) -> None:
        self.upstreams: Sequence[Upstream] = ()
        self._bus = InMemorySubscriptionBus()
        self._listen = ListenHandler(self._bus)
        self._publishing: set[asyncio.Task[None]] = set()
        self._watches: dict[tuple[int, str], asyncio.Task[None]] = {}  # of older clients, by connection and URI
        self._watchers: dict[str, int] = {}

    def publish(self, event: ServerEvent) -> None:
        self._publishing.add(task := asyncio.create_task(self._bus.publish(event)))
        task.add_done_callback(self._publishing.discard)

    def close(self) -> None:
        self._listen.close()

    def install(self, server: Server[Any], resources: GuardedResources) -> None:
        """Offer what at least one server offers."""
        self._resources = resources
        add, page = server.add_request_handler, types.PaginatedRequestParams
        add("subscriptions/listen", types.SubscriptionsListenRequestParams, self._notify_newer_client)
        server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._notify_older_client
        )
        if self._offering("prompts"):
            add("prompts/list", page, self._list_prompts)
            add("prompts/get", types.GetPromptRequestParams, self._get_prompt)
        if offering := self._offering("resources"):
            add("resources/list", page, self._list_resources)
            add("resources/templates/list", page, self._list_templates)
            add("resources/read", types.ReadResourceRequestParams, self._read_resource)
        if any(map(_can_watch, offering)):
            add("resources/subscribe", types.SubscribeRequestParams, self._subscribe)
            add("resources/unsubscribe", types.UnsubscribeRequestParams, self._unsubscribe)
        if self._offering("completions"):
            add("completion/complete", types.CompleteRequestParams, self._complete)

    def _offering(self, capability: str) -> list[Upstream]:
        return [each for each in self.upstreams if getattr(each.capabilities, capability) is not None]

    async def _listed(self, field: str) -> list[tuple[Upstream, Any]]:
        """What all the servers list. One server that fails does not hide what the others have."""
        found: list[tuple[Upstream, Any]] = []
        offering = self._offering("prompts" if field == "prompts" else "resources")
        for upstream in offering:
            try:
                fetch = getattr(await _connected(upstream), f"list_{field}")
                found += [(upstream, item) for item in await all_pages(fetch, field)]
            except MCPError:
                if len(offering) == 1:
                    raise
        return found

    async def _list_prompts(self, context: Context, params: object) -> types.ListPromptsResult:
        named: dict[str, types.Prompt] = {}
        for upstream, prompt in await self._listed("prompts") if self._resources.are_shown(context, GET_PROMPT) else ():
            name = upstream.address.prefix + prompt.name
            named.setdefault(name, prompt.model_copy(update={"name": name}))
        return types.ListPromptsResult(prompts=list(named.values()))

    async def _list_resources(self, context: Context, params: object) -> types.ListResourcesResult:
        listed = await self._listed("resources") if self._resources.are_shown(context) else []
        return types.ListResourcesResult(resources=[item for _, item in listed])

    async def _list_templates(self, context: Context, params: object) -> types.ListResourceTemplatesResult:
        listed = await self._listed("resource_templates") if self._resources.are_shown(context) else []
        return types.ListResourceTemplatesResult(resource_templates=[item for _, item in listed])

    async def _prompt(self, name: str) -> tuple[Upstream, str]:
        if len(offering := self._offering("prompts")) == 1:
            return offering[0], name.removeprefix(offering[0].address.prefix)
        for upstream, prompt in await self._listed("prompts"):
            if upstream.address.prefix + prompt.name == name:
                return upstream, prompt.name
        raise MCPError(types.INVALID_PARAMS, f"No server has the prompt {name[:200]!r}.")

    async def _owner(self, uri: str) -> Upstream:
        """The server that has a resource. A URI goes only to the server that lists it, or a template for it."""
        if len(offering := self._offering("resources")) == 1:
            return offering[0]
        for upstream, resource in await self._listed("resources"):
            if resource.uri == uri:
                return upstream
        for upstream, template in await self._listed("resource_templates"):
            with suppress(ValueError):
                if template.uri_template == uri or UriTemplate.parse(template.uri_template).match(uri) is not None:
                    return upstream
        raise MCPError(types.INVALID_PARAMS, f"No server has the resource {uri[:200]!r}.")

    async def _get_prompt(self, context: Context, params: types.GetPromptRequestParams) -> types.Result:
        async def fetch(name: str, arguments: dict[str, str] | None) -> types.GetPromptResult:
            upstream, name = await self._prompt(name)
            request = types.GetPromptRequest(params=types.GetPromptRequestParams(name=name, arguments=arguments))
            return await _forward(context, upstream, request, types.GetPromptResult)

        return await self._resources.get_prompt(context, params, fetch)

    async def _read_resource(self, context: Context, params: types.ReadResourceRequestParams) -> types.Result:
        async def fetch(uri: str) -> types.ReadResourceResult:
            request = types.ReadResourceRequest(params=types.ReadResourceRequestParams(uri=uri))
            return await (await _connected(await self._owner(uri))).session.send_request(
                request, types.ReadResourceResult
            )

        return await self._resources.read(context, params, fetch)

    def _check_shown(self, context: Context, kind: types.Tool = READ_RESOURCE) -> None:
        if not self._resources.are_shown(context, kind):
            raise MCPError(types.INVALID_PARAMS, f"The policy does not allow {kind.name}.")

    async def _complete(self, context: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
        if isinstance(about := params.ref, types.PromptReference):
            self._check_shown(context, GET_PROMPT)
            upstream, name = await self._prompt(about.name)
            about = about.model_copy(update={"name": name})
        else:
            self._check_shown(context)
            upstream = await self._owner(about.uri)
        if upstream.capabilities.completions is None:
            return types.CompleteResult(completion=types.Completion(values=[]))
        request = types.CompleteRequest(params=params.model_copy(update={"ref": about, "meta": None}))
        return await _forward(context, upstream, request, types.CompleteResult)

    @asynccontextmanager
    async def _watching(self, context: Context, uri: str) -> AsyncIterator[None]:
        """Subscribe to a resource. While this lasts, the resource's server tells of its changes."""
        self._check_shown(context)
        if not _can_watch(upstream := await self._owner(uri)):
            raise MCPError(types.INVALID_PARAMS, f"The server of {uri[:200]!r} does not tell of changes.")
        client = await _connected(upstream)
        if client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            async with client.listen(resource_subscriptions=[uri]):
                yield
            return
        session = client.session
        await session.send_request(types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri)), types.Result)
        self._watchers[uri] = self._watchers.get(uri, 0) + 1
        try:
            yield
        finally:
            if (others := self._watchers.pop(uri) - 1) > 0:
                self._watchers[uri] = others
            else:
                with suppress(MCPError), anyio.CancelScope(shield=True):
                    request = types.UnsubscribeRequest(params=types.UnsubscribeRequestParams(uri=uri))
                    await session.send_request(request, types.Result, 5)

    async def _notify_newer_client(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.Result:
        async with AsyncExitStack() as stack:
            honoured = []
            for uri in params.notifications.resource_subscriptions or ():
                with suppress(MCPError):
                    await stack.enter_async_context(self._watching(context, uri))
                    honoured.append(uri)
            params.notifications.resource_subscriptions = honoured
            return await self._listen(context, params)

    async def _notify_older_client(self, context: Context, params: object) -> None:
        """Send news of changes to an older client.

        Before revision 2026-07-28 a client hears of changes unasked. This lasts as long as its connection.
        """
        queue: asyncio.Queue[ServerEvent] = asyncio.Queue()
        stop = self._bus.subscribe(lambda event: queue.put_nowait(event) if queue.qsize() < _MAX_QUEUED else None)
        connection = _connection(context)
        try:
            while event := await queue.get():
                if not isinstance(event, ResourceUpdated) or (connection, event.uri) in self._watches:
                    await context.session.send_notification(event_to_notification(event, {}))
        finally:
            stop()
            for key in [key for key in self._watches if key[0] == connection]:
                self._watches.pop(key).cancel()

    async def _subscribe(self, context: Context, params: types.SubscribeRequestParams) -> types.EmptyResult:
        began = asyncio.get_running_loop().create_future()

        async def watch() -> None:
            try:
                async with self._watching(context, params.uri):
                    began.set_result(None)
                    await asyncio.Event().wait()
            except Exception as error:
                if not began.done():
                    began.set_exception(error)

        await self._unsubscribe(context, params)
        self._watches[_connection(context), params.uri] = asyncio.create_task(watch())
        await began
        return types.EmptyResult()

    async def _unsubscribe(self, context: Context, params: Any) -> types.EmptyResult:
        if watch := self._watches.pop((_connection(context), params.uri), None):
            watch.cancel()
        return types.EmptyResult()


def _connection(context: Context) -> int:
    return id(context.session.client_params)  # each request has its own session, but they share the handshake


def _can_watch(upstream: Upstream) -> bool:
    return bool(upstream.capabilities.resources and upstream.capabilities.resources.subscribe)


async def _connected(upstream: Upstream) -> Client:
    try:
        return await upstream.client()
    except Unreachable as error:
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None


async def _forward(context: Context, upstream: Upstream, request: Any, kind: type[R]) -> R:
    progress = context.session.report_progress if context.meta and "progress_token" in context.meta else None
    result = await (await _connected(upstream)).session.send_request(request, kind, progress_callback=progress)
    if result.meta:
        result.meta.pop(types.SERVER_INFO_META_KEY, None)
    return result
