"""What a shell text would do, as far as its words tell. Nothing is run, and no file is opened."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from endstop.coding import programs
from endstop.coding.expansion import Expander
from endstop.coding.git import REMOTE_ACTIONS, git_uses, read_git
from endstop.coding.programs import Use, split_arguments
from endstop.coding.workspace import Workspace, link_path
from endstop.core.codec import Json
from endstop.policy.shell import Command, parse_commands
from endstop.policy.values import Unevaluable

MAX_PATHS = 5000  # in one text; with more, its targets count as unknown

_DEVICE = re.compile(r"/dev/(null|zero|tty|u?random|std(in|out|err)|fd/\d+)|/proc/self/fd/\d+")
_PATCHED = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): *(.+?)\s*$", re.MULTILINE)
_URL = re.compile(r"\b(?:https?|ftps?|wss?|ssh)://\S*")
_LOOPBACK = re.compile(r"(\w+://)?(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(:\d+)?([/?].*)?")
_FETCHING = ("install", "i", "ci", "add", "update", "upgrade", "publish", "push", "pull", "get", "download", "sync")
_RUNNERS = ("uv", "uvx", "poetry", "pipx", "pdm", "hatch", "pipenv", "conda", "npx", "pnpm", "bundle", "direnv", "mise")
_RUN = ("endstop", "git", "rm", "rimraf", "curl", "wget", "python", "python3")  # sought among a runner's arguments
_FILTERS = ("sort", "uniq", "head", "tail", "grep", "xargs")  # they pass on some of the names that they are given
_BY_INPUT = re.compile(r"\$input|\{\}")


@dataclass
class Effects:
    """The arguments that the tool `shell` has beside its `command` and `cwd`. docs/coding-policy.md describes each."""

    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    removes: list[str] = field(default_factory=list)
    downloads: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    git: list[dict[str, Json]] = field(default_factory=list)
    endstop: list[str] = field(default_factory=list)
    network: bool = False
    runs_download: bool = False
    unknown_target: bool = False
    unclear: bool = False


def shell_effects(text: str, cwd: str, workspace: Workspace) -> Effects:
    try:
        return _Reader(text, cwd, workspace).read(parse_commands(text))
    except (Unevaluable, ValueError):  # past the parser's limits, or a path that no system call takes
        return Effects(unclear=True)


def patched_files(patch: str) -> list[str]:
    """The files that a patch in Codex's form adds, changes, moves or deletes."""
    return _PATCHED.findall(patch)


def read_paths(path: str) -> list[str]:
    """A path that is read goes by its own name and by its link's target, since either may be a secret's."""
    return list(dict.fromkeys((link_path(path), os.path.realpath(path))))


class _Reader:
    def __init__(self, text: str, cwd: str, workspace: Workspace) -> None:
        self._text = text
        self._expander = Expander(text, cwd, workspace)
        self._effects = Effects()
        self._find: Command | None = None  # the latest, whose results a `{}` stands for

    def read(self, commands: Iterable[Command]) -> Effects:
        effects = self._effects
        for command in commands:
            effects.unclear |= not command.parsed
            self._redirections(command)
            self._command(command)
            self._expander.follow(command)
        for paths in (effects.reads, effects.writes, effects.removes, effects.downloads, effects.runs):
            paths[:] = dict.fromkeys(paths)
        effects.runs_download |= not set(effects.runs).isdisjoint(effects.downloads)
        return effects

    def _redirections(self, command: Command) -> None:
        is_download = any(each.program in programs.DOWNLOADERS for each in (command, *command.inputs))
        for word in (*command.reads, *command.writes):
            if word.startswith(("/dev/tcp/", "/dev/udp/")):
                self._effects.network = True
                continue
            if word in command.reads:
                self._use(Use("read", word), command)
                if (
                    programs.is_interpreter(command.program)
                    and programs.script_of(command.program, command.args)[0] == "input"
                ):
                    self._use(Use("run", word), command)
            if word in command.writes:
                self._use(Use("download" if is_download else "write", word), command)

    def _command(self, command: Command) -> None:
        names = [command.path]
        if command.path in command.unknown or (not command.literal and re.search(r"[*?{]|\[.*\]", command.path)):
            names = [name or "" for name in self._expander.words(command.path, command, is_known=False)]
            is_named = re.fullmatch(r".*/[\w.+-]+", command.path, re.DOTALL)  # only its folder is unknown
            names = [command.path] if is_named and not all(names) else names
            self._effects.unclear |= not all(names)
        for name in names:
            if "/" in name:
                self._use(Use("run", name), command)
            self._program(name.rpartition("/")[2], command.args, command)

    def _program(self, program: str, args: Sequence[str], command: Command) -> None:
        effects = self._effects
        effects.network |= _uses_network(program, args)
        if inner := _run_by(program, args):
            return self._program(inner[0], inner[1:], command)
        if program == "git":
            return self._git(args, command)
        uses = list(programs.uses(program, args))
        is_fed = any(each.program in programs.DOWNLOADERS for each in command.inputs)
        if program == "endstop":
            words = split_arguments(args, "--journal").operands[:2]
            effects.unclear |= any(word in command.unknown for word in words[:1])
            effects.endstop += (
                []
                if "--help" in args
                else [" ".join([*words, *["--hook"] * any(arg.startswith("--hook") for arg in args)])]
            )
        elif program == "find":
            self._find = command
            uses = [Use("remove", word) for word in _found_by(command)] if "-delete" in args else []
        elif program in ("apply_patch", "applypatch"):
            uses = [Use("write", word) for word in patched_files(self._text)]
        elif program == "tee" and is_fed:
            uses = [use._replace(how="download") for use in uses]
        elif programs.is_interpreter(program) and is_fed:
            kind, script = programs.script_of(program, args)
            effects.runs_download |= kind == "input" or bool(re.match(r"\s*(\$\(|`|<\()", script))
        for use in uses:
            self._use(use, command)
        return None

    def _git(self, args: Sequence[str], command: Command) -> None:
        git, folders = read_git(args), self._expander.folders(command)
        for word in git.folders:
            folders = self._expander.paths(word, command, folders)
        flags, operands = [name for name, _ in git.arguments.options], git.arguments.operands
        for word in command.unknown.intersection(operands):  # a variable that holds an option
            values = self._expander.words(word, command, is_known=False)
            flags += [name for name, _ in split_arguments([each for each in values if each]).options]
        existing = [
            word
            for word in operands
            if any(path and os.path.lexists(path) for path in self._expander.paths(word, command, folders))
        ]
        paths = git.arguments.separated or existing
        self._effects.git.append({"action": git.action, "flags": flags, "operands": operands, "paths": paths})
        self._effects.unclear |= not git.is_clear or git.action in command.unknown
        self._effects.network |= git.action in REMOTE_ACTIONS
        for use in git_uses(git):
            self._use(use, command, folders)

    def _use(self, use: Use, command: Command, folders: list[str | None] | None = None) -> None:
        """Enter what is done to one word's paths."""
        effects = self._effects
        if use.word.startswith((">(", "<(")) or _DEVICE.fullmatch(use.word):
            return
        for path in self._paths(use.word, command, folders):
            if len(effects.reads) + len(effects.writes) > MAX_PATHS:
                effects.unknown_target = True
            elif use.how == "read":
                effects.reads += _read(use.word, path)
            elif use.how == "run":
                effects.runs += [os.path.realpath(path)] if path else []
            elif path is None:
                effects.unknown_target = True
            elif use.source:
                self._copy(use, path, command)
            else:
                self._write(use, link_path(path) if use.how == "remove" else os.path.realpath(path))

    def _write(self, use: Use, path: str) -> None:
        if not _DEVICE.fullmatch(path):
            self._expander.made.add(path)
            self._effects.writes.append(path)
            self._effects.removes += [path] if use.how in ("remove", "copy-tree") else []
            self._effects.downloads += [path] if use.how == "download" else []

    def _copy(self, use: Use, target: str, command: Command) -> None:
        is_folder = target.endswith("/") or os.path.isdir(target)
        for source in self._paths(use.source, command, None):
            name = os.path.basename((source or "*").rstrip("/"))
            path = os.path.join(target, name) if is_folder else target
            if use.how == "link":
                self._write(use, link_path(path))
                self._expander.links[link_path(path)] = (
                    os.path.join(os.path.dirname(path), use.source)
                    if use.source[0] not in "~$" or not source
                    else source
                )
                continue
            is_download = source and os.path.realpath(source) in self._effects.downloads
            is_merge = name in (".", "..")  # a folder's contents go into one that stays
            self._write(
                Use("download" if is_download else "write" if is_merge else use.how, path), os.path.realpath(path)
            )

    def _paths(self, word: str, command: Command, folders: list[str | None] | None) -> list[str | None]:
        if not (word in command.unknown and _BY_INPUT.search(word)):
            return self._expander.paths(word, command, folders)
        feeders = [each for each in command.inputs if each.program not in _FILTERS or _lists_files(each)]
        lister = (
            self._find
            if self._find and self._find.scope == command.scope and word in self._find.args
            else feeders[0]
            if len(feeders) == 1
            else None
        )
        if lister is None or not (names := _found_by(lister)):
            return [None]
        return [
            path
            for name in names
            for path in self._expander.paths(_BY_INPUT.sub(name.replace("\\", r"\\"), word), lister)
        ]


def _read(word: str, path: str | None) -> list[str]:
    """Any operand of an unknown program may be a file, so those that neither exist nor look like one are left out."""
    if path is None:  # the end of it may still be a secret's name
        return [os.path.normpath(f"/{word}")] if re.fullmatch(r"\S+/[^\s$`]+|[^\s$`]+", word) else []
    looks_like_file = re.fullmatch(r"\S*[./]\S*|id_\w+", word) and len(word) < 4096
    return read_paths(path) if looks_like_file or os.path.lexists(path) else []


def _lists_files(command: Command) -> bool:
    return command.program in programs.SEARCHERS and "-l" in command.flags


def _found_by(command: Command) -> list[str]:
    """Words that stand for the files that a command lists. Empty if it is not known to list files."""
    args = command.args
    if _lists_files(command):
        return [
            os.path.join(use.word, "…") if "." not in os.path.basename(use.word)[1:] else use.word
            for use in programs.uses(command.program, args)
            if "*" not in use.word
        ] or ["./…"]
    if command.program == "git" and args[:1] == ("ls-files",):
        return ["./…"]
    if command.program != "find":
        return []
    args = args[sum(arg in ("-H", "-L", "-P") for arg in args[:1]) :]
    starts = list(takewhile(lambda arg: not arg.startswith(("-", "(", "!")), args))
    tests = list(takewhile(lambda arg: arg not in ("-exec", "-execdir", "-delete", "-print0"), args[len(starts) :]))
    if set(tests) <= {"-type", "f", "-depth", "-mindepth", "1"}:
        return starts or ["."]
    return [os.path.join(start, name) for start in starts or ["."] for name in list(_names(tests)) or ["…"]]


def _names(tests: list[str]) -> Iterator[str]:
    """The names that `find` is to look for, less those that it is to leave out."""
    for (before, test), (name, after) in zip(pairwise(["", *tests]), pairwise([*tests[1:], "", ""]), strict=False):
        if test in ("-name", "-iname") and before not in ("!", "-not") and after != "-prune":
            yield name


def _run_by(program: str, args: Sequence[str]) -> Sequence[str]:
    """The command that a package runner or `python -m` runs, if it is one that matters here."""
    if program.startswith("python") and (modules := split_arguments(args, "-m -c -W -X", stop=True).values("-m")):
        module = modules[0].partition(".")[0]
        after = args[next(at for at, arg in enumerate(args) if arg.endswith(modules[0])) + 1 :]
        return [module, *after] if module in ("endstop", "pip") else ()
    if program in _RUNNERS and (program.endswith("x") or not {"run", "exec", "x"}.isdisjoint(args[:3])):
        for at, (before, arg) in enumerate(pairwise(["", *args])):
            if os.path.basename(arg) in _RUN and before not in (
                "--from",
                "--with",
                "--spec",
                "--python",
                "-p",
                "install",
            ):
                return [os.path.basename(arg), *args[at + 1 :]]
    return ()


def _uses_network(program: str, args: Sequence[str]) -> bool:
    if program in programs.NO_FILES or program in programs.SEARCHERS or program == "sed":
        return False
    urls = [url for arg in args for url in _URL.findall(arg)]
    if program in ("curl", "wget"):
        found = programs.arguments_of(program, args)
        hosts = [
            *urls,
            *found.values("-x --proxy -K"),
            *(word for word in found.operands if re.match(r"[\w.-]+\.\w+(/|:|$)|\$|localhost", word)),
        ]
        return not hosts or not all(map(_LOOPBACK.fullmatch, hosts))
    if program in programs.PACKAGE_MANAGERS and any(arg in _FETCHING for arg in args[:2]):
        return True
    is_copy = program == "rsync" and any(map(programs.is_remote, args))
    return is_copy or program in programs.NETWORK or not all(map(_LOOPBACK.fullmatch, urls))
