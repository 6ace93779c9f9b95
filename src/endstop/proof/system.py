"""A policy as a transition system, in which one step is one whole call.

Only two kinds of call move it: one that succeeds and whose result is accepted, and one that runs and fails. A denied or
rejected call, a refused read, a halted write and a call to a tool with no entry all leave the state as it was. A read
counts at the moment its result arrives, when the gate checks its rules again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from endstop.policy import types as t
from endstop.policy.evaluate import constant
from endstop.policy.finite import values_of
from endstop.policy.ir import Expr, Policy, ToolRules, Tracker
from endstop.proof.execution import Execution
from endstop.proof.smt import tables
from endstop.proof.smt.domain import MICROSECOND, ORIGIN
from endstop.proof.smt.encoder import Encoder, Scope
from endstop.proof.smt.terms import (
    BOOLS,
    FALSE,
    INTS,
    ONE,
    TRUE,
    ZERO,
    Term,
    add,
    and_,
    apply,
    between,
    eq,
    implies,
    ite,
    le,
    not_,
    number,
    or_,
)
from endstop.proof.smt.values import Moment, Opt, Value, choose, equal, optional, remembered
from endstop.proof.syntax import Place, all_nodes, expressions, from_end, numbers, reads, written

History = Callable[[tuple[Value, ...]], Value]

# The clock is taken to be between these years, so that `now + days(30)` is on the calendar.
EARLIEST, LATEST = ((datetime(year, 1, 1, tzinfo=UTC) - ORIGIN) // MICROSECOND for year in (1970, 9000))
_MOST_RATES = 12
_LOOKS_INTO_TEXT = ("startswith", "endswith", "lower", "matches")


class Move(NamedTuple):
    tool: str
    failed: bool = False


@dataclass(frozen=True)
class State:
    """One run's view: its context, state and history, and the shared state, at the time `clock`."""

    variables: Mapping[str, Value]
    history: Mapping[Tracker, History]
    clock: Term

    @property
    def scope(self) -> Scope:
        return Scope(self.variables, self.history, now=Moment(self.clock, ZERO))


def either(test: Term, a: State, b: State) -> State:
    def history(x: History, y: History) -> History:
        return x if x is y else remembered(lambda key: choose(test, x(key), y(key)))

    return State(
        {name: choose(test, value, b.variables[name]) for name, value in a.variables.items()},
        {tracker: history(seen, b.history[tracker]) for tracker, seen in a.history.items()},
        ite(test, a.clock, b.clock),
    )


def changes(policy: Policy, move: Move) -> set[Place]:
    mine = {each for each in policy.trackers if each.tool == move.tool and (each.kind == "failures") == move.failed}
    return {*mine, *(() if move.failed else written(policy.tools[move.tool].after))}


def moves_of(policy: Policy) -> list[Move]:
    """Those that change something."""
    return [move for tool in policy.tools for move in (Move(tool), Move(tool, True)) if changes(policy, move)]


def influence(policy: Policy, exprs: Iterable[Expr]) -> tuple[set[Place], frozenset[Move]]:
    """The places that can bear on the expressions, and the moves that change them."""
    places, moves = reads([*exprs, *filter(None, [policy.shared_key])]), set[Move]()
    while found := [move for move in moves_of(policy) if move not in moves and changes(policy, move) & places]:
        moves.update(found)
        for move in found:
            tool = policy.tools[move.tool]
            places |= reads(expressions(tool)) | set(written(tool.after))
    return places, frozenset(moves)


class System:
    """`limit` is the most items in a collection that the opponent picks, or `None` for any number."""

    def __init__(self, policy: Policy, limit: int | None = None) -> None:
        self.policy, self.encoder = policy, Encoder(limit)
        self.kinds = {name: each.type for name, each in {**policy.context, **policy.state, **policy.shared}.items()}
        nodes = list(all_nodes(policy))
        self.uses = {node.op for node in nodes}
        self._looks_into_text = any(map(looks_into_text, nodes))
        self.encoder.rates = [number(each) for each in numbers(policy) if each][:_MOST_RATES]
        self.encoder.tails = sorted({back - 1 for node in nodes if (back := from_end(node)) > 1})
        for node in nodes:
            if node.op == "const" and isinstance(node.value, str):
                self.encoder.texts.constant(node.value)

    def start(self, run: Term = None) -> State:
        """The first state of a run in any context. Runs with equal `run` have the same one."""
        encoder, policy = self.encoder, self.policy
        args = () if run is None else (run,)
        variables = {name: encoder.unknown(each.type, f"context {name}", args) for name, each in policy.context.items()}
        for name, variable in {**policy.state, **policy.shared}.items():
            assert variable.start
            variables[name] = encoder.constant(constant(variable.start), variable.type)
        blank = {
            each: (lambda _: Opt(TRUE, None)) if each.kind == "last" else lambda _: ZERO for each in policy.trackers
        }
        return State(variables, blank, number(EARLIEST))

    def any_state(self) -> State:
        """Any state at all, reachable or not."""
        variables = {name: self._any_value(kind, name) for name, kind in self.kinds.items()}
        history = {tracker: self._any_history(tracker) for tracker in self.policy.trackers}
        return State(variables, history, self.time("clock", number(EARLIEST)))

    def _any_value(self, kind: t.Type, name: str) -> Value:
        """Summaries are to be exact, so for them a finite set is built member by member, which fixes its size."""
        encoder = self.encoder
        if not (self.policy.frames and isinstance(kind, t.SetOf) and (members := values_of(kind.item))):
            return encoder.fresh(kind, name)
        table = encoder.constant(set(), kind)
        for member in (encoder.constant(each, kind.item) for each in members):
            table = tables.stored(table, member, member, encoder.fresh(t.BOOL, f"in {name}"), kind.item)
        return table

    def _any_history(self, tracker: Tracker) -> History:
        encoder, tool = self.encoder, self.policy.tools[tracker.tool]
        name, kind = encoder.unique(f"{tracker.kind} {tracker.tool}"), tracked_type(self.policy, tracker)

        def seen(key: tuple[Value, ...]) -> Value:
            parts = [encoder.as_arguments(value, tool.args[arg]) for value, arg in zip(key, tracker.keys, strict=True)]
            value = encoder.unknown(kind, name, tuple(term for _, terms in parts for term in terms))
            if tracker.kind in ("count", "failures"):
                encoder.assume(le(ZERO, value))
            return choose(
                and_(*[fits for fits, _ in parts]), value, Opt(TRUE, None) if tracker.kind == "last" else ZERO
            )

        return remembered(seen)

    def time(self, name: str, earliest: Term) -> Term:
        if "now" not in self.uses:
            return number(EARLIEST)
        instant = self.encoder.fresh(t.INT, name)
        self.encoder.assume(and_(le(earliest, instant), le(instant, number(LATEST))))
        return instant

    def later(self, state: State) -> State:
        """The state after any wait."""
        return replace(state, clock=self.time("now", state.clock))

    def same_key(self, a: State, b: State) -> Term:
        """Whether two runs can start, and share their state."""
        if self.policy.shared_key is None:
            return TRUE
        x, y = (self.encoder.encode(self.policy.shared_key, state.scope) for state in (a, b))
        return and_(not_(x.fails), not_(y.fails), equal(x.value, y.value))

    def sharing(self, mine: State, theirs: State) -> State:
        """One run's view, once it has taken in the shared state and the time of another's."""
        shared = {name: theirs.variables[name] for name in self.policy.shared}
        return replace(mine, variables={**mine.variables, **shared}, clock=theirs.clock)

    def reports_error(self, result: Value, kind: t.Type | None) -> Term:
        prefix, texts, text = self.policy.error_prefix, self.encoder.texts, optional(result)
        if not prefix or kind is None or t.widened(t.present(kind)) != t.STR:
            return FALSE
        if self._looks_into_text:
            return and_(not_(text.none), texts.test("startswith", text.value, texts.constant(prefix)))
        errors = [texts.constant(each) for each in texts.constants if each.startswith(prefix)]
        return and_(not_(text.none), or_(*[eq(text.value, error) for error in errors]))


def looks_into_text(node: Expr) -> bool:
    if node.op in ("in", "len", "index", "slice", "+", "<", "<="):
        return t.widened(node.args[-1 if node.op == "in" else 0].type) == t.STR
    return node.op in _LOOKS_INTO_TEXT


def tracked_type(policy: Policy, tracker: Tracker) -> t.Type:
    tool = policy.tools[tracker.tool]
    if tracker.kind == "last":
        return t.maybe(tool.returns or t.NEVER)
    return t.present(tool.args[tracker.summed]) if tracker.summed else t.INT


class Call:
    """What a tool's rules make of the arguments and the result in `scope`."""

    def __init__(self, system: System, rules: ToolRules, scope: Scope) -> None:
        self.system, self.rules, self.scope = system, rules, scope

    @cached_property
    def asks(self) -> dict[str, Term]:
        return {rule.name: self.system.encoder.holds(rule.check, self.scope) for rule in self.rules.approve}

    @cached_property
    def required(self) -> Term:
        return and_(*[self.system.encoder.holds(rule.check, self.scope) for rule in self.rules.require])

    @cached_property
    def admitted(self) -> Term:
        """Whether it is dispatched, if everyone who is asked approves."""
        unsure = [self.system.encoder.encode(rule.check, self.scope).fails for rule in self.rules.approve]
        return and_(self.required, not_(or_(*unsure)))

    @cached_property
    def returned(self) -> Term:
        """Whether it is dispatched, and its result is no report of an error."""
        return and_(self.admitted, not_(self.system.reports_error(self.scope.result, self.rules.returns)))

    @cached_property
    def execution(self) -> Execution:
        return Execution(self.system.encoder, self.system.kinds, self.scope).run(self.rules.after)

    @cached_property
    def accepted(self) -> Term:
        ensured = [self.system.encoder.holds(rule.check, self.scope) for rule in self.rules.ensure]
        return and_(*ensured, not_(self.execution.fails))


class Step:
    """The opponent's call in `state`, at once: `taken` says which move it is, and `after` where it leads."""

    def __init__(self, system: System, state: State, moves: Iterable[Move] | None = None) -> None:
        encoder = system.encoder
        self.system, self.state = system, state
        self.now, self.actor = Moment(state.clock, ZERO), encoder.fresh(t.STR, "actor")
        self.scope = replace(state.scope, now=self.now, actor=self.actor)
        moves = moves_of(system.policy) if moves is None else moves
        self.taken = {move: encoder.fresh(t.BOOL, f"takes {move.tool}") for move in moves}
        self.calls: dict[str, Call] = {}

    def call(self, tool: str) -> Call:
        if tool not in self.calls:
            rules, fresh = self.system.policy.tools[tool], self.system.encoder.fresh
            args = {name: fresh(kind, name) for name, kind in rules.args.items()}
            result = fresh(rules.returns, "result") if rules.returns else None
            self.calls[tool] = Call(self.system, rules, replace(self.scope, args=args, result=result))
        return self.calls[tool]

    @cached_property
    def happens(self) -> Term:
        """That exactly one move is taken, and the gate lets it."""
        conditions, earlier = [], FALSE
        for move, taken in self.taken.items():
            call = self.call(move.tool)
            allowed = call.admitted if move.failed else and_(call.returned, call.accepted)
            conditions.append(implies(taken, and_(allowed, not_(earlier))))
            earlier = or_(earlier, taken)
        return and_(earlier, *conditions)

    @cached_property
    def after(self) -> State:
        variables, history = dict(self.state.variables), dict(self.state.history)
        for move, taken in self.taken.items():
            call = self.call(move.tool)
            for name in () if move.failed else written(call.rules.after):
                variables[name] = choose(taken, call.execution.scope.variables[name], variables[name])
            for tracker in self.system.policy.trackers:
                if tracker.tool == move.tool and (tracker.kind == "failures") == move.failed:
                    history[tracker] = self._tracked(tracker, taken, call.scope)
        return State(variables, history, self.now.instant)

    def _tracked(self, tracker: Tracker, taken: Term, scope: Scope) -> History:
        encoder, before = self.system.encoder, self.state.history[tracker]

        def seen(key: tuple[Value, ...]) -> Value:
            hit = and_(taken, equal(key, tuple(scope.args[name] for name in tracker.keys)))
            if tracker.kind == "last":
                return choose(hit, scope.result, before(key))
            if tracker.summed:
                amount = optional(scope.args[tracker.summed])
                return add(before(key), ite(and_(hit, not_(amount.none)), amount.value, ZERO))
            if encoder.bound or encoder.limit is None:
                return add(before(key), ite(hit, ONE, ZERO))
            # A variable with bounds lets the solver count steps, where an `if` would have it try every order of calls.
            one = apply(encoder.unique("one"), INTS)
            encoder.assume(and_(between(0, one, 1), eq(hit, le(ONE, one))))
            return add(before(key), one)

        return remembered(seen)


def switch(encoder: Encoder, condition: Term) -> Term:
    """A literal that, when it is assumed, makes the condition hold."""
    literal = apply(encoder.unique("switch"), BOOLS)
    encoder.assume(implies(literal, condition))
    return literal
