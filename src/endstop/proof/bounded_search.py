"""Bounded search: the shortest run that reaches a goal.

Runs of each length are first tried with collections of any size. That over-approximates, so a "no" clears the length.
Otherwise they are tried with small collections, which gives values that the real gate can replay.
"""

from collections.abc import Sequence
from dataclasses import replace
from time import thread_time

from endstop.policy import types as t
from endstop.policy.ir import Policy
from endstop.proof.goal import Goal
from endstop.proof.ir_analysis import all_nodes, numbers
from endstop.proof.slicing import is_heavy, relaxed
from endstop.proof.smt.symbols import OutOfTime
from endstop.proof.smt.terms import is_true
from endstop.proof.solver import Deadline
from endstop.proof.step_bounds import StepBounds
from endstop.proof.transitions import Transition, cone_of_influence
from endstop.proof.unrolling import Route, Unrolling

MOST_CALLS = 300
MOST_ITEMS = 25
_BOUNDED_FROM = 7
_FIRST_TURN, _LONGEST_TURN = 0.3, 4.0  # CPU seconds


_Try = tuple[int | None, frozenset[Transition]]  # the size of collections, and the transitions


def follow(policy: Policy, goal: Goal, transitions: Sequence[Transition], deadline: Deadline) -> None:
    """Settle a goal if some arguments and results let these transitions reach it. No fewer must do."""
    for limit in (each for each in _limits(policy) if each is not None):
        route = Route(policy, limit, transitions)
        assumed = route.assumptions(goal, len(transitions), None)
        if (model := route.solver.ask(deadline, assuming=assumed).model) is not None:
            story = (
                route.story(goal, len(transitions), assumed, model, deadline.without_cpu_limit())
                if goal.needs_story
                else None
            )
            if story or not goal.needs_story:
                goal.settle(True, story)
                return


def _holds_collection(kind: t.Type | None) -> bool:
    if isinstance(kind, t.Record):
        return any(_holds_collection(item) for _, item in kind.fields)
    return (
        _holds_collection(kind.item) if isinstance(kind, t.Maybe) else isinstance(kind, t.ListOf | t.SetOf | t.DictOf)
    )


def _limits(policy: Policy) -> list[int | None]:
    """The sizes of collection to try. A larger one is worth it if the policy counts items."""
    picked = [kind for tool in policy.tools.values() for kind in (tool.returns, *tool.args.values())]
    picked += [node.type for node in all_nodes(policy) if node.op in ("fact", "commands")]
    if not any(map(_holds_collection, [*picked, *(each.type for each in policy.context.values())])):
        return [0]
    counts = any(node.op in ("len", "sum", "index") for node in all_nodes(policy))
    small = [int(each) + 1 for each in numbers(policy) if each < MOST_ITEMS and counts]
    return [None, 2, *sorted({max([4, *[each for each in small if each <= most]]) for most in (8, MOST_ITEMS)})]


class Search:
    """Searches for runs that reach the goals, at ever greater depth."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._limits = policy, _limits(policy)
        self._heavy = is_heavy(policy)
        self._unrollings: dict[tuple[Goal | None, Policy, _Try], Unrolling] = {}  # by their owner, if they have one
        self._relaxations: dict[Goal, Policy] = {}
        self._transitions: dict[Goal, frozenset[Transition]] = {}
        self._bounds: StepBounds | None = None
        self._left: dict[Goal, list[_Try]] = {}  # at its next depth

    def run(self, goals: Sequence[Goal], deadline: Deadline, most: int = MOST_CALLS) -> None:
        """Take each open goal on from where it was left. The one that has had least time goes next."""
        waiting = list(goals)
        while not deadline.passed and (waiting := [g for g in waiting if g.reachable is None and g.tried < most]):
            goal = min(waiting, key=lambda each: each.searched)
            if goal.tried >= _BOUNDED_FROM and self._bounds is None:
                self._bounds = StepBounds(self._policy, deadline.without_cpu_limit().within(1.0))
            began, turn = thread_time(), min(max(_FIRST_TURN, goal.searched), _LONGEST_TURN)
            if goal in self._left and began + turn > deadline.cpu:  # as little time was not enough before
                waiting.remove(goal)
                continue
            self._deepen(goal, turn, deadline.share(1 / min(len(waiting), 4)))
            goal.searched += thread_time() - began

    def _unrolling(self, goal: Goal, policy: Policy, bounds: _Try) -> Unrolling:
        """The goal's own unrolling, or else the one that all goals share."""
        if own := self._unrollings.get((goal, policy, bounds)):
            return own
        if (None, policy, bounds) not in self._unrollings:
            self._unrollings[None, policy, bounds] = Unrolling(policy, *bounds)
        return self._unrollings[None, policy, bounds]

    def _set_apart(self, goal: Goal, bounds: _Try) -> None:
        """Leave an unrolling to the goal that was too hard for it, whose terms would slow every later query."""
        if (goal, self._policy, bounds) not in self._unrollings:
            self._unrollings[goal, self._policy, bounds] = self._unrollings.pop((None, self._policy, bounds))

    def _tries(self, goal: Goal, deadline: Deadline) -> list[_Try]:
        """What to try at the goal's next depth. Nothing, if the relaxed policy already rules that out."""
        if goal not in self._transitions:
            self._transitions[goal] = cone_of_influence(self._policy, goal.reads)[1]
        depth, transitions = goal.tried + 1, self._transitions[goal]
        tries = [(limit, transitions) for limit in self._limits if goal.needs_story or limit in (0, 2)]
        if not self._heavy:
            return tries
        if goal not in self._relaxations:
            self._relaxations[goal] = relaxed(self._policy, goal.reads, near=False, whole=goal.tool)
        runs = self._unrolling(goal, self._relaxations[goal], (None, transitions))
        answer = runs.solver.ask(deadline, assuming=runs.assumptions(goal, depth, None))
        if answer.impossible:
            goal.cleared += goal.cleared == goal.tried
            return []
        if (model := answer.model) is None or "commands" in runs.system.uses:  # a script is seldom one word
            return tries
        # The calls that the relaxation needs are likely to be enough.
        used = {
            transition for step in runs.steps[:depth] for transition, it in step.taken.items() if is_true(model, it)
        }
        return [(1, frozenset(used)), *tries]

    def _deepen(self, goal: Goal, turn: float, deadline: Deadline) -> None:
        """Each try has `turn` CPU seconds. One that runs out of them is made again, until turns grow no longer."""
        depth, left = goal.tried + 1, []
        for limit, allowed in self._left.pop(goal, None) or self._tries(goal, deadline.within(turn)):
            if deadline.passed:
                left.append((limit, allowed))
                continue
            runs = self._unrolling(goal, self._policy, (limit, allowed))
            is_optional = limit in (None, 1)
            try:
                with runs.encoder.building(turn):
                    assumed = runs.assumptions(goal, depth, self._bounds)
            except OutOfTime:
                left += [(limit, allowed)] if turn < _LONGEST_TURN else []
                continue
            allowance = deadline.without_cpu_limit().within(min(turn, 1) if is_optional else turn)
            answer = runs.solver.ask(allowance, assuming=assumed, spells=False)
            if not answer.impossible and answer.model is None:
                self._set_apart(goal, (limit, allowed))
            if limit is not None and answer.model is not None and runs.encoder.about_spelling:
                if story := runs.rough_story(goal, depth, assumed, deadline.without_cpu_limit()):
                    goal.settle(True, replace(story, shortest=goal.cleared == goal.tried))
                    return
                rough, answer = answer, runs.solver.ask(deadline.without_cpu_limit().within(turn), assuming=assumed)
                answer = answer if goal.needs_story or answer.impossible else rough
            if answer.impossible and not limit:
                goal.cleared += goal.cleared == goal.tried
                left = []
                break
            if limit is not None and answer.model is not None:
                story = (
                    runs.story(goal, depth, assumed, answer.model, deadline.without_cpu_limit())
                    if goal.needs_story
                    else None
                )
                if story or not goal.needs_story:
                    goal.settle(True, story and replace(story, shortest=goal.cleared == goal.tried))
                    return
            gave_up = not answer.impossible and (answer.model is None or runs.gave_up or deadline.passed)
            if gave_up and not is_optional and turn < _LONGEST_TURN:
                left.append((limit, allowed))
        if left:
            self._left[goal] = left[::-1]
        else:
            goal.tried = depth
