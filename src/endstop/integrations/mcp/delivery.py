"""Learns whether the answer to a request was written to its client's connection, or was lost."""

from collections.abc import Callable
from typing import Any, Self

from mcp import types
from mcp.shared.message import SessionMessage

from endstop.integrations.mcp.approvals import Context

_SCOPE_KEY = "endstop.delivery"


class Delivery:
    """One request's answer. `succeeded` is `None` until that is known, and the first word stands."""

    def __init__(self) -> None:
        self.succeeded: bool | None = None
        self._callbacks: list[Callable[[bool], object]] = []

    def on_end(self, callback: Callable[[bool], object]) -> None:
        if self.succeeded is None:
            self._callbacks.append(callback)
        else:
            callback(self.succeeded)

    def end(self, succeeded: bool) -> None:
        if self.succeeded is None:
            self.succeeded = succeeded
            while self._callbacks:
                self._callbacks.pop(0)(succeeded)


class Deliveries:
    """The deliveries of the requests in flight."""

    def __init__(self) -> None:
        self._by_id: dict[object, Delivery] = {}

    def expect(self, context: Context) -> Delivery:
        if context.request is not None:
            found: Delivery = context.request.scope[_SCOPE_KEY]
            return found
        self.end(id := context.request_id, False)  # a client that uses an id twice cannot tell the answers apart
        delivery = self._by_id[id] = Delivery()
        delivery.on_end(lambda _: self._by_id.pop(id))
        return delivery

    def end(self, id: object, succeeded: bool) -> None:
        if delivery := self._by_id.get(id):
            delivery.end(succeeded)


class ReportingStream:
    """A stream of messages to a client that reports each answer once it has been sent."""

    def __init__(self, stream: Any, deliveries: Deliveries) -> None:
        self._stream, self._deliveries = stream, deliveries

    async def send(self, sent: SessionMessage) -> None:
        succeeded = False
        try:
            await self._stream.send(sent)
            succeeded = isinstance(sent.message, types.JSONRPCResponse)
        finally:
            if isinstance(sent.message, types.JSONRPCResponse | types.JSONRPCError):
                self._deliveries.end(sent.message.id, succeeded)

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def reporting_app(app: Any) -> Any:
    """Wrap an ASGI application, so that it reports each answer once it has been sent."""

    async def reporting(scope: Any, receive: Any, send: Any) -> None:
        delivery = scope[_SCOPE_KEY] = Delivery()

        async def receiving() -> Any:
            if (message := await receive())["type"] == "http.disconnect":
                delivery.end(False)
            return message

        async def sending(message: Any) -> None:
            await send(message)
            if b'"result":' in message.get("body", b""):  # not at the stream's end, for which clients do not wait
                delivery.end(True)

        try:
            await app(scope, receiving, sending)
        finally:
            delivery.end(False)

    return reporting
