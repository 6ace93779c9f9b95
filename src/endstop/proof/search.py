"""Bounded search: the shortest run that reaches a goal.

Runs of each length are first tried with collections of any size. That over-approximates, so a "no" clears the length.
Otherwise they are tried with small collections, which gives values that the real gate can replay.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from time import thread_time

import z3

from endstop.core.codec import Json
from endstop.core.events import ROOT_ACTOR
from endstop.policy import types as t
from endstop.policy.evaluate import constant
from endstop.policy.ir import Policy
from endstop.proof.goal import Goal
from endstop.proof.slicing import is_heavy, relaxed
from endstop.proof.smt.reader import Reader, Unreadable, readable_model
from endstop.proof.smt.space import OutOfTime
from endstop.proof.smt.terms import TRUE, ZERO, Term, and_, between, eq, implies, is_true, le, number_in
from endstop.proof.smt.values import Value, equal
from endstop.proof.solver import Deadline, Solver
from endstop.proof.step_bounds import StepBounds
from endstop.proof.story import Event, Story
from endstop.proof.syntax import all_nodes, numbers
from endstop.proof.system import Move, State, Step, System, either, influence, switch

MOST_CALLS = 300
MOST_ITEMS = 25
_BOUNDED_FROM = 7
_FIRST_TURN, _LONGEST_TURN = 0.3, 4.0  # CPU seconds


_Try = tuple[int | None, frozenset[Move]]  # the size of collections, and the moves


class Unrolling:
    """All runs that take only `moves`. With shared state, each step is taken by a run of its own choice."""

    def __init__(self, policy: Policy, limit: int | None, moves: frozenset[Move]) -> None:
        self.system, self._moves = System(policy, limit), sorted(moves)
        self.encoder, self.solver = self.system.encoder, Solver(self.system.encoder, spells=limit is not None)
        self.encoder.compares_sums = False  # it serves induction, and would slow each deeper step
        self.steps: list[Step] = []
        self._runs: list[Term] = []
        self._happened: list[Term] = []
        self._bounded = 0
        self._first = self.system.start(ZERO if policy.shared else None)
        self.solver.add(self.system.same_key(self._first, self._first))

    def _extend(self) -> None:
        run, state = ZERO, self.steps[-1].after if self.steps else self._first
        if len(self._happened) < len(self.steps):
            self._happened.append(switch(self.encoder, self.steps[-1].happens))
        if self.system.policy.shared:
            run = self.encoder.fresh(t.INT, "run")
            mine = self.system.start(run)
            self.solver.add(and_(between(0, run, len(self.steps) + 1), self.system.same_key(mine, self._first)))
            for earlier, step in zip(self._runs, self.steps, strict=True):
                mine = either(eq(run, earlier), step.after, mine)
            state = self.system.sharing(mine, state)
        self._runs.append(run)
        self.steps.append(Step(self.system, self.system.later(state), self._moves))

    def assumptions(self, goal: Goal, depth: int, bounds: StepBounds | None) -> list[Term]:
        """Literals which say that `depth` moves lead to the goal."""
        while len(self.steps) <= depth:
            self._extend()
        while bounds and self._bounded < depth:
            self.solver.add(implies(self._happened[self._bounded], bounds.of(self.steps[self._bounded])))
            self._bounded += 1
        arrives = switch(self.encoder, and_(eq(self._runs[depth], ZERO), goal.condition(self.steps[depth])))
        return [*self._happened[:depth], arrives]

    def story(
        self, goal: Goal, depth: int, assumed: list[Term], model: z3.ModelRef, deadline: Deadline
    ) -> Story | None:
        """A plain story that the real gate confirms."""
        assert goal.confirm
        steps = self.steps[: depth + 1]

        def solve(conditions: Sequence[Term]) -> z3.ModelRef | None:
            return self.solver.ask(polishing.within(0.2).share(0.1), *conditions, assuming=assumed).model

        exact = (
            self.solver.ask(deadline.within(1.0), *self.encoder.wishes, assuming=assumed).model
            if self.encoder.wishes
            else model
        )
        for found in dict.fromkeys(filter(lambda each: each is not None, (exact, model))):
            # Keeping to the same calls makes the search for plain values quick.
            same = and_(*[it for step in steps[:depth] for it in step.taken.values() if is_true(found, it)])
            polishing = deadline.within(0.6)
            shown = list(self._shown(goal, steps, found))
            for each in (readable_model(self.encoder, solve, found, shown, [same, *self._preferences(steps)]), found):
                try:
                    if story := goal.confirm(self._read(goal, steps, each)):
                        return story
                except Unreadable:
                    continue
        return None

    def _preferences(self, steps: list[Step]) -> Iterator[Term]:
        encoder, policy = self.encoder, self.system.policy
        yield and_(*[eq(run, ZERO) for run in self._runs[: len(steps)]])
        if "actor" in self.system.uses:
            yield and_(*[eq(step.actor, encoder.texts.constant(ROOT_ACTOR)) for step in steps])
        for name, variable in policy.context.items():
            if variable.start:
                default = encoder.constant(constant(variable.start), variable.type)
                yield and_(*[equal(step.state.variables[name], default) for step in steps])
        if "now" in self.system.uses:
            hour = encoder.constant(datetime.now(UTC).replace(minute=0, second=0, microsecond=0), t.DATETIME)
            yield equal(steps[0].now, hour)
            yield from (le(b.now.instant, a.now.instant) for a, b in pairwise(steps))

    def _calls(self, goal: Goal, steps: list[Step], model: z3.ModelRef) -> Iterator[tuple[Step, Move]]:
        for step in steps[:-1]:
            yield step, next(move for move, taken in step.taken.items() if is_true(model, taken))
        if goal.tool:
            yield steps[-1], Move(goal.tool)

    def _shown(self, goal: Goal, steps: list[Step], model: z3.ModelRef) -> Iterator[tuple[Value, t.Type]]:
        policy = self.system.policy
        context = t.Record(tuple((name, each.type) for name, each in policy.context.items()))
        for step in steps if policy.shared else steps[:1]:
            yield tuple(step.state.variables[name] for name in policy.context), context
        for step in steps:
            if "actor" in self.system.uses:
                yield (step.actor,), t.Record((("actor", t.STR),))
            if "now" in self.system.uses:
                yield step.now, t.DATETIME
        for step, move in self._calls(goal, steps, model):
            call = step.call(move.tool)
            yield tuple(call.scope.args.values()), t.Record(tuple(call.rules.args.items()))
            yield call.scope.result, call.rules.returns or t.NEVER

    def _read(self, goal: Goal, steps: list[Step], model: z3.ModelRef) -> Story:
        reader, policy, uses = Reader(self.encoder, model), self.system.policy, self.system.uses

        def context(state: State) -> dict[str, Json]:
            return {name: reader.json(state.variables[name], it.type, name) for name, it in policy.context.items()}

        def moment(step: Step) -> tuple[str, str]:
            now = reader.json(step.now, t.DATETIME) if "now" in uses else ""
            return now, reader.json(step.actor, t.STR, "actor") if "actor" in uses else ""

        contexts, events = {number_in(model, ZERO): context(self._first)}, []
        for run, (step, move) in zip(self._runs, self._calls(goal, steps, model), strict=False):
            call, whose = step.call(move.tool), number_in(model, run)
            contexts.setdefault(whose, context(step.state))
            args = {name: reader.json(call.scope.args[name], kind, name) for name, kind in call.rules.args.items()}
            if move.failed:
                result: Json = f"{policy.error_prefix} (failed)" if policy.error_prefix else None
            else:
                result = call.rules.returns and reader.json(call.scope.result, call.rules.returns, _noun(move.tool))
            outcome = goal.outcome if step is steps[-1] else "failed" if move.failed else "ok"
            events.append(Event(move.tool, args, result, outcome, *moment(step), run=list(contexts).index(whose)))
        mine, *others = contexts.values()
        return Story(mine, tuple(events), tuple(others), *moment(steps[-1]))


class _Route(Unrolling):
    """The runs in which one run takes these very moves."""

    def __init__(self, policy: Policy, limit: int, moves: Sequence[Move]) -> None:
        super().__init__(policy, limit, frozenset())
        state = self._first
        for move in moves:
            self.steps.append(step := Step(self.system, self.system.later(state), []))
            step.taken[move] = TRUE
            self.solver.add(step.happens)
            state = step.after
        self.steps.append(Step(self.system, self.system.later(state), []))
        self._runs = [ZERO] * len(self.steps)


def follow(policy: Policy, goal: Goal, moves: Sequence[Move], deadline: Deadline) -> None:
    """Settle a goal if there are arguments and results with which these moves reach it. No fewer moves must do."""
    for limit in (each for each in _limits(policy) if each is not None):
        route = _Route(policy, limit, moves)
        assumed = route.assumptions(goal, len(moves), None)
        if (model := route.solver.ask(deadline, assuming=assumed).model) is not None:
            story = route.story(goal, len(moves), assumed, model, deadline.unhurried()) if goal.confirm else None
            if story or not goal.confirm:
                goal.settle(True, story)
                return


def _noun(tool: str) -> str:
    return tool.rpartition("_")[2] or "text"


def _holds_collection(kind: t.Type | None) -> bool:
    if isinstance(kind, t.Record):
        return any(_holds_collection(item) for _, item in kind.fields)
    return (
        _holds_collection(kind.item) if isinstance(kind, t.Maybe) else isinstance(kind, t.ListOf | t.SetOf | t.DictOf)
    )


def _limits(policy: Policy) -> list[int | None]:
    """The sizes of collection to try. A larger one is worth it if the policy counts items."""
    picked = [kind for tool in policy.tools.values() for kind in (tool.returns, *tool.args.values())]
    if not any(map(_holds_collection, [*picked, *(each.type for each in policy.context.values())])):
        return [0]
    counts = any(node.op in ("len", "sum", "index") for node in all_nodes(policy))
    small = [int(each) + 1 for each in numbers(policy) if each < MOST_ITEMS and counts]
    return [None, 2, *sorted({max([4, *[each for each in small if each <= most]]) for most in (8, MOST_ITEMS)})]


class Search:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._limits = policy, _limits(policy)
        self._heavy = is_heavy(policy)
        self._unrollings: dict[tuple[Policy, int | None, frozenset[Move]], Unrolling] = {}
        self._relaxations: dict[Goal, Policy] = {}
        self._moves: dict[Goal, frozenset[Move]] = {}
        self._bounds: StepBounds | None = None
        self._left: dict[Goal, list[_Try]] = {}  # at its next depth

    def run(self, goals: Sequence[Goal], deadline: Deadline, most: int = MOST_CALLS) -> None:
        """Take each open goal on from where it was left. The one that has had least time goes next."""
        waiting = list(goals)
        while not deadline.passed and (waiting := [g for g in waiting if g.reachable is None and g.tried < most]):
            goal = min(waiting, key=lambda each: each.searched)
            if goal.tried >= _BOUNDED_FROM and self._bounds is None:
                self._bounds = StepBounds(self._policy, deadline.unhurried().within(1.0))
            began, turn = thread_time(), min(max(_FIRST_TURN, goal.searched), _LONGEST_TURN)
            if goal in self._left and began + turn > deadline.cpu:  # as little time was not enough before
                waiting.remove(goal)
                continue
            self._deepen(goal, turn, deadline.share(1 / min(len(waiting), 4)))
            goal.searched += thread_time() - began

    def _unrolling(self, policy: Policy, limit: int | None, moves: frozenset[Move]) -> Unrolling:
        if (policy, limit, moves) not in self._unrollings:
            self._unrollings[policy, limit, moves] = Unrolling(policy, limit, moves)
        return self._unrollings[policy, limit, moves]

    def _tries(self, goal: Goal, deadline: Deadline) -> list[_Try]:
        """What to try at the goal's next depth. Nothing, if the relaxed policy already rules that out."""
        if goal not in self._moves:
            self._moves[goal] = influence(self._policy, goal.reads)[1]
        depth, moves = goal.tried + 1, self._moves[goal]
        tries = [(limit, moves) for limit in self._limits if goal.confirm or limit in (0, 2)]
        if not self._heavy:
            return tries
        if goal not in self._relaxations:
            self._relaxations[goal] = relaxed(self._policy, goal.reads, near=False, whole=goal.tool)
        runs = self._unrolling(self._relaxations[goal], None, moves)
        answer = runs.solver.ask(deadline, assuming=runs.assumptions(goal, depth, None))
        if answer.impossible:
            goal.cleared += goal.cleared == goal.tried
            return []
        if (model := answer.model) is None:
            return tries
        # The calls that the relaxation needs are likely to be enough.
        used = {move for step in runs.steps[:depth] for move, it in step.taken.items() if is_true(model, it)}
        return [(1, frozenset(used)), *tries]

    def _deepen(self, goal: Goal, turn: float, deadline: Deadline) -> None:
        """Each try has `turn` CPU seconds. One that runs out of them is made again, until turns grow no longer."""
        depth, left = goal.tried + 1, []
        for limit, allowed in self._left.pop(goal, None) or self._tries(goal, deadline.within(turn)):
            if deadline.passed:
                left.append((limit, allowed))
                continue
            runs = self._unrolling(self._policy, limit, allowed)
            is_optional = limit in (None, 1)
            try:
                with runs.encoder.building(turn):
                    assumed = runs.assumptions(goal, depth, self._bounds)
            except OutOfTime:
                left += [(limit, allowed)] if turn < _LONGEST_TURN else []
                continue
            answer = runs.solver.ask(
                deadline.unhurried().within(min(turn, 1) if is_optional else turn), assuming=assumed
            )
            if answer.impossible and not limit:
                goal.cleared += goal.cleared == goal.tried
                left = []
                break
            if limit is not None and answer.model is not None:
                story = runs.story(goal, depth, assumed, answer.model, deadline.unhurried()) if goal.confirm else None
                if story or not goal.confirm:
                    goal.settle(True, story and replace(story, shortest=goal.cleared == goal.tried))
                    return
            if answer.model is None and not answer.impossible and not is_optional and turn < _LONGEST_TURN:
                left.append((limit, allowed))
        if left:
            self._left[goal] = left[::-1]
        else:
            goal.tried = depth
