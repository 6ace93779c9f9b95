"""Finds an invariant by Houdini's method (Flanagan and Leino, 2001): guess everything, and drop what a step can break.

The guesses are all clauses of two literals over the atoms, all linear equations between the measures (Karr, 1976),
and bounds on the measures and on simple combinations of them, at the numbers that the policy mentions.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache
from itertools import combinations, product
from math import gcd, lcm

import z3

from endstop.policy import types as t
from endstop.policy.ir import Expr, Policy
from endstop.proof.induction import Invariants, separate_obligations
from endstop.proof.ir_analysis import numbers, reads
from endstop.proof.predicates import Predicates, keys_in
from endstop.proof.smt.terms import (
    ONE,
    ZERO,
    Term,
    add,
    and_,
    eq,
    for_all,
    is_true,
    le,
    mul,
    not_,
    number,
    number_in,
    or_,
)
from endstop.proof.solver import Deadline, Solver
from endstop.proof.system import State, System
from endstop.proof.valuation import Valuation

_Form = tuple[tuple[int, Fraction], ...]  # a linear combination: positions among the measures, and their coefficients
_MOST_FORMS = 600


class _Terms(Valuation):
    """The candidates in one state. Literal `2 * n` is atom `n`, the next its negation, and measure 0 the number 1."""

    def __init__(
        self, words: Predicates, system: System, state: State, *, bound: bool = False, named: bool = False
    ) -> None:
        super().__init__(words, system, state, bound=bound, named=named)
        self.literals = [literal for atom in self.atoms for literal in (atom, not_(atom))]
        self.measures = [ONE, *self.measures]
        self.clause, self.bound, self.equation = cache(self._clause), cache(self._bound), cache(self._equation)

    def _clause(self, first: int, others: int) -> Term:
        return or_(self.literals[first], and_(*[self.literals[at] for at in _bits(others)]))

    def _sum(self, form: _Form) -> Term:
        return add(*[self.measures[at] if by == 1 else mul(number(by), self.measures[at]) for at, by in form])

    def _bound(self, form: _Form, most: Fraction) -> Term:
        return le(self._sum(form), number(most))

    def _equation(self, form: _Form) -> Term:
        return eq(self._sum(form), ZERO)


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


class Candidates:
    """The guesses that no state seen so far has broken."""

    def __init__(self, policy: Policy, words: Predicates) -> None:
        flags = [atom for atom in words.atoms if _is_flag(atom)] if words.rich and words.measures else []
        self.atoms, self.measures = words.atoms, (*words.measures, *flags[:12])
        self.predicates = Predicates(self.atoms, self.measures)
        self.words, self.keys = self.predicates.words, self.predicates.keys
        self.sums_at_keys = self.predicates.sums_at_keys
        self._atom_keys = [self._mask(atom) for atom in self.atoms]
        self._measure_keys = [0, *map(self._mask, self.measures)]
        self._literals_with: dict[int, int] = defaultdict(int)
        for at, keys in enumerate(self._atom_keys):
            self._literals_with[keys] |= 3 << 2 * at
        self._partners = [(1 << 2 * len(self.atoms)) - 1] * (2 * len(self.atoms))
        self._equations = [{at: Fraction(1)} for at in range(len(self.measures) + 1)]
        self._bounds = dict(_bound_templates(policy, words))

    def _mask(self, word: Expr) -> int:
        return sum(1 << self.keys.index(key) for key in keys_in(word))

    def weaken(self, model: z3.ModelRef, words: _Terms) -> bool:
        """Drop the guesses that are false in the model. Says whether there were any."""
        before = list(self._partners), len(self._equations), dict(self._bounds)
        false = sum(1 << at + is_true(model, words.literals[at]) for at in range(0, len(words.literals), 2))
        for at in _bits(false):
            self._partners[at] &= ~false
        found = [number_in(model, measure) for measure in words.measures]
        values = [each for each in found if each is not None]
        if len(values) < len(found):
            self._equations, self._bounds = [], {}
        for form, ladder in list(self._bounds.items()):
            if (value := sum(by * values[at] for at, by in form)) > ladder[0]:
                self._bounds[form] = ladder[bisect_left(ladder, value) :]
                if not self._bounds[form]:
                    del self._bounds[form]
        # Those without keys come first, and so stay free of keys: a solver uses the others only at keys that it meets.
        self._equations.sort(key=lambda row: (self._keys_of(tuple(row.items())).bit_count(), len(row)))
        self._equations = _affine_join(self._equations, values)
        return before != (self._partners, len(self._equations), self._bounds)

    def _groups(self, words: _Terms) -> dict[int, Term]:
        """The guesses, by the keys that they mention."""
        groups: dict[int, list[Term]] = defaultdict(list)
        units = sum(1 << at for at, partners in enumerate(self._partners) if partners >> at & 1)
        settled = sum(3 << (at & ~1) for at in _bits(units) if at % 2 == 0 or not units >> at - 1 & 1)
        for at, partners in enumerate(self._partners):
            if units >> at & 1:
                groups[self._atom_keys[at // 2]].append(words.literals[at])
            elif not settled >> at & 1:
                later = partners & ~settled & -(4 << (at & ~1))
                for keys, literals in self._literals_with.items():
                    if later & literals:
                        groups[keys | self._atom_keys[at // 2]].append(words.clause(at, later & literals))
        for equation in self._equations:
            form = tuple(equation.items())
            groups[self._keys_of(form)].append(words.equation(form))
        for form, ladder in self._bounds.items():
            groups[self._keys_of(form)].append(words.bound(form, ladder[0]))
        return {keys: and_(*terms) for keys, terms in groups.items()}

    def _keys_of(self, form: _Form) -> int:
        return sum(1 << bit for bit in {bit for at, _ in form for bit in _bits(self._measure_keys[at])})

    def holds(self, words: _Terms) -> Term:
        return and_(*[for_all(words.variables, term) for term in self._groups(words).values()])

    def everywhere(self, system: System, state: State) -> Term:
        """That the guesses hold at every key."""
        return self.holds(_Terms(self.predicates, system, state, bound=True))

    def somewhere(self, system: System, state: State) -> Term:
        return self.holds(_Terms(self.predicates, system, state))


def _is_flag(atom: Expr) -> bool:
    subject = atom.args[0] if atom.op in ("==", "is_none") else atom
    return subject.op == "var" and (atom.op != "==" or isinstance(subject.type, t.OneOf))


def _affine_join(equations: list[dict[int, Fraction]], point: Sequence[Fraction]) -> list[dict[int, Fraction]]:
    """The combinations of the equations that also hold at one more point."""
    errors = [sum(by * point[at] for at, by in equation.items()) for equation in equations]
    if not (broken := [at for at, error in enumerate(errors) if error]):
        return equations
    pivot, kept = broken[0], []
    for equation, error in zip(equations, errors, strict=True):
        scale, other = Fraction(error) / errors[pivot], equations[pivot]
        row = {at: by for at in sorted({*equation, *other}) if (by := equation.get(at, 0) - scale * other.get(at, 0))}
        if row:
            whole = lcm(*[by.denominator for by in row.values()])
            common = gcd(*[int(by * whole) for by in row.values()])
            kept.append({at: by * whole / common for at, by in row.items()})
    return kept


def _bound_templates(policy: Policy, words: Predicates) -> Iterator[tuple[_Form, list[Fraction]]]:
    """Each form, with the upper bounds to try for it."""
    sizes = sorted({Fraction(1), *map(Fraction, numbers(policy))} - {Fraction(0)})
    plain = sorted({Fraction(0), *sizes, *(-each for each in sizes)})
    near = sorted({each + step for each in plain for step in (-1, 0, 1)})
    if words.rich and len(sizes) < 9:
        near = sorted({*near, *(a + b + step for a, b in combinations(plain, 2) for step in (0, -1))})
    places, one = list(enumerate(words.measures, 1)), Fraction(1)
    for (at, measure), sign in product(places, (one, -one)):
        yield ((at, sign),), near if measure.type == t.INT or words.rich else plain
    forms: list[tuple[_Form, list[Fraction]]] = []
    for (a, x), (b, y) in combinations(places if words.rich else [], 2):
        forms += [(((a, p), (b, q)), plain) for p, q in ((one, -one), (-one, one), (one, one))]
        for (sum_at, _), (count_at, count) in (((a, x), (b, y)), ((b, y), (a, x))):
            if count.type == t.INT and not reads([count]) & policy.context.keys():
                rates = [size for size in sizes if size != 1][:8]
                forms += [(((sum_at, s), (count_at, -s * rate)), [Fraction(0)]) for rate in rates for s in (one, -one)]
    yield from forms[:_MOST_FORMS]


def find_invariant(policy: Policy, invariants: Invariants, words: Predicates, deadline: Deadline) -> Candidates | None:
    """The strongest invariant among the guesses, or `None` if the solver cannot tell in time."""
    candidates = Candidates(policy, words)
    inductive = []
    for system, (before, given, after, _) in separate_obligations(policy, words.words):
        solver = Solver(system.encoder, spells=words.rich)
        solver.add(and_(given, invariants.assumable(system, words.words, *before)))
        assumed = [_Terms(candidates.predicates, system, state, bound=True) for state in before]
        assumed += [_Terms(candidates.predicates, system, state) for state in before if candidates.sums_at_keys]
        inductive.append((solver, assumed, _Terms(candidates.predicates, system, after, named=True)))
    unsettled = list(inductive)
    while unsettled:
        solver, assumed, after_words = obligation = unsettled[0]
        answer = solver.ask(deadline, *map(candidates.holds, assumed), not_(candidates.holds(after_words)))
        if answer.impossible:
            unsettled.pop(0)
        elif answer.model is not None and candidates.weaken(answer.model, after_words):
            unsettled = [obligation, *(each for each in inductive[1:] if each is not obligation)]
        else:
            return None
    return candidates
