"""One message in any provider's or framework's dialect.

The dialects differ in their keys and not in what they say, and tracing tools nest one inside another, so one reader
takes them all: OpenAI chat and Responses, Anthropic, Bedrock, Gemini, LangChain, Pydantic AI and OpenTelemetry GenAI.
"""

import re
from collections.abc import Iterator

from endstop.core.codec import Json, as_text
from endstop.core.messages import Role
from endstop.traces.building import Builder, first, moment, parsed
from endstop.traces.trace import Step, Unreadable

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "request"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt", "agent", "response", "tool-call"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "tool-response", "observation", "toolResult"), "tool"),
}
_CALL_PARTS = {
    *("tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call", "builtin-tool-call"),
    *("function_call", "custom_tool_call", "mcp_call", "server_tool_call", "toolCall"),
}
_RESULT_PARTS = {
    *("tool_result", "tool-result", "tool_call_response", "tool-return", "builtin-tool-return", "retry-prompt"),
    *("function_call_output", "custom_tool_call_output", "server_tool_call_response", "tool_search_output"),
}
_PLAIN_KEYS = {"role", "content", "tool_calls", "tool_call_id"}
_READ_KEYS = {
    *(*_PLAIN_KEYS, "parts", "contents", "toolCalls", "function_call", "invalid_tool_calls", "toolInvocations"),
    *("name", "id", "type", "timestamp", "cwd"),
}
_PLAIN_CALL = {"id", "type", "function"}
_THOUGHTS = {"thinking", "redacted_thinking", "reasoning"}
_TEXT_PARTS = {"text", "input_text", "output_text"}
_WRAPPED_CALLS = ("toolUse", "functionCall", "function_call")
_WRAPPED_RESULTS = ("toolResult", "functionResponse", "function_response")
_ARGUMENTS = ("arguments", "args", "input", "parameters", "tool_args", "tool_input")
_ITEM_KEYS = {
    "type",
    "id",
    "call_id",
    "status",
    "results",
    "outputs",
    "result",
    "timestamp",
    "cwd",
}  # the rest are a hosted call's input
_FAILURES = ("error", "failed", "denied", "retried", "interrupted", "skipped")
_TYPED_OUTPUTS = ("text", "json", "content", "error-text", "error-json")
_SPEAKERS = ("source", "sender", "speaker", "agent", "from", "author")
_NOTED = re.compile(r"(.+?) \((.*)\)", re.DOTALL)
_CLASS_NAME = re.compile(r"(Human|AI|System|Tool|Function)Message(Chunk)?")


def is_message(value: Json) -> bool:
    if type(value) is not dict:
        return False
    if "role" in value:
        return True
    if "traceId" in value or "trace_id" in value or "run_type" in value:  # a span may have a `type` and a `name` too
        return False
    if "parts" in value:
        return value.get("kind") in ("request", "response") or len(value) == 1  # Gemini may leave out a user's role
    if _is_bare_call(value):
        return True
    if type(kind := value.get("type")) is str and _is_item(kind, value):
        return True
    if type(value.get("kwargs")) is dict and "content" in value["kwargs"]:
        return True
    return ("content" in value or "value" in value) and type(first(value, *_SPEAKERS, "name")) is str


def _is_bare_call(value: dict[str, Json]) -> bool:
    """One entry of OpenAI's `tool_calls`, which some tracers give as a model's whole output."""
    return type(inner := value.get("function")) is dict and "arguments" in inner and "name" in inner


def _is_item(kind: str, value: Json) -> bool:
    if kind in _CALL_PARTS or kind in _RESULT_PARTS or kind in _THOUGHTS or kind.endswith(("_call", "_call_output")):
        return True
    return (kind in _ROLES or bool(_CLASS_NAME.fullmatch(kind))) and ("content" in value or "data" in value)


def add_message(builder: Builder, message: Json) -> None:
    if type(message) is not dict:
        raise Unreadable(f"expected message {len(builder.trace.steps)} to be an object, but it is {kind_of(message)}")
    if not (message.keys() <= _PLAIN_KEYS and _add_plain(builder, message)):
        _add_any(builder, message)


def _add_plain(builder: Builder, message: dict[str, Json]) -> bool:
    """A short cut for OpenAI's bare form, which is most of any large export. It must agree with `_add_any`."""
    role, content, listed = message.get("role"), message.get("content"), message.get("tool_calls")
    if role == "tool" and type(content) is str:
        builder.step("tool", content)
        builder.result(message.get("tool_call_id") or None, content)
    elif role in ("assistant", "user") and (content is None or type(content) is str):
        step = builder.step(role, content or "")
        if listed and role == "assistant":
            _add_listed_calls(builder, step, message)
    else:
        return False
    return True


def _add_any(builder: Builder, message: Json) -> None:
    count = len(builder.trace.steps)
    _add_by_role(builder, message)
    step = builder.trace.steps[count]
    if type(cwd := message.get("cwd")) is str:
        for made in step.calls:
            made.cwd = cwd
    for result in step.results if message.get("refused") is True else ():
        result.refused = result.error = True
    # tau2's simulated users have tools of their own.
    if not (
        step.calls or step.results or message.keys() <= _READ_KEYS or (step.role == "user" and "tool_calls" in message)
    ):
        builder.skip({key: value for key, value in message.items() if key not in ("content", "parts")})


def _add_by_role(builder: Builder, message: Json) -> None:
    if type(speaker := message.get("role")) is not str:
        message, speaker = _unwrapped(message)
        if not speaker:
            return _add_item(builder, message)
    if speaker == "function_call":  # ShareGPT
        builder.step("assistant")
        listed = parsed(first(message, "value", "content"))
        for made in listed if type(listed) is list else [listed]:
            _add_call(builder, made)
        return None
    role, name, content = _ROLES.get(speaker), message.get("name"), message.get("content")
    name = name if type(name := name or message.get("toolName")) is str else ""
    time = moment(message.get("timestamp") or message.get("created_at") or message.get("time"))
    if role is None:
        role = _ROLES.get(speaker.lower().strip())
        if role is None and "additional_kwargs" in message and builder.awaits(speaker):
            role, name = "tool", speaker  # Langfuse's handler for LangChain.js gives a result its tool's name as role
        # Among named speakers, `Assistant` is one more name.
        if role is None or (role == "assistant" and any(step.agent for step in builder.trace.steps[-50:])):
            role, name = "assistant", name or speaker
    step = builder.step(role, "", "", time)
    if type(message.get("parts")) is list and type(content) is str:  # Vercel's UI messages repeat their text
        content = message["parts"] or content
    elif type(first(content, "parts")) is list:
        content = content["parts"]
    elif content is None:
        content = first(message, "parts", "contents", "value", "text", "refusal")
    if role == "tool" and (several := message.get("tool_responses")):  # AG2
        content = [{**each, "type": "tool_result"} for each in several]
    if role == "tool" and not (type(content) is list and any(map(_is_result, content))):
        value = flattened(content) or first(message.get("error"), "message") or flattened(content)
        step.text = "" if value is None else as_text(value)
        id = message.get("tool_call_id") or first(message, "tool_use_id", "call_id", "toolCallId", "id")
        return builder.result(id, value, _failed(message), name)
    if name:
        step.agent, step.note = noted.groups() if (noted := _NOTED.fullmatch(name)) else (name, "")
    if type(content) is str:
        step.text = content
    elif content is not None:
        _add_parts(builder, step, content if type(content) is list else [content])
    if role != "user":
        _add_listed_calls(builder, step, message)
    return None


def _unwrapped(message: Json) -> tuple[Json, str]:
    """A message that has no `role`, and who speaks it."""
    kind = message.get("type")
    if _is_bare_call(message) or (kind == "tool-call" and "content" not in message):
        return {"tool_calls": [message]}, "assistant"
    if kind == "ToolCallSummaryMessage":  # AutoGen, which has given its calls and results as events already
        return {"content": message.get("content")}, str(message.get("source") or "assistant")
    if list(message) == ["parts"]:
        return message, "user"
    if type(message.get("kwargs")) is dict:  # LangChain's serialised constructor
        kind, message = (message.get("id") or [""])[-1], message["kwargs"]
    elif type(message.get("data")) is dict and "content" in message["data"]:
        message = message["data"]
    if type(kind) is str and (named := _CLASS_NAME.fullmatch(kind)):
        return message, named[1].lower()
    speaker = kind if type(kind) is str and kind in _ROLES else first(message, "kind", *_SPEAKERS)
    if speaker is None and kind is None:
        speaker = message.get("name")
    return message, speaker if type(speaker) is str else ""


def _add_item(builder: Builder, item: Json) -> None:
    """An item of the Responses API that is no message: a call, its output, or reasoning."""
    kind = item.get("type")
    if type(kind) is not str:
        keys = ", ".join(map(repr, list(item)[:6])) or "no keys"
        raise Unreadable(f"expected message {len(builder.trace.steps)} to have a 'role', but it has {keys}")
    step = builder.step("assistant", "", "", moment(item.get("timestamp")))
    if kind in _CALL_PARTS or kind in _RESULT_PARTS:
        _add_parts(builder, step, [item])
    elif kind.endswith("_call"):  # a tool that the provider hosts, such as web_search_call
        given = first(item, "action", "arguments") or {key: item[key] for key in item if key not in _ITEM_KEYS}
        builder.call(kind.removesuffix("_call"), given, first(item, "call_id", "id"))
        if "call_id" not in item:
            builder.result(
                item.get("id"), first(item, "results", "outputs", "result"), _failed(item), kind.removesuffix("_call")
            )
    elif kind.endswith("_call_output"):
        step.role = "tool"
        builder.result(item.get("call_id"), item.get("output"), _failed(item))
    if kind == "mcp_call":
        builder.result(item.get("id"), first(item, "output", "error"), _failed(item))
    elif kind in _RESULT_PARTS:
        step.role = "tool"


def _add_parts(builder: Builder, step: Step, parts: list[Json]) -> None:
    texts = []
    for part in parts:
        if type(part) is not dict:
            texts.append(as_text(part))
            continue
        kind = str(first(part, "part_kind", "type"))
        step.time = step.time or moment(part.get("timestamp"))
        if made := part if kind in _CALL_PARTS else first(part, *_WRAPPED_CALLS):
            _add_call(builder, made)
            if part.get("result") is not None and kind == "tool_use":  # Inspect's hosted tools
                builder.result(part.get("id"), part["result"], _failed(part))
        elif _is_result(part):
            wrapped = first(part, *_WRAPPED_RESULTS)
            failed = kind == "retry-prompt" or bool(first(first(wrapped, "response"), "error"))  # Gemini's convention
            _add_result(builder, wrapped or part, failed)
        elif "toolInvocation" in part or ("toolCallId" in part and kind.startswith(("tool-", "dynamic-tool"))):
            _add_invocation(builder, part.get("toolInvocation") or part)
        elif kind == "tool" and "callID" in part:  # OpenCode
            state = part.get("state") or {}
            _add_invocation(builder, {**state, "toolName": part.get("tool"), "toolCallId": part["callID"], "state": ""})
        elif code := first(part, "executableCode", "executable_code"):  # run by Gemini itself
            builder.call("code_execution", code, None)
        elif ran := first(part, "codeExecutionResult", "code_execution_result"):
            builder.result(None, ran.get("output"), ran.get("outcome") != "OUTCOME_OK", "code_execution")
        elif kind == "system-prompt":
            builder.trace.instructions = builder.trace.instructions or as_text(part.get("content"))
        elif kind == "None" and "arguments" in part and "name" in part:  # AutoGen
            _add_call(builder, part)
        elif kind not in _THOUGHTS:
            if (text := first(part, "text", "content", "refusal")) is not None:
                texts.append(as_text(flattened(text)))
            if kind not in _TEXT_PARTS:
                builder.skip(part)
    if step.results and not step.calls and (step.role == "user" or not texts):
        step.role = "tool"
        texts = [result.text for result in step.results] + texts
    step.text = "\n".join(texts)


def _add_invocation(builder: Builder, part: Json) -> None:
    """A part of one of Vercel's UI messages, which holds a call and, once there is one, its result."""
    id, state = part.get("toolCallId"), part.get("state")
    if any(made.id == id for made in builder.trace.steps[-1].calls):  # older versions list it twice
        return
    tool = str(part.get("toolName") or part["type"].removeprefix("tool-"))
    builder.call(tool, first(part, "input", "args", "rawInput"), id)
    failed = state in ("output-error", "output-denied") or _failed(part)
    if failed or state in ("output-available", "result") or first(part, "output", "result") is not None:
        value = first(part, "output", "result", "errorText", "error")
        builder.result(id, value, failed or first(value, "isError") is True)
        builder.trace.steps[-1].results[-1].refused = state == "output-denied"


def _is_result(part: Json) -> bool:
    if type(part) is not dict:
        return False
    kind = first(part, "part_kind", "type")
    if kind == "retry-prompt":
        return bool(part.get("tool_name"))
    if type(kind) is str:
        return kind in _RESULT_PARTS or kind.endswith("_tool_result")
    return "call_id" in part or first(part, *_WRAPPED_RESULTS) is not None


def _add_result(builder: Builder, part: Json, failed: bool) -> None:
    id = first(part, "tool_use_id", "tool_call_id", "call_id", "toolUseId", "toolCallId", "id")
    value = first(part, "content", "output", "result", "response")
    if "toolCallId" in part and first(value, "type") in _TYPED_OUTPUTS and "value" in value:  # Vercel's AI SDK
        failed, value = value["type"].startswith("error"), value["value"]
    failed = failed or first(value, "type") == "execution-denied" or str(first(value, "type")).endswith("_result_error")
    if "part_kind" not in part:  # Pydantic AI keeps what the tool returned, not parts
        value = flattened(value)
    builder.result(id, value, failed or _failed(part), str(first(part, "tool_name", "toolName", "name") or ""))


def _add_listed_calls(builder: Builder, step: Step, message: Json) -> None:
    listed = parsed(message.get("tool_calls") or message.get("toolCalls"))
    if not listed and "additional_kwargs" in message:
        listed = first(message["additional_kwargs"], "tool_calls")
    if not listed and (single := message.get("function_call")):
        listed = [single]
    if listed:
        if type(listed) is not list:
            raise Unreadable(f"expected a list of tool calls in message {step.index}, but found {kind_of(listed)}")
        in_parts = step.calls and {
            made.id for made in step.calls
        }  # LangChain repeats Anthropic's parts as `tool_calls`
        for made in listed:
            if not in_parts or str(first(made, "id")) not in in_parts:
                _add_call(builder, made)
    for made in message.get("invalid_tool_calls") or ():
        _add_call(builder, made)
    for made in message.get("toolInvocations") or ():
        _add_invocation(builder, made)


def _add_call(builder: Builder, made: Json) -> None:
    inner = made["function"] if type(made) is dict and made.keys() == _PLAIN_CALL else None
    if type(inner) is dict and type(tool := inner.get("name")) is str and "arguments" in inner:
        builder.call(tool, inner["arguments"], made["id"])
        return
    inner = inner if type(inner := first(made, "function", "custom")) is dict else made
    if type(tool := first(inner, "name", "tool_name", "toolName", "tool", "function")) is not str:
        raise Unreadable(f"expected each tool call of message {len(builder.trace.steps) - 1} to name its tool")
    id = first(made, "call_id", "tool_call_id", "toolUseId", "toolCallId", "id")
    given = first(inner, *_ARGUMENTS)
    given = first(made, *_ARGUMENTS) if given is None else given
    takes_text = first(made, "type") in ("custom", "custom_tool_call")  # OpenAI's tools without a schema
    builder.call(tool, {"input": given} if takes_text else given, id)


def _failed(record: Json) -> bool:
    if record.get("error") or record.get("is_error") or record.get("isError") or record.get("tool_call_error"):
        return True
    return (record.get("status") or record.get("outcome")) in _FAILURES


def flattened(content: Json) -> Json:
    """Content given as parts, as the text that they hold. A tool's own list stays a list."""
    if type(content) is not list or not content or not all(map(_is_content_part, content)):
        return content
    if len(content) == 1 and "json" in content[0]:
        return content[0]["json"]
    return "".join(as_text(text) for part in content if (text := first(part, "text", "content", "json")) is not None)


def _is_content_part(part: Json) -> bool:
    if type(part) is not dict:
        return False
    kind = str(part.get("type"))
    return kind in _TEXT_PARTS or kind in ("image", "image_url", "input_image") or list(part) in (["text"], ["json"])


def messages_in(value: Json) -> Iterator[Json]:
    """The messages of a request or a reply, however it wraps them."""
    if type(value) is list:
        for item in value:
            yield from messages_in(item)
    elif is_message(value):
        yield value
    elif type(value) is dict:
        keys = ("messages", "choices", "candidates", "generations", "message", "contents", "output", "input", "content")
        inner = first(value, *keys)
        if type(inner) is str and inner is value.get("input"):
            yield {"role": "user", "content": inner}
        else:
            yield from messages_in(inner)


def kind_of(value: Json) -> str:
    names = {str: "text", list: "a list", dict: "an object", bool: "true or false", type(None): "null"}
    return names.get(type(value), "a number")
