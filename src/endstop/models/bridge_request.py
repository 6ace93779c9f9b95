"""One request through Pydantic AI: Endstop's messages to its types, and its response and errors back."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from pydantic_ai import direct, exceptions
from pydantic_ai import messages as theirs
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from endstop.core.codec import Json, dumps, jsonable, loads
from endstop.core.messages import Call, Image, Message, Reasoning, Text
from endstop.core.model import ModelError
from endstop.core.outcome import Usage
from endstop.models.bridge_history import History
from endstop.models.failures import Unusable, brief, failure, refusal, too_long, unfinished
from endstop.models.prompt_rewrites import (
    checksum_of,
    closing,
    opening,
    split_instructions,
    with_calls_as_text,
    without_stale_thinking,
)
from endstop.models.remote import Attempt, count, proposed, wire_name
from endstop.models.replies import CUT
from endstop.models.schemas import enforceable, in_words, tool_parameters
from endstop.models.transport import well_formed

# What a provider attaches to a part and wants back, such as Gemini's thought signature on a call.
_CARRIED = ("id", "signature", "provider_name", "provider_details")
_EMPTY = "(empty)"  # Bedrock refuses blank text


async def ask(
    model: Model, attempt: Attempt, settings: dict[str, Any], *, stream: bool, structured: bool, owner: Hashable
) -> None:
    """Send one request through Pydantic AI.

    `owner` stands for how `model` is connected. What its SDK has encoded is used again only for the same.
    """
    request = attempt.request
    schema, after = request.options.schema, []
    tools = [
        ToolDefinition(
            name=wire_name(t.name),
            description=_plain(t.description),
            parameters_json_schema=_plain(tool_parameters(t.parameters, {})),
        )
        for t in request.tools
    ]
    parameters = ModelRequestParameters(function_tools=tools)
    if schema and structured and schema.get("type") == "object" and enforceable(model, _plain(schema)):
        parameters.output_mode, parameters.output_object = "native", OutputObjectDefinition(_plain(schema), "answer")
    elif schema:
        after.append(in_words(schema))
    if model.profile.get("anthropic_disallows_sampling_settings"):  # or each request would warn of it
        settings.pop("temperature", None)
    given: dict[str, Any] = {"model_settings": cast(ModelSettings, settings), "model_request_parameters": parameters}
    try:
        with _prompt(model, attempt, after, owner) as history:
            if stream and request.on_text:
                response = await _streamed(model, history, given, attempt)
            else:
                response = await direct.model_request(model, history, instrument=False, **given)
                attempt.show(response.text or "")
    except (exceptions.AgentRunError, exceptions.UserError) as error:
        raise _classified(error) from None
    _take(response, attempt)


@contextmanager
def _prompt(
    model: Model, attempt: Attempt, after: list[Message], owner: Hashable
) -> Iterator[list[theirs.ModelMessage]]:
    """The messages to give Pydantic AI. Those that the SDK has encoded before are added as the request leaves."""
    messages, tools = attempt.request.messages, attempt.request.tools
    instructions, start = split_instructions(messages)
    as_text = model.system == "bedrock" and not tools  # Converse takes tool blocks only beside a list of tools
    binds = model.profile.get("anthropic_binds_thinking_blocks")
    history = History(messages, start, (owner, as_text), checksum_of(instructions, tools) if binds else 0)
    rest = [*messages[history.begin :], *after]
    rest = [*(with_calls_as_text(rest) if as_text else rest), *closing(rest)]
    first = opening(rest, 0)  # in a shortened history, this stands in for the earlier messages
    checksums = []
    if binds:
        attempt.prompt = history.checksum
        for message in () if history.is_shortened else first:
            attempt.prompt, _ = without_stale_thinking(attempt.prompt, message)
        for at, message in enumerate(rest):
            checksums.append(attempt.prompt)
            attempt.prompt, rest[at] = without_stale_thinking(attempt.prompt, message)
    with history.sending(rest, checksums):
        yield list(_history([*messages[:start], *first, *rest], attempt.source))


async def _streamed(
    model: Model, history: list[theirs.ModelMessage], given: dict[str, Any], attempt: Attempt
) -> theirs.ModelResponse:
    async with direct.model_request_stream(model, history, instrument=False, **given) as events:
        async for event in events:
            _watch(event, attempt)
        response = events.get()
    # Pydantic AI makes up a finish reason for a chat stream that breaks off. xAI's is real, but not kept raw.
    if response.finish_reason in ("stop", "tool_call") and model.system != "xai" and not _raw_reason(response):
        raise unfinished()
    return response


def _watch(event: object, attempt: Attempt) -> None:
    if isinstance(event, theirs.PartStartEvent) and isinstance(event.part, theirs.TextPart):
        text = event.part.content
    elif isinstance(event, theirs.PartDeltaEvent) and isinstance(event.delta, theirs.TextPartDelta):
        text = event.delta.content_delta
    else:
        return
    attempt.heard += len(text)
    attempt.show(text)


def _classified(error: Exception) -> Exception:
    said = brief(str(getattr(error, "message", error)))
    if isinstance(error, exceptions.ContentFilterError):
        return refusal(said)
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return too_long(said)
    if isinstance(error, exceptions.OutputTokenLimitExceeded):
        return Unusable(CUT)
    if isinstance(error, exceptions.ModelQuotaExceededError | exceptions.UserError):
        return ModelError(f"failed: {said}")
    if isinstance(error, exceptions.ModelHTTPError):
        return failure(error.body or said, error.status_code, error.headers)
    hopeless = isinstance(error, exceptions.ModelRequestRejectedError)
    return ModelError(f"failed: {said}", retry=not hopeless, wait=getattr(error, "retry_after", None))


def _raw_reason(response: theirs.ModelResponse) -> str:
    details = response.provider_details or {}
    return str(details.get("refusal") or details.get("finish_reason") or details.get("block_reason") or "")


def _take(response: theirs.ModelResponse, attempt: Attempt) -> None:
    usage, reason = response.usage, _raw_reason(response)
    attempt.model = response.model_name or ""
    attempt.usage = Usage(
        input_tokens=count(usage.input_tokens),
        output_tokens=count(usage.output_tokens),
        cache_read_tokens=count(usage.cache_read_tokens),
        cache_write_tokens=count(usage.cache_write_tokens),
    )
    if response.finish_reason == "content_filter":
        raise refusal(reason)
    if reason == "model_context_window_exceeded":
        raise too_long("the context window filled up in mid-reply.")
    if "malformed" in reason.lower():
        raise Unusable("Your tool call was malformed.")
    if response.finish_reason in ("error", None):  # some providers stream even when asked not to, so it may be cut
        raise unfinished(reason or response.finish_reason or "no finish reason came")
    if response.finish_reason == "length":
        attempt.parts.append(Text(response.text or ""))
        raise Unusable(CUT)
    real = {wire_name(tool.name): tool.name for tool in attempt.request.tools}
    for part in response.parts:
        carried = jsonable({name: value for name in _CARRIED if (value := getattr(part, name, None))})
        if isinstance(part, theirs.ThinkingPart):
            attempt.parts.append(Reasoning(part.content, source=attempt.source, data={"thinking": carried}))
        elif isinstance(part, theirs.TextPart | theirs.ToolCallPart):
            if carried:
                attempt.parts.append(Reasoning("", source=attempt.source, data={"next": carried}))
            attempt.parts.append(
                Text(part.content)
                if isinstance(part, theirs.TextPart)
                else proposed(real.get(part.tool_name, part.tool_name), part.args, part.tool_call_id)
            )


def _history(messages: Iterable[Message], source: str) -> Iterator[theirs.ModelMessage]:
    tools: dict[str, str] = {}
    said: list[theirs.ModelRequestPart] = []
    for message in messages:
        if message.role == "assistant":
            if said:
                yield theirs.ModelRequest(said)
            yield theirs.ModelResponse(list(_response_parts(message, source)) or [theirs.TextPart(_EMPTY)])
            said, tools = [], {call.id: wire_name(call.tool) for call in message.calls}
        elif message.role == "tool":
            tool, id = tools.get(message.call_id, "unknown"), wire_name(message.call_id)
            said.append(
                theirs.ToolReturnPart(tool, _content(message), id, outcome="failed" if message.error else "success")
            )
        elif message.role == "system":
            said.append(theirs.SystemPromptPart(well_formed(message.text)))
        else:
            said.append(theirs.UserPromptPart(_content(message)))
    if said:
        yield theirs.ModelRequest(said)


def _response_parts(message: Message, source: str) -> Iterator[theirs.ModelResponsePart]:
    carried: dict[str, Json] = {}
    for part in message.parts:
        if isinstance(part, Reasoning) and part.source == source:
            carried = part.data.get("next", {})
            if "thinking" in part.data:
                yield theirs.ThinkingPart(well_formed(part.text), **part.data["thinking"])
        elif isinstance(part, Text) and part.text.strip():
            yield theirs.TextPart(well_formed(part.text), **carried)
            carried = {}
        elif isinstance(part, Call):
            yield theirs.ToolCallPart(wire_name(part.tool), _plain(part.args), wire_name(part.id), **carried)
            carried = {}


def _content(message: Message) -> Any:
    if not any(isinstance(part, Image) for part in message.parts):
        return well_formed(message.text) if message.text.strip() else _EMPTY
    return [
        _image(part.url) if isinstance(part, Image) else well_formed(part.text)
        for part in message.parts
        if isinstance(part, Image) or (isinstance(part, Text) and part.text.strip())
    ]


def _image(url: str) -> theirs.BinaryContent | theirs.ImageUrl:
    return theirs.BinaryContent.from_data_uri(url) if url.startswith("data:") else theirs.ImageUrl(url)


def _plain(value: Json) -> Json:
    """A copy that any SDK can encode, with no `Decimal` and no lone surrogate."""
    return loads(well_formed(dumps(value, exact_as_text=True)))
