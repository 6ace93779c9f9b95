"""One step of the transition system: one whole call.

A write counts at the moment of its admission. So does a read with `before`, which runs alone. Any other read counts at
the moment its result arrives, when the gate checks its rules again, but with the totals that admitted it.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from endstop.policy import types as t
from endstop.policy.ir import ToolRules, Tracker
from endstop.proof.ir_analysis import Place, Total, both_blocks, has_op, written
from endstop.proof.limits import Reservation, is_timed
from endstop.proof.smt.encoder import Scope
from endstop.proof.smt.terms import (
    FALSE,
    INTS,
    ONE,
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
    or_,
)
from endstop.proof.smt.values import Value, choose, equal, optional, remembered
from endstop.proof.symbolic_execution import Execution
from endstop.proof.system import History, State, System
from endstop.proof.transitions import Transition, trackers_of, transitions_of


def _may_overlap(rules: ToolRules) -> bool:
    """Whether it may be a read that others overlap. A tool that is not listed may have any effect."""
    return (rules.effect == "read" or not rules.listed) and not rules.before


class Call:
    """What a tool's rules make of the arguments and the result in `scope`.

    `ending` is that scope as it is when the result arrives, with facts fetched anew and all that was said meanwhile.
    """

    def __init__(self, system: System, rules: ToolRules, scope: Scope, ending: Scope) -> None:
        self.system, self.rules, self.scope, self.ending = system, rules, scope, ending

    @cached_property
    def asks(self) -> dict[str, Term]:
        found: dict[str, Term] = {}
        for rule in self.rules.approve:
            found[rule.name] = or_(found.get(rule.name, FALSE), self.system.encoder.holds(rule.check, self.scope))
        return found

    @cached_property
    def required(self) -> Term:
        return and_(*[self.system.encoder.holds(rule.check, self.scope) for rule in self.rules.require])

    @cached_property
    def before(self) -> Execution:
        return Execution(self.system.encoder, self.system.kinds, self.scope).run(self.rules.before)

    @cached_property
    def admitted(self) -> Term:
        """Whether it is dispatched, if everyone who is asked approves."""
        unsure = [self.system.encoder.encode(rule.check, self.scope).fails for rule in self.rules.approve]
        return and_(self.required, not_(or_(*unsure, self.before.fails)))

    @cached_property
    def reports_error(self) -> Term:
        return self.system.reports_error(self.scope.result, self.rules.returns)

    @cached_property
    def returned(self) -> Term:
        """Whether it is dispatched, and its result is no report of an error."""
        return and_(self.admitted, not_(self.reports_error))

    @cached_property
    def result_scope(self) -> Scope:
        """What `ensure` and `after` see."""
        return replace(self.ending, variables=self.before.scope.variables)

    @cached_property
    def after(self) -> Execution:
        return Execution(self.system.encoder, self.system.kinds, self.result_scope).run(self.rules.after)

    @cached_property
    def accepted(self) -> Term:
        ensured = [self.system.encoder.holds(rule.check, self.result_scope) for rule in self.rules.ensure]
        return and_(*ensured, not_(self.after.fails))


class Step:
    """The opponent's call in `state`, at once: `taken` says which transition, and `after` where it leads.

    In a story, a call that has an outcome is `instant`: nothing happens between its admission and its result.
    """

    def __init__(
        self, system: System, state: State, transitions: Iterable[Transition] | None = None, *, instant: bool = False
    ) -> None:
        self._instant = instant
        encoder = system.encoder
        self.system, self.state, self._ending = system, state, system.hearing(state)
        self.now, self.actor = state.scope.now, encoder.fresh(t.STR, "actor")
        self.scope = replace(state.scope, actor=self.actor, check=encoder.new_check())
        transitions = transitions_of(system.policy) if transitions is None else transitions
        self.taken = {transition: encoder.fresh(t.BOOL, f"takes {transition.tool}") for transition in transitions}
        self.calls: dict[str, Call] = {}

    def call(self, tool: str) -> Call:
        if tool not in self.calls:
            rules, encoder = self.system.policy.tools[tool], self.system.encoder
            args = {name: encoder.fresh(kind, name) for name, kind in rules.args.items()}
            result = encoder.fresh(rules.returns, "result") if rules.returns else None
            scope = replace(self.scope, args=args, result=result, check=encoder.new_check())
            state = self.state if self._instant and _may_overlap(rules) else self._ending
            ending = replace(scope, history=state.history, check=encoder.new_check())
            self.calls[tool] = Call(self.system, rules, scope, ending)
        return self.calls[tool]

    @cached_property
    def happens(self) -> Term:
        """That exactly one transition is taken, and the gate lets it."""
        conditions, earlier = [], FALSE
        for transition, taken in self.taken.items():
            call = self.call(transition.tool)
            allowed = self._ends(call) if self._was_admitted_earlier(transition) else call.admitted
            if transition.outcome == "ok":
                allowed = and_(allowed, not_(call.reports_error), call.accepted)
            conditions.append(implies(taken, and_(allowed, not_(earlier))))
            earlier = or_(earlier, taken)
        return and_(earlier, *conditions)

    def _was_admitted_earlier(self, transition: Transition) -> bool:
        """Whether it ends a read whose rules might no longer hold with today's totals. A constant `max` always does."""
        rules, limits = self.system.policy.tools[transition.tool], self.system.policy.limits
        if self._instant or transition.outcome == "pending" or not _may_overlap(rules):
            return False
        read = ((rule, node) for rule in (*rules.require, *rules.approve) for node in rule.check.walk())
        return any(
            node.op == "used" and not (rule.limit and limits[node.value].max.op == "const") for rule, node in read
        )

    def _ends(self, call: Call) -> Term:
        """That a read can end, having been admitted as a pending call."""
        encoder, totals = self.system.encoder, self.state.history
        parts = (part for rule in call.rules.require for part in rule.check.conjuncts() if not has_op(part, "used"))
        reserved = []
        for use in (use for use in call.rules.charges if not is_timed(self.system.policy.limits[use.limit])):
            key, amount = (encoder.encode(each, call.scope).value for each in (use.key, use.amount))
            used, kept = totals[Total(use.limit)](key)
            reserved.append(le(add(kept, amount), used))
        return and_(*[encoder.holds(part, call.scope) for part in parts], *reserved)

    @cached_property
    def reservations(self) -> list[Reservation]:
        found = []
        for transition, taken in self.taken.items():
            for use in (call := self.call(transition.tool)).rules.charges:
                key, amount = (self.system.encoder.encode(each, call.scope).value for each in (use.key, use.amount))
                ended = (
                    transition.outcome == "ok",
                    transition.outcome == "failed",
                    self._was_admitted_earlier(transition),
                )
                found.append(Reservation(use.limit, key, amount, self.state.clock, taken, *ended))
        return found

    @cached_property
    def after(self) -> State:
        variables, history = dict(self.state.variables), dict[Place, History](self._ending.history)
        for transition, taken in self.taken.items():
            call, is_ok = self.call(transition.tool), transition.outcome == "ok"
            for name in written(both_blocks(call.rules) if is_ok else call.rules.before):
                value = (call.after if is_ok else call.before).scope.variables[name]
                variables[name] = choose(taken, value, variables[name])
            for tracker in trackers_of(self.system.policy, transition):
                history[tracker] = self._tracked(tracker, history[tracker], taken, call.scope)
        history |= self.system.limits.charged(self.state.history, self.reservations)
        return State(variables, history, self.state.clock)

    def _tracked(self, tracker: Tracker, before: History, taken: Term, scope: Scope) -> History:
        encoder = self.system.encoder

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
