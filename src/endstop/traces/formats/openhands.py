"""OpenHands' events: the actions and observations of its first version, and the typed events of its SDK."""

from endstop.core.codec import Json
from endstop.traces.building import first
from endstop.traces.formats.messages import messages_in
from endstop.traces.formats.sessions import call_message, read_session, result_message
from endstop.traces.trace import Trace

_NO_CALLS = ("null", "change_agent_state", "recall", "condensation", "condensation_request", "initialize", "start")
_NOT_ARGUMENTS = ("thought", "confirmation_state", "hidden", "blocking", "impl_source", "kind")
_FAILURES = ("error", "user_rejected", "AgentErrorEvent", "UserRejectObservation")


def is_event(value: Json) -> bool:
    if type(value) is not dict or value.get("source") not in ("agent", "user", "environment"):
        return False
    kind = value.get("kind")
    return (
        "action" in value or "observation" in value or (type(kind) is str and kind.endswith(("Event", "Observation")))
    )


def events_in(value: Json) -> list[Json]:
    """The events in a list, which may pair each action with its observation. Empty if it is no such list."""
    if type(value) is not list or not value:
        return []
    if type(value[0]) is list and any(map(is_event, value[0][:2])):
        return [event for pair in value for event in pair]
    return value if any(map(is_event, value[:2])) else []


def read(labels: dict[str, Json], events: list[Json], where: str) -> Trace:
    messages, calls = list[Json](), dict[str, Json]()
    for event in events:
        if message := _typed_event(event) if "kind" in event else _event(event, calls):
            messages.append({**message, "timestamp": event.get("timestamp")})
    folders = (first(first(event.get("extras"), "metadata"), "working_dir") for event in events)
    labels = {"id": labels.get("instance_id"), "cwd": next(filter(None, folders), None), **labels}
    return read_session("openhands", labels, messages, where)


def _event(event: dict[str, Json], calls: dict[str, Json]) -> Json:
    """One event as a message. `calls` holds the id of each unanswered call by that of its event."""
    action, args, meta = event.get("action"), event.get("args") or {}, event.get("tool_call_metadata")
    if action is None:
        cause = str(event.get("cause") if "cause" in event else next(reversed(calls), None))
        if cause not in calls or event.get("observation") == "agent_state_changed":
            return None
        extras, kind = event.get("extras"), event.get("observation")
        code = first(first(extras, "metadata") or extras, "exit_code")
        failed = kind in _FAILURES or event.get("success") is False or bool(code) or first(extras, "error") is True
        failed = failed or (kind in ("read", "edit") and str(event.get("content")).startswith("ERROR:"))
        return result_message(calls.pop(cause), event.get("content"), failed, refused=kind == "user_rejected")
    if action == "system" or (not meta and action in ("message", "finish")):
        role = "system" if action == "system" else "user" if event.get("source") == "user" else "assistant"
        return {"role": role, "content": args.get("content") or event.get("message")}
    if not meta and (action in _NO_CALLS or event.get("source") != "agent"):
        return None
    id = calls[str(event.get("id"))] = first(meta, "tool_call_id") or event.get("id")
    replied = (call for reply in messages_in(first(meta, "model_response")) for call in reply.get("tool_calls") or ())
    given = next((call["function"]["arguments"] for call in replied if call.get("id") == id), None)
    return call_message(
        id, first(meta, "function_name") or action, given or _arguments(args), content=args.get("thought")
    )


def _typed_event(event: dict[str, Json]) -> Json:
    kind, id = event["kind"], event.get("tool_call_id")
    if kind == "MessageEvent":
        message = event["llm_message"]
        return {**message, "role": "system"} if event.get("source") == "environment" else message
    if kind == "ActionEvent":
        call = event.get("tool_call")
        given = first(first(call, "function") or call, "arguments") or _arguments(event.get("action") or {})
        return call_message(id, event.get("tool_name"), given, content=event.get("thought"))
    if not id:
        return None
    seen = event.get("observation")
    failed = kind in _FAILURES or bool(first(seen, "is_error") or first(seen, "error") or first(seen, "exit_code"))
    value = first(seen, "content", "output") or first(event, "error", "rejection_reason")
    return result_message(id, value, failed, refused=kind == "UserRejectObservation")


def _arguments(action: dict[str, Json]) -> dict[str, Json]:
    return {key: value for key, value in action.items() if key not in _NOT_ARGUMENTS}
