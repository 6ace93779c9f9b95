"""Unwraps spans from OTLP, Jaeger and flat dumps, which differ in where they keep ids, times and attributes."""

from collections.abc import Iterator

from endstop.core.codec import Json
from endstop.traces.building import first, parsed
from endstop.traces.formats.spans import Span, read_attributes

_KIND_KEY = "openinference.span.kind"
_CONVERSATION_KEYS = {"gen_ai.conversation.id", "session.id", "langfuse.session.id"}
_FAILURE_KEYS = {"otel.status_code", "gen_ai.tool.status", "error", "error.type"}
_LOG_TIMES = ("timeUnixNano", "observedTimeUnixNano")


def is_span(record: dict[str, Json]) -> bool:
    has_id = first(record, "spanId", "span_id", "spanID") or first(record.get("context"), "span_id")
    return bool(has_id) and ("name" in record or "operationName" in record or "attributes" in record)


def otlp_spans(record: dict[str, Json]) -> Iterator[Json]:
    for resource in first(record, "resourceSpans", "resource_spans", "batches") or ():
        for scope in first(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans") or ():
            tracer = first(first(scope, "scope", "instrumentationLibrary"), "name")
            for span in scope.get("spans") or ():
                yield {**span, "scope": tracer} if tracer and type(span) is dict else span


def otlp_logs(record: dict[str, Json]) -> Iterator[Json]:
    """The spans that OTLP log records stand for.

    Some tracers send a model's messages as log records. Those of one span are given as a child of that span.
    """
    spans: dict[tuple[str, str], Json] = {}
    scopes = (scope for resource in record["resourceLogs"] for scope in resource.get("scopeLogs") or ())
    for log in (log for scope in scopes for log in scope.get("logRecords") or ()):
        attributes, body = _attributes(log.get("attributes")), _value(log.get("body"))
        name = str(log.get("eventName") or attributes.get("event.name"))
        if name.startswith("gen_ai."):
            trace, parent, time = str(log.get("traceId")), str(log.get("spanId")), first(log, *_LOG_TIMES)
            child = {"traceId": trace, "spanId": f"{parent}/{time}", "parentSpanId": parent, "start_time": time}
            child = spans.setdefault((trace, parent), {**child, "attributes": {_KIND_KEY: "llm"}, "events": []})
            child["events"].append({"name": name, "attributes": {**attributes, **(body if type(body) is dict else {})}})
    yield from spans.values()


def read_span(raw: dict[str, Json], format: str) -> Span:
    get, context = raw.get, raw.get("context") or {}
    attributes = _attributes(get("attributes") or get("tags"))
    span = Span(
        str(get("traceId") or first(raw, "trace_id", "traceID") or context.get("trace_id") or ""),
        str(get("spanId") or first(raw, "span_id", "spanID") or context.get("span_id")),
        str(get("parentSpanId") or _parent(raw)),
        "jaeger" if "spanID" in raw else format,
    )
    if not _CONVERSATION_KEYS.isdisjoint(attributes):
        span.conversation = str(first(attributes, "gen_ai.conversation.id", "session.id", "langfuse.session.id") or "")
    if get("status") or get("status_code") or not _FAILURE_KEYS.isdisjoint(attributes):
        span.error = _failed(raw, attributes)
    span.tracer = str(get("scope") or get("instrumentation_scope") or "")
    start = get("startTimeUnixNano") or first(raw, "start_time_unix_nano", "start_time", "startTime")
    end = get("endTimeUnixNano") or first(raw, "end_time_unix_nano", "end_time", "endTime")
    span.set_times(start, start + get("duration", 0) if end is None and type(start) is int else end)
    events = []
    for event in get("events") or get("span_events") or get("logs") or ():
        if found := _attributes(first(event, "attributes", "fields")):
            events.append((str(event.get("name") or found.get("event")), found))
    read_attributes(span, str(get("name") or get("operationName") or ""), attributes, events)
    return span


def _parent(raw: dict[str, Json]) -> str:
    parent = first(raw, "parent_span_id", "parent_id", "parentSpanID", "parentId")
    parent = parent or first(first(raw, "parent", "parentSpanContext"), "span_id", "spanId")
    return str(parent or next((link.get("spanID") for link in raw.get("references") or ()), ""))


def _failed(raw: dict[str, Json], attributes: dict[str, Json]) -> bool:
    status = first(raw, "status", "status_code")
    code = first(status, "code", "status_code") or first(attributes, "otel.status_code", "gen_ai.tool.status") or status
    flagged = attributes.get("error") is True or bool(attributes.get("error.type"))
    return flagged or code == 2 or (type(code) is str and "error" in code.lower())


def _attributes(given: Json) -> dict[str, Json]:
    """Attributes in any form as one flat object, less those that are null."""
    if type(given) is not list and type(given := parsed(given)) is not list:
        return {key: value for key, value in _dotted(given, "") if value is not None} if type(given) is dict else {}
    found = {}
    for pair in given:
        if type(pair) is dict and (value := pair.get("value")) is not None:
            value = value["stringValue"] if type(value) is dict and "stringValue" in value else _value(value)
            if value is not None:
                found[pair["key"]] = value
    return found


def _dotted(attributes: dict[str, Json], prefix: str) -> Iterator[tuple[str, Json]]:
    """Flatten nested attributes.

    Phoenix and others nest `tool.name` as {"tool": {"name": ...}}. Each level is kept under its dotted name.
    """
    for key, value in attributes.items():
        yield prefix + key, value
        if type(value) is dict and prefix.count(".") < 3:
            yield from _dotted(value, f"{prefix}{key}.")


def _value(value: Json) -> Json:
    """OTLP's typed value as a plain one."""
    if type(value) is not dict or not value:
        return None if value == {} else value
    kind, held = next(iter(value.items()))
    if kind in ("arrayValue", "array_value"):
        return [_value(item) for item in held.get("values") or ()]
    if kind in ("kvlistValue", "kvlist_value"):
        return {pair["key"]: _value(pair.get("value")) for pair in held.get("values") or ()}
    return int(held) if kind in ("intValue", "int_value") else held
