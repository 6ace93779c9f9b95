"""Finds what is well typed and yet cannot mean what its author meant, so that a rule would silently stop nothing."""

import re
from collections.abc import Iterator
from contextlib import suppress

from endstop.policy.ir import Expr
from endstop.policy.operators import COMMAND, URL
from endstop.policy.types import STR
from endstop.policy.urls import parse_url
from endstop.policy.values import Unevaluable

_PROGRAM = re.compile(r"[^/ ]*"), 'a program is a base name alone, such as "git"; the rest is in `path` and `args`'
_FORMS = {
    "program": _PROGRAM,
    "upstream": _PROGRAM,
    "flags": (
        re.compile(r"-.|--[^=]+"),
        "`flags` has -rf as -r and -f, and --level=9 as --level; look for any other word, such as -delete, in `args`",
    ),
    "scheme": (re.compile(r"[a-z][a-z0-9+.-]*"), 'a scheme is in lower case and has no ://, as in "https"'),
}
_HOST = (
    "a host is a name or an address alone, in lower-case ASCII with no final dot. "
    'For subdomains, write host.endswith(".example.com")'
)
_OTHER_PATTERNS = re.compile(r"[|?,{}\[\]]|__\.\*|_\.\*$|^\.\*|^\^|\$$|^\s|\s$|\w\(.*\)$")


def impossible_comparisons(check: Expr) -> Iterator[str]:
    """The texts that are compared with a part of a URL or of a command, and that no such part can be."""
    for subject, text in _compared(check):
        if subject.op != "field":
            continue
        if (record := subject.args[0].type) is URL or record is COMMAND:  # a user's record may have the same fields
            name = record.names[subject.value]
            if name == "host" and not _is_host(text):
                yield f"`host` is never {text!r}: {_HOST}"
            elif name in _FORMS and not _FORMS[name][0].fullmatch(text):
                yield f"`{name}` never has {text!r}: {_FORMS[name][1]}"


def comparison_warnings(check: Expr) -> Iterator[str]:
    """A warning for each comparison that is unlikely to mean what it says."""
    for subject, text in _compared(check):
        if subject.op == "lower" and text != text.lower():
            yield f"text in lower case never has {text!r}. Write {text.lower()!r}"
    for part in check.walk():
        if part.op == "in" and (holder := part.args[1]).op == "const" and isinstance(holder.value, str):  # noqa: SIM102
            if _bare(part.args[0]).op in ("arg", "field", "lower", "actor"):
                yield f"`in {holder.value!r}` holds for any part of that text, even none. For a list, use [ and ]"


def name_warnings(tool: str) -> Iterator[str]:
    """A warning if a tool's name looks like another kind of pattern."""
    if _OTHER_PATTERNS.search(tool):
        yield (
            f"in the tool's name {tool!r}, every character but * stands for itself, so these rules may apply to "
            "no tool. Give each name an entry, or use * for any text"
        )


def _compared(check: Expr) -> Iterator[tuple[Expr, str]]:
    """Each value with a constant text that it is to be or to hold."""
    for part in check.walk():
        if part.op in ("==", "in", "startswith", "endswith"):
            left, right = map(_bare, part.args)
            if part.op == "==":
                pairs = [(left, right), (right, left)]
            elif part.op != "in":
                pairs = [(left, right)] if left.op == "lower" else []
            elif right.op in ("list", "set"):
                pairs = [(left, item) for item in right.args]
            else:
                pairs = [(right, left)] if right.op == "lower" or right.type != STR else []
            yield from ((each, text.value) for each, text in pairs if text.op == "const" and type(text.value) is str)


def _bare(expr: Expr) -> Expr:
    return _bare(expr.args[0]) if expr.op in ("unwrap", "convert") else expr


def _is_host(text: str) -> bool:
    with suppress(Unevaluable):
        return not text or parse_url(f"http://[{text}]" if ":" in text else f"http://{text}").host == text
    return False
