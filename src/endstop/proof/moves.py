"""The ways in which a call can move a policy's state, and which of them bear on an expression.

A denied or rejected call moves nothing. A `pending` one is admitted, and has not counted as a success or as a failure:
it is still running, or in doubt, or its result was refused. Its `before` has run, and its amounts are reserved.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from endstop.policy.ir import Expr, Policy, Tracker, covers
from endstop.proof.syntax import Place, Total, both_blocks, expressions, reads, written

Outcome = Literal["ok", "failed", "pending"]


class Move(NamedTuple):
    tool: str
    outcome: Outcome = "ok"


def trackers_of(policy: Policy, move: Move) -> list[Tracker]:
    """The pieces of history that the move enters."""
    return [
        each
        for each in policy.trackers
        if move.outcome == ("failed" if each.kind == "failures" else "ok") and covers(each.tool, move.tool)
    ]


def changes(policy: Policy, move: Move) -> set[Place]:
    tool = policy.tools[move.tool]
    variables = written(both_blocks(tool) if move.outcome == "ok" else tool.before)
    return {*variables, *trackers_of(policy, move), *(Total(use.limit) for use in tool.charges)}


def moves_of(policy: Policy) -> list[Move]:
    """Those that change something, and are not just as another."""
    found = []
    for name, tool in policy.tools.items():
        ok, failed, pending = (Move(name, outcome) for outcome in ("ok", "failed", "pending"))
        is_counted = bool(trackers_of(policy, failed))
        found += [ok] if changes(policy, ok) else []
        found += [failed] if is_counted or tool.before else []
        found += [pending] if tool.charges or (is_counted and tool.before) else []
    return found


def influence(policy: Policy, exprs: Iterable[Expr]) -> tuple[set[Place], frozenset[Move]]:
    """The places that can bear on the expressions, and the moves that change them."""
    places, moves = reads([*exprs, *filter(None, [policy.shared_key])]), set[Move]()
    changed = {move: changes(policy, move) for move in moves_of(policy)}
    while found := [move for move in changed if move not in moves and changed[move] & places]:
        moves.update(found)
        for tool in (policy.tools[name] for name in {move.tool for move in found}):
            places |= reads(expressions(tool)) | set(written(both_blocks(tool)))
    return places, frozenset(moves)
