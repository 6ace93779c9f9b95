"""`path`, `under` and `glob`. Paths are text here, with `/` between folders: nothing looks at a disk."""

import posixpath
import re
from collections.abc import Callable
from functools import lru_cache

from endstop.policy.regex import compile_pattern
from endstop.policy.values import Unevaluable

MAX_PATH_CHARS = 32_768

_GLOB_TOKEN = re.compile(
    r"(?P<folders>(?<![^/{,])\*\*/)|(?P<inside>/\*\*(?![^,}]))|\*\*+|(?P<set>\[[!^]?+.[^]]*\])|.", re.DOTALL
)
_WILDCARDS = {"*": "[^/]*", "?": "[^/]"}


def resolve(path: str) -> str:
    """`path` with `.`, `..` and doubled slashes resolved. A relative one keeps the `..` that it begins with."""
    if not path or path.startswith("~") or "\0" in path or len(path) > MAX_PATH_CHARS:
        raise Unevaluable("a path is empty, too long, starts with ~ or holds a NUL")
    if "\\" in path and any(".." in part.split("\\") for part in path.split("/") if part != ".."):
        raise Unevaluable("a path has .. beside a backslash, which only Windows resolves")
    return posixpath.normpath(path).replace("//", "/")


def absolute(path: str, base: str) -> str:
    if not resolve(base).startswith("/"):
        raise Unevaluable("the base of a path is not absolute")
    return resolve(posixpath.join(base, resolve(path)))


def is_under(path: str, folder: str) -> bool:
    path, folder = resolve(path), resolve(folder)
    if path.startswith("/") != folder.startswith("/"):
        raise Unevaluable("one path is absolute and the other is relative")
    parts, wanted = ([part for part in each.split("/") if part not in ("", ".")] for each in (path, folder))
    return parts[: len(wanted)] == wanted and ".." not in parts[len(wanted) :]


def matches_glob(path: str, pattern: str) -> bool:
    return compile_glob(pattern)(resolve(path))


@lru_cache(maxsize=1024)
def compile_glob(pattern: str) -> Callable[[str], bool]:
    regex = glob_regex(pattern)
    try:
        return compile_pattern(regex)
    except ValueError:
        raise Unevaluable("a glob has an open { or a bad range") from None


def glob_regex(pattern: str) -> str:
    """Translate a glob into a regular expression.

    `*`, `?` and `[...]` stay within a name, and match a leading dot. `**` crosses folders. `{a,b}` is either.
    `a/**` matches `a` itself, inside braces too.
    """
    pattern, parts = resolve(pattern), ["(?s)"]
    braces: list[list[int]] = []  # for each that is open, the parts where an alternative ends in `/**`
    for token in _GLOB_TOKEN.finditer(pattern):
        text, after = token[0], pattern[token.end() : token.end() + 1]
        ending: list[int] = []
        if token.lastgroup == "folders":
            parts.append("(?:.*/)?")
        elif token.lastgroup == "inside":
            ending = [len(parts)]
            parts.append("/.*")
        elif token.lastgroup == "set":
            is_negated = text[1] in "!^"
            members = "".join(char if char == "-" else _escaped(char) for char in text[1 + is_negated : -1])
            parts.append(f"[^{members}/]" if is_negated else f"[{members}]")
        elif text == "{":
            braces.append([])
            parts.append("(?:")
        elif braces and text in ",}":
            ending = braces.pop() if text == "}" else []
            parts.append(")" if text == "}" else "|")
        else:
            parts.append(".*" if text.startswith("**") else _WILDCARDS.get(text) or _escaped(text))
        if after in ("", "/"):
            for at in ending:
                parts[at] = "(?:/.*)?"
        elif braces and after in ",}":
            braces[-1] += ending
    return "".join(parts)


def _escaped(char: str) -> str:
    return f"\\x{{{ord(char):x}}}"
