"""What each agent sends its hook, and what it takes back."""

import json
from dataclasses import dataclass
from typing import Literal, NamedTuple

from endstop.coding.agent_output import bare_output, exit_code, is_from_user
from endstop.core.codec import Json, jsonable, loads
from endstop.core.errors import CodecError, UsageError

Kind = Literal["prompt", "before", "after", "stop", "end"]

_COMMON: dict[str, Kind] = {
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before",
    "PostToolUse": "after",
    "Stop": "stop",
}
EVENTS: dict[str, dict[str, Kind]] = {
    "claude-code": {**_COMMON, "PostToolUseFailure": "after", "SessionEnd": "end"},
    "codex": {**_COMMON, "SessionEnd": "end"},
    "gemini": {
        "BeforeAgent": "prompt",
        "BeforeTool": "before",
        "AfterTool": "after",
        "AfterAgent": "stop",
        "SessionEnd": "end",
    },
}


@dataclass(frozen=True)
class Event:
    """One event of an agent's hook.

    `fields` is the event as it was sent. `can_ask` says that the agent will put a question to its user.
    """

    agent: str
    kind: Kind
    session: str
    cwd: str
    can_ask: bool
    fields: dict[str, Json]

    def text(self, *names: str) -> str:
        return next((value for name in names if type(value := self.fields.get(name)) is str), "")

    @property
    def tool(self) -> str:
        return self.text("tool_name")

    @property
    def args(self) -> dict[str, Json]:
        given = self.fields["tool_input"]
        return given if type(given) is dict else {"input": given}

    @property
    def users_words(self) -> str:
        """The prompt, unless it is a notice of the agent's or a sub-agent's task."""
        prompt = self.text("prompt")
        return prompt if is_from_user(prompt) and not self.fields.get("agent_id") else ""

    @property
    def output(self) -> Json:
        """What the tool gave, as text where it has some."""
        given = self.fields.get("tool_response")
        if type(given) is dict and "stdout" in given:
            return "\n".join(str(part) for part in (given["stdout"], given.get("stderr")) if part)
        if type(given) is dict and type(file := given.get("file")) is dict and "content" in file:
            return file["content"]
        given = given.get("llmContent", given.get("content", given)) if type(given) is dict else given
        if (
            type(given) is list
            and given
            and all(type(part) is dict and type(part.get("text")) is str for part in given)
        ):
            given = "".join(part["text"] for part in given)
        return bare_output(given) if self.agent == "gemini" and type(given) is str else given

    @property
    def is_left_running(self) -> bool:
        given = self.fields.get("tool_response")
        return type(given) is dict and bool(given.get("backgroundTaskId"))

    def error(self, is_shell: bool) -> str | None:
        """Why the call failed, as far as the event says."""
        given = self.fields.get("tool_response")
        if self.text("hook_event_name") == "PostToolUseFailure":
            return self.text("error") or "It failed."
        if type(given) is dict and any(given.get(flag) for flag in ("error", "isError", "is_error", "interrupted")):
            return "It failed."
        is_stated = is_shell and self.agent == "gemini" and type(self.output) is str
        return f"Exit code {code}" if is_stated and (code := exit_code(self.output)) else None


class Reply(NamedTuple):
    """The hook's answer.

    `refuse` blocks a call or a prompt, withholds a result, or sends the agent back. `warn` tells the user.
    """

    action: Literal["pass", "refuse", "ask", "warn"] = "pass"
    reason: str = ""


PASS = Reply()


def read_event(agent: str, sent: bytes, surface: str) -> Event | None:
    """Parse a hook's input.

    `None` for an event that a policy has no part in. Raises `UsageError` for one that is not whole.
    """
    try:
        fields = jsonable(loads(sent.decode()))
    except (CodecError, UnicodeDecodeError) as error:
        raise UsageError(f"Expected a hook's event as JSON on standard input, but it is {error}.") from None
    if type(fields) is not dict or type(name := fields.get("hook_event_name")) is not str:
        raise UsageError("Expected a hook's event as a JSON object with a `hook_event_name`.")
    if (kind := EVENTS[agent].get(name)) is None:
        is_call = "tool_name" in fields and not name.startswith(("Post", "Permission"))
        if is_call or any(events.get(name) == "before" for events in EVENTS.values()):
            raise UsageError(f"{agent} sends no event {name[:60]!r}. Check the agent's name in the hook's command.")
        return None
    for key in ("session_id", "cwd", *(("tool_name",) if kind in ("before", "after") else ())):
        if type(fields.get(key)) is not str or not fields[key]:
            raise UsageError(f"Expected the event {name} to have `{key}` as text.")
    if kind in ("before", "after") and type(fields.get("tool_input")) not in (dict, str):
        raise UsageError(f"Expected the event {name} to have `tool_input` as an object.")
    # Codex runs a call that a hook asks about, and Gemini CLI without a terminal exits.
    can_ask = agent == "claude-code" and _shows_questions(surface, fields.get("permission_mode"))
    return Event(agent, kind, fields["session_id"], fields["cwd"], can_ask, fields)


def _shows_questions(surface: str, mode: Json) -> bool:
    """Whether the agent will put a question to its user.

    In its other modes, some releases of Claude Code run a call that a hook asks about, and ask nobody.
    """
    return surface != "sdk-cli" and (mode in (None, "default", "plan") or (mode, surface) == ("acceptEdits", "cli"))


def write_reply(event: Event, reply: Reply) -> str:
    """The text of a reply in the agent's own format.

    Nothing is printed to pass, since `allow` would skip the agent's own permission prompt.
    """
    if reply.action == "pass":
        return ""
    if reply.action == "warn":
        return json.dumps({"systemMessage": reply.reason})
    if event.agent == "gemini":
        return json.dumps({"decision": "deny", "reason": reply.reason})
    name = event.text("hook_event_name")
    if event.kind == "before":
        decision = "ask" if reply.action == "ask" else "deny"
        said = {"hookEventName": name, "permissionDecision": decision, "permissionDecisionReason": reply.reason}
        return json.dumps({"hookSpecificOutput": said})
    blocked: dict[str, Json] = {"decision": "block", "reason": reply.reason}
    if event.agent == "claude-code" and name == "PostToolUse":  # or the model would still see the result
        hidden = _emptied(event.fields.get("tool_response"))
        blocked["hookSpecificOutput"] = {"hookEventName": name, "updatedToolOutput": hidden}
    return json.dumps(blocked)


def _emptied(value: Json) -> Json:
    """A result in its own shape, which Claude Code insists on, with none of its content."""
    if type(value) is dict:
        return {key: item if key in ("type", "mode") else _emptied(item) for key, item in value.items()}
    return (
        []
        if type(value) is list
        else ""
        if type(value) is str
        else value
        if value is None or type(value) is bool
        else 0
    )
