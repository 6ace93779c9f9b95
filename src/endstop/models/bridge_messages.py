"""Reads the messages of a Pydantic AI run, as `result.all_messages()` gives them."""

from collections.abc import Iterator

from pydantic_ai import messages as theirs

from endstop.core.messages import Call, Image, Message, Part, Text
from endstop.models.replies import parse_arguments


def from_pydantic_ai(message: object) -> Iterator[Message]:
    """Convert one of Pydantic AI's messages.

    Thinking is left out, since only the model that wrote it takes it back. Raises `ValueError` for other parts.
    """
    if isinstance(message, theirs.ModelResponse):
        said = (part for part in message.parts if not isinstance(part, theirs.ThinkingPart))
        yield Message("assistant", tuple(map(_part, said)))
    elif isinstance(message, theirs.ModelRequest):
        # A call's result must follow it at once.
        yield from sorted(map(_request, message.parts), key=lambda each: each.role != "tool")
    else:
        raise ValueError(f"expected a ModelRequest or a ModelResponse, found a {type(message).__name__}")


def _request(part: object) -> Message:
    match part:
        case theirs.SystemPromptPart(content=text):
            return Message("system", (Text(text),))
        case theirs.UserPromptPart(content=content):
            items = [content] if isinstance(content, str) else content
            return Message("user", tuple(_part(each) for each in items if not isinstance(each, theirs.CachePoint)))
        case theirs.ToolReturnPart():
            parts = (_part(each, trusted=False) for each in (part.model_response_str(), *part.files))
            return Message("tool", tuple(parts), call_id=part.tool_call_id, error=part.outcome != "success")
        case theirs.RetryPromptPart(tool_name=None):
            return Message("user", (Text(part.model_response()),))
        case theirs.RetryPromptPart():
            return Message("tool", (Text(part.model_response(), trusted=False),), call_id=part.tool_call_id, error=True)
    raise ValueError(f"it holds a {type(part).__name__}, which Endstop has no form for")


def _part(part: object, *, trusted: bool = True) -> Part:
    match part:
        case str(text) | theirs.TextPart(content=text):
            return Text(text, trusted=trusted)
        case theirs.ToolCallPart():
            return Call(part.tool_name, parse_arguments(part.args_as_json_str()), part.tool_call_id)
        case theirs.ImageUrl(url=url) | theirs.BinaryContent(is_image=True, data_uri=url):
            return Image(url, trusted=trusted)
    raise ValueError(f"it holds a {type(part).__name__}, which is neither text, an image nor a call")
