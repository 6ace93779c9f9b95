"""Checks the statements of `before` and `after`."""

import ast
from collections.abc import Collection

from endstop.core.errors import suggestion
from endstop.policy import operators as ops
from endstop.policy.checker import Checker, located
from endstop.policy.ir import Assign, Delete, Expr, For, If, SetUpdate, Statement
from endstop.policy.names import Names
from endstop.policy.syntax import Invalid
from endstop.policy.types import BOOL, SetOf, present


def check_block(nodes: list[ast.stmt], names: Names, writable: Collection[str]) -> tuple[Statement, ...]:
    """Type-check statements, which may change only the `writable` variables."""
    checker = Checker()

    def block(nodes: list[ast.stmt], names: Names) -> tuple[Statement, ...]:
        return tuple(statement(node, names) for node in nodes if not isinstance(node, ast.Pass))

    def statement(node: ast.stmt, names: Names) -> Statement:
        with located(node):
            match node:
                case ast.Assign(targets=[target], value=value):
                    variable, keys, held = place(target, names)
                    return Assign(variable, keys, checker.expect(value, names, held.type))
                case ast.AugAssign(target=target, op=ast.Add() | ast.Sub() as op, value=value):
                    variable, keys, held = place(target, names)
                    changed = ops.arithmetic(op, held, checker.check(value, names, held.type))
                    return Assign(variable, keys, ops.coerce(changed, held.type))
                case ast.Expr(ast.Call(ast.Attribute(target, "add" | "discard" as verb), args=[item], keywords=[])):
                    variable, keys, held = place(target, names)
                    if not isinstance(members := present(held.type), SetOf):
                        raise Invalid(f"`{verb}` needs a set, found {held.type}")
                    return SetUpdate(variable, keys, checker.expect(item, names, members.item), verb == "add")
                case ast.Expr(ast.Call(ast.Attribute(attr="append"))):
                    raise Invalid("there is no `.append`; write `xs += [x]`")
                case ast.Delete(targets=[ast.Subscript() as target]):
                    return Delete(*place(target, names)[:2])
                case ast.If(test=test, body=then, orelse=otherwise):
                    return If(checker.expect(test, names, BOOL), block(then, names), block(otherwise, names))
                case ast.For(target=target, iter=source, body=body, orelse=[]):
                    items = ops.as_list(checker.check(source, names))
                    local, inside = checker.bind(target, ops.item_type(items), names)
                    return For(local, items, block(body, inside))
            raise Invalid("the statements are =, +=, -=, s.add(x), s.discard(x), del d[key], if/else and for")

    def place(target: ast.expr, names: Names) -> tuple[str, tuple[Expr, ...], Expr]:
        """The variable and the keys that `target` names, and the expression that reads it."""
        if isinstance(target, ast.Name):
            if target.id not in writable or target.id in names.locals:
                hint = "" if target.id in names.variables or not writable else suggestion(target.id, writable)
                raise Invalid(
                    f"{target.id!r} is not a variable of `state` or `shared` in this file, so it cannot change. {hint}"
                )
            return names.stored(target.id), (), checker.check(target, names)
        if isinstance(target, ast.Subscript):
            variable, keys, _ = place(target.value, names)
            if (entry := checker.check(target, names)).op == "lookup":
                return variable, (*keys, entry.args[1]), entry
        raise Invalid("only a variable or a dict's entry can change")

    return block(nodes, names)
