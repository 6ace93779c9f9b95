"""Settles goals in rounds. Each goal gets a turn at every method before any gets a longer one."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf
from threading import Event, Thread
from typing import Literal

import z3

from endstop.core.errors import UsageError
from endstop.policy.ir import Expr, Policy
from endstop.proof.abstraction import Region, abstractions, explore
from endstop.proof.bounded_search import MOST_CALLS, Search, follow
from endstop.proof.example_runs import Story
from endstop.proof.goal import Goal
from endstop.proof.horn import find_horn_invariant
from endstop.proof.houdini import find_invariant
from endstop.proof.induction import Invariants
from endstop.proof.predicates import predicates_for, state_words
from endstop.proof.repetition import Repetition
from endstop.proof.slicing import is_heavy, relaxed
from endstop.proof.smt.symbols import OutOfTime
from endstop.proof.smt.terms import LOCK
from endstop.proof.solver import Deadline, until
from endstop.proof.summaries import Summaries, frame_abstractions

Effort = Literal["near", "light", "whole", "rich"]

SECONDS = 60.0
_EFFORTS = {"near": 1.0, "light": 2.0, "whole": 2.0, "rich": 1.5}  # CPU seconds for each, in the first round
_ROUNDS = (1.0, 3.0, 10.0)  # each round tries every method again, with so many times the time
_SHALLOW, _MIDDLING = 4, 60
_FEW_TOOLS = 8  # listing the states of a larger policy that iterates never ends in time
_FEW_ATOMS = 40
_SLOW_SEARCH = 0.25  # CPU seconds
_FRAMES = 20_000


@contextmanager
def proving(seconds: float) -> Iterator[Deadline]:
    """Hold the solver for one proof. A lookup in a long run goes back through every step, hence the deep stack."""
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
    """Interrupt Z3 once the time is up. Z3's own time-out does not cover taking in a formula."""
    wait = min(seconds, 1e6) + 1
    while not done.wait(wait):
        z3.main_ctx().interrupt()
        wait = 0.2


def _open(goals: Sequence[Goal]) -> list[Goal]:
    return [goal for goal in goals if goal.reachable is None]


def _easiest_first(goals: Sequence[Goal]) -> list[Goal]:
    return sorted(_open(goals), key=lambda goal: goal.searched > _SLOW_SEARCH)


def _reads(goals: Sequence[Goal]) -> list[Expr]:
    return [expr for goal in goals for expr in goal.reads]


class Prover:
    """Settles the goals of one policy.

    What it learns for one goal serves the later ones. `admits` says whether the real gate lets a story happen.
    """

    def __init__(self, policy: Policy, admits: Callable[[Story], object] = lambda _: False) -> None:
        self.policy, self.invariants, self.search = policy, Invariants(policy), Search(policy)
        self._claims = [claim.check for claim in policy.properties]
        self._repetition = Repetition(policy, self.search, admits)
        self._heavy = is_heavy(policy)
        self._large = self._heavy and len(policy.tools) > _FEW_TOOLS
        self._asked: list[tuple[set[object], float]] = []  # with the round in which it failed, or infinity
        self._explored: dict[frozenset[Expr], float] = {}  # likewise
        self._round = _ROUNDS[0]
        self._summaries: dict[frozenset[Expr], Summaries] = {}

    def learn(
        self, about: Sequence[Expr], deadline: Deadline, effort: Effort, claims: Sequence[Expr] | None = None
    ) -> bool:
        """Look for an invariant about some expressions, in as much of the policy as `effort` says."""
        policy, own, claims = self.policy, claims or (), self._claims if claims is None else claims
        if effort == "near" or (effort == "light" and self._heavy):
            policy = relaxed(policy, about, near=effort == "near", claims=own)
        words = predicates_for(policy, about, claims, rich=True)
        if not (rich := effort == "rich" or (policy is not self.policy and len(words.atoms) <= _FEW_ATOMS)):
            words = predicates_for(policy, about, claims, rich=False)
        asked: set[object] = {*words.words, policy is self.policy or effort, rich, False}
        covers = set.__eq__ if claims is not self._claims else set.__ge__  # fewer guesses may fare better
        if deadline.passed or any(covers(seen, asked) and until >= self._round for seen, until in self._asked):
            return False
        found = find_invariant(policy, self.invariants, words, deadline)
        admitted = self.invariants.admit(found, deadline.without_cpu_limit().within(2.0 * self._round), policy)
        self._asked.append((asked, inf if admitted else self._round))
        return admitted

    def settle(
        self, goals: Sequence[Goal], deadline: Deadline, patience: float | None = None, *, until_any: bool = False
    ) -> None:
        """Try each method on the open goals.

        `patience` is the CPU time for each of the slow methods, in one round. Without it there is no such limit.
        """

        def allowance(fraction: float) -> Deadline:
            return deadline.share(fraction) if patience is None else deadline.within(patience)

        with until(deadline):
            for _ in self._methods(goals, deadline, allowance, patience is not None):
                if not _open(goals) or deadline.passed or (until_any and any(goal.reachable for goal in goals)):
                    break
        self._round = _ROUNDS[0]

    def _plain_induction(self, goals: Sequence[Goal], deadline: Deadline) -> None:
        """Try each property as its own invariant.

        A property may be its own invariant, which is far cheaper to check than any guess.
        """
        for claim in self.policy.properties:
            plain = claim.kind == "always" and not claim.whenever
            waiting = [goal for goal in _open(goals) if goal.claim is claim.check]
            turn = deadline.share(0.2 / len(goals)).within(0.1 * self._round)
            if plain and waiting and self.invariants.admit(Region([claim.check], {1}), turn):
                self.invariants.rule_out(waiting, deadline)

    def summarise(self, goals: Sequence[Goal], deadline: Deadline, allowance: Callable[[], Deadline]) -> None:
        """Try to settle the goals from the summaries of frames.

        Each listing serves every goal. One that ran out of room or time is not tried twice in one turn.
        """
        tried: set[frozenset[Expr]] = set()
        for goal in goals if self.policy.frames else ():
            for atoms, transitions in frame_abstractions(self.policy, goal.reads):
                if goal.reachable is not None or deadline.passed or (asked := frozenset(atoms)) in tried:
                    continue
                tried.add(asked)
                if asked not in self._summaries:
                    try:
                        self._summaries[asked] = Summaries(self.invariants, atoms, transitions, allowance())
                    except OutOfTime:
                        break
                    self.invariants.adopt(self._summaries[asked].region)
                    self.invariants.rule_out(goals, deadline)
                for each, route in self._summaries[asked].routes(_open(goals), allowance()):
                    follow(self.policy, each, route, allowance())

    def _methods(
        self, goals: Sequence[Goal], deadline: Deadline, allowance: Callable[[float], Deadline], hurried: bool
    ) -> Iterator[None]:
        """Apply the methods in turn, yielding after each."""
        self.invariants.rule_out(goals, deadline.share(0.3), patience=0.3)
        self.search.run(goals, deadline.share(0.2).within(0.3 + 0.1 * len(goals)), _SHALLOW)
        yield
        for self._round in _ROUNDS[:1] if hurried else _ROUNDS:
            self.summarise(goals, deadline, lambda: allowance(0.2).within(3.0 * self._round))
            yield
            yield from self._guess(goals, deadline, allowance, hurried)
            self.invariants.rule_out(goals, allowance(0.3), patience=0.2 * self._round, thorough=True)
            self._summaries.clear()  # with what has been learnt since, they may list less
            self.summarise(goals, deadline, lambda: allowance(0.3).within(3.0 * self._round))
            self._list_states(goals, deadline, allowance)
            yield
            yield from self._search(goals, allowance(0.3).within(1.5 * self._round))
        yield from () if hurried else self._search(goals, deadline)

    def _search(self, goals: Sequence[Goal], deadline: Deadline) -> Iterator[None]:
        # From the depth of the goal that has had least time, or a hard one that is stuck above it would take all.
        first = min(_open(goals), key=lambda goal: goal.searched).tried if _open(goals) else 0
        for most in range(first - first % _SHALLOW, MOST_CALLS + 1, _SHALLOW):
            self.search.run(goals, deadline.share(0.5), most)
            yield
        self.search.run(goals, deadline)

    def _guess(
        self, goals: Sequence[Goal], deadline: Deadline, allowance: Callable[[float], Deadline], hurried: bool
    ) -> Iterator[None]:
        efforts: tuple[Effort, ...] = ("near", "light", "whole", "rich")
        # A hard property spoils the guesses that it is among, so the second round takes each property alone throughout.
        alone = self._round in _ROUNDS[1:2]
        self._plain_induction(goals, deadline)
        for effort in efforts[:2] if hurried and self._large else efforts:
            if effort == "light" and not self._heavy:
                continue
            # The slowest guesses are made for one goal at a time, since each may need only a corner of the policy.
            together = not alone and (effort == "whole" or (effort == "light" and (hurried or self._large)))
            groups = [list(goals)] if together else [[goal] for goal in _easiest_first(goals)]
            for group in groups:
                turn = allowance(0.4 / min(len(groups), 4)).within(_EFFORTS[effort] * self._round)
                own = [goal.claim for goal in group if goal.claim]
                claims = own if own and not together and (alone or effort != "rich") else None
                if _open(group) and self.learn(_reads(_open(group)), turn, effort, claims):
                    self.invariants.rule_out(goals, deadline.share(0.3), patience=0.3 * self._round)
            yield
            most = _MIDDLING if effort in ("whole", "rich") else 2 * _SHALLOW
            self.search.run(goals, allowance(0.1).within(1.0 if hurried else 0.5), most)
            yield
            for goal in _easiest_first(goals) if effort == "whole" else ():
                self._repetition.settle(goal, allowance(0.3).within(2 * self._round))
                if goal.reachable is not None:
                    continue
                turn = allowance(0.3 / min(len(goals), 4)).within(0.7 * self._round)
                found = find_horn_invariant(self.policy, goal, state_words(self.policy, goal.reads), turn)
                if self.invariants.admit(found, deadline.within(self._round)):
                    self.invariants.rule_out(goals, deadline.share(0.3), patience=0.3 * self._round)
                yield

    def _list_states(self, goals: Sequence[Goal], deadline: Deadline, allowance: Callable[[float], Deadline]) -> None:
        for goal in () if self._large else goals:
            for atoms, transitions in abstractions(self.policy, goal.reads) if goal.reachable is None else ():
                if goal.reachable is None and self._explored.get(asked := frozenset(atoms), 0) < self._round:
                    diagram = explore(self.invariants, atoms, transitions, allowance(0.2).within(1.5 * self._round))
                    self._explored[asked] = inf if diagram else self._round
                    if diagram is None:
                        break
                    self.invariants.admit(Region(atoms, diagram.edges), allowance(0.3))
                    self.invariants.rule_out(goals, deadline.share(0.3))
