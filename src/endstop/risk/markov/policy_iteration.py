"""Policy iteration in floating point. It only proposes: `certificates` checks what it finds."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from endstop.risk.markov.equations import Equations, Unsolved
from endstop.risk.markov.graph import components
from endstop.risk.markov.linear import Linear
from endstop.risk.markov.model import Floats, Ints

_SWEEPS = 24  # steps of value iteration between two policies; together they cost about one factorisation
_POLICIES = 2000
_SLOW = 16  # policies, after which a gain is taken to be creeping along a path


def optimise(equations: Equations, linear: Linear) -> tuple[Floats, Ints]:
    """The best policy that can be evaluated, and its values."""
    tries = policies(equations, linear, equations.gains, equations.start, equations.maximise)
    (values, policy), sign = next(tries), 1 if equations.maximise else -1
    with suppress(Unsolved):
        for found in tries:
            if values.min() >= -1e-9 * values.max() and (sign * (values - found[0])).max() > values.max() / 100:
                break  # a better policy has no worse values, so this one is too stiff
            values, policy = found
    return values, policy


def policies(
    equations: Equations, linear: Linear, gains: Floats, policy: Ints, maximise: bool, enough: Floats | None = None
) -> Iterator[tuple[Floats, Ints]]:
    """Ever better policies with their values, until no choice improves one by more than `enough`."""
    choices, matrix, seen = equations.choices, equations.matrix, set()
    for count in range(1, _POLICIES):
        yield (values := linear.solve(policy, gains)), policy
        if equations.is_chain:
            return
        sizes = abs(values)
        least = 1e-13 * sizes + 1e-4 * linear.noise * sizes.max() if enough is None else enough + 1e-15 * sizes
        worth = gains + matrix @ values
        best = choices.best(worth, maximise)
        if not (abs(best - worth[policy]) > least).any() or (fingerprint := hash(policy.tobytes())) in seen:
            return
        seen.add(fingerprint)
        if count % _SLOW == 0:
            best = _gauss_seidel(equations, gains, best, maximise)
        for _ in range(min(_SWEEPS, equations.size // 8)):
            best = choices.best(worth := gains + matrix @ best, maximise)
        better = np.where(abs(best - worth[policy]) > least / 2, choices.taking(worth, best), policy)
        if np.array_equal(better, policy):
            best = choices.best(worth := gains + matrix @ values, maximise)
            better = np.where(abs(best - worth[policy]) > least, choices.taking(worth, best), policy)
        policy = better


def _gauss_seidel(equations: Equations, gains: Floats, values: Floats, maximise: bool) -> Floats:
    """Steps that use each new value at once, successors first, and so carry a gain along a path of any length."""
    matrix, pick = equations.matrix, max if maximise else min
    groups = components(matrix.indptr[equations.first], matrix.indices)
    arrays = equations.first, matrix.indptr, matrix.indices, matrix.data, gains, values
    first, offsets, targets, weights, worths, found = (each.tolist() for each in arrays)
    for direction in (-1, 1):
        for state in np.lexsort((direction * np.arange(equations.size), groups)).tolist():
            options = worths[first[state] : first[state + 1]]
            for at, choice in enumerate(range(first[state], first[state + 1])):
                for edge in range(offsets[choice], offsets[choice + 1]):
                    options[at] += weights[edge] * found[targets[edge]]
            found[state] = pick(options)
    return np.array(found)
