"""Codex's rollout files, and what `codex exec --json` prints.

A rollout holds the model's items, and events that say what Codex then did. An event adds its outcome to the call with
its id. One with no such call, as when a script in code mode runs a command, is a call of its own. A sub-agent has a
rollout of its own, and belongs to its session's run, as it does under the hook.
"""

import re
import shlex
from contextlib import suppress
from urllib.parse import unquote

from endstop.coding.agent_output import shell_text
from endstop.core.codec import Json
from endstop.traces.building import first, parsed
from endstop.traces.formats.messages import is_message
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
from endstop.traces.unread_calls import Suspect, suspects

_LINES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_ACTIONS = {
    **dict.fromkeys(
        ("CommandExecution", "command_execution", "exec_command_begin", "exec_command_end"), "exec_command"
    ),
    **dict.fromkeys(("FileChange", "file_change", "patch_apply_begin", "patch_apply_end"), "apply_patch"),
    **dict.fromkeys(("McpToolCall", "mcp_tool_call", "mcp_tool_call_begin", "mcp_tool_call_end"), "mcp"),
    **dict.fromkeys(("DynamicToolCall", "CollabAgentToolCall", "collab_tool_call"), "named"),
    "web_search": "web_search",
}
_NOT_CALLS = ("compacted", "world_state", "guardian_assessment", "exec_approval_request")
_DISTINCT_ID = 20
_QUOTED_SCRIPT = re.compile(r"\S*sh -l?c ")
_SCRIPTED_CALL = re.compile(r"\btools\.(exec_command|shell_command|apply_patch|mcp__)")


def _session(line: dict[str, Json]) -> str | None:
    kind = line.get("type")
    if kind in _LINES and type(line.get("payload")) is dict:
        return str(first(line["payload"], "session_id", "id") or "") if kind == "session_meta" else ""
    if kind == "thread.started":
        return f"{line.get('thread_id')} (printed)"  # apart from its rollout, whose calls have other ids
    if line.keys() >= {"id", "timestamp", "instructions"} and len(line) <= 4:  # the first releases had no envelope
        return str(line["id"])
    return "" if kind in ("item.started", "item.completed") or line.keys() == {"record_type"} else None


def _identity(line: dict[str, Json]) -> Json:
    payload = line.get("payload")
    id = first(payload, "call_id") or first(first(payload, "item"), "id")
    return payload if type(id) is str and len(id) >= _DISTINCT_ID else None


class _Rollout:
    def __init__(self, id: str) -> None:
        self.labels: dict[str, Json] = {"id": id}
        self.messages: list[Json] = []
        self.unread: list[Suspect] = []
        self.outcomes: dict[str, Json] = {}  # the last event about each call
        self.event_calls: dict[str, int] = {}  # where the calls that only events show are among the messages
        self._called: set[str] = set()
        self._folders: dict[str, Json] = {}  # each file's working folder
        self._cwd: Json = None
        self._delegated: set[str] = set()  # the sub-agents' files
        self._starts = 0  # printed items are numbered anew at each start

    def add(self, line: dict[str, Json]) -> None:
        kind, payload, time = line.get("type"), line.get("payload"), line.get("timestamp")
        item = first(payload, "item") or payload or line.get("item") or line
        file = line.get(FILE, "")
        self._cwd = self._folders.get(file)
        if kind == "thread.started":
            self._starts += 1
        elif kind in ("session_meta", "turn_context"):
            self._folders[file] = item.get("cwd") or self._cwd
            self._delegated |= {file} if first(item.get("source"), "subagent") else set()
            self.labels = {key: item[key] for key in ("cwd", "model") if item.get(key)} | self.labels
        elif kind != "response_item" and (tool := _ACTIONS.get(str(item.get("type")))):
            self._add_event(tool, item, time)
        elif kind == "item.completed" and item.get("type") == "agent_message":
            self.messages.append({"role": "assistant", "content": item.get("text")})
        elif item.get("role") == "user":
            name = "sub-agent" if file in self._delegated else None
            self.messages += prompt_messages(item.get("content"), is_delegated=bool(name), name=name, timestamp=time)
        elif (kind == "response_item" or item is line) and (is_message(item) or "call_id" in item):
            self._add_item(item | ({"name": "sub-agent"} if file in self._delegated and "role" in item else {}), time)
        elif kind not in _NOT_CALLS and item.get("type") not in _NOT_CALLS:
            self.unread += suspects(item, f"a line of the type {str(kind)[:40]!r}")

    def _add_item(self, item: dict[str, Json], time: Json) -> None:
        id = str(item.get("call_id"))
        if type(space := item.get("namespace")) is str and space.startswith("mcp__"):
            item = {**item, "name": f"{space.removesuffix('__')}__{str(item.get('name')).lstrip('_')}"}
        if (at := self.event_calls.pop(id, None)) is not None:  # its event was written first
            self.messages[at] = None
        self._called.add(id)
        self.messages.append({**item, "timestamp": time, "cwd": self._cwd})

    def _add_event(self, tool: str, event: dict[str, Json], time: Json) -> None:
        id = str(first(event, "call_id", "id")) + (f"/{self._starts}" if self._starts else "")
        if event.get("source") == "user_shell":
            return
        self.outcomes[id] = event
        if id not in self._called:
            self._called.add(id)
            self.event_calls[id] = len(self.messages)
            self.messages.append(call_message(id, *_call(tool, event), timestamp=time, cwd=self._cwd))


def _call(tool: str, event: dict[str, Json]) -> tuple[str, Json]:
    """The tool and the arguments of the call that an event tells of."""
    if tool == "mcp":
        called = event.get("invocation") or event
        return f"mcp__{called.get('server')}__{called.get('tool')}", called.get("arguments")
    if tool == "named":
        return str(event.get("tool")), event.get("arguments")
    if tool != "exec_command":
        return tool, {key: event[key] for key in ("changes", "query") if key in event}
    command = event.get("command")
    if type(command) is str and _QUOTED_SCRIPT.match(command):
        with suppress(ValueError):
            command = shlex.split(command)
    folder = str(event.get("cwd") or "")
    folder = unquote(folder.removeprefix("file://")) if folder.startswith("file://") else folder
    return tool, {"cmd": shell_text(command)} | ({"workdir": folder} if folder else {})


def has_failed(event: Json) -> bool:
    """Whether an event about a call says that it failed."""
    result = first(event, "result")
    if first(event, "exit_code") or first(event, "error") or first(event, "success") is False:
        return True
    is_error = first(result, "Err") or first(first(result, "Ok") or result, "isError")
    return bool(is_error) or first(event, "status") in ("failed", "declined")


def _read(id: str, lines: list[Json], where: str) -> Trace:
    rollout, messages = _Rollout(id), []
    for line in in_order(lines, lambda line: line.get(FILE)):
        rollout.add(line)
    answered_at = {at: id for id, at in rollout.event_calls.items()}
    for at, message in enumerate(rollout.messages):
        messages += [message] if message else []
        event = rollout.outcomes.get(answered_at.get(at, ""))
        if event and event.get("status") != "in_progress" and not event["type"].endswith("_begin"):
            messages.append(
                result_message(answered_at[at], first(event, "aggregated_output", "stdout", "result"), False)
            )
    trace = read_session("codex", rollout.labels, messages, where, rollout.unread)
    for call in trace.calls:
        if result := call.result:
            event = rollout.outcomes.get(call.id)
            result.refused |= first(event, "status") == "declined"
            result.error |= has_failed(event) or has_failed(first(parsed(result.value), "metadata"))
            result.error |= first(result.value, "success") is False
            result.error |= type(result.value) is str and result.value.startswith("apply_patch verification failed")
        if call.tool == "exec" and not rollout.event_calls and _SCRIPTED_CALL.search(str(call.args.get("input"))):
            trace.unread += (f"message {call.step} is a script that calls tools, and the log does not say what it ran",)
    return trace


FORMAT = SessionFormat("codex", _session, _read, _identity)
