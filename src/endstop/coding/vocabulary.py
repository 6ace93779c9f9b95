"""One vocabulary for every coding agent's tools: `shell`, `read`, `write` and `fetch`.

The hook and `audit` both put each call through `translate`, so a policy gives the same decision in both. A call keeps
its own arguments, and gains those that rules can rely on. Other tools keep their names.
"""

import os
import re
from typing import NamedTuple

from endstop.coding.agent_output import shell_text
from endstop.coding.effects import Effects, is_patch, patched_files, read_paths, shell_effects
from endstop.coding.network import URL
from endstop.coding.secret_searches import shown_by, tool_search
from endstop.coding.workspace import Workspace
from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.policy import Policy
from endstop.policy.ir import covers

TOOLS = {
    **dict.fromkeys(("shell", "Bash", "PowerShell", "Monitor", "run_shell_command", "bash", "execute_bash"), "shell"),
    **dict.fromkeys(("exec_command", "shell_command", "local_shell", "container.exec", "terminal"), "shell"),
    **dict.fromkeys(("read", "Read", "Grep", "NotebookRead", "view_image", "read_file", "read_many_files"), "read"),
    **dict.fromkeys(("grep_search", "search_file_content"), "read"),
    **dict.fromkeys(("write", "Write", "Edit", "MultiEdit", "NotebookEdit", "apply_patch", "write_file"), "write"),
    **dict.fromkeys(("replace", "str_replace_editor", "file_editor"), "write"),
    **dict.fromkeys(("fetch", "WebFetch", "WebSearch", "web_fetch", "web_search", "google_web_search"), "fetch"),
}

_PATHS = ("file_path", "absolute_path", "notebook_path", "path", "paths", "dir_path")
_PATTERNS = ("glob", "include", "include_pattern")
_FOLDERS = ("workdir", "dir_path", "directory", "working_directory", "cwd")
_GEMINI_MCP = re.compile(r"mcp_[^_]+_.+")


class Call(NamedTuple):
    tool: str
    args: dict[str, Json]


def uses_vocabulary(policy: Policy) -> bool:
    """Whether a policy needs a workspace and translated calls, as one that includes `builtin:coding` does."""
    return "own" in policy.context and "shell" in policy.tools


def may_fail_partly(tool: str) -> bool:
    """Whether a call that failed may still have had effects, as `git push; false` has."""
    return tool not in ("read", "write")


def translate(tool: str, args: dict[str, Json], cwd: str, workspace: Workspace, policy: Policy) -> Call:
    """An agent's call as a policy sees it. `cwd` is the agent's working folder, or "" if that is the project.

    A policy that names the agent's own tool, and not the common one, gets the call as it is. One that names both would
    have rules that never apply, so that raises `UsageError`.
    """
    if (common := TOOLS.get(tool)) is None:
        return Call(_mcp_name(tool, policy) if _GEMINI_MCP.fullmatch(tool) else tool, args)
    common = "read" if tool.endswith("_editor") and args.get("command") == "view" else common
    if tool != common and tool in policy.tools:
        if common in policy.tools:
            raise UsageError(
                f"The policy names both {common!r} and {tool!r}, which is one of its calls. "
                f"Move the rules of {tool!r} to {common!r}."
            )
        return Call(tool, args)
    cwd = _absolute(cwd, workspace.project, workspace)
    if common == "shell":
        args = _shell(tool, args, cwd, workspace)
        if is_patch(args["command"]) and not args["unknown_target"]:
            return Call("write", {"command": args["command"], "paths": args["writes"], "cwd": args["cwd"]})
        return Call(common, args)
    if common == "fetch":
        urls = _texts(args, "url") or [url for text in _texts(args, "prompt") for url in URL.findall(text)]
        return Call(common, {**args, "urls": urls})
    names = _written(tool, args) if common == "write" else _read(args)
    paths = [_absolute(name, cwd, workspace) for name in names]
    paths = [each for path in paths for each in ([os.path.realpath(path)] if common == "write" else read_paths(path))]
    if common == "read" and (search := tool_search(tool, args, _texts(args, *_PATTERNS))):
        paths += [file for folder in filter(os.path.isdir, paths) for file in shown_by(search, folder)]
    found_args = {"paths": list(dict.fromkeys(paths)), "cwd": cwd}
    return Call(common, {**found_args, **args} | found_args)


def _mcp_name(tool: str, policy: Policy) -> str:
    """The common name of an MCP tool.

    Gemini CLI's `mcp_a_b_c` does not show where the server's name ends. It is taken to end where the policy says.
    """
    parts, entries = tool.split("_")[1:], (*policy.tools, *policy.patterns)
    names = [f"mcp__{'_'.join(parts[:at])}__{'_'.join(parts[at:])}" for at in range(1, min(len(parts), 20))]
    return max(names, key=lambda name: sum(covers(entry, name) for entry in entries))


def _shell(tool: str, args: dict[str, Json], cwd: str, workspace: Workspace) -> dict[str, Json]:
    cwd = _absolute(next(iter(_texts(args, *_FOLDERS)), ""), cwd, workspace)
    command = shell_text(args["cmd"] if "cmd" in args else args.get("command"))
    is_bash = command is not None and tool != "PowerShell"
    effects = shell_effects(command or "", cwd, workspace) if is_bash else Effects(unclear=True)
    others = {key: value for key, value in args.items() if key not in ("cmd", "command")}
    return {"command": command or "", **others, "cwd": cwd, **vars(effects)}


def _written(tool: str, args: dict[str, Json]) -> list[str]:
    if tool != "apply_patch":
        return _texts(args, *_PATHS)
    changes = args.get("changes")  # a log may have only what the patch changed, by path or as a list
    names = [name for patch in _texts(args, "command", "input", "patch") for name in patched_files(patch)]
    names += changes if type(changes) is dict else ()
    for change in changes.values() if type(changes) is dict else changes if type(changes) is list else ():
        names += _texts(change, "path", "move_path") if type(change) is dict else ()
    return names


def _read(args: dict[str, Json]) -> list[str]:
    """The paths that a call reads.

    A search reads its folder or, if it is given a pattern of names, those names in it.
    """
    places, patterns = _texts(args, *_PATHS) or ["."], _texts(args, *_PATTERNS)
    return places + [os.path.join(place, pattern) for place in places for pattern in patterns]


def _texts(args: dict[str, Json], *names: str) -> list[str]:
    values = [value for name in names for value in (args[name] if type(args.get(name)) is list else [args.get(name)])]
    return [value for value in values if type(value) is str and value]


def _absolute(path: str, cwd: str, workspace: Workspace) -> str:
    path = path.replace("\0", "\ufffd").encode(errors="replace").decode()  # which no system call would take
    path = workspace.home + path[1:] if path == "~" or path.startswith("~/") else path
    return os.path.join(cwd, path) if path else cwd
