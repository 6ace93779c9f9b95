"""Value iteration, where runs are short enough for it to beat a factorisation for each policy. It only proposes."""

import math

import numpy as np

from endstop.risk.markov.equations import Deadline, Equations
from endstop.risk.markov.model import Floats, Ints

_ROUND = 12  # steps, in which what is still changing must halve
_ROUNDS = 20  # together they cost about three policies


def settled(
    equations: Equations, gains: Floats, maximise: bool, deadline: Deadline, enough: Floats | None = None
) -> tuple[Floats, Ints] | None:
    """Values that a step moves by no more than rounding, or than `enough`, and their policy. It gives up early."""
    matrix, choices, values, before = equations.matrix, equations.choices, np.zeros(equations.size), math.inf
    for _ in range(_ROUNDS):
        deadline.check()
        for _ in range(_ROUND):
            worth = matrix @ values
            worth += gains
            last, values = values, choices.best(worth, maximise)
        change = abs(values - last)
        left = change[~(change <= (equations.rounding * values if enough is None else enough))].sum()
        if not left:
            return values, choices.taking(worth, values)
        if not left < before / 2:
            break
        before = left
    return None
