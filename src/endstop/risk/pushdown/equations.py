"""A pushdown model's equations. `Pops(head, state)` is the probability that the head's symbol is at last popped, into
that control state, and `Cost(head)` what is spent until then, or for ever."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from endstop.core.errors import UsageError
from endstop.risk.pushdown.model import Choice, Head, Move, Pushdown
from endstop.risk.pushdown.polynomials import Polynomial, Term, Unknown

MAX_TERMS = 200_000


class Pops(NamedTuple):
    head: Head
    state: str


class Cost(NamedTuple):
    head: Head


class Equations:
    """Builds the polynomial equations of a pushdown model."""

    def __init__(self, model: Pushdown) -> None:
        self._model, self._terms = model, 0
        self.exits: dict[Head, set[str]] = {model.start: set()}
        size = None
        while size != (size := len(self.exits) + sum(map(len, self.exits.values()))):
            for head in reversed(list(self.exits)):
                for move in (move for choice in model.moves.get(head, ()) for move in choice):
                    states = {move.state}
                    for symbol in move.push:
                        states = {each for state in states for each in self.exits.setdefault((state, symbol), set())}
                    self.exits[head] |= states

    def pops(self) -> dict[Unknown, list[Polynomial]]:
        return {
            Pops(head, state): [self._popping(choice, state) for choice in self._model.moves[head]]
            for head, states in self.exits.items()
            for state in sorted(states)
        }

    def costs(self, *, each_step: bool = False) -> dict[Unknown, list[Polynomial]]:
        return {
            Cost(head): [self._costing(choice, each_step) for choice in self._model.moves.get(head, ())] or [[]]
            for head in self.exits
        }

    def _popping(self, choice: Choice, goal: str) -> Polynomial:
        return [
            Term(Fraction(move.probability), factors)
            for move in choice
            for state, factors in self._paths(move, len(move.push))
            if state == goal
        ]

    def _costing(self, choice: Choice, each_step: bool) -> Polynomial:
        terms = []
        for move in choice:
            if cost := 1 if each_step else move.cost:
                terms.append(Term(Fraction(move.probability) * Fraction(cost)))
            for at, symbol in enumerate(move.push):
                for state, factors in self._paths(move, at):
                    terms.append(Term(Fraction(move.probability), (*factors, Cost((state, symbol)))))
        return terms

    def _paths(self, move: Move, count: int) -> Iterator[tuple[str, tuple[Unknown, ...]]]:
        """Each way to pop the first `count` symbols that a move pushes, with the state that it ends in."""
        if not count:
            yield move.state, ()
            return
        for state, factors in self._paths(move, count - 1):
            for after in sorted(self.exits[head := (state, move.push[count - 1])]):
                self._terms += 1
                if self._terms > MAX_TERMS:
                    raise UsageError(f"The model's equations have over {MAX_TERMS} terms. Use fewer control states.")
                yield after, (*factors, Pops(head, after))
