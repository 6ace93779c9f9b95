"""A probabilistic pushdown automaton (Esparza, Kučera and Mayr, 2006), with choices."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from endstop.core.errors import UsageError

Head = tuple[str, str]  # the control state, and the symbol on top of the stack

MAX_PUSH = 20


@dataclass(frozen=True)
class Move:
    """A transition of a pushdown model.

    The top symbol is replaced by `push`, whose first is the new top, and the control state becomes `state`. Whether a
    model ends for certain can turn on the last digit, so give a third as `Fraction(1, 3)`. A float is read as the
    decimal that it prints as.
    """

    probability: Fraction | float
    push: tuple[str, ...] = ()
    state: str = ""
    cost: float = 0


Choice = Sequence[Move]


@dataclass(frozen=True)
class Pushdown:
    """A probabilistic pushdown automaton.

    `moves` holds each head's choices. A run ends when its stack is empty, and is stuck at a head with none.
    """

    moves: Mapping[Head, Sequence[Choice]]
    start: Head

    def __post_init__(self) -> None:
        exact = {head: [_exact(head, choice) for choice in choices] for head, choices in self.moves.items()}
        object.__setattr__(self, "moves", {head: choices for head, choices in exact.items() if choices})

    @classmethod
    def of(cls, rules: Mapping[str, Mapping[str, Fraction | float]]) -> Pushdown:
        """A model with one control state and no choice, such as `{"X": {"X X": 0.4, "": 0.6}}`. Each move costs 1."""
        if not rules:
            raise UsageError("A pushdown model needs at least one rule. It starts with the first.")
        moves = {
            ("", symbol): [[Move(probability, tuple(push.split()), cost=1) for push, probability in options.items()]]
            for symbol, options in rules.items()
        }
        return cls(moves, next(iter(moves)))

    @property
    def has_choice(self) -> bool:
        return any(len(choices) > 1 for choices in self.moves.values())


def _exact(head: Head, choice: Choice) -> list[Move]:
    for move in choice:
        if not (0 <= move.probability <= 1 and 0 <= move.cost < math.inf and len(move.push) <= MAX_PUSH):
            raise UsageError(
                f"{head} has {move}. Give a probability from 0 to 1, a cost from 0 up, and at most {MAX_PUSH} symbols."
            )
    weights = [Fraction(str(move.probability)) for move in choice]
    if abs(float(total := sum(weights)) - 1) > 1e-9:
        raise UsageError(f"A choice of {head} sums to {float(total):.9g}. It must sum to 1.")
    return [replace(move, probability=weight / total) for move, weight in zip(choice, weights, strict=True) if weight]
