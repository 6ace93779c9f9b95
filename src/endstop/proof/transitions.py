"""A policy's transitions, one for each tool and outcome, and which of them bear on an expression.

A denied or rejected call makes none. A `pending` one is admitted, and has not counted as a success or as a failure:
it is still running, or in doubt, or its result was refused. Its `before` has run, and its amounts are reserved.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from endstop.policy.ir import Expr, Policy, Tracker, covers
from endstop.proof.ir_analysis import Place, Total, both_blocks, expressions, reads, written

Outcome = Literal["ok", "failed", "pending"]


class Transition(NamedTuple):
    """A call of a tool, with its outcome."""

    tool: str
    outcome: Outcome = "ok"


def trackers_of(policy: Policy, transition: Transition) -> list[Tracker]:
    """The pieces of history that the transition adds to."""
    return [
        each
        for each in policy.trackers
        if transition.outcome == ("failed" if each.kind == "failures" else "ok") and covers(each.tool, transition.tool)
    ]


def changes(policy: Policy, transition: Transition) -> set[Place]:
    """The variables, history and totals that a transition may change."""
    tool = policy.tools[transition.tool]
    variables = written(both_blocks(tool) if transition.outcome == "ok" else tool.before)
    return {*variables, *trackers_of(policy, transition), *(Total(use.limit) for use in tool.charges)}


def transitions_of(policy: Policy) -> list[Transition]:
    """The transitions that change something, less those that equal another."""
    found = []
    for name, tool in policy.tools.items():
        ok, failed, pending = (Transition(name, outcome) for outcome in ("ok", "failed", "pending"))
        is_counted = bool(trackers_of(policy, failed))
        found += [ok] if changes(policy, ok) else []
        found += [failed] if is_counted or tool.before else []
        found += [pending] if tool.charges or (is_counted and tool.before) else []
    return found


def cone_of_influence(policy: Policy, exprs: Iterable[Expr]) -> tuple[set[Place], frozenset[Transition]]:
    """The places that can bear on the expressions, and the transitions that change them."""
    places, transitions = reads([*exprs, *filter(None, [policy.shared_key])]), set[Transition]()
    changed = {transition: changes(policy, transition) for transition in transitions_of(policy)}
    while found := [
        transition for transition in changed if transition not in transitions and changed[transition] & places
    ]:
        transitions.update(found)
        for tool in (policy.tools[name] for name in {transition.tool for transition in found}):
            places |= reads(expressions(tool)) | set(written(both_blocks(tool)))
    return places, frozenset(transitions)
