"""What can be asked of a pushdown model. Each answer is a pair of checked bounds, which meet where it is exact."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from typing import Literal

from endstop.core.errors import UsageError
from endstop.risk.markov import solve
from endstop.risk.pushdown import exact
from endstop.risk.pushdown.choices import optimum
from endstop.risk.pushdown.equations import Cost, Equations, Pops
from endstop.risk.pushdown.model import Head, Move, Pushdown
from endstop.risk.pushdown.newton import least_solution
from endstop.risk.pushdown.polynomials import DOWN, INFINITY, ONE, UP, ZERO, Polynomial, System, Unknown, Values
from endstop.risk.pushdown.unfolding import unfold

Way = Literal["min", "max"] | None

DEPTH = 12
_COSTED_STEPS = 2000
_FOUND = "\0found"  # a control state that no model has


@dataclass(frozen=True)
class Answer:
    """Bounds on the answer to a query.

    If `depth` is set, no general method applies, and the bounds leave open what a deeper stack would do.
    """

    lower: float
    upper: float
    depth: int | None = None


def termination(model: Pushdown, *, way: Way = None, depth: int = DEPTH) -> Answer:
    """The probability that the stack empties. A model with choices needs a `way`."""
    equations = Equations(model)
    ends = [Pops(model.start, state) for state in sorted(equations.exits[model.start])]
    if not ends:
        return Answer(0, 0)
    if _chooses(model, way):
        if not _has_one_exit(equations):
            return _by_depth(model, (), depth, f'P{way}=? [F "ended"]', f'P{way}=? [F "ended" | "cut"]')
        return _answer(*optimum(equations.pops(), ends[0], _ceiling, maximise=way == "max"))
    system = _only(equations.pops())
    lower, upper = least_solution(system, _ceiling)
    least, most = reduce(DOWN.add, map(lower.__getitem__, ends)), reduce(UP.add, map(upper.__getitem__, ends))
    if least < 1 <= most and (_ends_in_time(model, equations, system) or exact.sums_to_one(system, ends)):
        return Answer(1, 1)
    return _answer(least, min(most, ONE))


def reachability(model: Pushdown, goal: Collection[Head], *, way: Way = None, depth: int = DEPTH) -> Answer:
    """The probability of coming to one of the heads `goal`."""
    for head in (each for each in goal if not (isinstance(each, tuple) and len(each) == 2)):
        raise UsageError(f"A goal lists pairs of a control state and a symbol, as in [('', 'harm')]. Found {head!r}.")
    if _chooses(model, way):
        return _by_depth(model, goal, depth, f'P{way}=? [F "goal"]', f'P{way}=? [F "goal" | "cut"]')
    # At a goal, the run empties its stack in a state of its own.
    symbols = {each for choices in model.moves.values() for move in choices[0] for each in move.push}
    unwinding = {head: [[Move(1, (), _FOUND)]] for head in (*goal, *((_FOUND, symbol) for symbol in symbols))}
    equations = Equations(Pushdown({**model.moves, **unwinding}, model.start))
    lower, upper = least_solution(_only(equations.pops()), _ceiling)
    others = (lower[Pops(model.start, state)] for state in equations.exits[model.start] - {_FOUND})
    found = Pops(model.start, _FOUND)
    return _answer(lower[found], min(upper[found], UP.subtract(ONE, reduce(DOWN.add, others, ZERO))))


def expected_cost(model: Pushdown, *, way: Way = None, depth: int = DEPTH) -> Answer:
    """The expected sum of the moves' costs, over runs that end and runs that do not."""
    equations = Equations(model)
    choices = [each for head in equations.exits for each in model.moves.get(head, [[]])]
    is_paid = all(any(move.cost for move in choice) for choice in choices)
    found = _cost(model, equations, way, depth, is_paid)
    # Where runs may go on for ever, the equations sit exactly on the edge of diverging, which no bound can show.
    is_open = is_paid and found.lower < found.upper == math.inf
    if is_open and termination(model, way="max" if way == "min" else "min", depth=depth).upper < 1:
        return Answer(math.inf, math.inf)
    return found


def _cost(model: Pushdown, equations: Equations, way: Way, depth: int, is_paid: bool) -> Answer:
    costs, asked = equations.costs(), Cost(model.start)
    if not _chooses(model, way):
        lower, upper = least_solution(_only(equations.pops() | costs), _ceiling)
        return _answer(lower[asked], upper[asked])
    if not (is_paid and _has_one_exit(equations)):
        return _by_depth(model, (), depth, f"R{way}=? [C<={_COSTED_STEPS}]", f'R{way}=? [F "ended"]')
    # Where every move costs something, a part that may not end costs infinitely much, so the rest can count in full.
    linear = {
        unknown: [[term._replace(factors=term.factors[-1:]) for term in each] for each in options]
        for unknown, options in costs.items()
    }
    return _answer(*optimum(linear, asked, _ceiling, maximise=way == "max"))


def _chooses(model: Pushdown, way: Way) -> bool:
    if way not in ("min", "max", None) or (model.has_choice and not way):
        raise UsageError(f"A model with choices is asked for its 'min' or its 'max', not for {way!r}.")
    return model.has_choice


def _has_one_exit(equations: Equations) -> bool:
    """Whether every sub-task returns in one way.

    With more, a sub-task's best choice depends on its callers, and the optimum is undecidable.
    """
    return all(len(states) <= 1 for states in equations.exits.values())


def _ends_in_time(model: Pushdown, equations: Equations, system: System) -> bool:
    """Whether the expected number of steps shows that the run ends.

    A run that is never stuck, and takes finitely many steps on average, ends for certain.
    """
    if not equations.exits.keys() <= model.moves.keys():
        return False
    upper: Values = least_solution({**system, **_only(equations.costs(each_step=True))}, _ceiling)[1]
    return upper[Cost(model.start)] < INFINITY


def _by_depth(model: Pushdown, goal: Collection[Head], depth: int, least: str, most: str) -> Answer:
    finite = unfold(model, set(goal), depth)
    return Answer(solve(finite, least).lower, solve(finite, most).upper, depth)


def _only(choices: Mapping[Unknown, Sequence[Polynomial]]) -> dict[Unknown, Polynomial]:
    return {unknown: options[0] for unknown, options in choices.items()}


def _ceiling(unknown: Unknown) -> Decimal:
    return ONE if isinstance(unknown, Pops) else INFINITY


def _answer(lower: Decimal, upper: Decimal) -> Answer:
    low, high = float(lower), float(upper)
    return Answer(
        math.nextafter(low, 0) if Decimal(low) > lower else low,
        math.nextafter(high, math.inf) if Decimal(high) < upper else high,
    )
