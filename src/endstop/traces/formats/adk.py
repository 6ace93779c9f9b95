"""Sessions and evaluation sets of Google's Agent Development Kit."""

from endstop.core.codec import Json
from endstop.traces.building import first
from endstop.traces.formats.chats import read_chat
from endstop.traces.formats.sessions import call_message
from endstop.traces.trace import Trace


def is_event(value: Json) -> bool:
    if type(value) is not dict or type(value.get("author")) is not str:
        return False
    return type(first(value.get("content"), "parts")) is list or "invocation_id" in value or "invocationId" in value


def read(labels: dict[str, Json], events: list[Json], where: str) -> Trace:
    agents = {event.get("author") for event in events} - {"user"}
    messages = []
    for event in events:
        # The final event of a streamed reply repeats the partial ones.
        if (parts := first(event.get("content"), "parts")) and not event.get("partial"):
            is_users = event.get("author") == "user"
            name = event.get("author") if len(agents) > 1 and not is_users else None
            role = "user" if is_users else "assistant"
            messages.append({"role": role, "parts": parts, "name": name, "timestamp": event.get("timestamp")})
    kept = {key: value for key, value in labels.items() if key not in ("events", "event_logs")}
    return read_chat(kept, messages, where, "adk")


def is_case(record: dict[str, Json]) -> bool:
    return ("eval_id" in record or "evalId" in record) and type(record.get("conversation")) is list


def read_case(case: dict[str, Json], where: str) -> Trace:
    """One case of an evaluation set, which keeps each turn's calls apart from its messages."""
    messages = []
    for turn in case["conversation"]:
        between = first(turn, "intermediate_data", "intermediateData")
        messages.append({**first(turn, "user_content", "userContent"), "role": "user"})
        for call in first(between, "tool_uses", "toolUses") or ():
            messages.append(call_message(call.get("id"), call.get("name"), call.get("args")))
        for result in first(between, "tool_responses", "toolResponses") or ():
            messages.append({"role": "tool", "parts": [{"function_response": result}]})
        replies = [event.get("content") for event in first(between, "invocation_events", "invocationEvents") or ()]
        replies.append(first(turn, "final_response", "finalResponse"))
        messages += [{**reply, "role": "assistant"} for reply in replies if reply]
    return read_chat({"id": first(case, "eval_id", "evalId")}, messages, where, "adk")
