"""The programs that run their arguments as a command or as shell text."""

import getopt
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from endstop.policy.shell.words import Word

SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "rbash")
INPUT = Word("$input", literal=False, known=False)

_ASSIGNMENT = re.compile(r"[^=/]+=")
_STANDARD_INPUT = re.compile(r"-|.*/(stdin|fd/\d+)", re.DOTALL)
_INFORMING = ("--help", "--version")


class Inner(NamedTuple):
    """What a wrapper runs: a `command`, a `script`, the script on its standard `input`, or something `unknown`."""

    kind: Literal["command", "script", "input", "unknown"]
    words: Sequence[Word] = ()
    env: Sequence[Word] = ()


class _Syntax(NamedTuple):
    """Options as `getopt` takes them, and how many operands come before the command."""

    short: str = ""
    long: str = ""
    operands: int = 0
    inert: str = ""  # the options with which it runs nothing


_WRAPPERS = {
    "builtin": _Syntax(),
    "busybox": _Syntax(),
    "caffeinate": _Syntax("dimsut:w:"),
    "chroot": _Syntax("", "userspec= groups= skip-chdir", 1),
    "chrt": _Syntax("abdfioprRv", "batch fifo idle other rr", 1, "-p"),
    "command": _Syntax("pvV", inert="-v -V"),
    "doas": _Syntax("nsu:"),
    "env": _Syntax("i0vu:C:S:a:", "ignore-environment null debug unset= chdir= split-string= argv0="),
    "exec": _Syntax("cla:"),
    "flock": _Syntax("sxeunoFw:E:", "shared exclusive unlock nonblock nb close no-fork verbose wait= timeout=", 1),
    "ionice": _Syntax("tc:n:p:", "class= classdata= ignore pid=", inert="-p --pid"),
    "nice": _Syntax("n:0123456789", "adjustment="),
    "nohup": _Syntax(),
    "setsid": _Syntax("cfw", "ctty fork wait"),
    "stdbuf": _Syntax("i:o:e:", "input= output= error="),
    "strace": _Syntax("cCdfFiqrtTvwxyza:e:E:o:p:P:s:u:"),
    "sudo": _Syntax(
        "AbBEeHiKklnNPSsVvC:D:g:h:p:R:r:T:t:U:u:",
        "askpass background preserve-env edit set-home login list non-interactive stdin shell validate "
        "chdir= group= host= prompt= chroot= user=",
        inert="-e -l -v -V --edit --list --validate",
    ),
    "taskset": _Syntax("acp", "all-tasks cpu-list pid", 1, "-p --pid"),
    "time": _Syntax("apqvf:o:", "append portability quiet verbose format= output="),
    "timeout": _Syntax("fpvk:s:", "foreground preserve-status verbose kill-after= signal=", 1),
    "unbuffer": _Syntax("p"),
    "watch": _Syntax("bcdegptwxn:", "beep color differences errexit chgexit precise no-title no-wrap exec interval="),
    "xargs": _Syntax(
        "0oprtxa:d:E:I:J:L:n:P:s:",
        "null open-tty interactive no-run-if-empty verbose exit arg-file= delimiter= max-args= max-procs= max-chars=",
    ),
}
# Options whose value is optional, which `getopt` cannot take, and what stands in for them.
_RESPELT = {
    "xargs": [(r"-i|--replace", "-I{}"), (r"(?:-i|--replace=)(.+)", r"-I\1"), (r"-[le].*|--(max-lines|eof).*", "-r")],
    "sudo": [(r"--preserve-env=.*", "-E")],
    "env": [(r"-", "-i")],
}
# These run text, or change what a name runs, in ways that are not followed.
_OPAQUE = ("coproc", "parallel", "let", "enable", "fc", "bind", "compgen", "complete", "fish", "csh", "tcsh")
_OPAQUE_OPTIONS = {"hash": "p", "mapfile": "C", "readarray": "C", "declare": "in", "typeset": "in", "local": "in"}


def run_by(program: str, args: Sequence[Word]) -> Iterator[Inner]:
    texts = [word.text for word in args]
    if len(texts) == 1 and texts[0] in _INFORMING:
        return
    if program in _WRAPPERS:
        yield from _wrapped(program, args)
    elif program in SHELLS:
        yield from _shell(args)
    elif program in ("su", "runuser", "script", "sg"):
        yield from _command_option(args)
    elif program == "find":
        yield from _find(args)
    elif program in ("eval", "trap"):
        args = args[texts[:1] == ["--"] :]
        if program == "eval" or (len(args) > 1 and not args[0].text.startswith("-")):
            yield Inner("script", args if program == "eval" else args[:1])
    elif program == "alias":
        yield from (Inner("script", [word._replace(text=word.text.partition("=")[2], literal=False)]) for word in args)
    elif program in ("source", ".") and any(map(_STANDARD_INPUT.fullmatch, texts[:2])):
        yield Inner("input")
    elif program in _OPAQUE or any(t[:1] == "-" and set(t) & set(_OPAQUE_OPTIONS.get(program, "")) for t in texts):
        yield from [Inner("command", args)] if program == "coproc" else []
        yield Inner("unknown")


def _wrapped(program: str, args: Sequence[Word]) -> Iterator[Inner]:
    syntax, texts = _WRAPPERS[program], [word.text for word in args]
    for pattern, spelling in _RESPELT.get(program, ()):
        texts = [found.expand(spelling) if (found := re.fullmatch(pattern, text)) else text for text in texts]
    try:
        pairs, operands = getopt.getopt(texts, syntax.short, syntax.long.split())
    except getopt.GetoptError:
        yield Inner("unknown")
        return
    options, rest = dict(pairs), list(args[len(args) - len(operands) + syntax.operands :])
    if not options.keys().isdisjoint(syntax.inert.split()):
        return
    env = []
    while program in ("env", "sudo", "time") and rest and _ASSIGNMENT.match(rest[0].text):
        env.append(rest.pop(0))
    if program == "env" and (split := options.get("-S") or options.get("--split-string")):
        yield Inner("script", [Word(f"env {split}", literal=False), *rest])
    elif program == "xargs":
        mark, rest = options.get("-I") or options.get("-J"), rest or [Word("echo")]
        yield Inner("command", _filled(rest, mark) if mark else [*rest, INPUT])
    elif program == "flock" and rest and rest[0].text in ("-c", "--command"):
        yield Inner("script", rest[1:2])
    elif program == "watch" and options.keys().isdisjoint(("-x", "--exec")):
        yield Inner("script", rest)
    elif rest:
        yield Inner("command", rest, env)
    elif program == "chroot" or (program in ("sudo", "doas") and options.keys() & {"-s", "-i", "--shell", "--login"}):
        yield Inner("input")


def _filled(words: Sequence[Word], mark: str) -> list[Word]:
    """The words, of which those that hold `mark` are only known once it is replaced."""
    return [Word(word.text, literal=False, known=False) if mark in word.text else word for word in words]


def _shell(args: Sequence[Word]) -> Iterator[Inner]:
    letters, at = "", 0
    while at < len(args) and (option := args[at].text).startswith(("-", "+")):
        at += 1
        if option in ("-", "--"):
            break
        is_long = option.startswith("--")
        letters += "" if is_long else option[1:]
        at += option in ("--rcfile", "--init-file") if is_long else option.lower().count("o")
    operand = args[at : at + 1]
    if "c" in letters:
        yield Inner("script", operand)
    elif "s" in letters or not operand or _STANDARD_INPUT.fullmatch(operand[0].text):
        yield Inner("input")


def _command_option(args: Sequence[Word]) -> Iterator[Inner]:
    for at, word in enumerate(args):
        if found := re.fullmatch(r"(?:-[a-z]*?c|--(?:session-)?command=?)(.*)", word.text, re.DOTALL):
            yield Inner("script", [word._replace(text=found[1])] if found[1] else args[at + 1 : at + 2])
            return
    yield Inner("unknown")


def _find(args: Sequence[Word]) -> Iterator[Inner]:
    command: list[Word] | None = None
    for word in args:
        if command is None:
            command = [] if word.text in ("-exec", "-execdir", "-ok", "-okdir") else None
        elif word.text == ";" or (word.text == "+" and command and command[-1].text == "{}"):
            yield Inner("command", _filled(command, "{}"))
            command = None
        else:
            command.append(word)
    if command:
        yield Inner("command", _filled(command, "{}"))
