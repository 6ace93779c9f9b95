"""What is known of the state that a frame was entered from, when it is left."""

from collections.abc import Collection
from dataclasses import replace

from endstop.policy.frames import CURRENT, MAIN, STACK, callers, reachable, saved
from endstop.policy.ir import Policy, Tracker
from endstop.proof.ir_analysis import Heard, Place
from endstop.proof.smt.terms import Term, and_, eq, implies, ite, le, or_
from endstop.proof.smt.values import remembered
from endstop.proof.system import History, State, System
from endstop.proof.transitions import changes, transitions_of


def touched(policy: Policy, frames: Collection[str]) -> set[Place]:
    """All that can change between entering one of these frames and leaving it."""
    tools = [*frames, *(tool for name in reachable(policy, frames) for tool in policy.frames[name].tools)]
    transitions = [
        transition
        for transition in transitions_of(policy)
        if transition.tool in tools or not policy.tools[transition.tool].listed
    ]
    return {*policy.shared, *(place for transition in transitions for place in changes(policy, transition))}


def with_caller(system: System, inner: State, frame: str = "") -> tuple[State, State, Term]:
    """`inner` on top of a caller, the caller's state when it entered, and what relates them.

    Leaving reads only the top of the stack, and no invariant reads any of it, so one caller stands for all.
    In `main` there is no caller, and the state itself fits in its place. `frame` is the current one, if that is known.
    """
    policy, other = system.policy, system.any_state()
    inside = [frame] if frame else [name for name in policy.frames if name != MAIN]
    changed = touched(policy, inside)

    def earlier(tracker: Place) -> History:
        then, now = other.history[tracker], inner.history[tracker]
        if not isinstance(tracker, Tracker):
            return remembered(lambda key: and_(then(key), now(key))) if isinstance(tracker, Heard) else then
        if tracker not in changed or tracker.kind not in ("count", "failures"):
            return then if tracker in changed else now
        return remembered(lambda key: ite(le(then(key), now(key)), then(key), now(key)))  # a count never falls

    variables = {name: (other if name in changed else inner).variables[name] for name in inner.variables}
    outer = State(variables, {tracker: earlier(tracker) for tracker in inner.history}, other.clock)

    def is_in(state: State, name: str) -> Term:
        return eq(state.variables[CURRENT], system.encoder.texts.constant(name))

    entered = [
        implies(is_in(inner, name), or_(*[is_in(outer, each) for each in callers(policy.frames, name)]))
        for name in inside
    ]
    stack = system.encoder.encode(saved(policy), outer.scope).value
    related = and_(*entered, le(outer.clock, inner.clock))
    return replace(inner, variables={**inner.variables, STACK: stack}), outer, related
