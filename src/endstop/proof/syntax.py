"""Walking, rewriting and building the intermediate form."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from decimal import Decimal

from endstop.policy import types as t
from endstop.policy.ir import Assign, Expr, For, If, Policy, SetUpdate, Statement, ToolRules, Tracker

Place = str | Tracker  # a variable or a piece of history
Rewrite = Callable[[Expr], Expr | None]
NOW = Expr("now", t.DATETIME)
_MOST_FROM_END = 20


def statements(block: Iterable[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if isinstance(statement, If | For):
            yield from statements(statement.then + statement.otherwise if isinstance(statement, If) else statement.body)


def written(block: Iterable[Statement]) -> list[str]:
    return list(dict.fromkeys(each.variable for each in statements(block) if isinstance(each, Assign | SetUpdate)))


def expressions(tool: ToolRules) -> Iterator[Expr]:
    for rule in (*tool.require, *tool.approve, *tool.ensure):
        yield rule.check
    for each in statements(tool.after):
        if isinstance(each, If | For):
            yield each.test if isinstance(each, If) else each.items
        else:
            yield from (*each.keys, each.value if isinstance(each, Assign) else each.item)


def all_nodes(policy: Policy) -> Iterator[Expr]:
    roots = [expr for tool in policy.tools.values() for expr in expressions(tool)]
    roots += [rule.check for rule in policy.finish] + [claim.check for claim in policy.properties]
    roots += [each.start for each in (*policy.state.values(), *policy.shared.values()) if each.start]
    return (node for root in roots for node in root.walk())


def reads(exprs: Iterable[Expr]) -> set[Place]:
    return {node.value for expr in exprs for node in expr.walk() if node.op in ("var", "history")}


def rewrite(expr: Expr, change: Rewrite) -> Expr:
    """Replace each outermost part for which `change` has an answer."""
    return change(expr) or (replace(expr, args=tuple(rewrite(arg, change) for arg in expr.args)) if expr.args else expr)


def rewrite_block(block: Iterable[Statement], change: Rewrite, rename: Callable[[str], str]) -> tuple[Statement, ...]:
    def one(each: Statement) -> Statement:
        if isinstance(each, If):
            arms = (rewrite_block(arm, change, rename) for arm in (each.then, each.otherwise))
            return If(rewrite(each.test, change), *arms)
        if isinstance(each, For):
            return For(each.local, rewrite(each.items, change), rewrite_block(each.body, change, rename))
        keys = tuple(rewrite(key, change) for key in each.keys)
        if isinstance(each, Assign):
            return Assign(rename(each.variable), keys, rewrite(each.value, change))
        return SetUpdate(rename(each.variable), keys, rewrite(each.item, change), each.add)

    return tuple(map(one, block))


def constant(value: bool | int | Decimal | str) -> Expr:
    kinds: dict[type, t.Type] = {bool: t.BOOL, int: t.INT, Decimal: t.DECIMAL, str: t.STR}
    return Expr("const", kinds[type(value)], value=value)


def test(op: str, *args: Expr) -> Expr:
    return Expr(op, t.BOOL, args)


def is_number(kind: t.Type) -> bool:
    return kind in (t.INT, t.DECIMAL)


def from_end(node: Expr) -> int:
    """The `n` of `xs[-n]` for a list and a small constant, and otherwise 0."""
    match node:
        case Expr("index", args=(Expr(type=t.ListOf()), Expr("neg", args=(Expr("const", value=int(back)),)))):
            return back if back <= _MOST_FROM_END else 0
    return 0


def numbers(policy: Policy) -> list[int | Decimal]:
    """The magnitudes of the numbers that a policy mentions."""
    return sorted({abs(node.value) for node in all_nodes(policy) if node.op == "const" and is_number(node.type)})
