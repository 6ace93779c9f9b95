"""Where a coding agent works: its project, its scratch space, and the files that keep it guarded."""

import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from endstop.core.codec import Json
from endstop.journal import DEFAULT_PATH
from endstop.policy import Policy
from endstop.policy.sources import BUILTIN, from_whole_text

POLICY_FILE = "endstop.yaml"

_SETTINGS = (
    *(".claude/settings.json", ".claude/settings.local.json", ".codex/hooks.json", ".codex/config.toml"),
    *(".gemini/settings.json", os.path.dirname(DEFAULT_PATH)),
)
_MANAGED = ("/etc/claude-code", "/etc/codex", "/etc/gemini-cli")
_HOME = re.compile(r"/(home|Users)/[^/]+|/root(?=/|$)")


@dataclass(frozen=True)
class Workspace:
    """The places that matter to one session.

    Every path is absolute, with its links resolved. `own` holds the policy, the hook's settings and the journal.
    """

    project: str
    home: str
    scratch: tuple[str, ...]
    own: tuple[str, ...]

    @classmethod
    def around(cls, cwd: str, *, files: Iterable[str] = (), project: str = "", home: str = "") -> "Workspace":
        """The workspace of a session that began in `cwd`. `files` are its policy's files and its journal."""
        cwd = os.path.realpath(cwd)
        home = os.path.realpath(home or _home_of(cwd))
        project = os.path.realpath(project) if project else enclosing_project(cwd, home) or cwd
        own = [os.path.join(folder, name) for folder in (project, cwd, home) for name in _SETTINGS]
        own += [os.path.join(project, POLICY_FILE), *_MANAGED, *map(os.path.abspath, files)]
        scratch = map(os.path.realpath, ("/tmp", "/var/tmp", tempfile.gettempdir()))
        return cls(
            project,
            home,
            _once(scratch),
            _once(each for path in own for each in (link_path(path), os.path.realpath(path))),
        )

    def context(self) -> dict[str, Json]:
        """The workspace as a policy's `context`."""
        return {"project": self.project, "home": self.home, "scratch": list(self.scratch), "own": list(self.own)}


@lru_cache(maxsize=8)
def policy_files(policy: Policy) -> list[str]:
    """The files of a policy that are on disk: its own, and those that it includes."""
    names = [source.name for source in from_whole_text(policy.whole_text, policy.path)]
    included = [
        os.path.join(os.path.dirname(policy.path), name) for name in names if name and not name.startswith(BUILTIN)
    ]
    return [path for path in (policy.path, *included) if os.path.isfile(path)]


def link_path(path: str) -> str:
    """An absolute path with its folders' links resolved, but not its own, as `rm` and `mv` take it."""
    folder, name = os.path.split(path)
    return os.path.realpath(path) if name in ("", ".", "..") else os.path.join(os.path.realpath(folder), name)


def _once(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(paths))


def _home_of(cwd: str) -> str:
    """This user's home, unless the folder is in another's, as in a log from another machine."""
    home = os.path.realpath(os.path.expanduser("~"))
    return home if f"{cwd}/".startswith(f"{home}/") or not (other := _HOME.match(cwd)) else other[0]


def enclosing_project(cwd: str, home: str = "") -> str:
    """The nearest folder round `cwd` with a policy, or else with a repository, or "". The home folder is never one."""
    folders, folder = [], os.path.realpath(cwd)
    home = home or _home_of(folder)
    while folder not in (home, os.path.dirname(folder)):
        folders.append(folder)
        folder = os.path.dirname(folder)
    marked = (
        folder for mark in (POLICY_FILE, ".git") for folder in folders if os.path.exists(os.path.join(folder, mark))
    )
    return next(marked, "")
