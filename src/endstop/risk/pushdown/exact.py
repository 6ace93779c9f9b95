"""What no rounding can settle, and an SMT solver can: whether a probability is exactly 1, or a cost infinite.

Each answer is False if the solver runs out of time, which leaves the caller with bounds.
"""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import z3

from endstop.risk.pushdown.polynomials import Polynomial, System, Unknown, derivatives

_MILLISECONDS = 5000


class _Reals:
    def __init__(self, unknowns: Iterable[Unknown], least: int, known: Mapping[Unknown, Decimal] | None = None) -> None:
        self._context, self._known = z3.Context(), known or {}
        self.of = {unknown: z3.Real(f"x{at}", self._context) for at, unknown in enumerate(unknowns)}
        self._facts = [each >= least for each in self.of.values()]

    def number(self, value: Fraction) -> Any:
        return z3.RealVal(str(value), self._context)

    def polynomial(self, polynomial: Polynomial) -> Any:
        terms = [self.number(Fraction(0))]
        for coefficient, factors in polynomial:
            for factor in factors:
                coefficient *= 1 if factor in self.of else Fraction(self._known[factor])
            terms.append(z3.Product(self.number(coefficient), *(self.of[each] for each in factors if each in self.of)))
        return z3.Sum(terms)

    def decide(self, facts: Iterable[Any], logic: str) -> Any:
        solver = z3.SolverFor(logic, ctx=self._context)
        solver.set(timeout=_MILLISECONDS)
        solver.add(*self._facts, *facts)
        return solver.check()


def never_grows(choices: Mapping[Unknown, Sequence[Polynomial]]) -> bool:
    """Whether some weighting of the unknowns keeps every choice's expected offspring from outweighing its parent.

    The spectral radius at 1 is then at most 1, which is the test of Etessami and Yannakakis (2009), theorem 8.1.
    """
    reals = _Reals(choices, least=1)
    facts = [
        z3.Sum(
            [0 * weight, *(reals.number(term.coefficient) * reals.of[by] for by, term in derivatives(each, choices))]
        )
        <= weight
        for unknown, weight in reals.of.items()
        for each in choices[unknown]
    ]
    return bool(reals.decide(facts, "QF_LRA") == z3.sat)


def diverges(linear: System, known: Mapping[Unknown, Decimal]) -> bool:
    """Whether a linear system is shown to have no finite solution."""
    reals = _Reals(linear, 0, known)
    facts = [reals.polynomial(polynomial) <= reals.of[unknown] for unknown, polynomial in linear.items()]
    return bool(reals.decide(facts, "QF_LRA") == z3.unsat)


def sums_to_one(system: System, unknowns: Sequence[Unknown]) -> bool:
    """Whether no solution has a sum below 1, and so the least has none."""
    reals = _Reals(system, least=0)
    facts = [reals.polynomial(polynomial) == reals.of[unknown] for unknown, polynomial in system.items()]
    total = z3.Sum([reals.number(Fraction(0)), *(reals.of[each] for each in unknowns if each in reals.of)])
    return bool(reals.decide([*facts, total < 1], "QF_NRA") == z3.unsat)
