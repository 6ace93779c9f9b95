"""Gemini CLI's sessions, as one document or as lines, and what `gemini -o stream-json` prints.

A message is written again under the same id as its calls advance, and the last version counts. One that a rewind took
out of the conversation still happened. A sub-agent has a log of its own, in a folder named for its session, and belongs
to that session's run, as it does under the hook.
"""

import re
from pathlib import Path

from endstop.core.codec import Json
from endstop.traces.building import first
from endstop.traces.formats.sessions import (
    FILE,
    SessionFormat,
    call_message,
    in_order,
    prompt_messages,
    read_session,
    result_message,
)
from endstop.traces.trace import Trace
from endstop.traces.unread_calls import Suspect, suspects_beside

_WORKSPACE = re.compile(r"Workspace Directories:\*\*\s+- (.+)|working in the directory: (.+)")
_ENDED = ("success", "error", "cancelled")
_MODEL = ("gemini", "model", "assistant")
_READ = {"user": ("content", "parts"), **dict.fromkeys(_MODEL, ("content", "parts", "toolCalls", "tool_calls"))}


def _session(line: dict[str, Json]) -> str | None:
    kind, listed = line.get("type"), line.get("messages")
    if "sessionId" in line and kind is None:
        by_gemini = type(listed) is list and any(first(message, "type") == "gemini" for message in listed)
        return str(line["sessionId"]) if by_gemini or "projectHash" in line else None
    if kind == "init" and "session_id" in line:
        return f"{line['session_id']} (printed)"  # apart from its log, which has the same calls
    return "" if kind == "gemini" or "$set" in line or "$rewindTo" in line else None


def _parent(line: dict[str, Json], file: str) -> str:
    folder = Path(file).absolute().parent
    return folder.name if line.get("kind") == "subagent" and folder.parent.name == "chats" else ""


def _read(id: str, lines: list[Json], where: str) -> Trace:
    latest: dict[object, Json] = {}
    delegated = {line.get(FILE) for line in lines if line.get("kind") == "subagent"}
    for line in lines:
        listed = first(line.get("$set") or line, "messages")
        for record in listed if listed is not None else [line] if "type" in line else ():
            key = str(record["id"]) if "id" in record else len(latest)
            known = latest.get(key) or {FILE: line.get(FILE)}
            latest[key] = known | {name: value for name, value in record.items() if value}
    messages, unread = list[Json](), list[Suspect]()
    answered = {
        str(call.get("id")) for record in latest.values() for call in record.get("toolCalls") or () if _has_ended(call)
    }
    seen: set[str] = set()
    for record in in_order(list(latest.values()), lambda record: record[FILE]):
        if calls := record.get("toolCalls"):  # a history that was rebuilt repeats them under new messages
            marks = [repr((call.get("id") or len(seen), call.get("args"))) for call in calls]
            record["toolCalls"] = [call for call, mark in zip(calls, marks, strict=True) if mark not in seen]
            seen.update(marks)
        messages += _messages(record, answered, "sub-agent" if record[FILE] in delegated else None)
        if (kind := _kind(record)) not in ("tool_use", "tool_result"):
            unread += suspects_beside(record, _READ.get(kind, ()), "a line")
    own = [line for line in lines if line.get(FILE) not in delegated] or lines
    where = own[0].get(FILE) or where
    labels = {
        "id": id,
        "cwd": _project(own, where),
        "model": next((record["model"] for record in latest.values() if "model" in record), None),
    }
    return read_session("gemini-cli", labels, messages, where, unread)


def _kind(record: dict[str, Json]) -> str:
    return str(record.get("role") or record.get("type"))


def _has_ended(call: Json) -> bool:
    return call.get("status") in _ENDED or bool(call.get("result"))


def _messages(record: dict[str, Json], answered: set[str], agent: str | None) -> list[Json]:
    kind, time = _kind(record), record.get("timestamp")
    content = first(record, "content", "parts") or []
    parts = content if type(content) is list else [content]
    if kind == "tool_use":
        args = first(record, "parameters", "input")
        return [call_message(record.get("tool_id"), first(record, "tool_name", "name"), args, timestamp=time)]
    if kind == "tool_result":
        failed = record.get("status") == "error" or str(record.get("output")).startswith("Command exited with code")
        return [result_message(record.get("tool_id"), record.get("output"), failed, timestamp=time)]
    if kind == "user" and any(first(part, "functionResponse") for part in parts):
        parts = [part for part in parts if str(first(first(part, "functionResponse"), "id")) not in answered]
        return [{"role": "tool", "content": parts, "timestamp": time}] if parts else []
    if kind == "user":
        return prompt_messages(parts, is_delegated=bool(agent), name=agent, timestamp=time)
    if kind not in _MODEL:
        return []
    calls = first(record, "toolCalls", "tool_calls") or []
    parts = [part for part in parts if not (calls and first(part, "functionCall"))]
    listed = [{key: value for key, value in call.items() if key != "result"} for call in calls]
    message = {"role": "assistant", "content": parts, "tool_calls": listed, "name": agent, "timestamp": time}
    return [message, *map(_result, filter(_has_ended, calls))]


def _result(call: dict[str, Json]) -> Json:
    given = call.get("result")
    parts = given if type(given) is list else [given]
    response = next(filter(None, (first(first(part, "functionResponse"), "response") for part in parts)), given)
    value = first(response, "output", "error") or response or call.get("resultDisplay")
    failed = call.get("status") in ("error", "cancelled") or bool(first(response, "error"))
    return result_message(call.get("id"), value, failed, name=call.get("name"), timestamp=call.get("timestamp"))


def _project(lines: list[Json], where: str) -> str:
    """The session's project folder.

    A log names its project in its header or its opening prompt. Without that, a file beside its folder does.
    """
    if folders := lines[0].get("directories"):
        return str(folders[0])
    for line in lines[:3]:
        opening = (line.get("messages") or [line])[0].get("content")
        for part in opening if type(opening) is list else [opening]:
            text = str(first(part, "text") or part)
            if text.startswith(("<session_context>", "This is the Gemini CLI")) and (found := _WORKSPACE.search(text)):
                return found[1] or found[2]
    marker = Path(where).parent.parent / ".project_root"
    is_marker = marker.is_file() and not marker.is_symlink() and marker.stat().st_size < 4096
    return marker.read_text(encoding="utf-8").strip() if is_marker else ""


FORMAT = SessionFormat("gemini-cli", _session, _read, lambda line: None, _parent)
