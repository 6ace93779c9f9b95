"""All the runs of some length as one formula, and a model of it as a story."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise
from typing import Any

import z3

from endstop.core.codec import Json
from endstop.core.events import ROOT_ACTOR
from endstop.policy import types as t
from endstop.policy.evaluate import constant
from endstop.policy.facts import Undetermined, fact_call
from endstop.policy.ir import Policy
from endstop.policy.values import from_json
from endstop.proof.example_runs import Answer, Event, Story
from endstop.proof.goal import Goal
from endstop.proof.smt.encoder import Check
from endstop.proof.smt.model_reader import Reader, Unreadable, exact_model, readable_model
from endstop.proof.smt.terms import (
    TRUE,
    ZERO,
    Term,
    add,
    and_,
    between,
    eq,
    implies,
    is_true,
    le,
    not_,
    number,
    number_in,
)
from endstop.proof.smt.values import DAY, Value, equal
from endstop.proof.solver import Deadline, Solver
from endstop.proof.step import Step
from endstop.proof.step_bounds import StepBounds
from endstop.proof.system import State, System, either, switch
from endstop.proof.transitions import Transition

_FEW_STEPS = 4


class Unrolling:
    """All runs that take only `transitions`. With shared state or limits, any run may take each step."""

    def __init__(self, policy: Policy, limit: int | None, transitions: frozenset[Transition]) -> None:
        self.system, self._transitions = System(policy, limit), sorted(transitions)
        self.encoder, self.solver = self.system.encoder, Solver(self.system.encoder, spells=limit is not None)
        self.encoder.compares_sums = False  # it serves induction, and would slow each deeper step
        self.steps: list[Step] = []
        self._runs: list[Term] = []
        self._happened: list[Term] = []
        self._bounded = 0
        self.gave_up = False  # whether the last story may have failed for lack of time
        self._has_others = bool(policy.shared or policy.limits)
        self._first = self.system.start(ZERO if self._has_others else None)
        self.solver.add(self.system.same_key(self._first, self._first))

    def _extend(self) -> None:
        run, state = ZERO, self.steps[-1].after if self.steps else self._first
        if len(self._happened) < len(self.steps):
            self._happened.append(switch(self.encoder, self.steps[-1].happens))
        if self._has_others:
            run = self.encoder.fresh(t.INT, "run")
            state = self._view(run, state)
        self.steps.append(Step(self.system, self._later(state), self._transitions, instant=True))
        self._runs.append(run)  # last, since building terms may run out of time

    def _view(self, run: Term, latest: State) -> State:
        """The state of a run after the steps so far. Only limits let one with another shared key matter."""
        system, mine = self.system, self.system.start(run)
        peer = mine if system.policy.limits else self._first
        self.solver.add(and_(between(0, run, len(self.steps) + 1), system.same_key(mine, peer)))
        for earlier, step in zip(self._runs, self.steps, strict=True):
            mine = either(eq(run, earlier), step.after, mine)
        if not system.policy.limits:
            return system.sharing(mine, latest)
        for step in self.steps:
            mine = system.sharing(mine, step.after, system.same_key(mine, step.after))
        return mine

    def _later(self, state: State) -> State:
        state = self.system.later(state)
        return state.having(
            self.system.limits.exact([it for step in self.steps for it in step.reservations], state.clock)
        )

    def assumptions(self, goal: Goal, depth: int, bounds: StepBounds | None) -> list[Term]:
        """Literals which say that `depth` transitions lead to the goal."""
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
        steps, self.gave_up = self.steps[: depth + 1], False

        def solve(conditions: Sequence[Term]) -> z3.ModelRef | None:
            answer = self.solver.ask(deadline.within(1.0), *conditions, assuming=assumed)
            self.gave_up |= answer.model is None and not answer.impossible
            return answer.model

        if (ended := _none_pending(steps[:depth])) is not TRUE and (plain := solve([ended])) is not None:
            model, assumed = plain, [*assumed, switch(self.encoder, ended)]
        for found, exact in filter(None, (exact_model(self.encoder, solve, model), (model, TRUE))):
            polished = self._polished(goal, steps, assumed, found, exact, deadline, spells=True)
            if story := self._confirmed(goal, steps, polished) or self._confirmed(goal, steps, found):
                return story
            if found is model:
                break
        return None

    def rough_story(self, goal: Goal, depth: int, assumed: list[Term], deadline: Deadline) -> Story | None:
        """A story from a model that knows no spelling. Often no text matters, and then the gate confirms it."""
        steps = self.steps[: depth + 1]
        plain = and_(*self.encoder.texts.well_formed, _none_pending(steps[:depth]))
        found = self.solver.ask(deadline.within(0.2), plain, assuming=assumed, spells=False).model
        if found is None or not (story := self._confirmed(goal, steps, found, is_rough=True)):
            return None
        if not goal.needs_story:
            return story
        polished = self._polished(goal, steps, assumed, found, plain, deadline, spells=False)
        return self._confirmed(goal, steps, polished, is_rough=True) or story

    def _polished(
        self,
        goal: Goal,
        steps: list[Step],
        assumed: list[Term],
        model: z3.ModelRef,
        first: Term,
        deadline: Deadline,
        *,
        spells: bool,
    ) -> z3.ModelRef:
        def solve(conditions: Sequence[Term]) -> z3.ModelRef | None:
            return self.solver.ask(polishing.within(0.2).share(0.1), *conditions, assuming=assumed, spells=spells).model

        # Keeping to the same calls makes the search for plain values quick.
        same = and_(*[it for step in steps[:-1] for it in step.taken.values() if is_true(model, it)])
        polishing, shown = deadline.within(0.6), list(self._shown(goal, steps, model))
        return readable_model(
            self.encoder, solve, model, shown, [first, same, *self._preferences(steps)], spells=spells
        )

    def _confirmed(self, goal: Goal, steps: list[Step], model: z3.ModelRef, *, is_rough: bool = False) -> Story | None:
        with suppress(Unreadable):
            return _pruned(self._read(goal, steps, model, Reader(self.encoder, model, is_rough=is_rough)), goal.confirm)
        return None

    def _preferences(self, steps: list[Step]) -> Iterator[Term]:
        encoder, policy = self.encoder, self.system.policy
        own = [eq(run, ZERO) for run in self._runs[: len(steps)]]
        yield from (and_(*own), *own[:_FEW_STEPS])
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
            yield from (le(steps[-1].now.instant, add(hour.instant, number(days * DAY))) for days in (100, 10, 2))

    def _calls(self, goal: Goal, steps: list[Step], model: z3.ModelRef) -> Iterator[tuple[Step, Transition]]:
        for step in steps[:-1]:
            yield step, next(transition for transition, taken in step.taken.items() if is_true(model, taken))
        if goal.tool:
            yield steps[-1], Transition(goal.tool)

    def _shown(self, goal: Goal, steps: list[Step], model: z3.ModelRef) -> Iterator[tuple[Value, t.Type]]:
        policy = self.system.policy
        context = t.Record(tuple((name, each.type) for name, each in policy.context.items()))
        for step in steps if self._has_others else steps[:1]:
            yield tuple(step.state.variables[name] for name in policy.context), context
        for step in steps:
            if "actor" in self.system.uses:
                yield (step.actor,), t.Record((("actor", t.STR),))
            if "now" in self.system.uses:
                yield step.now, t.DATETIME
        for step, transition in self._calls(goal, steps, model):
            call = step.call(transition.tool)
            yield tuple(call.scope.args.values()), t.Record(tuple(call.rules.args.items()))
            yield call.scope.result, call.rules.returns or t.NEVER
            for check in filter(None, (call.scope.check, call.ending.check)):
                yield from (((value,), t.Record(((fact.name, fact.returns),))) for fact, _, value in check.facts)

    def _read(self, goal: Goal, steps: list[Step], model: z3.ModelRef, reader: Reader) -> Story:
        policy, uses = self.system.policy, self.system.uses

        def context(state: State) -> dict[str, Json]:
            return {name: reader.json(state.variables[name], it.type, name) for name, it in policy.context.items()}

        def moment(step: Step) -> tuple[str, str]:
            now = reader.json(step.now, t.DATETIME) if "now" in uses else ""
            return now, reader.json(step.actor, t.STR, "actor") if "actor" in uses else ""

        contexts, events = {number_in(model, ZERO): context(self._first)}, []
        for run, (step, transition) in zip(self._runs, self._calls(goal, steps, model), strict=False):
            call, whose = step.call(transition.tool), number_in(model, run)
            contexts.setdefault(whose, context(step.state))
            args = {name: reader.json(call.scope.args[name], kind, name) for name, kind in call.rules.args.items()}
            if transition.outcome == "pending":
                result: Json = None
            elif transition.outcome == "failed":
                result = f"{policy.error_prefix} (failed)" if policy.error_prefix else None
            else:
                result = call.rules.returns and reader.json(
                    call.scope.result, call.rules.returns, _noun(transition.tool)
                )
            outcome = goal.outcome if step is steps[-1] else transition.outcome
            inputs = *_inputs(reader, model, call.scope.check), *_inputs(reader, model, call.ending.check)
            events.append(
                Event(
                    transition.tool, args, result, outcome, *moment(step), list(contexts).index(whose), (), (), *inputs
                )
            )
        mine, *others = contexts.values()
        said, facts = _inputs(reader, model, steps[-1].scope.check)
        return Story(mine, tuple(events), tuple(others), *moment(steps[-1]), said=said, facts=facts)


class Route(Unrolling):
    """The runs in which one run takes these very transitions."""

    def __init__(self, policy: Policy, limit: int, transitions: Sequence[Transition]) -> None:
        super().__init__(policy, limit, frozenset())
        state = self._first
        for transition in transitions:
            self.steps.append(step := Step(self.system, self._later(state), [], instant=True))
            step.taken[transition] = TRUE
            self.solver.add(step.happens)
            state = step.after
        self.steps.append(Step(self.system, self._later(state), [], instant=True))
        self._runs = [ZERO] * len(self.steps)


def _none_pending(steps: list[Step]) -> Term:
    return and_(
        *[not_(it) for step in steps for transition, it in step.taken.items() if transition.outcome == "pending"]
    )


def _noun(tool: str) -> str:
    return tool.rpartition("_")[2] or "text"


def _inputs(reader: Reader, model: z3.ModelRef, check: Check | None) -> tuple[tuple[str, ...], tuple[Answer, ...]]:
    """What the user must have said, and the facts must be, for a check to go as in the model."""
    assert check
    said = [reader.json(value, kind) for value, kind, is_said in check.said if is_true(model, is_said)]
    answers = {}
    for fact, args, value in check.facts:
        given = [
            from_json(reader.json(it, kind, name), kind, name)
            for it, (name, kind) in zip(args, fact.args.items(), strict=True)
        ]
        answers[fact_call(fact, given)] = reader.json(value, fact.returns, fact.name)
    words = dict.fromkeys(each if isinstance(each, str) else f"{Decimal(str(each)):f}" for each in said)
    return tuple(words), tuple((*call, value) for call, value in answers.items())


def _pruned(story: Story, confirm: Callable[[Story], Story | None]) -> Story | None:
    """The story as the gate confirms it, without the words and the facts that play no part."""

    def attempt(told: Story) -> Story | None:
        with suppress(Undetermined):
            return confirm(told)
        return None

    def without(at: int, name: str, item: object) -> Story:
        holders: list[Any] = [*story.steps, story]
        holders[at] = replace(holders[at], **{name: tuple(it for it in getattr(holders[at], name) if it != item)})
        told: Story = replace(holders[-1], steps=tuple(holders[:-1]))
        return told

    found = attempt(story)
    for at, holder in reversed(list(enumerate((*story.steps, story)))) if found else ():
        for name in ("later_said", "said", "later_facts", "facts"):
            for item in getattr(holder, name, ()):
                if shorter := attempt(lean := without(at, name, item)):
                    story, found = lean, shorter
    return found
