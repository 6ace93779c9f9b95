"""Adds the hook to an agent's settings for one project, and takes it out again. All else in them stays as it is."""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from endstop.coding.workspace import POLICY_FILE
from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.core.files import open_to_read
from endstop.hook.json_text import Place, with_member, without_comments, without_member
from endstop.hook.protocols import EVENTS

FILES = {"claude-code": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}
TIMEOUT_SECONDS = 60  # the agent's own, well past the hook's

_POLICY = """\
# What coding agents may do in this project. Rules that you add here can only tighten the included ones.
endstop: 1
name: project
include: [builtin:coding]
"""
_OURS = re.compile(r"""(^|/)endstop'? hook (claude-code|codex|gemini) """)


class Change(NamedTuple):
    path: Path
    what: str


def install(agent: str, folder: Path) -> list[Change]:
    """Write the policy if there is none, and add the hook for each event."""
    path, policy = folder / FILES[agent], folder / POLICY_FILE
    text, added = _read(path, agent), []
    if setting := _off_switch(agent, _settings(text)):
        raise UsageError(
            f"`{setting}` in {path} turns hooks off, so no call would be judged. Nothing was changed. "
            "Remove that setting, and run this again."
        )
    command = shlex.join([_program(), "hook", agent, str(policy.absolute())])
    for name, kind in EVENTS[agent].items():
        ours = [each for _, each in _ours(text, name)]
        if ours and all(_is_usable(each["command"], policy) for each in ours):  # with any options that the user gave it
            continue
        text = _with_group(_without_ours(text, name), name, {"hooks": [_entry(agent, kind, command)]})
        added.append(name)
    changes = []
    if not os.path.lexists(policy):
        _write(policy, _POLICY)
        changes.append(Change(policy, "written"))
    if added:
        _write(path, text)
        changes.append(Change(path, f"added the hook for {', '.join(added)}"))
    return changes


def uninstall(agent: str, folder: Path) -> list[Change]:
    """Remove the hook, and the policy too if it is as `install` wrote it and no other agent uses it."""
    path, policy = folder / FILES[agent], folder / POLICY_FILE
    text = _read(path, agent)
    if not (removed := [name for name in EVENTS[agent] if _ours(text, name)]):
        return []
    for name in removed:
        text = _without_ours(text, name)
    if text.strip("{} \t\r\n") or path.is_symlink():
        _write(path, text)
    else:
        path.unlink()
        with suppress(OSError):  # unless it holds more
            path.parent.rmdir()
    changes = [Change(path, f"removed the hook for {', '.join(removed)}")]
    others = (folder / name for name in FILES.values())
    if _text(policy) == _POLICY and not any("endstop" in _text(each) for each in others):
        policy.unlink()
        changes.append(Change(policy, "removed"))
    return changes


def _off_switch(agent: str, settings: Json) -> str:
    """The name of the setting that makes the agent skip every hook, if it is set."""
    match agent, settings:
        case "claude-code", {"disableAllHooks": True}:
            return "disableAllHooks"
        case "gemini", {"hooksConfig": {"enabled": False}}:
            return "hooksConfig.enabled"
    return ""


def _entry(agent: str, kind: str, command: str) -> dict[str, Json]:
    entry: dict[str, Json] = {"type": "command", "command": command}
    if kind != "end":  # which the agents cut short by themselves
        entry["timeout"] = TIMEOUT_SECONDS * (1000 if agent == "gemini" else 1)
    if kind == "before":  # a call is blocked even if Endstop cannot start
        entry |= {"command": f"{command} || exit 2"} if agent == "gemini" else {"onFailure": "block"}
    return entry


def _program() -> str:
    """The `endstop` command by its whole path, since an agent's PATH may not have it."""
    beside = shutil.which("endstop", path=os.path.dirname(sys.executable))
    is_running = os.path.basename(sys.argv[0]) == "endstop" and os.path.isfile(sys.argv[0])
    return os.path.abspath(sys.argv[0]) if is_running else beside or shutil.which("endstop") or "endstop"


def _is_ours(entry: Json) -> bool:
    return type(entry) is dict and bool(_OURS.search(str(entry.get("command"))))


def _is_usable(command: str, policy: Path) -> bool:
    """Whether an installed entry still works. It does not once Endstop or the project has moved."""
    with suppress(ValueError):
        words = shlex.split(command)
        return bool(shutil.which(words[0])) and (not os.path.isabs(words[3]) or words[3] == str(policy.absolute()))
    return False


def _settings(text: str) -> Json:
    return json.loads(without_comments(text))


def _ours(text: str, event: str) -> list[tuple[Place, Json]]:
    """Each entry of Endstop's for an event, with its place."""
    return [
        (("hooks", event, at, "hooks", number), entry)
        for at, group in enumerate(_settings(text).get("hooks", {}).get(event, ()))
        for number, entry in enumerate(group.get("hooks", ()))
        if _is_ours(entry)
    ]


def _with_group(text: str, event: str, group: Json) -> str:
    if (hooks := _settings(text).get("hooks")) is None:
        return with_member(text, (), {event: [group]}, "hooks")
    if event not in hooks:
        return with_member(text, ("hooks",), [group], event)
    return with_member(text, ("hooks", event), group)


def _without_ours(text: str, event: str) -> str:
    """The settings less Endstop's entries.

    A group, an event or `hooks` itself goes too, if it would be left with nothing.
    """
    for place, _ in reversed(_ours(text, event)):
        hooks = _settings(text)["hooks"]
        if len(hooks[event][place[2]]["hooks"]) == 1:
            place = place[: 3 if len(hooks[event]) > 1 else 2 if len(hooks) > 1 else 1]
        text = without_member(text, place)
    return text


def _text(path: Path) -> str:
    try:
        with open_to_read(path) as file:
            return file.read().decode("utf-8")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8. Nothing was changed. Save it as UTF-8.") from None


def _read(path: Path, agent: str) -> str:
    """The settings' text, once it is known to have the right shape. Only Gemini CLI takes comments."""
    text = text if (text := _text(path)).strip("\ufeff \t\r\n") else "{}\n"
    try:
        settings = _settings(text) if agent == "gemini" else json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not plain JSON ({error}). Nothing was changed. Mend it.") from None
    hooks = settings.get("hooks", {}) if type(settings) is dict else None
    known = {name for events in EVENTS.values() for name in events}
    if type(hooks) is not dict or not all(_is_groups(groups) for name, groups in hooks.items() if name in known):
        raise UsageError(
            f"Expected {path} to be an object whose `hooks` hold a list for each event. Nothing was changed."
        )
    return text


def _is_groups(groups: Json) -> bool:
    return type(groups) is list and all(type(each) is dict and type(each.get("hooks", [])) is list for each in groups)


def _write(path: Path, text: str) -> None:
    """Write all of the text or none, since a running agent may read it at any moment."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_name(f".{path.name}.new")
    new.touch(mode=0o600 if path.exists() else 0o666)
    new.write_text(text, encoding="utf-8", newline="")
    if path.exists():
        shutil.copymode(path, new)
    new.replace(path)
