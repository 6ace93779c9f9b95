"""Loads and checks what a model wrote, and reads its citations."""

import re
from dataclasses import dataclass, field

from endstop.core.errors import PolicyError
from endstop.core.reply_parsing import code_blocks
from endstop.memory.documents import printable
from endstop.policy import Policy, restore_policy
from endstop.proof.claims.problem import Undecided, open_problem
from endstop.proof.claims.rulebook import Rulebook, mentioned, parse_rulebook
from endstop.proof.verdicts import check

_FAULTS = ("dead-tool", "cannot-finish", "dead-end", "prefix-test")  # the other findings may be what the document means
_QUOTATION = re.compile(r" *#.{0,9}\[\d+\] *\w")
_CITATION = re.compile(r"(?<=\s)# *((?:\[[\d, ]{1,200}\][, ]*)+)$")


@dataclass(frozen=True)
class Review:
    """What was found in a draft.

    `source` is the file without its citations, and `citations` holds the sentences' numbers for each of its lines.
    `problems` go back to the model, and `notes` are for the person. `claims` are the policy's properties.
    """

    source: str
    citations: tuple[tuple[int, ...], ...]
    loads: bool = False
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    claims: dict[str, str] = field(default_factory=dict)


def review(reply: str, kind: str, sentences: int, seconds: float) -> Review:
    """Take the file out of a model's reply, and load and check it."""
    reply = reply.replace("\r\n", "\n").replace("\r", "\n")
    lines = (blocks[0].code if (blocks := code_blocks(reply)) else reply).strip("\n").split("\n")
    # A person reads this file, so nothing in it may be invisible, or pass for a quotation from the document.
    lines = ["" if _QUOTATION.match(line) else line for line in map(printable, lines)]
    marks = [_CITATION.search(line.rstrip()) for line in lines]
    cited = [[int(number) for number in re.findall(r"\d+", mark[1])] if mark else [] for mark in marks]
    source = "".join(f"{line[: mark and mark.start()].rstrip()}\n" for line, mark in zip(lines, marks, strict=True))
    citations = tuple(tuple(dict.fromkeys(n for n in numbers if 1 <= n <= sentences)) for numbers in cited)
    try:
        # A model's file must not read others from the disk.
        loaded = restore_policy(source, path="draft") if kind == "policy" else parse_rulebook(source, path="draft")
    except PolicyError as error:
        return Review(source, citations, problems=(str(error),))
    rules = _rules(loaded)
    # Elsewhere, a quotation could land inside a block of text and become part of it.
    places = {line for _, line in rules} | {claim.line for claim in getattr(loaded, "properties", ())}
    citations = tuple(numbers if line in places else () for line, numbers in enumerate(citations, 1))
    problems = [
        f"Line {line} cites sentence {number}, and the document has only {sentences}."
        for line, numbers in enumerate(cited, 1)
        for number in numbers
        if not 1 <= number <= sentences
    ]
    problems += [
        f"The rule {name!r} cites no sentence. End line {line} with `# [N]`, where N is its sentence's number."
        for name, line in rules
        if not cited[line - 1]
    ]
    if not rules:
        problems.append("The draft has no rules.")
    if isinstance(loaded, Rulebook):
        (found, notes), claims = _check_rulebook(loaded, seconds), {}
    else:
        found, notes = _check_policy(loaded, seconds)
        claims = {claim.name: f"{claim.kind} {claim.whenever} {claim.text}" for claim in loaded.properties}
    return Review(source, citations, True, (*problems, *found), tuple(notes), claims)


def _rules(loaded: Policy | Rulebook) -> list[tuple[str, int]]:
    if isinstance(loaded, Rulebook):
        return [(rule.name, rule.line) for rule in loaded.rules]
    tools = (*loaded.expanded().tools.values(), loaded.rules_for("*"))
    rules = [*(rule for tool in tools for rule in (*tool.require, *tool.approve, *tool.ensure)), *loaded.finish]
    return list(dict.fromkeys((rule.limit or rule.name, rule.line) for rule in rules if rule.line and not rule.path))


def _check_policy(policy: Policy, seconds: float) -> tuple[list[str], list[str]]:
    report = check(policy, seconds=seconds)
    problems = [finding.message for finding in report.findings if finding.kind in _FAULTS]
    notes = [finding.message for finding in report.findings if finding.kind not in _FAULTS]
    for name, result in report.properties.items():
        if result.verdict == "refuted":
            story = result.story.lines() if result.story else ["No run reaches it."]
            problems.append("\n".join([f"The property {name!r} is refuted. Mend the rules, not the property.", *story]))
        else:
            notes.append(f"The property {name!r} is {result.verdict}.")
    return problems, notes


def _check_rulebook(rulebook: Rulebook, seconds: float) -> tuple[list[str], list[str]]:
    rules, used = rulebook.rules, set().union(*map(mentioned, rulebook.rules))
    notes = [f"No rule uses {name}." for name in rulebook.variables if name not in used]
    with open_problem(rulebook, seconds) as problem:
        if problem.refuted((rules, ())):
            names = ", ".join(rule.name for rule in problem.blame((rules, ())))
            return [f"These rules can never hold together: {names}."], notes
        try:
            problem.scenario((rules, ()))
        except Undecided:
            notes.append("It is unknown whether the rules can hold together.")
        idle = [rule for rule in rules if problem.refuted(((), [rule]))]
    return [f"The rule {rule.name!r} holds in every case, so it says nothing." for rule in idle], notes
