"""Bounds on a system's least solution, by Newton's method on one cycle at a time (Etessami and Yannakakis, 2009).

Newton only proposes. A point u is above the least solution if P(u) <= u. A point l is below it if l <= P(l) and the
derivative at l shrinks some positive vector. Both are checked with directed rounding.
"""

import warnings
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from decimal import Decimal, localcontext

import numpy as np
from scipy.sparse import csc_array, identity
from scipy.sparse.linalg import MatrixRankWarning, spsolve

from endstop.risk.pushdown import exact
from endstop.risk.pushdown.polynomials import (
    DOWN,
    INFINITY,
    ONE,
    UP,
    ZERO,
    System,
    Term,
    Unknown,
    Values,
    cycles,
    derivatives,
    evaluate,
    positive_part,
)

Point = MutableMapping[Unknown, Decimal]
Ceiling = Callable[[Unknown], Decimal]

MARGINS = [Decimal(10) ** -power for power in (40, 32, 26, 20, 14, 8)]
_STEPS = 100


def least_solution(system: System, ceiling: Ceiling) -> tuple[Values, Values]:
    """Bound the least solution of a polynomial system.

    `ceiling` is what each unknown cannot exceed: 1 for a probability, and infinity for a cost.
    """
    lower: Values = defaultdict(Decimal)
    upper: Values = defaultdict(Decimal)
    with localcontext(DOWN):
        for part in cycles(positive_part(system)):
            cycle, most = Cycle(part), ceiling(next(iter(part)))
            if most == ONE and cycle.is_one(lower):
                low = high = dict.fromkeys(part, ONE)
            elif most == INFINITY and cycle.is_infinite(lower):
                low = high = dict.fromkeys(part, INFINITY)
            else:
                low, high = cycle.below(lower), cycle.above(upper)
            lower.update(low)
            upper.update({unknown: min(value, most) for unknown, value in high.items()})
    return lower, upper


class Cycle:
    """Some of a system's equations. Each method takes the values of the unknowns outside it."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._slopes = {unknown: list(derivatives(each, system)) for unknown, each in system.items()}
        self._is_recursive = any(self._slopes.values())

    def _outside(self) -> set[Unknown]:
        return {each for terms in self._system.values() for term in terms for each in term.factors} - set(self._system)

    def is_one(self, known: Values) -> bool:
        is_solution = all(sum(term.coefficient for term in terms) == 1 for terms in self._system.values())
        if not (is_solution and all(known[each] == 1 for each in self._outside())):
            return False
        ones = ChainMap(dict.fromkeys(self._system, ONE), known)
        return self.shrinks(ones) or exact.never_grows({unknown: [each] for unknown, each in self._system.items()})

    def is_infinite(self, known: Values) -> bool:
        if any(known[each] == INFINITY for each in self._outside()):
            return True
        return not self.shrinks(ChainMap(dict.fromkeys(self._system, ONE), known)) and exact.diverges(
            self._system, known
        )

    def below(self, known: Values) -> Values:
        for point in self._proposals(known, -1):
            if all(point[x] <= evaluate(each, point, DOWN) for x, each in self._system.items()) and self.shrinks(point):
                return {unknown: point[unknown] for unknown in self._system}
        point = ChainMap(dict.fromkeys(self._system, ZERO), known)
        for _ in range(_STEPS if self._is_recursive else 1):
            point.update((unknown, evaluate(each, point, DOWN)) for unknown, each in self._system.items())
        return {unknown: point[unknown] for unknown in self._system}

    def above(self, known: Values) -> Values:
        if not self._is_recursive:
            return {unknown: evaluate(each, known, UP) for unknown, each in self._system.items()}
        for point in self._proposals(known, 1):
            if all(evaluate(each, point, UP) <= point[unknown] for unknown, each in self._system.items()):
                return {unknown: point[unknown] for unknown in self._system}
        return dict.fromkeys(self._system, INFINITY)

    def shrinks(self, point: Point) -> bool:
        """Whether the derivative at `point` is shown to have a spectral radius below 1."""
        if not self._is_recursive:
            return True
        if not (weights := self.direction(point, dict.fromkeys(self._system, ONE))):
            return False
        named: Values = {("weight", unknown): weight for unknown, weight in weights.items()}
        values = ChainMap(named, point)
        weighed = {
            unknown: [Term(term.coefficient, (*term.factors, ("weight", by))) for by, term in slopes]
            for unknown, slopes in self._slopes.items()
        }
        return all(evaluate(weighed[unknown], values, UP) < weight for unknown, weight in weights.items())

    def _proposals(self, known: Values, side: int) -> Iterator[Point]:
        if not self._is_recursive:
            return
        point = ChainMap(dict.fromkeys(self._system, ZERO), known)
        for _ in range(_STEPS):
            residual = {unknown: evaluate(each, point, DOWN) - point[unknown] for unknown, each in self._system.items()}
            step = self._solve(point, residual)
            # Past a critical point the step turns round. One that only undoes rounding is far smaller.
            if not step or any(change < -point[unknown] / 10**13 for unknown, change in step.items()):
                break
            point.update({unknown: point[unknown] + change for unknown, change in step.items()})
            if all(point[unknown] and abs(change) < point[unknown] / 10**45 for unknown, change in step.items()):
                break
        own = {unknown: point[unknown] for unknown in self._system}
        away = self.direction(point, own) or own
        for margin in MARGINS:
            yield ChainMap({x: max(ZERO, value + side * margin * away[x]) for x, value in own.items()}, known)

    def direction(self, point: Point, slack: Mapping[Unknown, Decimal]) -> Values | None:
        """A positive vector that exceeds its image under the derivative by about `slack`."""
        found = self._solve(point, slack)
        return found if found and min(found.values()) > 0 else None

    def _solve(self, point: Point, right: Mapping[Unknown, Decimal]) -> Values | None:
        place = {unknown: at for at, unknown in enumerate(self._system)}
        cells = [(place[x], place[by], term) for x, slopes in self._slopes.items() for by, term in slopes]
        at = [row for row, _, _ in cells], [column for _, column, _ in cells]
        slope = csc_array(([float(evaluate([term], point, DOWN)) for *_, term in cells], at), shape=(len(place),) * 2)
        with warnings.catch_warnings(action="ignore", category=MatrixRankWarning):
            found = spsolve(identity(len(place), format="csc") - slope, np.array([right[x] for x in place], float))
        return dict(zip(place, map(Decimal, found.tolist()), strict=True)) if np.isfinite(found).all() else None
