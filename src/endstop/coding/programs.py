"""What common programs do with their arguments. A program that is not named here is taken to read its operands."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from endstop.policy.shell.wrappers import SHELLS


class Use(NamedTuple):
    """What is done to the path that `word` names.

    `remove` takes all that is inside it too, and `download` writes it from the network. `copy` writes it or, if it is a
    folder, the file in it that is named like `source`. `copy-tree` and `link` do so too.
    """

    how: Literal["read", "write", "remove", "download", "run", "copy", "copy-tree", "link"]
    word: str
    source: str = ""


class Arguments(NamedTuple):
    """A program's options and operands.

    `options` has `-rf` as `-r` and `-f`, each with its value or "". `separated` are the operands after `--`.
    """

    options: list[tuple[str, str]]
    operands: list[str]
    separated: list[str]

    def has(self, names: str) -> bool:
        return any(name in names.split() for name, _ in self.options)

    def values(self, names: str) -> list[str]:
        return [value for name, value in self.options if name in names.split()]


def split_arguments(args: Sequence[str], valued: str = "", *, stop: bool = False) -> Arguments:
    """Split words into options and operands.

    `valued` lists the options that take a value. With `stop`, options end at the first operand.

    `getopt` will not do, since it refuses an option that it was not told of.
    """
    found, takes, rest = Arguments([], [], []), valued.split(), iter(args)
    for arg in rest:
        if arg == "--":
            found.separated.extend(rest)
            found.operands.extend(found.separated)
        elif arg.startswith("--") or (arg in takes and len(arg) > 2):
            name, has_value, value = arg.partition("=")
            found.options.append((name, next(rest, "") if name in takes and not has_value else value))
        elif arg.startswith("-") and arg != "-":
            for at, letter in enumerate(arg[1:], 2):
                if f"-{letter}" in takes:
                    found.options.append((f"-{letter}", arg[at:] or next(rest, "")))
                    break
                found.options.append((f"-{letter}", ""))
        else:
            found.operands.extend([arg, *rest] if stop else [arg])
    return found


def _named(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These show nothing of what is in a file. Wrappers are here since the command that they run is listed too.
NO_FILES = _named(
    "echo printf ls stat test [ [[ (( cd pushd popd pwd which type file du df wc basename dirname realpath readlink "
    "tree export unset local declare readonly alias set true false sleep kill pkill ps man tr find fd sudo doas env "
    "xargs timeout time nice nohup command exec eval trap watch stdbuf setsid flock ssh-add ssh-keygen git"
)
SEARCHERS = _named("grep egrep fgrep rg ag ack")
_SCRIPT_FIRST = SEARCHERS | _named("sed gsed awk gawk jq yq")
_WRITING = _named("tee sponge touch mkdir rmdir truncate mkfifo vi vim nvim nano ed ex emacs dos2unix wipefs mkswap")
_COMPRESSING = _named("gzip gunzip bzip2 bunzip2 xz unxz")
COPYING = _named("cp mv ln install rsync scp")
_INTERPRETER = re.compile(
    rf"{'|'.join(SHELLS)}|source|\.|eval|fish|pwsh|python[\d.]*|node|deno|bun|tsx|ts-node|ruby|perl|php|lua"
)
_SEARCH_OPTIONS = "-e -f -m -A -B -C -g -t -T --regexp --file --include --exclude --exclude-dir --glob --type"
_VALUED = {
    **dict.fromkeys(SEARCHERS, _SEARCH_OPTIONS),
    **dict.fromkeys(("sed", "gsed"), "-e -f --expression --file"),
    **dict.fromkeys(("awk", "gawk"), "-f -F -v -i"),
    **dict.fromkeys(("cp", "mv", "ln"), "-t -S --target-directory"),
    **dict.fromkeys(("ssh", "scp", "sftp"), "-i -o -P -F -J"),
    **dict.fromkeys(("gcc", "g++", "cc", "clang", "rustc", "go", "sort", "pandoc"), "-o --output"),
    "install": "-t -m -o -g --target-directory",
    "rsync": "-e --exclude --include --filter",
    "touch": "-d -t -r",
    "mkdir": "-m",
    "truncate": "-s -r",
    "shred": "-n -s",
    "tar": "-f -C --file --directory --exclude",
    "zip": "-x",
    "unzip": "-d -x",
    "patch": "-p -i -d -o",
    "curl": "-o -d -F -T -H -X -u -A -e -b -c -D -m -w -x -K --output --output-dir --header --request --max-time",
    "wget": "-O -P -o --output-document --directory-prefix",
}
_RUNNERS = _named("uv uvx poetry pipx pdm hatch pipenv conda npx pnpm bundle direnv mise")
_RUN = _named("endstop git rm rimraf curl wget python python3 node tsx ts-node")  # sought among a runner's arguments
_UV_OPTIONS = "-p -w --python --with --with-requirements --project --directory --package --extra --group --env-file"
_OUTPUTS = "--output --out --outfile --out-dir --output-dir --output-file --target --target-dir --html --junit"
_NOT_READ = _named("--exclude --exclude-dir --ignore --ignore-pattern --message --title --body --cacert")
_REMOTE = re.compile(r"[^/]+:")


def is_interpreter(program: str) -> bool:
    return bool(_INTERPRETER.fullmatch(program))


def script_of(program: str, args: Sequence[str]) -> tuple[Literal["file", "text", "input"], str]:
    """Where an interpreter gets its program: a file, an argument's text, or its standard input."""
    inline = "-c" if program in SHELLS else "-c -e -E -m -p --eval" if program != "perl" else "-e -E"
    found = split_arguments(args, f"{inline} -W -X -o", stop=True)
    if program == "eval" or found.has(inline):
        return "text", " ".join(args if program == "eval" else found.values(inline))
    operands = found.operands
    if program in ("deno", "bun") and operands[:1] == ["run"]:
        operands = split_arguments(operands[1:], "-c --config", stop=True).operands
    if not operands or operands[0] in ("-", "/dev/stdin") or (program in SHELLS and found.has("-s")):
        return "input", ""
    return "file", operands[0]


def is_remote(word: str) -> bool:
    return bool(_REMOTE.match(word))


def arguments_of(program: str, args: Sequence[str]) -> Arguments:
    if program == "tar" and args and not args[0].startswith("-"):
        args = [f"-{args[0].replace('f', '')}{'f' * ('f' in args[0])}", *args[1:]]
    return split_arguments(args, _VALUED.get(program, ""))


def patterns_of(search: Arguments) -> list[str]:
    """What a program such as `grep` searches for: the value of each `-e`, or else its first operand."""
    return search.values("-e --regexp") or search.operands[:1]


def uses(program: str, args: Sequence[str]) -> Iterator[Use]:
    """What one program does to files, going by its arguments."""
    found = arguments_of(program, args)
    operands = found.operands
    if program in NO_FILES or list(args) in (["--help"], ["--version"]):
        return
    if program in ("rm", "unlink", "shred", "trash", "rimraf"):
        yield from _each("remove", operands)
    elif program in _WRITING or program.startswith("mkfs") or (program in _COMPRESSING and not found.has("-c -l -t")):
        yield from _each("write", operands)
    elif program in ("chmod", "chown", "chgrp", "chattr"):
        yield from _each("write", operands[len(operands) > 1 :])
    elif program in COPYING:
        yield from _copies(program, found)
    elif program in _SCRIPT_FIRST:
        yield from _filtered(program, found)
    elif program in ("curl", "wget"):
        yield from _transfers(program, found)
    elif program in ("tar", "zip", "unzip"):
        yield from _archived(program, found)
    elif program == "dd":
        yield from (Use("write" if arg[0] == "o" else "read", arg[3:]) for arg in args if arg[:3] in ("if=", "of="))
    elif program in ("venv", "virtualenv"):
        yield from _each("write", operands[-1:])
    elif program == "crontab":
        yield from _each("write", [] if found.has("-l") else ["/var/spool/cron"])
    elif program == "patch":
        yield from _each("write", found.values("-o") or operands[:1] or found.values("-d") or ["."])
    elif program == "sqlite3":
        is_query = len(operands) > 1 and all(
            re.fullmatch(r"(?i)(select\b[^;]*;?|\.(tables|schema).*)", each) for each in operands[1:]
        )
        yield from _each("read" if is_query or "-readonly" in args else "write", operands[:1])
    elif is_interpreter(program):
        yield from _interpreted(program, args)
    else:
        if program == "java" or (program == "go" and operands[:1] == ["run"]):
            yield from (Use("run", word) for word in operands if word.endswith((".go", ".jar", ".java")))
        outputs = split_arguments(args, _OUTPUTS).values(_OUTPUTS)
        yield from _each("write", [word for word in outputs if "/" in word or "." in word])
        yield from _each("write", found.values("-o") if "--output" in _VALUED.get(program, "") else [])
        yield from _each("write" if found.has("--in-place --write") else "read", _mentioned(args, program))


def _each(how: Literal["read", "write", "remove", "download"], words: Sequence[str]) -> Iterator[Use]:
    return (Use(how, word) for word in words if word not in ("", "-"))


def _mentioned(args: Sequence[str], program: str = "") -> list[str]:
    """The words that may name a file: operands, and what follows a `=` or an `@`."""
    found = split_arguments(args, " ".join(_NOT_READ) + " -i" * (program in ("ssh", "sftp")))
    words = [*found.operands, *(value for name, value in found.options if name not in _NOT_READ and name != "-i")]
    return [re.sub(r"^(\w+=)?@", "", word) for word in words if "://" not in word]


def _copies(program: str, found: Arguments) -> Iterator[Use]:
    if program == "install" and found.has("-d"):
        yield from _each("write", found.operands)
        return
    operands = found.operands + [f"{folder}/" for folder in found.values("-t --target-directory")]
    *sources, target = [*operands, "."] if len(operands) < 2 else operands
    target += "/" * (len(sources) > 1)
    is_tree = program == "mv" or found.has("-r -R -a --recursive --archive")
    for source in sources:
        if program == "ln" and found.has("-s --symbolic"):
            yield Use("link", target, source)
            continue
        if not (program in ("rsync", "scp") and is_remote(source)):
            yield Use("read", source)
        if program in ("mv", "ln") or found.has("--remove-source-files"):
            yield Use("remove" if program != "ln" else "write", source)  # a hard link is a way to write its source
        if not (program in ("rsync", "scp") and is_remote(target)):
            is_contents = program == "rsync" and source.endswith("/")
            yield Use("copy-tree" if is_tree else "copy", target, "." if is_contents else source)
            yield from _each("remove", [target] if is_contents and found.has("--delete") else [])


def _filtered(program: str, found: Arguments) -> Iterator[Use]:
    """What a filter such as `grep` or `sed` does to files.

    Programs whose first operand is a pattern or a script, unless an option gives that.
    """
    operands = [word for word in found.operands if word or program not in ("sed", "gsed")]  # BSD's `sed -i ''`
    has_script = program not in ("jq", "yq") and found.has("-e -f --regexp --expression --file --files")
    files = operands[not has_script :]
    named = [word for word in found.values("-f --file --include -g --glob") if not word.startswith("!")]
    yield from _each("read", [*files, *named])
    if program not in SEARCHERS and found.has("-i --in-place --inplace"):
        yield from _each("write", files)


def _transfers(program: str, found: Arguments) -> Iterator[Use]:
    sent = (
        re.search(r"(?:^|=|^\w+)[@<]([^;]+)", word)
        for word in (*found.operands, *(value for _, value in found.options))
        if "://" not in word
    )
    yield from _each("read", [each[1] for each in sent if each] + found.values("-T -K --post-file --body-file"))
    yield from _each("read", [word.removeprefix("file://") for word in found.operands if word.startswith("file://")])
    if found.has("--upload-file --post-file --body-file"):
        yield from _each("read", [word for word in found.operands if "://" not in word] + found.values("--upload-file"))
    named = found.values("-o --output" if program == "curl" else "-O --output-document")
    if not named and (found.has("-O --remote-name") if program == "curl" else not found.has("--spider")):
        urls = [word for word in found.operands if "/" in word]
        named = [url.partition("?")[0].rpartition("/")[2] or "index.html" for url in urls]
    folder = "".join(f"{each}/" for each in found.values("-P --directory-prefix --output-dir")[-1:])
    yield from _each("download", [name if name == "-" else folder + name for name in named])
    yield from _each("write", found.values("-c -D") if program == "curl" else found.values("-o"))


def _archived(program: str, found: Arguments) -> Iterator[Use]:
    if program == "zip":
        yield from (*_each("write", found.operands[:1]), *_each("read", found.operands[1:]))
    elif program == "unzip":
        yield from _each("write", [] if found.has("-l -p -t -v -Z") else found.values("-d") or ["."])
    elif found.has("-x --extract"):
        yield from _each("write", [] if found.has("-O") else found.values("-C --directory") or ["."])
    elif found.has("-c -r -u --create"):
        yield from (*_each("write", found.values("-f --file")), *_each("read", found.operands))


def _interpreted(program: str, args: Sequence[str]) -> Iterator[Use]:
    kind, script = script_of(program, args)
    if kind == "file":
        yield Use("run", script)
    words = [word for word in _mentioned(args) if kind == "file" or word != script]
    edits = program in ("perl", "ruby") and any(re.match(r"-[0-9a-z]*i", arg) for arg in args)
    yield from _each("write" if edits else "read", words)


def run_by(program: str, args: Sequence[str]) -> Sequence[str]:
    """The command that a package runner or `python -m` runs, if it is one that matters here."""
    if program.startswith("python") and (modules := split_arguments(args, "-m -c -W -X", stop=True).values("-m")):
        module = modules[0].partition(".")[0]
        after = args[next(at for at, arg in enumerate(args) if arg.endswith(modules[0])) + 1 :]
        return [module, *after] if module in ("endstop", "pip", "twine", "venv") else ()
    if program == "uv" and list(args[:1]) == ["run"]:
        script, *rest = split_arguments(args[1:], _UV_OPTIONS, stop=True).operands or [""]
        if script == "-" or script.endswith(".py") or "://" in script:
            return ["python", script, *rest]
    if program in _RUNNERS and (program in ("uvx", "npx") or not {"run", "exec", "x"}.isdisjoint(args[:3])):
        for at, (before, arg) in enumerate(pairwise(["", *args])):
            if (name := os.path.basename(arg)) in _RUN and before not in (
                "--from",
                "--with",
                "--spec",
                "--python",
                "-p",
            ):
                return [name, *args[at + 1 :]]
    return ()
