"""Langfuse observations, LangSmith runs and logged API exchanges, as spans."""

from collections.abc import Iterator

from endstop.core.codec import Json
from endstop.traces.building import first, parsed
from endstop.traces.formats.chats import body_of, listed_messages, read_chat, replies_in
from endstop.traces.formats.spans import Kind, Span, read_attributes

_KINDS: dict[str, Kind] = {"generation": "model", "llm": "model", "tool": "tool", "agent": "agent"}


def is_observation(record: dict[str, Json]) -> bool:
    return "type" in record and "id" in record and ("traceId" in record or "trace_id" in record)


def read_observation(raw: dict[str, Json], trace: dict[str, Json]) -> Span:
    span = Span(
        trace=str(first(raw, "traceId", "trace_id") or trace.get("id")),
        id=str(raw.get("id")),
        parent=str(first(raw, "parentObservationId", "parent_observation_id") or ""),
        format="langfuse",
        kind=_KINDS.get(str(raw.get("type")).lower(), "other"),
        conversation=str(first(trace, "sessionId", "session_id") or ""),
        error=raw.get("level") == "ERROR",
    )
    span.set_times(first(raw, "startTime", "start_time"), first(raw, "endTime", "end_time"))
    name, given, got = str(raw.get("name")), _decoded(raw.get("input")), _decoded(raw.get("output"))
    metadata = _object(raw.get("metadata"))
    attributes = {key: value for key, value in _object(metadata.get("attributes")).items() if value is not None}
    span.tracer, answer = str(first(metadata.get("scope"), "name") or ""), parsed(got)
    # Before Langfuse had a type for tools, only its output told a tool's span from others.
    if span.kind == "other" and first(first(answer, "kwargs") or answer, "tool_call_id"):
        span.kind = "tool"
    read_attributes(span, name, attributes, [])
    if span.kind == "tool":
        got = first(
            {"output": got, "result": span.result, "error": raw.get("statusMessage")}, "output", "result", "error"
        )
        span.set_call(span.tool, span.args if given is None or (span.stage and span.args) else given, got)
    elif given is not None or got is not None:
        inputs, outputs = span.inputs, span.outputs
        span.set_messages(given, got)
        span.inputs, span.outputs = inputs or span.inputs, outputs or span.outputs
    span.metadata = {} if span.parent else _object(trace.get("metadata"))
    return span


def _decoded(value: Json) -> Json:
    """A value with its JSON decoded. Langfuse's downloads encode some values as JSON twice."""
    if type(value) is str and value.startswith('"'):
        inner = parsed(f"[{value}]")
        return inner[0] if type(inner) is list and len(inner) == 1 else value
    return value


def _object(value: Json) -> dict[str, Json]:
    return found if type(found := parsed(value)) is dict else {}


def langsmith_runs(record: dict[str, Json]) -> Iterator[dict[str, Json]]:
    """The runs of an ingest batch, or a run and its descendants."""
    if "run_type" not in record and "dotted_order" not in record:
        yield from (*(record.get("post") or ()), *(record.get("patch") or ()))
        return
    yield record
    for child in record.get("child_runs") or ():
        inherited = {"trace_id": first(record, "trace_id", "id"), "parent_run_id": record.get("id")}
        yield from langsmith_runs({**child, **inherited})


def read_run(raw: dict[str, Json]) -> Span:
    metadata = _object(first(raw.get("extra"), "metadata") or raw.get("metadata"))
    span = Span(
        trace=str(first(raw, "trace_id", "parent_run_id", "id")),
        id=str(raw.get("id")),
        parent=str(raw.get("parent_run_id") or ""),
        format="langsmith",
        kind=_KINDS.get(str(raw.get("run_type")), "other"),
        conversation=str(first(metadata, "thread_id", "session_id", "conversation_id") or ""),
        error=bool(raw.get("error")),
        metadata={} if raw.get("parent_run_id") else metadata,
    )
    span.set_times(raw.get("start_time"), raw.get("end_time"))
    given, got = raw.get("inputs"), raw.get("outputs")
    if span.kind != "tool":
        span.set_messages(given, got)
        return span
    if type(given) is dict and list(given) == ["input"] and type(parsed(given["input"])) is dict:
        given = given["input"]
    if type(got) is dict and list(got) == ["output"]:
        got = got["output"]
    span.set_call(str(raw.get("name")), given, raw.get("error") or got)
    return span


def read_exchange(record: dict[str, Json], where: str) -> Span:
    """One logged request with its response. A later exchange of the same conversation repeats it."""
    request, replies = body_of(record["request"]), replies_in(record)
    prompt = listed_messages(request) or []
    whole = read_chat(record, prompt + replies, where)
    span = Span(whole.id, where, format=whole.format, kind="model", is_exchange=True, inputs=prompt, outputs=replies)
    span.instructions, span.offered, span.metadata = whole.instructions, whole.tools, whole.metadata
    span.reply_id = str(first(body_of(record.get("response")), "id") or "")
    span.follows = str(request.get("previous_response_id") or "")
    span.conversation = str(first(request.get("conversation"), "id") or request.get("conversation") or "")
    span.start = span.end = whole.time.timestamp() if whole.time else 0
    return span
