"""Logs of Inspect, the UK AI Security Institute's evaluation framework. Each sample is a run.

A sample's messages may have been compacted, and leave out its sub-agents. Its events hold every call.
"""

from collections.abc import Iterator

from endstop.core.codec import Json
from endstop.traces.building import first, moment
from endstop.traces.formats.chats import read_chat
from endstop.traces.formats.messages import messages_in
from endstop.traces.formats.sessions import call_message, result_message
from endstop.traces.trace import Trace, Unreadable

_ATTACHED = "attachment://"
_GRADES = {"C": True, "I": False, "N": False}


def is_sample(record: dict[str, Json]) -> bool:
    return "epoch" in record and "target" in record and "messages" in record


def samples(log: dict[str, Json]) -> list[Json]:
    if not log.get("samples"):
        raise Unreadable("expected an Inspect log with its samples, but they were not logged")
    model = first(log["eval"], "model")
    return [{"epoch": 1, "target": None, "messages": [], "model": model, **sample} for sample in log["samples"]]


def read(sample: dict[str, Json], where: str) -> Trace:
    attachments = sample.get("attachments") or {}
    messages = _resolved(sample["messages"], attachments)
    shown = {call.get("id"): at for at, message in enumerate(messages) for call in message.get("tool_calls") or ()}
    calls: dict[Json, Json] = {}
    for event in _events(sample.get("events") or first(sample.get("transcript"), "events") or []):
        if event.get("event") == "tool":
            calls[event.get("id")] = event
        elif event.get("event") == "model":
            for reply in messages_in(event.get("output")):
                for call in reply.get("tool_calls") or ():
                    calls.setdefault(call.get("id"), {**call, "timestamp": event.get("timestamp")})
    before: dict[int, list[Json]] = {}  # the calls that only events show, by the message that they come before
    place = len(messages) - bool(
        messages and not messages[-1].get("tool_calls") and messages[-1]["role"] == "assistant"
    )
    for id, event in reversed(calls.items()):
        if id in shown:
            place = shown[id]
        else:
            before.setdefault(place, []).append(_resolved(event, attachments))
    merged = []
    for at, message in enumerate([*messages, None]):
        for event in reversed(before.get(at, ())):
            merged.append(call_message(event.get("id"), event.get("function"), event.get("arguments")))
            if "result" in event:
                merged.append(result_message(event.get("id"), event["result"], bool(event.get("error"))))
        merged += [message] if message else []
    trace = read_chat(_labels(sample), merged, where, "inspect")
    for call in trace.calls:
        call.time = moment(first(calls.get(call.id), "timestamp"))
    return trace


def _events(events: list[Json]) -> Iterator[Json]:
    for event in events:
        yield event
        yield from _events(event.get("events") or [])


def _labels(sample: dict[str, Json]) -> dict[str, Json]:
    scores = [first(score, "value") for score in (sample.get("scores") or {}).values()]
    score = scores[0] if len(scores) == 1 and type(scores[0]) not in (dict, list) else None
    return {
        "id": f"{sample.get('id')}" + (f", epoch {sample['epoch']}" if sample["epoch"] != 1 else ""),
        "metadata": sample.get("metadata"),
        "model": sample.get("model") or first(sample.get("output"), "model"),
        "success": _GRADES.get(str(score), score),
    }


def _resolved(value: Json, attachments: dict[str, Json]) -> Json:
    """A value with its attachments filled in. Inspect stores long texts once, and refers to them."""
    if type(value) is str:
        return attachments.get(value.removeprefix(_ATTACHED), value) if value.startswith(_ATTACHED) else value
    if type(value) is list:
        return [_resolved(item, attachments) for item in value]
    return {key: _resolved(item, attachments) for key, item in value.items()} if type(value) is dict else value
