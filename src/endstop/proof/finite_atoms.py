"""Atoms that tell every value of finite state apart."""

from collections.abc import Iterable, Iterator

from endstop.policy import types as t
from endstop.policy.finite import tuples_of, values_of
from endstop.policy.ir import Expr, Policy, Tracker
from endstop.proof.ir_analysis import Place, all_nodes, constant, numbers, test, tracked_type

MOST_STEPS = 256  # the largest magnitude up to which an int's values are told apart


def ceiling(roots: Iterable[Expr], place: Place) -> int | None:
    """The largest constant that a number is compared with, or `None` if it is put to any other use."""
    uses, compared = 0, []
    for node in (node for root in roots for node in root.walk()):
        uses += node.op in ("var", "history") and node.value == place
        for mine, other in (node.args, node.args[::-1]) if node.op in ("<", "<=", "==") else ():
            if mine.op in ("var", "history") and mine.value == place and other.op == "const":
                compared.append(int(abs(other.value or 0)))
    return max(compared, default=0) if uses == len(compared) else None


def deciding_atoms(policy: Policy, places: set[Place], *, counting: bool) -> Iterator[Expr]:
    """Atoms whose truth fixes each finite value at the places and, with `counting`, each small int."""
    reach = max([0, *[int(each) for each in numbers(policy) if each <= MOST_STEPS]]) + 1

    def inside(expr: Expr, steps: range) -> Iterator[Expr]:
        kind = expr.type
        if kind == t.BOOL:
            yield expr
        elif isinstance(kind, t.OneOf):
            yield from (test("==", expr, constant(text)) for text in sorted(kind.values))
        elif isinstance(kind, t.Maybe):
            yield from (test("is_none", expr), *inside(Expr("unwrap", kind.item, (expr,)), steps))
        elif isinstance(kind, t.Record):
            for at, (_, item) in enumerate(kind.fields):
                yield from inside(Expr("field", item, (expr,), at), steps)
        elif isinstance(kind, t.SetOf):
            yield from (test("in", Expr("const", kind.item, value=value), expr) for value in values_of(kind.item))
        elif kind == t.INT and counting:
            yield from (test("<=", expr, constant(at)) for at in steps)

    for name, variable in {**policy.state, **policy.shared, **policy.context}.items():
        if name in places:
            yield from inside(Expr("var", variable.type, value=name), range(-reach - 1, reach + 1))
    for tracker in (each for each in policy.trackers if each in places):
        kinds = [policy.rules_for(tracker.tool).args[name] for name in tracker.keys]
        steps = _steps(policy, tracker, reach)
        for key in tuples_of(kinds):
            keys = tuple(Expr("const", kind, value=value) for kind, value in zip(kinds, key, strict=True))
            read = Expr("history", tracked_type(policy, tracker), keys, tracker)
            yield from inside(read, steps)
            if tracker.kind in ("count", "failures"):
                yield test("<", constant(0), read)


def _steps(policy: Policy, tracker: Tracker, reach: int) -> range:
    if tracker.kind not in ("count", "failures"):
        return range(-reach - 1, reach + 1)
    comparisons = (node for node in all_nodes(policy) if any(arg.value == tracker for arg in node.args))
    most = ceiling(comparisons, tracker)
    return range((reach if most is None else min(most, MOST_STEPS)) + 1)
