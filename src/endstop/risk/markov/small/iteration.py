"""Policy iteration proposes bounds. They are accepted if one step of the equations, rounded outwards, keeps inside."""

import math

import numpy as np

from endstop.risk.markov.equations import UNDERFLOW, is_narrow
from endstop.risk.markov.model import Floats

Row = tuple[int, list[tuple[int, float]]]  # a choice's unknown, and the other unknowns it leads to, with their weights
Values = list[float]

_POLICIES = 40


def bounds(
    rows: list[Row], gains: Values, policy: list[int], maximise: bool, rounding: float
) -> tuple[Values, Values] | None:
    """Of equations with one solution, whose numbers are within `rounding` of the true ones. `policy` must leave."""
    policies, sign = _Policies(rows, policy), 1.0 if maximise else -1.0
    try:
        values, worths = policies.optimise(gains, sign, None)
        slack = [4 * (rounding * value + UNDERFLOW) for value in values]
        errors = [slack[own] + sign * (worth - values[own]) for (own, _), worth in zip(rows, worths, strict=True)]
        for own, choice in enumerate(policy):
            errors[choice] = slack[own] + abs(worths[choice] - values[own])
        margins, _ = policies.optimise(errors, 1.0, slack)  # the most that any policy can collect of the errors
    except np.linalg.LinAlgError:
        return None
    lower = [max(value - margin, 0.0) for value, margin in zip(values, margins, strict=True)]
    upper = [value + margin for value, margin in zip(values, margins, strict=True)]
    return (
        (lower, upper)
        if all(map(is_narrow, lower, upper)) and holds(rows, gains, lower, upper, maximise, rounding)
        else None
    )


def holds(rows: list[Row], gains: Values, lower: Values, upper: Values, maximise: bool, rounding: float) -> bool:
    """Whether the solution lies in the bounds. Every choice must keep inside one of them, and some choice both."""
    down, up, kept = 1 - rounding, 1 + rounding, set()
    for (own, edges), gain in zip(rows, gains, strict=True):
        low = high = gain
        for target, weight in edges:
            low += weight * lower[target]
            high += weight * upper[target]
        is_above = low * down - UNDERFLOW >= lower[own] or not lower[own]
        is_below = high * up + UNDERFLOW <= upper[own]
        if not ((is_below if maximise else is_above) and 0 <= lower[own] <= upper[own] < math.inf):
            return False
        if is_above and is_below:
            kept.add(own)
    return len(kept) == len(lower)


class _Policies:
    """Improves `policy` in place. Nothing here is trusted."""

    def __init__(self, rows: list[Row], policy: list[int]) -> None:
        self._rows, self._policy = rows, policy
        self._inverse: Floats | None = None

    def optimise(self, gains: Values, sign: float, slack: Values | None) -> tuple[Values, Values]:
        """The value of each unknown and of each choice. A gain that is small beside `slack` is not worth a policy."""
        policy = self._policy
        for _ in range(_POLICIES):
            values, worths = self._evaluate(gains), []
            enough = [1e-13 * value for value in values] if slack is None else [each / 4 for each in slack]
            for choice, (own, edges) in enumerate(self._rows):
                worth = gains[choice]
                for target, weight in edges:
                    worth += weight * values[target]
                worths.append(worth)
                if (better := sign * (worth - values[own])) > enough[own] and choice != policy[own]:
                    policy[own], enough[own], self._inverse = choice, better, None
            if self._inverse is not None:
                break
        return values, worths

    def _evaluate(self, gains: Values) -> Values:
        if self._inverse is None:
            # Transposed, the diagonal dominates each column, so no rows are swapped and a value of 0 stays 0.
            system = np.zeros((len(self._policy),) * 2)
            for own, choice in enumerate(self._policy):
                system[own, own] = 1
                for target, weight in self._rows[choice][1]:
                    system[target, own] -= weight
            self._inverse = np.asarray(np.linalg.inv(system), float)
        values: Values = np.dot([gains[choice] for choice in self._policy], self._inverse).tolist()
        return values
