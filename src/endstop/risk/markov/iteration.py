"""Policy iteration in floating point, and the check that turns its answer into bounds.

If one step of the equations, rounded up, takes `upper` no higher, the solution lies below `upper`; likewise for
`lower`. That holds however the two were found, so only `_holds` has to be right.
"""

import numpy as np

from endstop.risk.markov.contraction import contracted
from endstop.risk.markov.equations import UNDERFLOW, Deadline, Equations, Unsolved
from endstop.risk.markov.linear import Linear
from endstop.risk.markov.model import Floats, Ints

_SWEEPS = 24  # steps of value iteration between two policies; together they cost about one factorisation
_POLICIES = 2000


def bounds(equations: Equations, deadline: Deadline, *, patient: bool = False) -> tuple[Floats, Floats]:
    """A `patient` try keeps every rounding small, and factorises at greater cost."""
    smaller, expand = (equations, None) if patient else contracted(equations)
    found = _checked(smaller, Linear(smaller, deadline, patient)) if smaller.size else (np.zeros(0), np.zeros(0))
    return expand(found) if expand else found


def _checked(equations: Equations, linear: Linear) -> tuple[Floats, Floats]:
    matrix, gains = equations.matrix, equations.gains
    values, policy = _optimise(equations, linear, gains, equations.start, equations.maximise)
    values, owners = np.maximum(values, 0), equations.choices.owners
    excess = (gains + matrix @ values - values[owners]) * (1 if equations.maximise else -1)
    excess[policy] = abs(excess[policy])
    slack = 3 * equations.rounding * values + excess[policy] + 4 * UNDERFLOW
    slack += linear.noise * slack.max()
    for _ in range(3):
        # The margin is the most that any policy can collect of the errors, and of some slack for rounding.
        margin, policy = _optimise(equations, linear, excess + slack[owners], policy, True, enough=slack / 4)
        lower, upper = np.maximum(values - margin, 0), values + margin
        if _holds(equations, lower, upper):
            return lower, upper
        slack = 8 * slack + 1e-12 * slack.max()
    raise Unsolved("The model is too stiff for floating point.")


def _holds(equations: Equations, lower: Floats, upper: Floats) -> bool:
    def step(values: Floats) -> Floats:
        return equations.choices.best(equations.gains + equations.matrix @ values, equations.maximise)

    error = equations.rounding
    is_above = (step(upper) * (1 + error) + UNDERFLOW <= upper) & (upper < np.inf) & (lower <= upper)
    is_below = (step(lower) * (1 - error) - UNDERFLOW >= lower) | (lower == 0)
    return bool((is_above & is_below).all())


def _optimise(
    equations: Equations, linear: Linear, gains: Floats, policy: Ints, maximise: bool, enough: Floats | None = None
) -> tuple[Floats, Ints]:
    """The values of a policy that no choice improves by more than `enough`."""
    choices, matrix, seen = equations.choices, equations.matrix, set()
    for _ in range(_POLICIES):
        values = linear.solve(policy, gains)
        if equations.is_chain:
            return values, policy
        least = (1e-13 * abs(values) + 1e-4 * linear.noise * abs(values).max()) if enough is None else enough
        worth = gains + matrix @ values
        best = choices.best(worth, maximise)
        if not (abs(best - worth[policy]) > least).any() or (fingerprint := hash(policy.tobytes())) in seen:
            return values, policy
        seen.add(fingerprint)
        for _ in range(min(_SWEEPS, equations.size // 8)):
            best = choices.best(worth := gains + matrix @ best, maximise)
        better = np.where(abs(best - worth[policy]) > least / 2, choices.taking(worth, best), policy)
        if np.array_equal(better, policy):
            best = choices.best(worth := gains + matrix @ values, maximise)
            better = np.where(abs(best - worth[policy]) > least, choices.taking(worth, best), policy)
        policy = better
    raise Unsolved("No policy settled.")
