"""State elimination without subtraction (Grassmann, Taksar and Heyman, 1985), for models too stiff for floating point.

Each value is a ratio of sums of products with one factor from each row. So a relative error e in the entries of r rows
moves it by a factor of at most (1 + e)^2r, however stiff the model (O'Cinneide, 1993). That covers the rounding of the
input. A policy is then solved with 40 digits or more, whose own error is bounded likewise. That no other policy does
much better is checked by one step of the equations, with as many digits as that takes.
"""

import heapq
import math
from collections.abc import Sequence
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, DecimalException, getcontext, localcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from endstop.risk.markov.equations import UNDERFLOW, Deadline, Equations, Unsolved
from endstop.risk.markov.model import Floats

MAX_FILL = 3_000_000  # entries
_DIGITS = (40, 160, 640, 2560)
_CLOSE = Decimal("1e-10")


class _Row(NamedTuple):
    weights: dict[int, Any]
    exit: Any
    gain: Any

    def worth(self, values: Sequence[Any]) -> Any:
        reached = sum(weight * values[state] for state, weight in self.weights.items())
        return (self.gain + reached) / (self.exit + sum(self.weights.values()))


def bounds(equations: Equations, deadline: Deadline) -> tuple[Floats, Floats]:
    """Bound the solution by elimination, at ever more digits until the bounds can be checked."""
    if equations.matrix.nnz > MAX_FILL:
        raise Unsolved("The model is too stiff for floating point, and too large for elimination.")
    policy, error = equations.start.tolist(), math.expm1((2 * equations.size + 4) * equations.rounding)
    for digits in _DIGITS:
        with localcontext(Context(prec=digits, Emin=MIN_EMIN, Emax=MAX_EMAX)):
            found = _checked_bounds(equations, policy, Decimal(10) ** (10 - digits), deadline)
        if found:
            lower, upper = (np.array(each, float) for each in found)
            if upper.max() > 1 / UNDERFLOW:
                raise Unsolved("The values overflow.")
            return np.maximum(lower * (1 - error) - UNDERFLOW, 0), upper * (1 + error) + UNDERFLOW
    raise Unsolved(f"The model is too stiff for {digits} digits.")


def _rows(equations: Equations) -> list[_Row]:
    assert equations.exits is not None
    matrix, rows, number = equations.matrix, [], cache(getcontext().create_decimal_from_float)
    offsets, targets, data = matrix.indptr.tolist(), matrix.indices.tolist(), matrix.data.tolist()
    for at, (exit, gain) in enumerate(zip(equations.exits.tolist(), equations.gains.tolist(), strict=True)):
        weights: dict[int, Any] = {}
        for edge in range(offsets[at], offsets[at + 1]):
            weights[targets[edge]] = weights.get(targets[edge], 0) + number(data[edge])
        rows.append(_Row(weights, number(exit), number(gain)))
    return rows


def _checked_bounds(
    equations: Equations, policy: list[int], noise: Decimal, deadline: Deadline
) -> tuple[list[Any], list[Any]] | None:
    """Bounds from below and above, unless more digits are needed. `noise` exceeds the relative error of one step."""
    rows, owners, sign = _rows(equations), equations.choices.owners.tolist(), 1 if equations.maximise else -1
    values = _optimise(equations, rows, policy, noise, deadline)
    if equations.is_chain:
        return values, values
    # With a little more in its favour at every step, the best policy bounds all the others.
    favour = [4 * sign * noise * value for value in values]
    favoured = [row._replace(gain=row.gain + favour[state]) for row, state in zip(rows, owners, strict=True)]
    try:
        beyond = _optimise(equations, favoured, list(policy), noise, deadline)
    except DecimalException:  # the favour paid for a cycle that never ends
        return None
    if any(abs(far - near) > _CLOSE * near for far, near in zip(beyond, values, strict=True)):
        return None
    if any(sign * (row.worth(beyond) - beyond[at]) > -noise * beyond[at] for row, at in zip(rows, owners, strict=True)):
        return None
    return (values, beyond) if equations.maximise else (beyond, values)


def _optimise(
    equations: Equations, rows: list[_Row], policy: list[int], noise: Decimal, deadline: Deadline
) -> list[Any]:
    """Improves `policy` in place, and gives its values."""
    first, sign = equations.first.tolist(), 1 if equations.maximise else -1
    states = [] if equations.is_chain else range(equations.size)
    while True:
        values, before = _eliminate([rows[choice] for choice in policy], deadline), list(policy)
        better = list(values)
        # A gain is passed on at once, in both directions, so that it need not wait a policy for each state on its way.
        for order in (states, reversed(states)):
            for state in order:
                deadline.check()
                for choice in range(first[state], first[state + 1]):
                    if sign * ((worth := rows[choice].worth(better)) - better[state]) > noise * abs(worth):
                        policy[state], better[state] = choice, worth
            if policy == before:
                return values


def _eliminate(given: list[_Row], deadline: Deadline) -> list[Any]:
    """Takes first the state whose removal can add the fewest edges."""
    rows = [row._replace(weights=dict(row.weights)) for row in given]
    before: dict[int, set[int]] = {state: set() for state in range(len(rows))}
    for state, row in enumerate(rows):
        for target in row.weights:
            before[target].add(state)
    queue = sorted((len(before[state]) * len(row.weights), state) for state, row in enumerate(rows))
    order, fill = [], 0
    while queue:
        expected, state = heapq.heappop(queue)
        row = rows[state]
        if (cost := len(before[state]) * len(row.weights)) > expected:
            heapq.heappush(queue, (cost, state))
            continue
        if (fill := fill + len(row.weights)) + cost > MAX_FILL:
            raise Unsolved("The model is too stiff for floating point, and too dense for elimination.")
        total = row.exit + sum(row.weights.values())
        for target in row.weights:
            before[target].discard(state)
        for source in before.pop(state):
            deadline.check()
            weights, exit, gain = rows[source]
            share = weights.pop(state) / total
            for target, weight in row.weights.items():
                if target != source:
                    weights[target] = weights.get(target, 0) + share * weight
                    before[target].add(source)
            rows[source] = _Row(weights, exit + share * row.exit, gain + share * row.gain)
        order.append(state)
    values: list[Any] = [None] * len(rows)
    for state in reversed(order):
        deadline.check()
        values[state] = rows[state].worth(values)
    return values
