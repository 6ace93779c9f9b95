"""What the importers of agents' session logs share. Each turns its events into messages, which are read as a chat."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from endstop.coding.agent_output import exit_code, is_from_user, is_refusal
from endstop.core.codec import Json
from endstop.traces.building import first, moment
from endstop.traces.formats.chats import read_chat
from endstop.traces.trace import Trace
from endstop.traces.unread_calls import Suspect

FILE = "endstop_file"


class SessionFormat(NamedTuple):
    """A log with an event to a line.

    `session` gives `None` for a line of another format, and else the id of its session, or "" if the line does not say.
    `read` takes a session's id, lines and place. With `identity`, lines with one id are one run in whatever file, and
    each has that file under the key `FILE`. It gives what a copy of a line would share with it, or `None`: a resumed or
    forked session starts with copies of the earlier one's lines. `parent` gives, from a line and its file, the session
    of a sub-agent whose log does not name it.
    """

    name: str
    session: Callable[[dict[str, Json]], str | None]
    read: Callable[[str, list[Json], str], Trace]
    identity: Callable[[dict[str, Json]], Json] | None = None
    parent: Callable[[dict[str, Json], str], str] = lambda line, file: ""


def in_order(lines: list[Json], thread_of: Callable[[Json], object]) -> list[Json]:
    """Interleave the lines of a session and its sub-agents by time. Each one's own stay in their order."""
    latest: dict[object, float] = {}

    def place(line: Json) -> float:
        thread, time = thread_of(line), moment(line.get("timestamp"))
        latest[thread] = max(latest.get(thread, 0), time.timestamp() if time else 0)
        return latest[thread] or max(latest.values())

    return sorted(lines, key=place)


def call_message(id: Json, tool: Json, args: Json, **more: Json) -> Json:
    return {"role": "assistant", "tool_calls": [{"id": id, "name": tool, "arguments": args}], **more}


def result_message(id: Json, value: Json, failed: bool, **more: Json) -> Json:
    return {"role": "tool", "tool_call_id": id, "content": value, "is_error": failed, **more}


def prompt_messages(content: Json, *, is_delegated: bool = False, **more: Json) -> list[Json]:
    """A prompt's parts, each as the user's if a person wrote it, and otherwise as the system's."""
    by_role: dict[str, list[Json]] = {}
    for part in content if type(content) is list else [content]:
        text = part if type(part) is str else first(part, "text")
        is_users = not is_delegated and (type(text) is not str or is_from_user(text))
        by_role.setdefault("user" if is_users else "system", []).append(part)
    return [{"role": role, "content": parts, **more} for role, parts in by_role.items()]


def read_session(
    format: str, labels: dict[str, Json], messages: list[Json], where: str, unread: Iterable[Suspect] = ()
) -> Trace:
    """A coding agent's run. A command that states an exit code other than 0 has failed."""
    trace = read_chat({key: value for key, value in labels.items() if value}, messages, where, format, unread)
    trace.time = trace.time or next((step.time for step in trace.steps if step.time), None)
    for call in trace.calls:
        if (result := call.result) and type(text := first(result.value, "output", "error") or result.value) is str:
            code = exit_code(text)
            result.refused = result.refused or (
                code is None and is_refusal(text) and (result.error or format == "codex")
            )
            result.error = result.error or result.refused or bool(code)
    return trace
