"""A policy in normal form as a transition system: its states, and what changes between calls. `step` has calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from endstop.policy import types as t
from endstop.policy.evaluate import constant
from endstop.policy.finite import values_of
from endstop.policy.ir import Policy, Tracker
from endstop.proof.ir_analysis import Heard, Place, Total, all_nodes, from_end, looks_into_text, numbers, tracked_type
from endstop.proof.limits import Limits, is_timed
from endstop.proof.smt import tables
from endstop.proof.smt.domain import MICROSECOND, ORIGIN
from endstop.proof.smt.encoder import Encoder, Scope
from endstop.proof.smt.terms import BOOLS, FALSE, TRUE, ZERO, Term, and_, apply, eq, implies, ite, le, not_, number, or_
from endstop.proof.smt.values import Moment, Opt, Value, choose, equal, optional, remembered

History = Callable[[tuple[Value, ...]], Value]

# The clock is taken to be between these years, so that `now + days(30)` is on the calendar.
EARLIEST, LATEST = ((datetime(year, 1, 1, tzinfo=UTC) - ORIGIN) // MICROSECOND for year in (1970, 9000))
_MOST_RATES = 12


@dataclass(frozen=True)
class State:
    """One run's view at the time `clock`. `history` also holds what it has heard, and the totals of limits."""

    variables: Mapping[str, Value]
    history: Mapping[Place, History]
    clock: Term

    @property
    def scope(self) -> Scope:
        return Scope(self.variables, self.history, now=Moment(self.clock, ZERO))

    def having(self, history: Mapping[Place, History]) -> State:
        return replace(self, history={**self.history, **history})


def either(test: Term, a: State, b: State) -> State:
    """The state `a` where `test` holds, and otherwise `b`."""

    def history(x: History, y: History) -> History:
        return x if x is y else remembered(lambda key: choose(test, x(key), y(key)))

    return State(
        {name: choose(test, value, b.variables[name]) for name, value in a.variables.items()},
        {place: history(seen, b.history[place]) for place, seen in a.history.items()},
        ite(test, a.clock, b.clock),
    )


def changes_between_calls(policy: Policy) -> bool:
    """Whether anything that it reads can change while a run only waits."""
    return bool(policy.limits) or any(node.op in ("now", "said") for node in all_nodes(policy))


class System:
    """A policy as a symbolic transition system.

    `limit` is the most items in a collection that the opponent picks, or `None` for any number.
    """

    def __init__(self, policy: Policy, limit: int | None = None) -> None:
        self.policy, self.encoder = policy, Encoder(limit)
        self.kinds = {name: each.type for name, each in {**policy.context, **policy.state, **policy.shared}.items()}
        self.limits = Limits(policy, self.encoder)
        nodes = list(all_nodes(policy))
        self.uses = {node.op for node in nodes} | ({"now"} if any(map(is_timed, policy.limits.values())) else set())
        self._heard = [Heard(False), Heard(True)] if "said" in self.uses else []
        self._looks_into_text = any(map(looks_into_text, nodes))
        self.encoder.rates = [number(each) for each in numbers(policy) if each][:_MOST_RATES]
        self.encoder.tails = sorted({back - 1 for node in nodes if (back := from_end(node)) > 1})
        defaults = [node for each in policy.context.values() if each.start for node in each.start.walk()]
        self.encoder.prepare([*nodes, *defaults])

    def start(self, run: Term = None) -> State:
        """The first state of a run in any context. Runs with equal `run` have the same one."""
        encoder, policy = self.encoder, self.policy
        args = () if run is None else (run,)
        variables = {name: encoder.unknown(each.type, f"context {name}", args) for name, each in policy.context.items()}
        for name, variable in {**policy.state, **policy.shared}.items():
            assert variable.start
            variables[name] = encoder.constant(constant(variable.start), variable.type)
        blank: dict[Place, History] = {
            each: (lambda _: Opt(TRUE, None)) if each.kind == "last" else lambda _: ZERO for each in policy.trackers
        }
        blank |= dict.fromkeys(self._heard, lambda _: FALSE)
        return State(variables, {**blank, **self.limits.empty()}, number(EARLIEST))

    def any_state(self) -> State:
        """Any state at all, reachable or not."""
        variables = {name: self._any_value(kind, name) for name, kind in self.kinds.items()}
        history: dict[Place, History] = {tracker: self._any_history(tracker) for tracker in self.policy.trackers}
        history |= dict.fromkeys(self._heard, lambda _: FALSE)
        return self.hearing(State(variables, {**history, **self.limits.any()}, self._time("clock", number(EARLIEST))))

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
        encoder, tool = self.encoder, self.policy.rules_for(tracker.tool)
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

    def _time(self, name: str, earliest: Term) -> Term:
        if "now" not in self.uses:
            return number(EARLIEST)
        instant = self.encoder.fresh(t.INT, name)
        self.encoder.assume(and_(le(earliest, instant), le(instant, number(LATEST))))
        return instant

    def hearing(self, state: State) -> State:
        """The state once the user has said anything more."""
        encoder = self.encoder

        def more(place: Heard) -> History:
            name, before = encoder.unique("said"), state.history[place]

            def is_said(key: tuple[Value, ...]) -> Term:
                terms = encoder.as_arguments(key[0], t.DECIMAL if place.of_numbers else t.STR)[1]
                is_empty = FALSE if place.of_numbers else eq(key[0], encoder.texts.constant(""))
                return or_(before(key), and_(apply(name, BOOLS, terms), not_(is_empty)))

            return remembered(is_said)

        return state.having({place: more(place) for place in self._heard})

    def later(self, state: State) -> State:
        """The state after any wait: time passes, the user may speak, and totals may fall."""
        waited = self.hearing(state).having(self.limits.after_wait(state.history))
        return replace(waited, clock=self._time("now", state.clock))

    def same_key(self, a: State, b: State) -> Term:
        """Whether two runs can start, and share their state."""
        if self.policy.shared_key is None:
            return TRUE
        x, y = (self.encoder.encode(self.policy.shared_key, state.scope) for state in (a, b))
        return and_(not_(x.fails), not_(y.fails), equal(x.value, y.value))

    def sharing(self, mine: State, theirs: State, same_key: Term = TRUE) -> State:
        """One run's view, once it has taken in another's time and totals and, with the `same_key`, shared state."""
        shared = {name: choose(same_key, theirs.variables[name], mine.variables[name]) for name in self.policy.shared}
        totals: dict[Place, History] = {
            place: seen for place, seen in theirs.history.items() if isinstance(place, Total)
        }
        return replace(mine.having(totals), variables={**mine.variables, **shared}, clock=theirs.clock)

    def reports_error(self, result: Value, kind: t.Type | None) -> Term:
        prefix, texts, text = self.policy.error_prefix, self.encoder.texts, optional(result)
        if not prefix or kind is None or t.widened(t.present(kind)) != t.STR:
            return FALSE
        if self._looks_into_text:
            return and_(not_(text.none), texts.test("startswith", text.value, texts.constant(prefix)))
        errors = [texts.constant(each) for each in texts.constants if each.startswith(prefix)]
        return and_(not_(text.none), or_(*[eq(text.value, error) for error in errors]))


def switch(encoder: Encoder, condition: Term) -> Term:
    """A literal that, when it is assumed, makes the condition hold."""
    literal = apply(encoder.unique("switch"), BOOLS)
    encoder.assume(implies(literal, condition))
    return literal
