"""Models for tests of control flow."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from endstop.core.codec import jsonable
from endstop.core.errors import UsageError
from endstop.core.messages import Call, Message, Text
from endstop.core.model import Model, ModelError, ModelRequest, Price, Reply

Said = str | Call | Sequence[Call | str] | Reply


def call(tool: str, /, **args: object) -> Call:
    """A tool call, for a test's model to propose."""
    if not isinstance(tool, str):
        raise UsageError(f"call() takes a tool's name, as in call('refund', amount=5), not {tool!r}.")
    return Call(tool, jsonable(args))


def _part(said: object, id: str) -> Text | Call:
    if isinstance(said, Call):
        return Call(said.tool, said.args, said.id or id)
    if not isinstance(said, str):
        raise UsageError(f"A FunctionModel returns text, call(...) or a list of calls, not {said!r}.")
    return Text(said)


class FunctionModel(Model):
    """A model whose replies a function gives.

    `function(messages)`, sync or async, returns text, a `call`, a list of them, or a whole `Reply`.
    """

    def __init__(
        self,
        function: Callable[[Sequence[Message]], Said | Awaitable[Said]],
        *,
        name: str = "function",
        price: Price | None = None,
    ) -> None:
        self.function, self.name, self.price = function, name, price

    async def complete(self, request: ModelRequest) -> Reply:
        said = self.function(request.messages)
        if inspect.isawaitable(said):
            said = await said
        if not isinstance(said, Reply):
            items: Sequence[Any] = said if isinstance(said, list | tuple) else [] if said is None else [said]
            parts = [_part(item, f"call-{len(request.messages)}-{at}") for at, item in enumerate(items)]
            said = Reply(Message("assistant", tuple(parts)))
        if request.on_text and said.text:
            request.on_text(said.text)
        return said


class ScriptedModel(FunctionModel):
    """Gives `replies` in order. It finds its place by counting its own messages, so it also works across a resume."""

    def __init__(self, *replies: Said, name: str = "script", price: Price | None = None) -> None:
        def next_reply(messages: Sequence[Message]) -> Said:
            place = sum(message.role == "assistant" for message in messages)
            if place >= len(replies):
                raise ModelError(f"The script has {len(replies)} replies, and the agent asked for another.")
            return replies[place]

        super().__init__(next_reply, name=name, price=price)
