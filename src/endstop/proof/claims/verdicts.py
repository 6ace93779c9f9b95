"""The verdict on premises and a claim. No model is involved."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from endstop.core.codec import Json, dumps, jsonable
from endstop.core.errors import UsageError, suggestion
from endstop.policy.ir import Expr, Rule
from endstop.policy.types import BOOL
from endstop.policy.values import Mismatch, from_json
from endstop.proof.claims.problem import Problem, Undecided, open_problem
from endstop.proof.claims.result import ClaimResult, ClaimVerdict, Reading
from endstop.proof.claims.rulebook import Rulebook, RulebookSource, load_rulebook, mentioned

SECONDS = 10.0
MAX_PREMISES = 200


def check_claim(
    rulebook: RulebookSource,
    claim: str,
    premises: Iterable[str] = (),
    *,
    facts: Mapping[str, object] | None = None,
    seconds: float = SECONDS,
) -> ClaimResult:
    """Whether `claim` follows from the rules and the `premises`, which are expressions, and `facts`, which are values.

    Put what comes from users or tools in `facts`: there it is data, and is never parsed.
    """
    book, listed = load_rulebook(rulebook), (premises,) if isinstance(premises, str) else tuple(premises)
    if len(listed) > MAX_PREMISES:
        raise UsageError(f"There are {len(listed)} premises, and the limit is {MAX_PREMISES}.")
    book.condition(claim)
    return judge(book, [Reading(listed, claim)], jsonable(facts or {}), seconds)


def check_seconds(seconds: float) -> None:
    if not 0 < seconds < math.inf:
        raise UsageError(f"The time limit is {seconds!r}. Give seconds above 0.")


def as_premises(rulebook: Rulebook, facts: Mapping[str, Json]) -> list[Rule]:
    """A premise `variable == value` for each fact."""
    found = []
    for name, given in facts.items():
        if name not in rulebook.variables:
            raise UsageError(f"{rulebook.name} has no variable {name!r}. {suggestion(name, rulebook.variables)}")
        kind = rulebook.variables[name].type
        try:
            sides = Expr("var", kind, value=name), Expr("const", kind, value=from_json(given, kind, name))
        except Mismatch as error:
            raise UsageError(f"In the facts, {error}.") from None
        text = f"{name} = {dumps(given)}"
        found.append(Rule(text, Expr("==", BOOL, sides), text))
    return found


def judge(rulebook: Rulebook, readings: Sequence[Reading], facts: Mapping[str, Json], seconds: float) -> ClaimResult:
    """Give the verdict on some readings.

    Readings agree if, under the rules and the facts, their premises are equivalent and so are their claims.
    """
    check_seconds(seconds)
    known, distinct = as_premises(rulebook, facts), tuple(dict.fromkeys(readings))
    if not all(reading.claim for reading in distinct):
        return (
            ClaimResult("ambiguous", distinct)
            if any(reading.claim for reading in distinct)
            else ClaimResult("no_claim")
        )
    premises = [list(map(rulebook.condition, reading.premises)) for reading in distinct]
    claims = [[rulebook.condition(reading.claim)] for reading in distinct]
    ground = [*rulebook.rules, *known]
    comparisons = [
        ([*ground, *one], other)
        for first, *rest in (premises, claims)
        for later in rest
        for one, other in ((first, later), (later, first))
        if other
    ]
    with open_problem(rulebook, seconds, known) as problem:
        try:
            for goal in comparisons:
                if not problem.refuted(goal):
                    problem.scenario(goal)
                    return ClaimResult("ambiguous", distinct)
            result = _decide(problem, [*ground, *premises[0]], claims[0][0])
        except Undecided as error:
            result = ClaimResult("too_complex", detail=str(error))
    given = (*(fact.text for fact in known), *distinct[0].premises)
    return replace(result, readings=(Reading(given, distinct[0].claim),))


def _decide(problem: Problem, given: list[Rule], claim: Rule) -> ClaimResult:
    if problem.refuted((given, ())):
        return _proved("impossible", problem.blame((given, ())))
    true, false = ([*given, claim], ()), (given, [claim])
    # Anything follows from a contradiction, so each proof needs a scenario on its other side.
    if problem.refuted(false):
        problem.scenario(true)
        return _proved("valid", problem.blame(false))
    if problem.refuted(true):
        problem.scenario(false)
        return _proved("invalid", [rule for rule in problem.blame(true) if rule is not claim])
    yes = problem.scenario(true)
    bearing = [rule for rule in problem.rulebook.rules if mentioned(rule) & mentioned(claim)]
    return ClaimResult("satisfiable", rules=_said(bearing), true_when=yes, false_when=problem.scenario(false, near=yes))


def _proved(verdict: ClaimVerdict, needed: list[Rule]) -> ClaimResult:
    """Only a rule of the file has a line."""
    return ClaimResult(verdict, rules=_said(needed), premises=tuple(rule.text for rule in needed if not rule.line))


def _said(rules: list[Rule]) -> dict[str, str]:
    return {rule.name: rule.say or rule.text for rule in rules if rule.line}
