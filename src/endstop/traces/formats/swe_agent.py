"""The trajectories of SWE-agent and mini-SWE-agent, whose models may write their actions as text."""

import re

from endstop.core.codec import Json
from endstop.traces.building import first, parsed
from endstop.traces.formats.sessions import call_message, read_session, result_message
from endstop.traces.trace import Trace

# An action written as text is shell text, unless it starts with one of these.
_COMMANDS = (
    *("open", "goto", "scroll_up", "scroll_down", "create", "edit", "insert", "submit", "search_dir", "search_file"),
    *("find_file", "set_cursors", "str_replace_editor"),
)
_BLOCK = re.compile(r"```(?:bash|mswea_bash_command)[ \t]*\n(.*?)\n```", re.DOTALL)
_RETURN_CODE = re.compile(r"<returncode>(-?\d{1,10})</returncode>")


def is_trajectory(record: dict[str, Json]) -> bool:
    if str(record.get("trajectory_format")).startswith("mini-swe-agent"):
        return True
    steps = record.get("trajectory")
    return type(steps) is list and ("environment" in record or bool(steps and type(first(steps[0], "action")) is str))


def read(record: dict[str, Json], where: str) -> Trace:
    steps = record.get("trajectory") or []
    history = [message for message in first(record, "history", "messages") or () if not message.get("is_demo")]
    if steps and not any(message.get("tool_calls") or message.get("action") for message in history):
        history = [message for message in history if message.get("role") == "system"] + _replayed(steps)
    messages, waiting = list[Json](), False
    for message in history:
        role, content = message.get("role"), message.get("content")
        if role == "tool" or (waiting and role in ("user", "exit")):
            id = message.get("tool_call_id") or next(iter(message.get("tool_call_ids") or ()), None)
            code = _RETURN_CODE.search(str(content))
            messages.append(result_message(id, content, bool(code and int(code[1]))))
            waiting = False
        elif role == "assistant" and not message.get("tool_calls") and (action := _action(message, bool(steps))):
            word = action.split(maxsplit=1)[0]
            messages.append(
                call_message(None, word if word in _COMMANDS else "bash", {"command": action}, content=content)
            )
            waiting = True
        elif role != "exit":
            messages.append({key: value for key, value in message.items() if key not in ("agent", "action", "extra")})
    if steps and messages and messages[-1].get("tool_calls") and "observation" in steps[-1]:
        messages.append(result_message(None, steps[-1]["observation"], False))  # the model was never shown the last one
    labels = {
        "id": record.get("instance_id"),
        "cwd": first(parsed(steps[0].get("state")), "working_dir") if steps else None,
        "info": record.get("info"),
        "cost": first(first(record.get("info"), "model_stats"), "instance_cost"),
    }
    return read_session("swe-agent", labels, messages, where)


def _replayed(steps: list[Json]) -> list[Json]:
    """The conversation of a trajectory that was saved without it."""
    return [
        message
        for step in steps
        for message in (
            {"role": "assistant", "content": step.get("thought"), "action": step.get("action")},
            {"role": "user" if step.get("action") else "system", "content": step.get("observation")},
        )
    ]


def _action(message: dict[str, Json], is_parsed: bool) -> str:
    if is_parsed:
        return str(message.get("action") or "").strip()
    blocks = [action["command"] for action in first(message.get("extra"), "actions") or ()]
    blocks = blocks or _BLOCK.findall(str(message.get("content")))
    return str(blocks[0]).strip() if len(blocks) == 1 else ""  # with any other number, nothing is run
