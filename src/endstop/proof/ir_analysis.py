"""Walking, rewriting and building the intermediate form.

`normal_form` and the predicates add three operators of the prover's own:

| `op` | Value |
|---|---|
| `kept` | As `used`, but only the part that neither time nor a failure can release |
| `any_key` | One key of a limit, the same wherever its name (`value`) is |
| `key_text` | Text that stands for its operand, as a limit's key |
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

from endstop.policy import types as t
from endstop.policy.ir import Assign, Delete, Expr, For, If, Policy, SetUpdate, Statement, ToolRules, Tracker


@dataclass(frozen=True)
class Total:
    """What a limit has counted under each key."""

    limit: str


@dataclass(frozen=True)
class Heard:
    """The texts, or the numbers, that the user has said."""

    of_numbers: bool


Place = str | Tracker | Total | Heard  # a variable, or a function of keys
Update = Assign | SetUpdate | Delete
Rewrite = Callable[[Expr], Expr | None]
NOW = Expr("now", t.DATETIME)
PARSING = ("path", "under", "glob", "url", "commands")
_MOST_FROM_END = 20


def statements(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement of a block, nested ones included."""
    for statement in block:
        yield statement
        if isinstance(statement, If | For):
            yield from statements(statement.then + statement.otherwise if isinstance(statement, If) else statement.body)


def updates(block: Iterable[Statement]) -> Iterator[Update]:
    return (each for each in statements(block) if isinstance(each, Update))


def written(block: Iterable[Statement]) -> list[str]:
    """The variables that a block changes."""
    return list(dict.fromkeys(each.variable for each in updates(block)))


def both_blocks(tool: ToolRules) -> tuple[Statement, ...]:
    return (*tool.before, *tool.after)


def expressions(tool: ToolRules) -> Iterator[Expr]:
    yield from tool.expressions()
    yield from (expr for use in tool.charges for expr in (use.key, use.amount))


def all_nodes(policy: Policy) -> Iterator[Expr]:
    """Every node of every expression in a policy."""
    roots = [expr for tool in policy.tools.values() for expr in expressions(tool)]
    roots += [rule.check for rule in policy.finish] + [claim.check for claim in policy.properties]
    roots += [each.start for each in (*policy.state.values(), *policy.shared.values()) if each.start]
    return (node for root in roots for node in root.walk())


def place_of(node: Expr) -> Place | None:
    """The part of the state that a node reads, if any."""
    if node.op in ("used", "kept"):
        return Total(node.value)
    if node.op == "said":
        return Heard(is_number(node.args[0].type))
    return node.value if node.op in ("var", "history") else None


def reads(exprs: Iterable[Expr]) -> set[Place]:
    """The parts of the state that the expressions read."""
    return {place for expr in exprs for node in expr.walk() if (place := place_of(node)) is not None}


def has_op(expr: Expr, *ops: str) -> bool:
    return any(node.op in ops for node in expr.walk())


def looks_into_text(node: Expr) -> bool:
    if node.op in ("in", "len", "index", "slice", "+", "<", "<="):
        return t.widened(node.args[-1 if node.op == "in" else 0].type) == t.STR
    return node.op in ("startswith", "endswith", "lower", "matches", *PARSING)


def tracked_type(policy: Policy, tracker: Tracker) -> t.Type:
    tool = policy.rules_for(tracker.tool)
    if tracker.kind == "last":
        return t.maybe(tool.returns or t.NEVER)
    return t.present(tool.args[tracker.summed]) if tracker.summed else t.INT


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
        variable, keys = rename(each.variable), tuple(rewrite(key, change) for key in each.keys)
        if isinstance(each, SetUpdate):
            return SetUpdate(variable, keys, rewrite(each.item, change), each.add)
        return (
            Assign(variable, keys, rewrite(each.value, change)) if isinstance(each, Assign) else Delete(variable, keys)
        )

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
