"""Settles goals, trying cheap methods before dear ones."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from endstop.core.errors import UsageError
from endstop.policy.ir import Expr, Policy
from endstop.proof.exploring import Region, abstractions, explore
from endstop.proof.goal import Goal
from endstop.proof.guessing import find_invariant
from endstop.proof.induction import Knowledge
from endstop.proof.search import MOST_CALLS, Search
from endstop.proof.smt.terms import LOCK
from endstop.proof.solving import Deadline
from endstop.proof.vocabulary import vocabulary

SECONDS = 60.0
_SHALLOW, _MIDDLING = 4, 12
_FRAMES = 20_000


@contextmanager
def proving(seconds: float) -> Iterator[Deadline]:
    """A turn at the solver. A lookup in a long run's state goes back through every step, hence the deep stack."""
    if not seconds > 0:
        raise UsageError(f"The time limit is {seconds!r}. Give a number of seconds above 0.")
    with LOCK:
        frames = sys.getrecursionlimit()
        sys.setrecursionlimit(max(frames, _FRAMES))
        try:
            yield Deadline.after(seconds)
        finally:
            sys.setrecursionlimit(frames)


def _open(goals: Sequence[Goal]) -> list[Goal]:
    return [goal for goal in goals if goal.reachable is None]


def _reads(goals: Sequence[Goal]) -> list[Expr]:
    return [expr for goal in goals for expr in goal.reads]


class Prover:
    """What it learns for one goal serves the later ones."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.knowledge, self.search = policy, Knowledge(policy), Search(policy)
        self._claims = [claim.check for claim in policy.properties]
        self._asked: set[frozenset[object]] = set()
        self._explored: set[frozenset[Expr]] = set()

    def learn(self, about: Sequence[Expr], deadline: Deadline, *, rich: bool = False) -> None:
        words = vocabulary(self.policy, about, self._claims, rich=rich)
        if not any(seen >= {*words.atoms, *words.measures, rich, False} for seen in self._asked):
            self._asked.add(frozenset({*words.atoms, *words.measures, rich, False}))
            self.knowledge.admit(find_invariant(self.knowledge, words, deadline), deadline)

    def settle(
        self, goals: Sequence[Goal], deadline: Deadline, patience: float | None = None, *, until_any: bool = False
    ) -> None:
        """`patience` is the CPU time for each of the dear methods. Without it they go on until the deadline."""

        def dear(fraction: float) -> Deadline:
            return deadline.share(fraction) if patience is None else deadline.within(patience)

        for _ in self._methods(goals, deadline, dear):
            if not _open(goals) or deadline.passed or (until_any and any(goal.reachable for goal in goals)):
                return

    def _methods(self, goals: Sequence[Goal], deadline: Deadline, dear: Callable[[float], Deadline]) -> Iterator[None]:
        """Pauses after each method."""
        self.knowledge.rule_out(goals, deadline)
        self.search.run(goals, deadline.share(0.3).within(0.5), _SHALLOW)
        yield
        for rich in (False, True):
            self.learn(_reads(_open(goals)), dear(0.4), rich=rich)
            self.knowledge.rule_out(goals, deadline)
            self.search.run(goals, dear(0.2).within(1.0), _MIDDLING if rich else 2 * _SHALLOW)
            yield
        self.knowledge.rule_out(goals, deadline, thorough=True)
        for goal in goals:
            for atoms, moves in abstractions(self.policy, goal.reads) if goal.reachable is None else ():
                if goal.reachable is None and (asked := frozenset(atoms)) not in self._explored:
                    self._explored.add(asked)
                    if (diagram := explore(self.knowledge, atoms, moves, dear(0.2).within(1.5))) is None:
                        break
                    self.knowledge.admit(Region(atoms, diagram.edges), dear(0.5))
                    self.knowledge.rule_out(goals, deadline)
        last = dear(1.0)
        for most in range(MOST_CALLS + 1):
            self.search.run(goals, last, most)
            yield
