"""Whether conditions over a rulebook's variables can hold together.

Two things count as an answer: a refutation in the encoding that over-approximates, and a scenario that the real
evaluator agrees with. Anything else is `Undecided`.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import z3

from endstop.core.codec import Json
from endstop.policy import types as t
from endstop.policy.evaluate import FAILURES, Frame, compile_expr
from endstop.policy.ir import Rule
from endstop.policy.values import Mismatch, from_json
from endstop.proof.claims.rulebook import Rulebook, mentioned
from endstop.proof.smt.encoder import Encoder, Scope
from endstop.proof.smt.model_reader import Reader, Unreadable, exact_model, readable_model
from endstop.proof.smt.terms import LOCK, TRUE, Term, not_
from endstop.proof.smt.values import equal

SCENARIO_ITEMS = (3, 12)  # the most items in a scenario's collections, tried in turn

Scenario = dict[str, Json]
Goal = tuple[Sequence[Rule], Sequence[Rule]]  # those that must all hold, and those that must not all hold


class Undecided(Exception):
    """The solver gave no answer."""


class _Encoding:
    def __init__(self, problem: "Problem", limit: int | None) -> None:
        self.encoder, self.deadline = Encoder(limit), problem.deadline
        self.encoder.prepare([node for rule in problem.rulebook.rules for node in rule.check.walk()])
        pinned = {variable.value: value.value for variable, value in (fact.check.args for fact in problem.pinned)}
        self.scope = Scope(
            {
                name: self.encoder.constant(pinned[name], it.type)
                if name in pinned
                else self.encoder.fresh(it.type, name)
                for name, it in problem.rulebook.variables.items()
            }
        )
        self._terms: dict[int, tuple[Rule, Term]] = {}

    def holds(self, rule: Rule) -> Term:
        if id(rule) not in self._terms:
            self._terms[id(rule)] = rule, self.encoder.holds(rule.check, self.scope)
        return self._terms[id(rule)][1]

    def terms(self, goal: Goal) -> list[Term]:
        true, false = goal
        return [*map(self.holds, true), *([z3.Or([not_(self.holds(rule)) for rule in false])] if false else [])]

    def solve(self, terms: Sequence[Term], assumed: Sequence[Term] = ()) -> tuple[Any, z3.Solver]:
        """Each query gets half of the time left, so one that is hopeless leaves room for the others."""
        solver = z3.Solver()
        if (left := self.deadline - time.monotonic()) <= 0:
            return z3.unknown, solver
        solver.set(timeout=max(1, int(min(left, 1e6) * 500)))
        solver.add(*terms, *self.encoder.facts)
        return solver.check(*assumed), solver

    def model(self, terms: Sequence[Term]) -> z3.ModelRef | None:
        answer, solver = self.solve(terms)
        return solver.model() if answer == z3.sat else None


class Problem:
    """Queries over a rulebook's rules and some facts.

    `facts` have the form `variable == constant`. A known collection is encoded as itself, so its sums are exact.
    """

    def __init__(self, rulebook: Rulebook, seconds: float, facts: Sequence[Rule]) -> None:
        self.rulebook, self.seconds, self.deadline = rulebook, seconds, time.monotonic() + seconds
        self.pinned = [fact for fact in facts if isinstance(fact.check.args[1].value, tuple | set | dict)]
        self._proving = _Encoding(self, None)

    def refuted(self, goal: Goal) -> bool:
        return bool(self._proving.solve(self._proving.terms(goal))[0] == z3.unsat)

    def blame(self, goal: Goal) -> list[Rule]:
        """Of a refuted goal's conditions, some that are enough. Time permitting, none of them can be spared."""
        true, false = goal
        flags = [z3.Bool(f"condition {at}") for at in range(len(true))]
        guarded = [z3.Implies(flag, self._proving.holds(rule)) for flag, rule in zip(flags, true, strict=True)]
        answer, solver = self._proving.solve([*guarded, *self._proving.terms(((), false))], flags)
        core = {str(flag) for flag in solver.unsat_core()} if answer == z3.unsat else set(map(str, flags))
        needed = [rule for flag, rule in zip(flags, true, strict=True) if str(flag) in core]
        for rule in list(needed):
            if self.refuted((rest := [other for other in needed if other is not rule], false)):
                needed = rest
        used = set().union(*map(mentioned, (*needed, *false)))
        return needed + [fact for fact in self.pinned if mentioned(fact) <= used and fact not in needed]

    def scenario(self, goal: Goal, near: Scenario | None = None) -> Scenario:
        """Values that meet the goal, and share what they can with `near`."""
        kinds = {name: variable.type for name, variable in self.rulebook.variables.items()}
        for limit in SCENARIO_ITEMS:
            with suppress(Unreadable, Mismatch):
                found = self._search(_Encoding(self, limit), kinds, goal, near or {})
                if found is not None and _meets(_values(found, kinds), goal):
                    return found
        raise Undecided(f"The solver found neither a proof nor a scenario in {self.seconds:g} seconds.")

    def _search(self, within: _Encoding, kinds: Mapping[str, t.Type], goal: Goal, near: Scenario) -> Scenario | None:
        terms, encoder, variables = within.terms(goal), within.encoder, within.scope.variables
        alike = [equal(variables[name], encoder.constant(it, kinds[name])) for name, it in _values(near, kinds).items()]
        if (model := within.model(terms)) is None:
            return None
        shown = [(variables[name], kind) for name, kind in kinds.items()]

        def solve(more: Sequence[Term]) -> z3.ModelRef | None:
            return within.model([*terms, *more])

        model, exact = exact_model(encoder, solve, model) or (model, TRUE)
        reader = Reader(encoder, readable_model(encoder, solve, model, shown, [exact, *alike]))
        return {name: reader.json(variables[name], kind, name) for name, kind in kinds.items()}


@contextmanager
def open_problem(rulebook: Rulebook, seconds: float, facts: Sequence[Rule] = ()) -> Iterator[Problem]:
    """Set up a `Problem`, and hold the solver while it is used.

    Z3's context takes one thread at a time, even to free a term, so the problem is emptied under the lock.
    """
    with LOCK:
        problem = Problem(rulebook, seconds, facts)
        try:
            yield problem
        finally:
            vars(problem).clear()


def _values(scenario: Scenario, kinds: Mapping[str, t.Type]) -> dict[str, Any]:
    return {name: from_json(value, kinds[name], name) for name, value in scenario.items()}


def _meets(values: dict[str, Any], goal: Goal) -> bool:
    def holds(rule: Rule) -> bool:
        try:
            return bool(compile_expr(rule.check)(Frame(values, {}, {}, None, "")))
        except FAILURES:
            return False

    true, false = goal
    return all(map(holds, true)) and not (false and all(map(holds, false)))
