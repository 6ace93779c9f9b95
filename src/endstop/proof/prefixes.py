"""Finds rules that test how a path or a URL begins. Such a test says little about where it leads."""

import re
from collections.abc import Iterator

from endstop.policy.ir import Expr, Policy, Rule, mentioned
from endstop.policy.types import Record
from endstop.proof.ir_analysis import both_blocks, constant
from endstop.proof.report import Finding

_URL_NAME = re.compile(r"url|uri|link|href|endpoint|webhook", re.IGNORECASE)
_PATH_NAME = re.compile(r"path|file|folder|(?<![a-z])dir|cwd", re.IGNORECASE)
_OTHER_NAME = re.compile(
    r"branch|ref|mime|type|image|repo|tag|model|zone|command|cmd|text|message|query", re.IGNORECASE
)
_LITERAL_THEN_ANY = re.compile(r"(?:\(\?-?s\))?\^?((?:[\w/:~-]|\\?\.|\[\.\])+)\.[*+]\$?")
_ADVICE = {
    "path": "`..` can lead out of the folder, and another folder can begin alike. Use under(p, folder)",
    "URL": "another host can begin alike, and `..` can leave a path. Compare url(u).host and url(u).path",
}


def prefix_tests(policy: Policy) -> list[Finding]:
    """A finding for each rule that tests how a path or a URL begins."""
    places: list[tuple[str, Rule]] = [(f"finish.{rule.name}", rule) for rule in policy.finish]
    for tool in policy.tools.values():
        places += [(f"{tool.name}.{rule.name}", rule) for rule in (*tool.require, *tool.approve, *tool.ensure)]
        stated = (each for each in mentioned(both_blocks(tool)) if isinstance(each, Expr))
        places += [(tool.name, Rule("", each, "", line=tool.line)) for each in stated]
    found: dict[object, Finding] = {}
    for subject, rule in places:
        for kind in (kind for node in rule.check.walk() for kind in _tested(node)):
            message = f"{subject} tests how a {kind} begins, but {_ADVICE[kind]}."
            finding = Finding("prefix-test", subject, message, rule.line, path=rule.path)
            found.setdefault((rule.path, rule.line, rule.name, kind), finding)
    return list(found.values())


def _tested(node: Expr) -> Iterator[str]:
    """What the text looks like, if this is a test of its beginning."""
    if node.op == "matches" and (found := _LITERAL_THEN_ANY.fullmatch(node.value)):
        subject, prefix = node.args[0], constant(found[1].replace("\\", "").replace("[.]", "."))
    elif node.op == "startswith":
        subject, prefix = node.args
    else:
        return
    while subject.op in ("unwrap", "convert", "lower"):
        subject = subject.args[0]
    text, name = prefix.value if prefix.op == "const" else None, _name(subject)
    if subject.op == "path" or (subject.op == "field" and subject.args[0].op == "url"):  # it holds no `..`
        yield from ["path"] if subject.op == "path" and text and not text.endswith(("/", ".")) else ()
    elif text is None:
        yield from ["URL"] if _URL_NAME.search(name) else ["path"] if _PATH_NAME.search(name) else ()
    elif "://" in text:
        yield from () if text.endswith("://") else ["URL"]
    elif "/" in text or "\\" in text:
        yield from ["path"] if _PATH_NAME.search(name) or not _OTHER_NAME.search(name) else ()


def _name(subject: Expr) -> str:
    if subject.op == "field" and isinstance(record := subject.args[0].type, Record):
        return record.names[subject.value]  # type: ignore[no-any-return]
    return subject.value if subject.op in ("arg", "var", "local") else ""
