"""The checks that turn the answer of policy iteration into bounds.

If one step of the equations, rounded up, takes a vector no higher, the solution lies below it; likewise from below.
That holds however the vector was found, so only the checks and their bounds on rounding have to be right.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from endstop.risk.markov.contraction import contracted
from endstop.risk.markov.equations import UNDERFLOW, Deadline, Equations, Unsolved, is_narrow
from endstop.risk.markov.linear import Linear
from endstop.risk.markov.model import Floats, Ints, expanded
from endstop.risk.markov.policy_iteration import optimise, policies

_REFINEMENTS = 6  # policies
_GUESS = 1e-11  # the relative slack that a guess has for each step,
_BITS = 42  # and its precision, which is finer
_MOST_PUSHES = 20_000  # steps
_STIFF = "The model is too stiff for floating point."


def bounds(equations: Equations, deadline: Deadline, *, patient: bool = False) -> tuple[Floats, Floats]:
    """Bound the solution of the equations, by policy iteration and a check of its answer.

    A `patient` try keeps every rounding small, and factorises at greater cost.
    """
    smaller, expand = (equations, None) if patient else contracted(equations)
    found = np.zeros(0), np.zeros(0)
    if smaller.size:
        found = _checked(smaller, linear := Linear(smaller, deadline, patient), patient)
        found = _refine_small_values(smaller, *found, deadline) if linear.noise and not patient else found
    return expand(found) if expand else found


def _refine_small_values(
    equations: Equations, lower: Floats, upper: Floats, deadline: Deadline
) -> tuple[Floats, Floats]:
    """Narrow the bounds on small values.

    BiCGSTAB drowns small values in the noise of large ones, so each is measured in its own upper bound.
    """
    matrix, owners, units = equations.matrix, equations.choices.owners, np.ones(equations.size)
    with suppress(Unsolved):
        while not is_narrow(lower, upper).all() and (upper / units).min() < (upper / units).max() / 1000:
            units, scaled = np.ldexp(1.0, np.frexp(upper)[1]), matrix.copy()  # powers of 2 add no rounding
            scaled.data *= units[matrix.indices] / units[owners[expanded(matrix.indptr)]]
            even = replace(equations, matrix=scaled, exits=None, gains=equations.gains / units[owners])
            low, high = _checked(even, Linear(even, deadline, False), False)
            lower, upper = np.maximum(lower, low * units - UNDERFLOW), np.minimum(upper, high * units + UNDERFLOW)
    return lower, upper


def optimistic(equations: Equations, deadline: Deadline) -> tuple[Floats, Floats]:
    """Bound the solution by optimistic value iteration.

    For level ground, where a policy could linger almost for ever and so collect rounding without limit. The best policy
    bounds one side. The other is a guess that is pushed out wherever one step passes it, until none does (as in
    Hartmanns and Kaminski, 2020). Where that makes it exactly level, a step has no rounding at all.
    """
    if equations.is_chain or equations.exits is None:
        raise Unsolved(_STIFF)
    linear, maximise, sign = Linear(equations, deadline, True), equations.maximise, 1 if equations.maximise else -1
    values, policy = optimise(equations, linear)
    states = np.arange(equations.size + 1)
    rows = equations.matrix[policy], equations.exits[policy], equations.gains[policy]
    fixed = Equations(states, *rows, states[:-1], maximise, equations.rounding)
    lower, upper = _checked(fixed, Linear(fixed, deadline, True), True)
    far = np.maximum(values + sign * _GUESS * linear.solve(policy, values[equations.choices.owners]), 0)
    far, moved = _round_outwards(far, sign), np.ones(equations.size)
    for _ in range(min(_MOST_PUSHES, 10 * equations.size)):
        deadline.check()
        states = np.flatnonzero(moved + np.bincount(equations.choices.owners, equations.matrix @ moved))
        part, owners = _part(equations, states)
        change, doubt = _residual(part, far, owners)
        change = part.choices.best(change + sign * doubt, maximise)
        is_passed = ~(sign * change <= 0) & (maximise | (far[states] > 0))
        if not is_passed.any():
            return (lower, far) if maximise else (far, upper)
        states, moved[:] = states[is_passed], 0
        moved[states] = 1
        far[states] = _round_outwards(np.maximum(np.nextafter(far[states] + change[is_passed], sign * np.inf), 0), sign)
    raise Unsolved(_STIFF)


def _round_outwards(values: Floats, sign: int) -> Floats:
    """Round outwards to fewer bits, so that values which are nearly level become so."""
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(sign * np.ceil(sign * fractions * 2.0**_BITS), exponents - _BITS))


def _part(equations: Equations, states: Ints) -> tuple[Equations, Ints]:
    """The rows of some states, and the state of each."""
    assert equations.exits is not None
    first = np.append(0, np.diff(equations.first)[states].cumsum())
    owners = expanded(first)
    rows = (equations.first[states] - first[:-1])[owners] + np.arange(first[-1])
    arrays = equations.matrix[rows], equations.exits[rows], equations.gains[rows]
    return Equations(first, *arrays, first[:-1], equations.maximise, equations.rounding), states[owners]


def _checked(equations: Equations, linear: Linear, refine: bool) -> tuple[Floats, Floats]:
    matrix, gains, owners, rounding = equations.matrix, equations.gains, equations.choices.owners, equations.rounding
    values, policy = optimise(equations, linear)
    base, doubt = 0.0 * values, 0.0 * gains
    if refine:  # what is left to add to the values solves the same equations, with their residual for gains
        base, (gains, doubt) = values, _residual(equations, values, owners)
        tries = policies(equations, linear, gains, policy, equations.maximise, doubt[policy])
        *_, (values, policy) = islice(tries, _REFINEMENTS)
    excess = gains + matrix @ values - values[owners]
    sizes = abs(values)
    doubt = doubt + rounding * (abs(gains) + matrix @ sizes + sizes[owners]) + UNDERFLOW
    worst = excess * (1 if equations.maximise else -1)
    worst[policy] = abs(worst[policy])
    worst += doubt
    slack = worst[policy] / 2
    slack += linear.noise * slack.max()
    for _ in range(3):
        margin = _margin(equations, linear, worst, slack, policy)
        if _holds(equations, excess, doubt, margin):
            middle, margin = base + values, margin * (1 + rounding)
            return np.maximum(middle * (1 - rounding) - margin, 0), middle + rounding * abs(middle) + margin
        slack = 4 * slack + 8 * rounding * abs(margin)
    raise Unsolved(_STIFF)


def _residual(equations: Equations, values: Floats, owners: Ints) -> tuple[Floats, Floats]:
    """What one step adds to each choice, and a bound on the error of that.

    It is summed from the differences between neighbours. Where runs are long those are small, and so is their rounding.
    """
    assert equations.exits is not None
    matrix, gains, own = equations.matrix, equations.gains, values[owners]
    rows, lost = expanded(matrix.indptr), equations.exits * own
    rises = values[matrix.indices] - own[rows]
    changes, tiny = matrix.data * rises, UNDERFLOW / equations.rounding
    net, gross = (np.bincount(rows, each, len(gains)) for each in (changes, abs(changes) + tiny * (rises != 0)))
    sizes: Floats = gains + abs(lost) + np.where(equations.exits > 0, tiny, 0.0) + gross
    return gains - lost + net, 2 * equations.rounding * sizes


def _holds(equations: Equations, excess: Floats, doubt: Floats, margin: Floats) -> bool:
    """Whether values, to which one step adds `excess` give or take `doubt`, are within `margin` of the solution."""
    best, maximise = equations.choices.best, equations.maximise
    spread = (doubt + equations.matrix @ margin) * (1 + equations.rounding)
    room = margin * (1 - equations.rounding)
    is_inside = (best(excess + spread, maximise) <= room) & (best(excess - spread, maximise) >= -room)
    return bool((is_inside & (margin >= 0) & (margin < np.inf)).all())


def _margin(equations: Equations, linear: Linear, errors: Floats, slack: Floats, start: Ints) -> Floats:
    """The most that any policy can collect of the errors, and of some slack for rounding."""
    margin, gains = 0 * slack, errors + slack[equations.choices.owners]
    for values, _ in policies(equations, linear, gains, start, True, slack / 4):
        if (values < margin / 2).any() or values.max() > 1e15 * gains.max():
            raise Unsolved(_STIFF)
        margin = values
    return margin
