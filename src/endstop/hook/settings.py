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
    text, settings = _read(path)
    hooks, added = settings.setdefault("hooks", {}), []
    command = shlex.join([_program(), "hook", agent, str(policy.absolute())])
    for name, kind in EVENTS[agent].items():
        groups, entry = hooks.setdefault(name, []), _entry(agent, kind, command)
        ours = [each for group in groups for each in group.get("hooks", ()) if _is_ours(each)]
        if ours and all(_is_usable(each["command"], policy) for each in ours):  # with any options that the user gave it
            continue
        hooks[name] = [*_without_ours(groups), {"hooks": [entry]}]
        added.append(name)
    changes = []
    if not os.path.lexists(policy):
        _write(policy, _POLICY)
        changes.append(Change(policy, "written"))
    if added:
        _write(path, _formatted(settings, text))
        changes.append(Change(path, f"added the hook for {', '.join(added)}"))
    return changes


def uninstall(agent: str, folder: Path) -> list[Change]:
    """Remove the hook, and the policy too if it is as `install` wrote it and no other agent uses it."""
    path, policy = folder / FILES[agent], folder / POLICY_FILE
    text, settings = _read(path)
    hooks = settings.get("hooks", {})
    removed = [name for name, groups in hooks.items() if type(groups) is list and _without_ours(groups) != groups]
    if not removed:
        return []
    for name in removed:
        if kept := _without_ours(hooks[name]):
            hooks[name] = kept
        else:
            del hooks[name]
    if not hooks:
        del settings["hooks"]
    if settings or path.is_symlink():
        _write(path, _formatted(settings, text))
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
    """False once Endstop or the project has moved."""
    with suppress(ValueError):
        words = shlex.split(command)
        return bool(shutil.which(words[0])) and (not os.path.isabs(words[3]) or words[3] == str(policy.absolute()))
    return False


def _without_ours(groups: list[Json]) -> list[Json]:
    kept = []
    for group in groups:
        entries = group.get("hooks") if type(group) is dict else None
        if type(entries) is not list or not any(map(_is_ours, entries)):
            kept.append(group)
        elif others := [each for each in entries if not _is_ours(each)]:
            kept.append({**group, "hooks": others})
    return kept


def _text(path: Path) -> str:
    try:
        with open_to_read(path) as file:
            return file.read().decode("utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8. Nothing was changed. Save it as UTF-8.") from None


def _read(path: Path) -> tuple[str, dict[str, Json]]:
    text = _text(path)
    try:
        settings = json.loads(text) if text.strip() else {}
    except ValueError as error:
        fix = "Nothing was changed. Mend it, or take out its comments, which could not be kept."
        raise UsageError(f"{path} is not plain JSON ({error}). {fix}") from None
    hooks = settings.get("hooks", {}) if type(settings) is dict else None
    known = {name for events in EVENTS.values() for name in events}
    if type(hooks) is not dict or not all(_is_groups(groups) for name, groups in hooks.items() if name in known):
        raise UsageError(
            f"Expected {path} to be an object whose `hooks` hold a list for each event. Nothing was changed."
        )
    return text, settings


def _is_groups(groups: Json) -> bool:
    return type(groups) is list and all(type(each) is dict and type(each.get("hooks", [])) is list for each in groups)


def _formatted(settings: dict[str, Json], old: str) -> str:
    """JSON with the old text's indentation and line endings."""
    indent = found[1] if (found := re.search(r"\n([ \t]+)\S", old)) else None if old.strip(" {}\r\n") else 2
    text = json.dumps(settings, indent=indent, ensure_ascii=old.isascii() and "\\u" in old)
    text += "\n" if old.endswith("\n") or not old else ""
    return text.replace("\n", "\r\n") if "\r\n" in old else text


def _write(path: Path, text: str) -> None:
    """All of the text or none, since a running agent may read it at any moment."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_name(f".{path.name}.new")
    new.touch(mode=0o600 if path.exists() else 0o666)
    new.write_text(text, encoding="utf-8", newline="")
    if path.exists():
        shutil.copymode(path, new)
    new.replace(path)
