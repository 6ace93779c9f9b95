"""Long stories about a limit, made by repeating a short one.

To fill a company's limit may take hundreds of customers, which is far past what a bounded search reaches. So the search
finds the shortest story that adds most to the limit, and other runs repeat it under other names, or at later times.
Each such story is only a guess, until the gate has replayed it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal

from endstop.core.codec import Json, dumps, jsonable, loads
from endstop.policy.facts import Undetermined
from endstop.policy.ir import Expr, Policy
from endstop.proof.bounded_search import Search
from endstop.proof.example_runs import Event, Story
from endstop.proof.goal import Goal
from endstop.proof.ir_analysis import all_nodes, constant, has_op, is_number, numbers, test
from endstop.proof.solver import Deadline

MOST_REPEATED = 1000  # calls
_SHORT = 4
_PERIODS = {"day": timedelta(days=1), "week": timedelta(days=7), "month": timedelta(days=31)}


class Repetition:
    """Reaches large totals by repeating a short run. `admits` says whether the gate lets a story happen."""

    def __init__(self, policy: Policy, search: Search, admits: Callable[[Story], object]) -> None:
        self._policy, self._search, self._admits = policy, search, admits
        self._units: dict[Expr, tuple[Story, int | Decimal] | None] = {}

    def settle(self, goal: Goal, deadline: Deadline) -> None:
        """Settle a goal that compares a limit's total with a number, if repeating a short story reaches it."""
        compared = dict.fromkeys(_comparisons(goal.reads) if goal.needs_story else ())
        for total, target in sorted(compared, key=lambda each: -each[1]):  # a search is enough for small ones
            if total not in self._units:
                unit = self._best_unit(total, deadline)
                if deadline.passed:
                    return
                self._units[total] = unit
            for story in _guesses(self._policy, *unit, target, goal.tool) if (unit := self._units[total]) else ():
                with suppress(Undetermined):
                    if not deadline.passed and (confirmed := goal.confirm(story)):
                        goal.settle(True, replace(confirmed, shortest=False))
                        return

    def _best_unit(self, total: Expr, deadline: Deadline) -> tuple[Story, int | Decimal] | None:
        """A shortest story that adds to the total, by as large a number of the policy's as it can, and that number."""

        def confirm(story: Story) -> Story | None:
            return story if self._admits(story) else None

        def story(comparison: str, amount: int | Decimal, calls: int) -> Story | None:
            check = test(comparison, constant(amount), total)
            goal = Goal(lambda step: step.system.encoder.holds(check, step.scope), (check,), confirm=confirm)
            self._search.run([goal], deadline, calls)
            return goal.story

        first = story("<", 0, _SHORT)
        for amount in sorted({1, *numbers(self._policy)} - {0}, reverse=True):
            if first and (found := story("==", amount, len(first.steps))):
                return found, amount
        return None


def _comparisons(exprs: Iterable[Expr]) -> Iterator[tuple[Expr, int | Decimal]]:
    for node in (node for expr in exprs for node in expr.walk() if node.op in ("<", "<=", "==")):
        targets = [it.value for it in node.args if it.op == "const" and is_number(it.type)]
        yield from ((_at_any_key(it), target) for it in node.walk() if it.op == "used" for target in targets)


def _at_any_key(total: Expr) -> Expr:
    keys = (
        Expr("any_key", it.type, value=f"part {at}") if has_op(it, "arg") else it for at, it in enumerate(total.args)
    )
    return replace(total, args=tuple(keys))


def _guesses(policy: Policy, unit: Story, amount: int | Decimal, target: int | Decimal, tool: str) -> Iterator[Story]:
    times, rest = int(target // amount), target % amount
    if not 1 < times < MOST_REPEATED // len(unit.steps):
        return
    own = {node.value for node in all_nodes(policy) if node.op == "const" and isinstance(node.value, str)}
    names = set(_texts([unit.context, *unit.other_contexts, *(step.args for step in unit.steps)])) - own
    windows = {limit.within or _PERIODS[limit.each] for limit in policy.limits.values() if limit.within or limit.each}
    ways = [(names - kept, timedelta()) for kept in (set(), *({name} for name in sorted(names)))]
    for renamed, pause in (*ways, *((set(), window) for window in sorted(windows))):
        copies = [_copy(unit, at, renamed, pause * at, {}) for at in range(times + 1)]
        yield from (_joined(each, tool) for each in (copies, copies[:-1]))
        if rest:
            yield _joined([*copies[:-1], _copy(unit, times, renamed, pause * times, {amount: jsonable(rest)})], tool)


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        yield from (text for item in (value.values() if isinstance(value, dict) else value) for text in _texts(item))
    elif isinstance(value, str):
        yield value


def _copy(unit: Story, number: int, renamed: Collection[str], later: timedelta, amounts: dict[object, Json]) -> Story:
    def changed(value: Json) -> Json:
        if isinstance(value, dict | list):
            return (
                {key: changed(it) for key, it in value.items()} if isinstance(value, dict) else [*map(changed, value)]
            )
        return f"{value}-{number}" if number and value in renamed else amounts.get(value, value)

    def delayed(now: str) -> str:
        return now and (datetime.fromisoformat(now) + later).isoformat()

    def call(step: Event) -> Event:
        told = replace(step, args=changed(step.args), result=changed(step.result), now=delayed(step.now))
        facts = tuple((name, dumps(changed(loads(args))), changed(value)) for name, args, value in step.facts)
        return replace(told, said=tuple(map(changed, step.said)), facts=facts)

    others, steps = tuple(map(changed, unit.other_contexts)), tuple(map(call, unit.steps))
    return replace(unit, context=changed(unit.context), other_contexts=others, steps=steps, now=delayed(unit.now))


def _joined(copies: list[Story], tool: str) -> Story:
    """Join copies of a story into one.

    Each copy has runs of its own. The story is about the first or, if it ends in a call of `tool`, the last.
    """
    size, first = len(copies[0].other_contexts) + 1, len(copies) - 1 if tool else 0
    contexts = [each for copy in (*copies[first:], *copies[:first]) for each in (copy.context, *copy.other_contexts)]
    steps = [
        replace(step, run=(at - first) % len(copies) * size + step.run)
        for at, copy in enumerate(copies)
        for step in copy.steps
    ]
    if tool:
        steps[-1] = replace(steps[-1], outcome="dispatched", result=None, run=0)
    return replace(copies[-1], context=contexts[0], other_contexts=tuple(contexts[1:]), steps=tuple(steps))
