"""Claude Code's session logs, and what `claude -p --output-format stream-json` prints.

A session's sub-agents have files of their own, and their messages may also be quoted in the session's progress lines.
All belong to one run, as they do under the hook.
"""

from endstop.coding.agent_output import is_refusal
from endstop.core.codec import Json
from endstop.traces.building import first
from endstop.traces.formats.messages import is_message
from endstop.traces.formats.sessions import SessionFormat, in_order, prompt_messages, read_session
from endstop.traces.trace import Trace
from endstop.traces.unread_calls import Suspect, suspects, suspects_beside

_SPOKEN = ("user", "assistant")
_NOTES = ("summary", "file-history-snapshot", "queue-operation", "permission-mode", "last-prompt", "custom-title")
_STREAMED = (*_SPOKEN, "system", "result", "stream_event")
_COPIES = ("stream_event", "api-request", "api-request-blob", "api-request-shape", "result")  # of messages or tools


def _session(line: dict[str, Json]) -> str | None:
    if type(kind := line.get("type")) is not str or "role" in line or "messages" in line:
        return None
    if "sessionId" in line and ("uuid" in line or kind in _NOTES or (kind in _SPOKEN and "message" in line)):
        return str(line["sessionId"])
    if "session_id" in line and kind in _STREAMED and not line.keys().isdisjoint(("subtype", "message", "event")):
        return str(line["session_id"])
    return "" if kind in _NOTES and ("leafUuid" in line or "messageId" in line) else None


def _read(id: str, lines: list[Json], where: str) -> Trace:
    messages, unread, seen = list[Json](), list[Suspect](), set[tuple[str, str]]()
    for line in in_order(list(map(_unquoted, lines)), lambda line: str(line.get("agentId"))):
        kind, message = line.get("type"), line.get("message")
        if kind in _COPIES:
            continue
        if is_message(message):
            messages += _messages(line, message, seen)
            unread += suspects_beside(message, ("content", "parts"), "a message")
        elif first(queued := line.get("attachment"), "type") == "queued_command":  # typed while the agent worked
            messages += _messages(line, {"role": "user", "content": queued.get("prompt")}, seen)
        elif kind != "attachment":
            unread += suspects(line, f"a line of the type {str(kind)[:40]!r}")
    labels = {
        "id": id,
        "cwd": next((line["cwd"] for line in lines if line.get("cwd") and not line.get("agentId")), None),
        "model": next(filter(None, (first(line.get("message"), "model") for line in lines)), None),
    }
    return read_session("claude-code", labels, messages, where, unread)


def _unquoted(line: dict[str, Json]) -> dict[str, Json]:
    """A progress line as the sub-agent's line that it quotes."""
    data = line.get("data")
    if line.get("type") == "progress" and type(quoted := first(data, "message")) is dict and "message" in quoted:
        return {**line, **quoted, "data": None, "isSidechain": True, "agentId": first(data, "agentId")}
    return line


def _identity(line: dict[str, Json]) -> Json:
    is_copyable = line.get("uuid") and line.get("timestamp") and "message" in line
    return [line["uuid"], line["timestamp"], line["message"]] if is_copyable else None


def _messages(line: dict[str, Json], message: dict[str, Json], seen: set[tuple[str, str]]) -> list[Json]:
    is_delegated = bool(line.get("isSidechain") or line.get("parent_tool_use_id"))
    agent = str(first(line, "agentId", "parent_tool_use_id") or "sub-agent") if is_delegated else None
    content = first(message, "content", "parts")
    parts = [part for part in (content if type(content) is list else [content]) if part and _is_new(part, seen)]
    common = {"timestamp": line.get("timestamp"), "cwd": line.get("cwd")}
    if not parts:
        return []
    if message.get("role") != "user":
        return [{"role": message.get("role"), "content": parts, "name": agent, **common}]
    if any(first(part, "type") == "tool_result" or first(part, "functionResponse") for part in parts):
        return [{"role": "user", "content": parts, "refused": all(is_refused(line, part) for part in parts), **common}]
    is_written = line.get("isMeta") or line.get("isCompactSummary") or line.get("promptSource") == "system"
    return prompt_messages(parts, is_delegated=is_delegated or bool(is_written), name=agent, **common)


def is_refused(line: dict[str, Json], result: Json) -> bool:
    """Whether a line's result is that of a call that never ran. An interrupted call is marked as denied too."""
    is_said = first(result, "is_error") is True and is_refusal(str(first(result, "content")))
    return bool(line.get("toolDenialKind") or is_said) and line.get("toolCallEnded") != "stopped_during_run"


def _is_new(part: Json, seen: set[tuple[str, str]]) -> bool:
    """Whether a call or a result was in no earlier line."""
    if not (id := first(part, "tool_use_id", "id")):
        return True
    if is_new := (key := (str(id), repr(part.get("input")))) not in seen:
        seen.add(key)
    return is_new


FORMAT = SessionFormat("claude-code", _session, _read, _identity)
