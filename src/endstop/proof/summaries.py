"""Lists what a policy with frames can reach at any depth, by summaries (Reps, Horwitz and Sagiv, 1995).

A frame cannot see its callers, so all that it can do follows from the state in which it is entered. For each such
entry, the states that the frame can reach are listed once, and those from which it can leave are joined to every caller
that enters so. States are told apart by atoms, as in `abstraction`. Every real run is listed. If the atoms decide all
that the rules read, as they do for finite state, everything listed is real too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from endstop.policy.frames import CURRENT, STACK, saved, stack_move
from endstop.policy.ir import Expr, Policy
from endstop.proof.abstraction import (
    ELSEWHERE,
    MOST_STATES,
    WAIT,
    Diagram,
    Node,
    Region,
    Successors,
    TooManyStates,
    View,
    abstractions,
    finishes,
    node_lister,
    successors_of,
)
from endstop.proof.callers import with_caller
from endstop.proof.finite_atoms import deciding_atoms
from endstop.proof.goal import Goal
from endstop.proof.induction import Invariants, obligations
from endstop.proof.ir_analysis import reads, written
from endstop.proof.smt.symbols import OutOfTime
from endstop.proof.smt.terms import Term, and_
from endstop.proof.solver import Deadline, Solver
from endstop.proof.step import Step
from endstop.proof.system import System
from endstop.proof.transitions import Transition, cone_of_influence

MOST_ROUTE = 1000  # calls in a run that is told

Fact = tuple[Node, Node]  # a frame that is entered in the first state can reach the second, at the same depth


class _ShortestPath(NamedTuple):
    """The shortest known way to a fact from its entry: facts, whose own ways are taken, and transitions."""

    calls: int
    parts: tuple[Fact | Transition, ...]


def frame_abstractions(policy: Policy, about: Sequence[Expr]) -> Iterator[tuple[list[Expr], list[Transition]]]:
    """Atoms and the transitions that matter to them: first without the values of ints, then with them."""
    about = [*about, Expr("var", policy.state[CURRENT].type, value=CURRENT)]
    conditions, transitions = next(abstractions(policy, about))
    for counting in (False, True):
        atoms = [*deciding_atoms(policy, cone_of_influence(policy, about)[0], counting=counting), *conditions]
        yield [atom for atom in dict.fromkeys(atoms) if STACK not in reads([atom])], transitions


def _shift(policy: Policy, transition: Transition) -> int:
    return stack_move(policy, transition.tool) if transition.outcome == "ok" else 0


class _Edges:
    """Asks the solver where calls lead."""

    def __init__(
        self, invariants: Invariants, atoms: Sequence[Expr], transitions: list[Transition], deadline: Deadline
    ) -> None:
        self._knowledge, self._atoms, self._deadline = invariants, atoms, deadline
        policy, self._system = invariants.policy, System(invariants.policy)
        start, *inductive = obligations(
            self._system, [transition for transition in transitions if _shift(policy, transition) >= 0], transitions
        )
        self._here = View(self._system, atoms, inductive[0].before[0])
        self._listers = [
            successors_of(invariants, self._system, atoms, it, it is inductive[0], deadline) for it in inductive
        ]
        self.starts = [
            node for _, node in node_lister(self._system, atoms, start.given, start.after, {}, deadline)(and_())
        ]
        kept = reads([saved(policy)])
        if any(stack_move(policy, it.name) > 0 and kept & set(written(it.before)) for it in policy.tools.values()):
            raise TooManyStates  # what is saved is then not the state that the call came from
        self._kept = [at for at, atom in enumerate(atoms) if reads([atom]) & kept]
        self.kept_mask = sum(1 << at for at in self._kept)
        self.within, self.returns, self._leaving = cache(self._within), cache(self._returns), cache(self._leave)

    def _within(self, node: Node) -> list[tuple[Transition, Node]]:
        """The calls that stay in a frame or enter another."""
        return [edge for successors in self._listers for edge in successors(self._here.at(node))]

    def _returns(self, frame: str, caller: Node, last: Node) -> list[Node]:
        """Where leaving from `last` leads, if the frame was entered from `caller`."""
        outer, inner, successors = self._leaving(frame)
        kept = [outer.literals[at][caller >> at & 1] for at in self._kept]
        return [node for _, node in successors(and_(*kept, inner.at(last)))]

    def _leave(self, frame: str) -> tuple[View, View, Successors]:
        system, policy = System(self._knowledge.policy), self._knowledge.policy
        inner, outer, related = with_caller(system, system.any_state(), frame)
        step = Step(system, inner, [_leave_transition(policy, frame)])
        given = and_(related, self._knowledge.of(system, inner, outer), system.same_key(inner, inner), step.happens)
        views = View(system, self._atoms, outer), View(system, self._atoms, inner)
        return *views, node_lister(system, self._atoms, given, step.after, {}, self._deadline)


def _leave_transition(policy: Policy, frame: str) -> Transition:
    return Transition(policy.frames[frame].leave)


class Summaries:
    """The states that each frame can reach from each entry.

    Raises `OutOfTime` if there are too many states, or too little time.
    """

    def __init__(
        self,
        invariants: Invariants,
        atoms: Sequence[Expr],
        transitions: list[Transition],
        deadline: Deadline,
        most: int = MOST_STATES,
    ) -> None:
        self._knowledge, self._policy, self._atoms = invariants, invariants.policy, atoms
        self._edges = _Edges(invariants, atoms, transitions, deadline)
        self._ways: dict[Fact, _ShortestPath] = {}
        self._reached: dict[Node, dict[Node, None]] = defaultdict(dict)  # by entry
        self._callers: dict[Node, dict[tuple[Fact, Transition], None]] = defaultdict(dict)  # by entry
        self._exits: dict[Node, set[tuple[Transition, Node]]] = defaultdict(set)
        self._queue: list[tuple[int, int, Fact]] = []
        self._order, nodes = count(), set[Node]()
        for start in self._edges.starts:
            self._offer((start, start))
        while self._queue:
            calls, _, fact = heappop(self._queue)
            nodes.add(fact[1])
            if len(nodes) > most or deadline.passed:
                raise TooManyStates
            if calls == self._ways[fact].calls:
                self._extend(fact)
        self.region = Region(atoms, nodes)

    def _offer(self, fact: Fact, *parts: Fact | Transition) -> None:
        calls = sum(part != WAIT if isinstance(part, Transition) else self._ways[part].calls for part in parts)
        if fact not in self._ways or calls < self._ways[fact].calls:
            self._ways[fact] = _ShortestPath(calls, parts)
            heappush(self._queue, (calls, next(self._order), fact))

    def _extend(self, fact: Fact) -> None:
        entry, node = fact
        self._reached[entry][node] = None
        for transition, target in self._edges.within(node):
            if _shift(self._policy, transition) == 0:
                self._offer((entry, target), fact, transition)
                continue
            self._offer((target, target))
            self._callers[target][fact, transition] = None
            for last in self._reached[target]:
                self._join(fact, transition, (target, last))
        for caller, transition in self._callers[entry]:
            self._join(caller, transition, fact)

    def _join(self, caller: Fact, enter: Transition, inner: Fact) -> None:
        leave = _leave_transition(self._policy, enter.tool)
        for node in self._edges.returns(enter.tool, caller[1] & self._edges.kept_mask, inner[1]):
            self._exits[inner[1]].add((leave, node))
            self._offer((caller[0], node), caller, enter, inner, leave)

    def _from_start(self) -> dict[Node, _ShortestPath]:
        """The shortest way to each state from the start of a run, with frames left open."""
        entries = dict.fromkeys(self._edges.starts, _ShortestPath(0, ()))
        calls = [(fact, transition, entry) for entry, found in self._callers.items() for fact, transition in found]
        changed = True
        while changed:
            changed = False
            for fact, transition, entry in (call for call in calls if call[0][0] in entries):
                length = entries[fact[0]].calls + self._ways[fact].calls + 1
                if entry not in entries or length < entries[entry].calls:
                    entries[entry], changed = _ShortestPath(length, (*entries[fact[0]].parts, fact, transition)), True
        nearest: dict[Node, _ShortestPath] = {}
        for (entry, node), way in self._ways.items():
            if node not in nearest or entries[entry].calls + way.calls < nearest[node].calls:
                nearest[node] = _ShortestPath(entries[entry].calls + way.calls, (*entries[entry].parts, (entry, node)))
        return nearest

    def routes(self, goals: Sequence[Goal], deadline: Deadline) -> Iterator[tuple[Goal, list[Transition]]]:
        """For each goal, transitions that may lead to it. No run with fewer calls does."""
        nearest = sorted(self._from_start().items(), key=lambda pair: pair[1].calls) if goals else []
        for goal in goals:
            meets = self._may_meet(goal.condition, deadline)
            way = next((way for node, way in nearest if meets(node)), None)
            if way and way.calls <= MOST_ROUTE and ELSEWHERE not in (transitions := self._transitions(way)):
                yield goal, transitions

    def diagram(self, deadline: Deadline) -> Diagram:
        """The stack is left out, so a state has an edge back to each caller that it may have."""
        edges = {node: [*self._edges.within(node), *sorted(self._exits[node])] for _, node in self._ways}
        return Diagram(self._atoms, self._edges.starts, edges, set(filter(self._may_meet(finishes, deadline), edges)))

    def _may_meet(self, condition: Callable[[Step], Term], deadline: Deadline) -> Callable[[Node], bool]:
        system = System(self._policy)
        step, solver = Step(system, system.any_state()), Solver(system.encoder, spells=False)
        here = View(system, self._atoms, step.state)
        solver.add(and_(self._knowledge.of(system, step.state), condition(step)))
        return lambda node: not solver.ask(deadline, here.at(node)).impossible

    def _transitions(self, way: _ShortestPath) -> list[Transition]:
        transitions, left = [], list(reversed(way.parts))
        while left:
            if isinstance(part := left.pop(), Transition):
                transitions.append(part)
            else:
                left += reversed(self._ways[part].parts)
        return [transition for transition in transitions if transition != WAIT]


def explore_frames(
    invariants: Invariants,
    atoms: Sequence[Expr],
    transitions: list[Transition],
    deadline: Deadline,
    most: int = MOST_STATES,
) -> Diagram | None:
    """`explore`, for a policy with frames."""
    try:
        return Summaries(invariants, atoms, transitions, deadline, most).diagram(deadline)
    except OutOfTime:
        return None
