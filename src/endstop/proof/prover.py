"""Settles goals, trying cheap methods before dear ones."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Event, Thread
from typing import Literal

import z3

from endstop.core.errors import UsageError
from endstop.policy.ir import Expr, Policy
from endstop.proof.abstraction import Region, TooMany, abstractions, explore
from endstop.proof.goal import Goal
from endstop.proof.houdini import find_invariant
from endstop.proof.induction import Invariants
from endstop.proof.predicates import predicates_for
from endstop.proof.search import MOST_CALLS, Search, follow
from endstop.proof.slicing import is_heavy, relaxed
from endstop.proof.smt.terms import LOCK
from endstop.proof.solver import Deadline, until
from endstop.proof.summaries import Summaries, frame_abstractions

Effort = Literal["near", "light", "whole", "rich"]

SECONDS = 60.0
_EFFORTS = {"near": 1.0, "light": 2.0, "whole": 4.0, "rich": 15.0}  # the most CPU seconds for each
_SHALLOW, _MIDDLING = 4, 60
_FEW_TOOLS = 8  # listing the states of a larger policy that iterates never ends in time
_FEW_ATOMS = 40
_FRAMES = 20_000


@contextmanager
def proving(seconds: float) -> Iterator[Deadline]:
    """A turn at the solver. A lookup in a long run's state goes back through every step, hence the deep stack."""
    if not seconds > 0:
        raise UsageError(f"The time limit is {seconds!r}. Give a number of seconds above 0.")
    with LOCK:
        frames = sys.getrecursionlimit()
        sys.setrecursionlimit(max(frames, _FRAMES))
        done = Event()
        watchdog = Thread(target=_interrupt_when_late, args=(done, seconds), daemon=True)
        watchdog.start()
        try:
            yield Deadline.after(seconds)
        finally:
            done.set()
            watchdog.join()
            z3.SimpleSolver().check()  # a check clears an interruption that nothing has consumed
            sys.setrecursionlimit(frames)


def _interrupt_when_late(done: Event, seconds: float) -> None:
    """Z3's own time-out does not cover taking in a formula."""
    wait = min(seconds, 1e6) + 1
    while not done.wait(wait):
        z3.main_ctx().interrupt()
        wait = 0.2


def _open(goals: Sequence[Goal]) -> list[Goal]:
    return [goal for goal in goals if goal.reachable is None]


def _reads(goals: Sequence[Goal]) -> list[Expr]:
    return [expr for goal in goals for expr in goal.reads]


class Prover:
    """What it learns for one goal serves the later ones."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.invariants, self.search = policy, Invariants(policy), Search(policy)
        self._claims = [claim.check for claim in policy.properties]
        self._heavy = is_heavy(policy)
        self._large = self._heavy and len(policy.tools) > _FEW_TOOLS
        self._asked: list[set[object]] = []
        self._explored: set[frozenset[Expr]] = set()
        self._summaries: dict[frozenset[Expr], Summaries] = {}

    def learn(self, about: Sequence[Expr], deadline: Deadline, effort: Effort) -> bool:
        """Look for an invariant about some expressions, in as much of the policy as `effort` says."""
        policy = self.policy
        if effort == "near" or (effort == "light" and self._heavy):
            policy = relaxed(policy, about, near=effort == "near")
        words = predicates_for(policy, about, self._claims, rich=True)
        if not (rich := effort == "rich" or (effort == "near" and len(words.atoms) <= _FEW_ATOMS)):
            words = predicates_for(policy, about, self._claims, rich=False)
        asked: set[object] = {*words.atoms, *words.measures, policy is self.policy or effort, rich, False}
        if deadline.passed or any(seen >= asked for seen in self._asked):
            return False
        self._asked.append(asked)
        found = find_invariant(policy, self.invariants, words, deadline)
        return self.invariants.admit(found, Deadline(deadline.wall).within(2.0), policy)

    def settle(
        self, goals: Sequence[Goal], deadline: Deadline, patience: float | None = None, *, until_any: bool = False
    ) -> None:
        """`patience` is the CPU time for each of the dear methods. Without it they go on until the deadline."""

        def dear(fraction: float) -> Deadline:
            return deadline.share(fraction) if patience is None else deadline.within(patience)

        with until(deadline):
            for _ in self._methods(goals, deadline, dear, patience is not None):
                if not _open(goals) or deadline.passed or (until_any and any(goal.reachable for goal in goals)):
                    return

    def _plain_induction(self, goals: Sequence[Goal], deadline: Deadline) -> None:
        """A property may be its own invariant, which is far cheaper to check than guesses about rules that iterate."""
        for claim in self.policy.properties:
            plain = claim.kind == "always" and not claim.whenever
            waiting = any(goal.reads == (claim.check,) for goal in _open(goals))
            if plain and waiting and self.invariants.admit(Region([claim.check], {1}), deadline.within(0.1)):
                self.invariants.rule_out(goals, deadline)

    def summarise(self, goals: Sequence[Goal], deadline: Deadline, allowance: Callable[[], Deadline]) -> None:
        """Each listing serves every goal. One that ran out of room or time is not tried twice in one turn."""
        tried: set[frozenset[Expr]] = set()
        for goal in goals if self.policy.frames else ():
            for atoms, moves in frame_abstractions(self.policy, goal.reads):
                if goal.reachable is not None or deadline.passed or (asked := frozenset(atoms)) in tried:
                    continue
                tried.add(asked)
                if asked not in self._summaries:
                    try:
                        self._summaries[asked] = Summaries(self.invariants, atoms, moves, allowance())
                    except TooMany:
                        break
                    self.invariants.adopt(self._summaries[asked].region)
                    self.invariants.rule_out(goals, deadline)
                for each, route in self._summaries[asked].routes(_open(goals), allowance()):
                    follow(self.policy, each, route, allowance())

    def _methods(
        self, goals: Sequence[Goal], deadline: Deadline, dear: Callable[[float], Deadline], hurried: bool
    ) -> Iterator[None]:
        """Pauses after each method."""
        self.invariants.rule_out(goals, deadline)
        self.search.run(goals, deadline.share(0.3).within(0.3 + 0.2 * len(goals)), _SHALLOW)
        yield
        self.summarise(goals, deadline, lambda: dear(0.2).within(3.0))
        yield
        efforts: tuple[Effort, ...] = ("near", "light", "whole", "rich")
        for effort in efforts[:2] if hurried and self._large else efforts:
            if effort == "light" and not self._heavy:
                continue
            if effort == "whole" and self._heavy:
                self._plain_induction(goals, deadline)
            # The dearest guesses are made for one goal at a time, since each may need only a corner of the policy.
            for group in [[goal] for goal in goals] if effort in ("near", "rich") else [goals]:
                if _open(group) and self.learn(_reads(_open(group)), dear(0.4).within(_EFFORTS[effort]), effort):
                    self.invariants.rule_out(goals, deadline)
            yield
            self.search.run(goals, dear(0.2).within(1.0), _MIDDLING if effort in ("whole", "rich") else 2 * _SHALLOW)
            yield
        self.invariants.rule_out(goals, deadline, patience=0.2, thorough=True)
        self._summaries.clear()  # with what has been learnt since, they may list less
        self.summarise(goals, deadline, lambda: dear(0.7))
        for goal in () if self._large else goals:
            for atoms, moves in abstractions(self.policy, goal.reads) if goal.reachable is None else ():
                if goal.reachable is None and (asked := frozenset(atoms)) not in self._explored:
                    self._explored.add(asked)
                    if (diagram := explore(self.invariants, atoms, moves, dear(0.2).within(1.5))) is None:
                        break
                    self.invariants.admit(Region(atoms, diagram.edges), dear(0.5))
                    self.invariants.rule_out(goals, deadline)
        last = dear(1.0)
        for most in range(MOST_CALLS + 1):
            self.search.run(goals, last, most)
            yield
