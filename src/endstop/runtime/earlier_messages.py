"""Reads the messages of a chat that began elsewhere: `Message`s, Pydantic AI's, or OpenAI's chat completions dicts."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from endstop.core.codec import Json, dumps, loads, restore
from endstop.core.effects import ToolCall
from endstop.core.errors import CodecError, UsageError
from endstop.core.messages import Call, Image, Message, Part, Text
from endstop.core.results import ToolResult
from endstop.kernel.scope import Scope
from endstop.models.replies import parse_arguments
from endstop.runtime.engine.guards import judge
from endstop.runtime.engine.session import Session
from endstop.runtime.setup import Setup

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelMessage

EarlierMessage: TypeAlias = "Message | Mapping[str, Any] | ModelMessage"

MAX_CHARS = 100_000_000
_ROLES = ("system", "developer", "user", "assistant", "tool")


def read_earlier(setup: Setup, given: Iterable[EarlierMessage], instructions: str) -> tuple[Message, ...]:
    """The messages, with no secret and with a unique id for each call.

    They may have come from a client, so a system message can only repeat the run's `instructions`, and is left out.
    """
    if isinstance(given, str | Mapping | Message) or not isinstance(given, Iterable):
        raise UsageError("`messages` is a list, as in messages=[{'role': 'user', 'content': 'Hello.'}].")
    messages, size = [], 0
    used: set[str] = set()
    waiting: dict[str, str] = {}  # the calls with no result yet: each id as it was given, and as it is now
    for at, each in enumerate(given):
        try:
            for written in map(dumps, _messages(each)):
                if (size := size + len(written)) > MAX_CHARS:
                    raise ValueError(f"the messages have more than {MAX_CHARS} characters; give the latest ones")
                if (message := restore(Message, setup.scrub(loads(written)))).role != "system":
                    messages.append(_paired(message, waiting, used))
                elif message.text.strip() not in instructions:
                    raise ValueError(
                        "it is a system message that the instructions do not hold, and a history cannot add to them. "
                        "If you trust its text, give that as instructions=, and otherwise leave it out"
                    )
        except KeyError as error:
            raise UsageError(f"Cannot read messages[{at}]: it has no {error}.") from None
        except (ValueError, TypeError, AttributeError, CodecError) as error:
            raise UsageError(f"Cannot read messages[{at}]: {error}.") from None
    if waiting:
        raise UsageError(
            f"The last messages leave the call {next(iter(waiting))!r} with no result. Add it, or drop it."
        )
    return tuple(messages)


def _paired(message: Message, waiting: dict[str, str], used: set[str]) -> Message:
    """A message whose calls have unique ids, and whose result answers a call.

    Providers refuse a history in which a call is not followed by its result, or two calls have one id.
    """
    if message.role == "tool":
        if message.call_id not in waiting:
            raise ValueError(f"it answers the call {message.call_id!r}, which the assistant did not just make")
        return replace(message, call_id=waiting.pop(message.call_id))
    if waiting:
        raise ValueError(f"the call {next(iter(waiting))!r} before it has no result")
    for call in message.calls:
        if call.id in waiting or message.role != "assistant":
            raise ValueError("calls are the assistant's, and each in a message needs its own id")
        waiting[call.id] = call.id if call.id and call.id not in used else f"earlier-{len(used)}"
        used.add(waiting[call.id])
    parts = (replace(part, id=waiting[part.id]) if isinstance(part, Call) else part for part in message.parts)
    return replace(message, parts=tuple(parts))


def _messages(given: object) -> Iterable[Message]:
    if isinstance(given, Message | Mapping):
        return [given if isinstance(given, Message) else _message(given)]
    if type(given).__module__.startswith("pydantic_ai."):
        from endstop.models.bridge_messages import from_pydantic_ai

        return from_pydantic_ai(given)
    raise ValueError(f"expected a Message, a dict or a message of Pydantic AI's, found a {type(given).__name__}")


def _message(given: Mapping[str, Any]) -> Message:
    if (role := given["role"]) not in _ROLES:
        raise ValueError(f"its role is {role!r}, and not one of {', '.join(_ROLES)}")
    content = (given.get("content") or given.get("refusal")) if role == "assistant" else given["content"]
    if not isinstance(content, str | list | tuple | None):
        raise ValueError(f"its content is {content!r:.80}, and not text or a list of parts")
    parts = [_part(each, trusted=role != "tool") for each in ([content] if isinstance(content, str) else content or ())]
    if given.get("function_call"):
        raise ValueError("`function_call` is not read; give it as `tool_calls`")
    for call in given.get("tool_calls") or ():
        function = call["function"]
        parts.append(Call(str(function["name"]), parse_arguments(function.get("arguments")), str(call["id"])))
    call_id = str(given["tool_call_id"]) if role == "tool" else ""
    return Message("system" if role == "developer" else role, tuple(parts), call_id=call_id)


def _part(given: Any, *, trusted: bool) -> Part:
    match given:
        case str(text) | {"type": "text", "text": str(text)}:
            return Text(text, trusted=trusted)
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            return Image(url, trusted=trusted)
    raise ValueError(f"its content holds {str(given)[:80]}, which is neither text nor an image_url")


async def screened_result(session: Session, call: Call, message: Message) -> Message:
    """An earlier result as the guards leave it. One that they refuse, or want reviewed, is withheld."""
    value: Json = message.text
    if value.startswith(("{", "[")):
        with suppress(ValueError):
            value = loads(value)
    images = tuple(part for part in message.parts if isinstance(part, Image))
    result = ToolResult(call.tool, value=value, call_id=call.id, images=images)
    if message.error:
        result = replace(result, status="failed", value=None, reason=message.text)
    judgement = await judge(session, "result", "", Scope(), result, ToolCall(call.tool, call.args, call_id=call.id))
    if judgement.refusal or judgement.review:
        return result.withheld("A guard did not pass it.").message
    left: ToolResult = replace(judgement.subject, notes=judgement.notes)
    return message if left == result else left.message
