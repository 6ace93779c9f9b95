"""State elimination without subtraction (Grassmann, Taksar and Heyman, 1985), for models too stiff for floating point.

Each value is a ratio of sums of products with one factor from each row. So a relative error e in the entries of r rows
moves it by a factor of at most (1 + e)^2r, however stiff the model (O'Cinneide, 1993). That covers the rounding of the
input. A chain is then solved with 40 digits, whose own error is bounded likewise, and a decision process exactly.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from endstop.risk.markov.equations import UNDERFLOW, Deadline, Equations, Unsolved
from endstop.risk.markov.model import Floats

MAX_FILL = 3_000_000  # entries
_DIGITS = Context(prec=40, Emin=MIN_EMIN, Emax=MAX_EMAX)


class _Row(NamedTuple):
    weights: dict[int, Any]
    exit: Any
    gain: Any

    def worth(self, values: Sequence[Any]) -> Any:
        reached = sum(weight * values[state] for state, weight in self.weights.items())
        return (self.gain + reached) / (self.exit + sum(self.weights.values()))


def bounds(equations: Equations, deadline: Deadline) -> tuple[Floats, Floats]:
    if equations.matrix.nnz > MAX_FILL:
        raise Unsolved("The model is too stiff for floating point, and too large for elimination.")
    with localcontext(_DIGITS):
        exact = _optimise(equations, _rows(equations, Decimal if equations.is_chain else Fraction), deadline)
    if max(exact) > 1 / UNDERFLOW:
        raise Unsolved("The values overflow.")
    values, error = np.array(exact, float), math.expm1((2 * equations.size + 2) * equations.rounding)
    return np.maximum(values * (1 - error) - UNDERFLOW, 0), values * (1 + error) + UNDERFLOW


def _rows(equations: Equations, number: Callable[[float], Any]) -> list[_Row]:
    assert equations.exits is not None
    matrix, rows = equations.matrix, []
    offsets, targets, data = matrix.indptr.tolist(), matrix.indices.tolist(), matrix.data.tolist()
    for at, (exit, gain) in enumerate(zip(equations.exits.tolist(), equations.gains.tolist(), strict=True)):
        weights: dict[int, Any] = {}
        for edge in range(offsets[at], offsets[at + 1]):
            weights[targets[edge]] = weights.get(targets[edge], 0) + number(data[edge])
        rows.append(_Row(weights, number(exit), number(gain)))
    return rows


def _optimise(equations: Equations, rows: list[_Row], deadline: Deadline) -> list[Any]:
    policy, first, sign = equations.start.tolist(), equations.first.tolist(), 1 if equations.maximise else -1
    while True:
        values, before = _eliminate([rows[choice] for choice in policy], deadline), list(policy)
        for state, value in enumerate(values):
            deadline.check()
            for choice in range(first[state], first[state + 1]):
                if choice != before[state] and sign * (worth := rows[choice].worth(values)) > sign * value:
                    policy[state], value = choice, worth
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
