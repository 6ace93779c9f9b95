"""Induction: what must be shown of an invariant, and what follows from one.

With shared state the argument is about one run among any number. Its invariant must survive its own calls, and the call
of another run, which has its own context and history and satisfies the same invariant.

With frames, a return brings back a caller's variables. The invariant held when that caller entered, which was earlier.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from endstop.policy.frames import stack_move
from endstop.policy.ir import Expr, Policy
from endstop.proof.callers import with_caller
from endstop.proof.goal import Goal
from endstop.proof.smt.terms import TRUE, Term, and_, not_
from endstop.proof.solver import Deadline, Solver
from endstop.proof.system import Move, State, Step, System, changes, influence, moves_of


class Invariant(Protocol):
    @property
    def words(self) -> Sequence[Expr]:
        """Expressions that cover all that it reads."""

    def everywhere(self, system: System, state: State) -> Term:
        """That it holds, at every key."""

    def somewhere(self, system: System, state: State) -> Term:
        """That it holds at keys of the solver's choice. So this is false for some choice if it does not hold."""


class Obligation(NamedTuple):
    """Where the invariant holds in the states `before` and `given` holds, it must hold `after`."""

    before: tuple[State, ...]
    given: Term
    after: State
    step: Step | None = None


def obligations(
    system: System, moves: Iterable[Move] | None = None, others: Iterable[Move] | None = None
) -> list[Obligation]:
    """`others` are the moves of other runs, if they are not the same."""
    policy, start, mine = system.policy, system.start(), system.any_state()
    moves = moves_of(policy) if moves is None else list(moves)
    before: tuple[State, ...] = (mine,)
    related = TRUE
    if any(stack_move(policy, move.tool) < 0 for move in moves):
        mine, caller, related = with_caller(system, mine)
        before = mine, caller
    step = Step(system, mine, moves)
    found = [
        Obligation((), system.same_key(start, start), start),
        Obligation(before, and_(related, system.same_key(mine, mine), step.happens), step.after, step),
    ]
    if "now" in system.uses:  # calls that change nothing of interest still move the clock
        found.append(Obligation((mine,), system.same_key(mine, mine), replace(mine, clock=step.now.instant)))
    if policy.shared:
        theirs = system.sharing(system.any_state(), mine)
        others = moves if others is None else others
        other = Step(system, theirs, [move for move in others if changes(policy, move) & policy.shared.keys()])
        given = and_(system.same_key(mine, theirs), other.happens)
        found.append(Obligation((mine, theirs), given, system.sharing(mine, other.after), other))
    return found


class Invariants:
    """Invariants that have passed `admit`, and what summaries list. Nothing else is ever assumed in a proof."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._held: list[Invariant] = []

    def of(self, system: System, *states: State) -> Term:
        return and_(*[each.everywhere(system, state) for each in self._held for state in states])

    def admit(self, invariant: Invariant | None, deadline: Deadline, relaxed: Policy | None = None) -> bool:
        """Check an invariant by plain queries that share nothing with the search that found it.

        One that holds of a `relaxed` policy holds of the real one, if it reads only what the relaxation keeps.
        """
        if invariant is None:
            return False
        system = System(relaxed or self.policy)
        for before, given, after, _ in obligations(system, sorted(influence(system.policy, invariant.words)[1])):
            assumed = [self.of(system, *before), *[invariant.everywhere(system, state) for state in before]]
            broken = and_(*assumed, given, not_(invariant.somewhere(system, after)))
            if not any(
                Solver(system.encoder, thorough=each).ask(deadline, broken).impossible for each in (False, True)
            ):
                return False
        self._held.append(invariant)
        return True

    def adopt(self, reached: Invariant) -> None:
        """Take in all that summaries reach. It is not inductive by itself: a return depends on the matching entry."""
        self._held.append(reached)

    def rule_out(
        self, goals: Sequence[Goal], deadline: Deadline, *, patience: float = 1.0, thorough: bool = False
    ) -> None:
        """Settle the goals that no state within the invariants can reach. `patience` is CPU time for each."""
        waiting = [goal for goal in goals if goal.reachable is None]
        for tool in dict.fromkeys(goal.tool for goal in waiting):
            if deadline.passed:
                return
            system = System(self.policy)  # one for each tool, so that no query carries the facts of all
            step, solver = Step(system, system.any_state()), Solver(system.encoder, thorough=thorough)
            solver.add(and_(system.same_key(step.state, step.state), self.of(system, step.state)))
            for goal in (goal for goal in waiting if goal.tool == tool):
                if solver.ask(deadline.within(patience), goal.condition(step)).impossible:
                    goal.reachable = False
