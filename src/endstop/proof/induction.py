"""Induction: what must be shown of an invariant, and what follows from one.

Waiting is a step of its own, so a call takes no time.

With shared state or limits the argument is about one run among any number. Its invariant must survive its own calls,
and the call of another run, which has its own context and history and satisfies the same invariant.

With frames, a return brings back a caller's variables. The invariant held when that caller entered, which was earlier.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from endstop.policy.frames import stack_move
from endstop.policy.ir import Expr, Policy
from endstop.proof.callers import with_caller
from endstop.proof.goal import Goal
from endstop.proof.ir_analysis import reads
from endstop.proof.smt.terms import FALSE, TRUE, Term, and_, not_
from endstop.proof.solver import Deadline, Solver, is_contradiction
from endstop.proof.step import Step
from endstop.proof.system import State, System, changes_between_calls
from endstop.proof.transitions import Transition, changes, cone_of_influence


class Invariant(Protocol):
    """A condition on states, as the solver takes it."""

    @property
    def words(self) -> Sequence[Expr]:
        """Expressions that cover all that it reads."""

    @property
    def sums_at_keys(self) -> bool:
        """Whether it should also be assumed `somewhere`, since sums are compared only outside quantifiers."""

    def everywhere(self, system: System, state: State) -> Term:
        """That it holds, at every key."""

    def somewhere(self, system: System, state: State) -> Term:
        """That it holds at keys of the solver's choice, the same in each state. If it fails, some choice shows it."""


class Obligation(NamedTuple):
    """One proof obligation of an invariant.

    Where the invariant holds in the states `before` and `given` holds, it must hold `after`.
    """

    before: tuple[State, ...]
    given: Term
    after: State
    step: Step | None = None


_Case = Callable[[System, State], Obligation]


def _starts(system: System, _: State) -> Obligation:
    start = system.start()
    return Obligation((), system.same_key(start, start), start)


def _calls(transitions: Sequence[Transition], system: System, mine: State) -> Obligation:
    before: tuple[State, ...] = (mine,)
    related = TRUE
    if any(stack_move(system.policy, transition.tool) < 0 for transition in transitions):
        mine, caller, related = with_caller(system, mine)
        before = mine, caller
    step = Step(system, mine, transitions)
    return Obligation(before, and_(related, system.same_key(mine, mine), step.happens), step.after, step)


def _waits(system: System, mine: State) -> Obligation:
    return Obligation((mine,), system.same_key(mine, mine), system.later(mine))


def _another_calls(transitions: Sequence[Transition], same: Term, system: System, mine: State) -> Obligation:
    theirs = system.sharing(system.any_state(), mine, same)
    step, shares = Step(system, theirs, transitions), system.same_key(mine, theirs)
    keys = shares if same is TRUE else and_(system.same_key(mine, mine), system.same_key(theirs, theirs), not_(shares))
    return Obligation((mine, theirs), and_(keys, step.happens), system.sharing(mine, step.after, same), step)


def _cases(policy: Policy, transitions: Sequence[Transition], others: Sequence[Transition]) -> Iterator[_Case]:
    yield from (_starts, partial(_calls, transitions))
    if changes_between_calls(policy):
        yield _waits
    charging = [transition for transition in others if policy.tools[transition.tool].charges]
    if sharing := [
        transition
        for transition in others
        if transition in charging or changes(policy, transition) & policy.shared.keys()
    ]:
        yield partial(_another_calls, sharing, TRUE)
    if charging and policy.shared_key:  # limits count the calls of runs with other shared keys too
        yield partial(_another_calls, charging, FALSE)


def obligations(
    system: System, transitions: Sequence[Transition], others: Sequence[Transition] | None = None
) -> list[Obligation]:
    """The start, the run's own call, and then the rest. `others` are other runs' transitions, if they differ."""
    mine = system.any_state()
    return [
        case(system, mine) for case in _cases(system.policy, transitions, transitions if others is None else others)
    ]


def separate_obligations(policy: Policy, words: Iterable[Expr]) -> Iterator[tuple[System, Obligation]]:
    """Those of an invariant over `words`, each in a system of its own, so that no query carries another's facts."""
    transitions = sorted(cone_of_influence(policy, words)[1])
    for case in _cases(policy, transitions, transitions):
        system = System(policy)
        yield system, case(system, system.any_state())


class Invariants:
    """Invariants that have passed `admit`, and what summaries list. Nothing else is ever assumed in a proof."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._held: list[Invariant] = []

    def of(self, system: System, *states: State) -> Term:
        return and_(*[each.everywhere(system, state) for each in self._held for state in states])

    def assumable(self, system: System, words: Iterable[Expr], *states: State) -> Term:
        """Those to assume in showing more. A relaxed policy gets only those about its own places."""
        places = cone_of_influence(system.policy, words)[0] | system.policy.context.keys()
        kept = [each for each in self._held if system.policy is self.policy or reads(each.words) <= places]
        return and_(*[each.everywhere(system, state) for each in kept for state in states])

    def admit(self, invariant: Invariant | None, deadline: Deadline, relaxed: Policy | None = None) -> bool:
        """Check an invariant by plain queries that share nothing with the search that found it.

        One that holds of a `relaxed` policy holds of the real one, if it reads only what the relaxation keeps.
        """
        if invariant is None:
            return False
        for system, (before, given, after, _) in separate_obligations(relaxed or self.policy, invariant.words):
            assumed = [
                self.assumable(system, invariant.words, *before),
                *[invariant.everywhere(system, state) for state in before],
            ]
            if invariant.sums_at_keys:
                assumed += [invariant.somewhere(system, state) for state in before]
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
                condition, turn = goal.condition(step), deadline.share(1 / min(len(waiting), 8))
                is_plain = is_contradiction(condition, turn.within(patience / 4))
                if is_plain or solver.ask(turn.within(patience), condition).impossible:
                    goal.settle(False)
