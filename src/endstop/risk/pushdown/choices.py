"""The least solution where each unknown takes the best or the worst of several polynomials.

One fixed policy bounds it on one side, and some fixed policy attains it (Etessami and Yannakakis, 2015). The other side
must hold for every choice.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal, localcontext
from fractions import Fraction

from endstop.risk.pushdown import exact
from endstop.risk.pushdown.newton import MARGINS, Ceiling, least_solution
from endstop.risk.pushdown.polynomials import (
    DOWN,
    ONE,
    UP,
    ZERO,
    Polynomial,
    Term,
    Unknown,
    Values,
    cycles,
    evaluate,
)

Choices = Mapping[Unknown, Sequence[Polynomial]]

_POLICIES = 200
_TERMS = 1_000_000  # evaluated in all, in stepping up from 0
_CLOSE = Decimal("1e-12")


def optimum(choices: Choices, asked: Unknown, ceiling: Ceiling, *, maximise: bool) -> tuple[Decimal, Decimal]:
    """Bounds on the least solution for `asked`, under the best or the worst choices."""
    with localcontext(DOWN):
        return _most(choices, asked, ceiling) if maximise else _least(choices, asked, ceiling)


def _improve(choices: Choices, start: Values, ceiling: Ceiling, *, maximise: bool) -> tuple[Values, Values]:
    """Bounds for a policy that no single choice improves, beginning with the one that is best at `start`."""
    pick, policy = max if maximise else min, dict[Unknown, Polynomial]()
    lower = upper = start
    for _ in range(_POLICIES):
        better = {}
        for unknown, options in choices.items():
            best = pick(options, key=lambda each: evaluate(each, lower, DOWN))
            gains = (
                evaluate(best, lower, DOWN) > upper[unknown] if maximise else evaluate(best, upper, UP) < lower[unknown]
            )
            if gains or unknown not in policy:
                better[unknown] = best
        if all(policy.get(unknown) is each for unknown, each in better.items()):
            break
        policy |= better
        lower, upper = least_solution(policy, ceiling)
    return lower, upper


def _most(choices: Choices, asked: Unknown, ceiling: Ceiling) -> tuple[Decimal, Decimal]:
    lower, upper = _improve(choices, defaultdict(Decimal), ceiling, maximise=True)
    for margin in (ZERO, *MARGINS[2:]) if lower[asked] < ceiling(asked) else ():
        if margin:  # a little more at every step leaves room for rounding where two choices tie
            raised = {x: [[*each, Term(Fraction(margin))] for each in options] for x, options in choices.items()}
            upper = _improve(raised, lower, ceiling, maximise=True)[1]
        if all(min(evaluate(each, upper, UP), ceiling(x)) <= upper[x] for x in choices for each in choices[x]):
            return lower[asked], upper[asked]
    return lower[asked], ceiling(asked)


def _least(choices: Choices, asked: Unknown, ceiling: Ceiling) -> tuple[Decimal, Decimal]:
    lower: Values = defaultdict(Decimal)
    for _ in choices:  # each step makes one more unknown positive, or none ever will be
        before = sum(map(bool, lower.values()))
        _step(choices, lower)
        if before == sum(map(bool, lower.values())):
            break
    if ceiling(asked) == ONE:
        _mark_ones(choices, lower)
    steps = max(_TERMS // max(1, sum(len(each) for options in choices.values() for each in options)), 1)
    upper, taken = ceiling(asked), 0
    while lower[asked] * (1 + _CLOSE) < upper and taken < steps:
        for _ in range(taken + 16):
            _step(choices, lower)
        taken, upper = 2 * taken + 16, min(upper, _improve(choices, lower, ceiling, maximise=False)[1][asked])
    return lower[asked], upper


def _step(choices: Choices, lower: Values) -> None:
    for unknown, options in choices.items():
        lower[unknown] = max(lower[unknown], min(evaluate(each, lower, DOWN) for each in options))


def _mark_ones(choices: Choices, lower: Values) -> None:
    """Raise to 1 each cycle that ends for certain whatever is chosen."""
    for part in cycles({unknown: [term for each in options for term in each] for unknown, options in choices.items()}):
        own = {unknown: choices[unknown] for unknown in part}
        factors = {factor for terms in part.values() for term in terms for factor in term.factors}
        is_whole = all(sum(term.coefficient for term in each) == 1 for options in own.values() for each in options)
        is_ready = all(lower[x] for x in part) and all(x in part or lower[x] == 1 for x in factors)
        if is_whole and is_ready and exact.never_grows(own):
            lower.update(dict.fromkeys(part, ONE))
