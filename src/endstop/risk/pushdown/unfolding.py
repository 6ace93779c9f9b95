"""A pushdown model cut off at a depth, as a finite decision process. What happens past that depth is left open."""

from collections.abc import Collection

from endstop.risk.markov import Markov
from endstop.risk.pushdown.model import Head, Pushdown

MAX_STATES = 50_000

Configuration = tuple[str, tuple[str, ...]]


def unfold(model: Pushdown, goal: Collection[Head], depth: int) -> Markov:
    """Unfold the stack into a finite Markov model.

    Its labels are `ended`, `goal`, and `cut` where the stack is deeper than `depth` or the states are too many.
    """
    order: list[Configuration] = [(model.start[0], (model.start[1],))]
    numbers, labels = {order[0]: 0}, {"ended": list[int](), "goal": list[int](), "cut": list[int]()}
    rows, costs = [], []
    for number, (state, stack) in enumerate(order):
        is_cut = len(stack) > depth or len(order) > MAX_STATES
        label = "ended" if not stack else "goal" if (state, stack[0]) in goal else "cut" if is_cut else ""
        choices = () if label else model.moves.get((state, stack[0]), ())
        if label:
            labels[label].append(number)
        own: list[dict[int, float]] = []
        for choice in choices:
            row: dict[int, float] = {}
            own.append(row)
            for move in choice:
                if (after := (move.state, move.push + stack[1:])) not in numbers:
                    numbers[after] = len(order)
                    order.append(after)
                row[numbers[after]] = row.get(numbers[after], 0) + float(move.probability)
        rows.append(own or [{number: 1.0}])
        costs.append([sum(float(move.probability) * move.cost for move in choice) for choice in choices] or [0.0])
    return Markov.of(rows, labels=labels, rewards={"cost": costs})
